"""CUDA source to cubin, with NVRTC. Not PTX: a driver older than NVRTC refuses that."""

import functools
from dataclasses import replace
from pathlib import Path

from cuda import pathfinder
from cuda.bindings import nvrtc
from cuda.core import Program, ProgramOptions
from cuda.core.utils import make_program_cache_key

from policybench.gpu import cubin_cache
from policybench.gpu.calls import checked
from policybench.gpu.cubin import kernels_in
from policybench.gpu.interface import Binary, CellFailure
from policybench.kernels.source import Source


def nvrtc_version() -> str:
    return "{}.{}".format(*checked(nvrtc.nvrtcVersion()))


def compile_source(source: Source, compute_capability: tuple[int, int]) -> Binary:
    binary = _from_file(source) if source.is_cubin else _compiled(source, compute_capability)
    return replace(binary, parameter_bytes=kernels_in(binary.cubin).get(binary.symbol))


def _from_file(source: Source) -> Binary:
    cubin = source.path.read_bytes()
    try:
        symbols = kernels_in(cubin)
    except ValueError:
        raise CellFailure(
            "compile", f"{source.path} is not a cubin. Build it with nvcc -cubin."
        ) from None
    if source.entry not in symbols:
        found = ", ".join(symbols) or "none"
        raise CellFailure("compile", f"{source.path} has no kernel {source.entry}. It has: {found}")
    return Binary(cubin, source.entry)


def _compiled(source: Source, compute_capability: tuple[int, int]) -> Binary:
    options = ProgramOptions(
        name=str(source.path),
        # The cubin is for this very chip, so it may use the instructions of the "a" target.
        arch="sm_{}{}a".format(*compute_capability),
        std="c++17",
        lineinfo=True,
        define_macro=list(source.defines) or None,
        include_path=[str(folder) for folder in (*source.include_dirs, *_toolkit_headers())],
    )
    text = source.text()
    key = make_program_cache_key(
        code=text,
        code_type="c++",
        options=options,
        target_type="cubin",
        name_expressions=[source.entry],
        extra_digest=source.sha256().encode(),
    )
    if binary := cubin_cache.get(key):
        return binary
    try:
        code = Program(text, "c++", options).compile("cubin", name_expressions=[source.entry])
    except Exception as error:  # cuda.core does not export the class of NVRTC's errors
        log = str(error).partition("compilation log:")[2].strip() or str(error)
        if log.startswith("__nv_name_map"):  # where NVRTC looks the entry up
            log = f"it has no kernel {source.entry}. Check the entry and its template arguments."
        raise CellFailure("compile", f"{source.path.name} does not compile: {log}") from None
    binary = Binary(bytes(code.code), code.symbol_mapping[source.entry].decode())
    cubin_cache.put(key, binary)
    return binary


@functools.cache
def _toolkit_headers() -> list[Path]:
    """From pip's wheels if they are installed, or else from a system toolkit."""
    found = (pathfinder.find_nvidia_header_directory(name) for name in ("cudart", "cccl"))
    return [Path(folder) for folder in found if folder]
