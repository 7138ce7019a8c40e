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
    (program, release), target = find(capability), architecture(capability)
    with tempfile.TemporaryDirectory() as name:
        # In a folder of its own, where an #include finds nothing else.
        folder, unit = Path(name), Path(name, "source", "policybench_unit.cu")
        unit.parent.mkdir()
        unit.write_text(_translation_unit(source), "utf-8")
        (folder / "defines.h").write_text(_definitions(source), "utf-8")
        command = [
            *(program, "-cubin", f"-gencode=arch={target.replace('sm', 'compute')},code={target}"),
            *("--keep", "--keep-dir", name, "-MD", "-MF", f"{name}/read", "-o", f"{name}/cubin"),
            *(
                "-include",
                f"{name}/defines.h",
                f"-I{source.path.parent}",
                *options(source),
                str(unit),
            ),
        ]
        done = subprocess.run(
            command,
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
        ptx = "".join(path.read_text(errors="replace") for path in folder.glob("*.ptx"))
        if not (symbol := re.search(rf"\b{_ENTRY} = ([\w$]+);", ptx)):
            raise failure(source, f"{ENTRY_MARK}: error: it is not a __global__ function")
        read = _prerequisites((folder / "read").read_text(errors="surrogateescape"))
        read = [source.path.parent / path for path in read if not path.is_relative_to(folder)]
        headers = tuple(filter(Path.is_file, read))  # nvcc also lists the names in #line
        cubin = (folder / "cubin").read_bytes()
    return Build(cubin, symbol[1], f"nvcc {release}", plain(log), headers, ptx)


def _translation_unit(source: Source) -> str:
    """Taking the entry's address instantiates a template, and puts its symbol in the PTX."""
    return (
        f"#line 1 {json.dumps(str(source.path), ensure_ascii=False)}\n{source.text()}\n\n"
        f'#line 1 "{ENTRY_MARK}"\n__device__ const void* {_ENTRY} = (const void*)&{source.entry};\n'
        f"{probes.code(source)}"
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
