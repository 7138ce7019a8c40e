"""nvcc, for an ordinary .cu file. Its host code is parsed, but never built or run."""

import functools
import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from cuda import pathfinder

from policybench.gpu.compile import probes
from policybench.gpu.compile.build import (
    ENTRY_MARK,
    Build,
    Capability,
    architecture,
    failure,
    options,
    plain,
)
from policybench.gpu.compile.cubin import Cubin
from policybench.model.symbols import exact_symbol
from policybench.workloads.cuda_source import Source

NAME = "nvcc"
WHEN_NEEDED = "That error is from NVRTC. Host code, standard headers and some flags need nvcc."
INSTALL = (
    'With the cu13 extra, run this in the policybench folder: pip install ".[nvcc]". '
    "With cu12, put the nvcc of a CUDA 12 toolkit on PATH."
)
_ENVIRONMENT = (
    *("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN"),
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
)
_ENTRY = f"{probes.PREFIX}entry"
# Host code instantiates a template as a launch does. Device code that takes a kernel's address puts
# its symbol in the PTX, but also changes its machine code, so that is never the timed build.
_INSTANTIATING = f"const void* {_ENTRY} = (const void*)&{{entry}};"
_NAMING = f"{_INSTANTIATING} __device__ const void* {_ENTRY}_symbol = (const void*)&{{entry}};"


class Missing(Exception):
    """There is no nvcc, or no host compiler. The message gives the command that installs it."""


def identity(capability: Capability) -> list[str]:
    program, release = find(capability)
    settings = (os.environ.get(name, "") for name in _ENVIRONMENT)
    return [NAME, program, release, os.path.realpath(shutil.which("gcc") or ""), *settings]


def find(capability: Capability) -> tuple[str, str]:
    """The path and release of the first nvcc that knows the GPU: on PATH, or else from pip."""
    too_old = ""
    for program in installed(NAME):
        release = release_of(program)
        if "sm_{}{}".format(*capability) in _output_of(program, "--list-gpu-code").split():
            return program, release
        too_old = f" that knows {architecture(capability)} ({program} is release {release})"
    raise Missing(f"No nvcc was found{too_old}. {INSTALL}")


def installed(name: str) -> list[str]:
    """The paths of one of the toolkit's programs: on PATH, and then from pip."""
    found = shutil.which(name), pathfinder.find_nvidia_binary_utility(name)
    return list(dict.fromkeys(filter(None, found)))


def release_of(program: str) -> str:
    release = re.search(r", V([\d.]+)", _output_of(program, "--version"))
    return release[1] if release else "unknown"


def build(source: Source, capability: Capability) -> Build:
    (program, release) = find(capability)
    target = architecture(capability)
    with tempfile.TemporaryDirectory() as name:
        # In a folder of its own, where an #include finds nothing else.
        folder = Path(name)
        unit = Path(name, "source", "policybench_unit.cu")
        unit.parent.mkdir()
        (folder / "defines.h").write_text(_definitions(source), "utf-8")
        command = [
            *(program, f"-gencode=arch={target.replace('sm', 'compute')},code={target}"),
            *("--keep", "--keep-dir", name, "-MD", "-MF", f"{name}/read"),
            *("-include", f"{name}/defines.h", f"-I{source.path.parent}", *options(source)),
        ]
        log = _run([*command, "-cubin", "-o", f"{name}/cubin"], source, unit, _INSTANTIATING)
        cubin = (folder / "cubin").read_bytes()
        ptx = "".join(path.read_text(errors="replace") for path in folder.glob("*.ptx"))
        symbol = exact_symbol(source.entry, list(Cubin(cubin).kernels()))
        if not symbol:
            _run([*command, "-ptx", "-o", f"{name}/named"], source, unit, _NAMING)
            named = re.search(rf"\b{_ENTRY}_symbol = ([\w$]+);", (folder / "named").read_text())
            if not named or named[1] not in Cubin(cubin).kernels():
                raise failure(source, f"{ENTRY_MARK}: error: it is not a __global__ function")
            symbol = named[1]
        read = _prerequisites((folder / "read").read_text(errors="surrogateescape"))
        read = [source.path.parent / path for path in read if not path.is_relative_to(folder)]
        headers = tuple(filter(Path.is_file, read))  # nvcc also lists the names in #line
    return Build(cubin, symbol, f"nvcc {release}", plain(log), headers, ptx)


def _run(command: list[str], source: Source, unit: Path, about_entry: str) -> str:
    """Compile the source with those lines after it. Returns what the compiler said."""
    unit.write_text(_translation_unit(source, about_entry), "utf-8")
    done = subprocess.run(
        [*command, str(unit)],
        cwd=source.path.parent,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        check=False,
    )
    log = (done.stderr + done.stdout).replace(str(unit), str(source.path))
    if done.returncode and re.search(r"preprocess host compiler|cannot execute .cc1plus", log):
        raise Missing(
            "nvcc needs a C++ compiler for the host. Run: apt install g++ (or dnf install "
            "gcc-c++), or name one in the flags with -ccbin."
        )
    if done.returncode:
        raise failure(source, log)
    return log


def _translation_unit(source: Source, about_entry: str) -> str:
    text = re.sub(
        r"(?m)^[ \t]*#[ \t]*pragma[ \t]+once\b", "", source.text()
    )  # it is no header here
    return (
        f"#line 1 {json.dumps(str(source.path), ensure_ascii=False)}\n{text}\n\n"
        f'#line 1 "{ENTRY_MARK}"\n{about_entry.format(entry=source.entry)}\n{probes.code(source)}'
    )


def _definitions(source: Source) -> str:
    """The macros as a header, because nvcc splits a -D at its commas and hands it to a shell."""
    return "".join(f"#define {macro} {value}\n" for macro, value in source.defines)


def _prerequisites(rule: str) -> list[Path]:
    """The prerequisites of a makefile rule."""
    names = re.findall(r"(?:\\.|\S)+", rule.partition(": ")[2].replace("\\\n", " "))
    return [Path(re.sub(r"\\(.)", r"\1", name)) for name in names]


@functools.cache
def _output_of(program: str, flag: str) -> str:
    try:
        return subprocess.run([program, flag], capture_output=True, text=True, check=False).stdout
    except OSError:
        return ""
