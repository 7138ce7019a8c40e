"""Check that this machine can measure. Each finding names its fix."""

import ctypes
import functools
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet

from policybench.errors import NoGpuError
from policybench.model.metadata import GpuInfo

_CUDA_CORE = SpecifierSet(">=1.3.1", prereleases=True)
_CUPY = SpecifierSet(">=14", prereleases=True)
_CUPY_NAMES = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_INSTALL = (
    'In the policybench folder, run: pip install ".[cu13]" (for a driver before 580, ".[cu12]" in '
    "an environment with no PyTorch for CUDA 13)."
)
WITHOUT_A_GPU = (
    "Without a GPU you can still run:\n"
    "  python -m policybench sweep --dry-run          list the cells, compile the kernels\n"
    "  python -m policybench show results/reference   the repository's H100 and H200 runs\n"
    "  python -m policybench doctor                   check this machine"
)


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


def cuda_packages() -> dict[str, str]:
    return installed("cuda-core", "cuda-bindings", "cuda-pathfinder", *_CUPY_NAMES)


def installed(*names: str) -> dict[str, str]:
    """The version of each of the named packages that is installed."""
    found = ((name, next(iter(metadata.distributions(name=name)), None)) for name in names)
    return {name: package.version for name, package in found if package}


def examine() -> tuple[list[Finding], list[GpuInfo]]:
    """A finding for each thing that a sweep needs, and the cards if they can be listed."""
    packages = cuda_packages()
    driver_version = _driver_cuda_version()
    findings = [_driver(driver_version, packages), _compiler(packages), _cupy(packages)]
    if not all(finding.ok for finding in findings):
        return findings, []
    from policybench.gpu.inventory import list_gpus

    try:
        gpus = list_gpus()
    except NoGpuError as error:
        return [*findings, Finding("GPU", False, str(error))], []
    return [*findings, _cards(gpus)], gpus


def require_gpus() -> list[GpuInfo]:
    findings, gpus = examine()
    problems = [f"  {f.subject}: {f.detail}" for f in findings if not f.ok]
    if problems:
        raise NoGpuError("\n".join(["Cannot measure on this machine.", *problems, WITHOUT_A_GPU]))
    return gpus


@functools.cache
def require_compiler() -> None:
    finding = _compiler(cuda_packages())
    if not finding.ok:
        raise NoGpuError(f"Cannot compile kernels: {finding.detail}")


def require_cupti() -> Path:
    try:
        from cuda import pathfinder

        return Path(pathfinder.load_nvidia_dynamic_lib("cupti").abs_path)
    except (ImportError, OSError, RuntimeError, ValueError):
        raise NoGpuError(
            f"CUPTI, which `watch` and `measure` need, was not found. {_INSTALL}"
        ) from None


def is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder):
            return True
    except OSError:
        return False


def _driver_cuda_version() -> tuple[int, int] | None:
    """The driver's CUDA version, asked of libcuda so that it needs none of the packages."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000, version.value % 1000 // 10


def _driver(version: tuple[int, int] | None, packages: dict[str, str]) -> Finding:
    if version is None:
        fix = (
            "Install it, or start the container with --gpus all."
            if sys.platform == "linux"
            else "Measuring needs Linux."
        )
        return Finding("driver", False, f"no NVIDIA driver (libcuda.so.1) was found. {fix}")
    supports = f"supports CUDA {version[0]}.{version[1]}"
    needed = max(12, _major(packages.get("cuda-bindings", "12")))
    if version[0] < needed:
        other = ", or install policybench's cu12 extra instead" if version[0] == 12 else ""
        detail = f"{supports}, but the packages need CUDA {needed}. Update the driver{other}."
        return Finding("driver", False, detail)
    return Finding("driver", True, supports)


def _compiler(packages: dict[str, str]) -> Finding:
    version = packages.get("cuda-core")
    if version is None:
        return Finding("compiler", False, f"cuda-core is not installed. {_INSTALL}")
    if version not in _CUDA_CORE:
        detail = f"cuda-core {version} cannot set a policy; 1.3.1 can. {_INSTALL}"
        return Finding("compiler", False, detail)
    try:
        from policybench.gpu.compile import nvrtc

        return Finding("compiler", True, f"cuda-core {version}, NVRTC {nvrtc.version()}")
    except (ImportError, RuntimeError, OSError) as error:
        cause = str(error).strip().partition("\n")[0]
        return Finding("compiler", False, f"cuda-core or NVRTC does not load ({cause}). {_INSTALL}")


def _cupy(packages: dict[str, str]) -> Finding:
    names = [name for name in _CUPY_NAMES if name in packages]
    if not names:
        return Finding("CuPy", False, f"CuPy is not installed. {_INSTALL}")
    found = " and ".join(f"{name} {packages[name]}" for name in names)
    reinstall = f"Run: pip uninstall {' '.join(names)}. {_INSTALL}"
    if len(names) > 1:
        return Finding("CuPy", False, f"{found} overwrite each other's files. {reinstall}")
    if packages[names[0]] not in _CUPY:
        return Finding("CuPy", False, f"{found} is older than 14. {_INSTALL}")
    bindings = packages.get("cuda-bindings")
    if bindings and names[0] not in ("cupy", f"cupy-cuda{_major(bindings)}x"):
        detail = f"{found} is for another CUDA version than cuda-bindings {bindings}. {reinstall}"
        return Finding("CuPy", False, detail)
    return Finding("CuPy", True, found)


def _cards(gpus: list[GpuInfo]) -> Finding:
    listed = "; ".join(
        "{}: {}, compute capability {}.{}".format(gpu.index, gpu.name, *gpu.compute_capability)
        for gpu in gpus
    )
    if any(gpu.has_clusters for gpu in gpus):
        return Finding("GPU", True, listed)
    need = "Clusters need compute capability 9.0 or later (H100, H200, B200)."
    return Finding("GPU", False, f"{listed or 'none is visible'}. {need}")


def _major(version: str) -> int:
    return int(re.split(r"\D", version)[0])


def require_driver(gpus: Sequence[GpuInfo]) -> None:
    for gpu in gpus:
        if tuple(map(int, gpu.cuda_version.split("."))) < (12, 4):  # for cuFuncGetName
            raise NoGpuError(
                "watch, apply, verify and measure need driver 550 (CUDA 12.4) or later, and this "
                f"one has CUDA {gpu.cuda_version}. Update it. A sweep works without that."
            )
