"""NVRTC, for source that holds only device code."""

import functools
import json
import tempfile
from pathlib import Path
from typing import Any

from cuda import pathfinder
from cuda.bindings import nvrtc

from policybench.gpu.calls import checked
from policybench.gpu.compile import probes
from policybench.gpu.compile.build import Build, Capability, architecture, failure, options, plain
from policybench.workloads.cuda_source import Source

NAME = "nvrtc"
_FIRST_WITH_TRACE = (12, 8)


def version() -> str:
    return "{}.{}".format(*checked(nvrtc.nvrtcVersion()))


def identity(capability: Capability) -> list[str]:
    return [NAME, version(), *map(str, _toolkit_headers())]


def build(source: Source, capability: Capability) -> Build:
    text = (source.text() + probes.code(source)).encode()
    entry = source.entry.encode()
    program = checked(nvrtc.nvrtcCreateProgram(text, str(source.path).encode(), 0, [], []))
    try:
        with tempfile.TemporaryDirectory() as folder:
            words = [
                f"-arch={architecture(capability)}",
                *(f"-D{macro}={value}" for macro, value in source.defines),
                *options(source),
                *(f"-I{headers}" for headers in _toolkit_headers()),
            ]
            # NVRTC writes no list of dependencies, but its time trace names each header.
            if checked(nvrtc.nvrtcVersion()) >= _FIRST_WITH_TRACE:
                words.append(f"--fdevice-time-trace={folder}/trace")
            checked(nvrtc.nvrtcAddNameExpression(program, entry))
            (status,) = nvrtc.nvrtcCompileProgram(program, len(words), [*map(str.encode, words)])
            read = _headers_in(Path(folder, "trace.json"))
        log = _fetch(program, "ProgramLog").decode(errors="replace")
        if status:
            raise failure(source, log)
        symbol = checked(nvrtc.nvrtcGetLoweredName(program, entry)).decode()
        ptx = _fetch(program, "PTX").rstrip(b"\0").decode(errors="replace")
        return Build(_fetch(program, "CUBIN"), symbol, f"NVRTC {version()}", plain(log), read, ptx)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, what: str) -> bytes:
    content = bytearray(checked(getattr(nvrtc, f"nvrtcGet{what}Size")(program)))
    checked(getattr(nvrtc, f"nvrtcGet{what}")(program, content))
    return bytes(content)


def _headers_in(trace: Path) -> tuple[Path, ...] | None:
    try:
        events = json.loads(trace.read_bytes())["traceEvents"]
    except (OSError, ValueError, KeyError):
        return None
    names = [e["args"]["detail"] for e in events if e.get("name") == "Processing Header File"]
    # NVRTC's built-in header is always listed, so a trace with no header is in an unknown format.
    paths = (Path(name).absolute() for name in dict.fromkeys(names))
    return tuple(filter(Path.is_file, paths)) if names else None


@functools.cache
def _toolkit_headers() -> list[Path]:
    """The header folders of pip's wheels if they are installed, or else of a system toolkit."""
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    return [Path(folder) for folder in found if folder]
