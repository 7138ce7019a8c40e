"""Compile a source to a cubin, without a GPU.

The result is never PTX, because a driver that is older than the compiler refuses that.
"""

import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from policybench.gpu.compile import assembler, cache, nvcc, nvrtc, prebuilt, probes, tracing
from policybench.gpu.compile.build import Build, Capability
from policybench.gpu.compile.cubin import Cubin
from policybench.gpu.interface import CellFailure
from policybench.model.symbols import qualified_name
from policybench.workloads.cuda_source import Binary, Source

_SYSTEM = re.compile(r"^/usr/(include|lib|local/cuda)|/site-packages/")
_GRID_BARRIER = "%envreg1"  # a cooperative launch passes the barrier's address there


def compile_source(source: Source, capability: Capability) -> Binary:
    timed = replace(source, traced=False)
    build = prebuilt.load(timed, capability) if source.is_prebuilt else _built(timed, capability)
    if source.traced:
        identity = [tracing.with_probes(build.ptx, build.symbol)] if build.ptx else []
        identity += assembler.identity()
        build = _cached(source, capability, identity, partial(tracing.traced, build))
    cubin = Cubin(build.cubin)
    # Some headers bring thousands of variables, whose names are slow to read.
    has_constants = any(isinstance(owner, str) for owner, _ in timed.probes) and not source.traced
    return Binary(
        build.cubin,
        build.symbol,
        parameter_bytes=cubin.kernels().get(build.symbol),
        variables={
            qualified_name(symbol): (symbol, size)
            for symbol, size in cubin.variables().items()
            if has_constants and not qualified_name(symbol).startswith(probes.PREFIX)
        },
        slots={} if source.traced else probes.answers(source, cubin),
        registers=cubin.registers(build.symbol),
        code_hash=cubin.code_hash(build.symbol),
        required_block=cubin.required_block(build.symbol),
        required_cluster=cubin.required_cluster(build.symbol),
        syncs_its_grid=tracing.has_instruction(build, _GRID_BARRIER),
        grid_counts_clusters=cubin.grid_counts_clusters(build.symbol),
        copies_in_software=cubin.has_symbol("__cuda_syscall_cp_async_bulk"),
        compiler=build.compiler,
        warnings="\n".join(filter(None, [build.warnings, tracing.why_untraceable(build)])),
        headers={
            str(path.resolve()): digest
            for path in cache.own_headers(source, build.read or ())
            if (digest := cache.digest_of(path))
        },
        other_headers=tuple(
            path.resolve()
            for path in build.read or ()
            if not _SYSTEM.search(str(path))
            and not any(map(path.is_relative_to, source.search_dirs))
        ),
    )


def _built(source: Source, capability: Capability) -> Build:
    """Try NVRTC, which is quicker, and then nvcc, which handles host code and standard headers."""
    compilers = [each for each in (nvrtc, nvcc) if source.compiler in (None, each.NAME)]
    for compiler in compilers:  # or NVRTC would fail again first, which takes it a second
        with suppress(nvcc.Missing):
            if build := cache.get(cache.key_of(source, capability, compiler.identity(capability))):
                return build
    complaint = ""
    for compiler in compilers:
        try:
            return _cached(source, capability, compiler.identity(capability), compiler.build)
        except nvcc.Missing as missing:
            complaint += f"\n{nvcc.WHEN_NEEDED} {missing}" if complaint else str(missing)
        except CellFailure as failure:
            complaint = str(failure)  # nvcc's error wins, as NVRTC's may only be about host code
    raise CellFailure("compile", f"{source.path.name} does not compile: {complaint}")


def _cached(
    source: Source,
    capability: Capability,
    identity: list[str],
    make: Callable[[Source, Capability], Build],
) -> Build:
    key = cache.key_of(source, capability, identity)
    build = cache.get(key)
    if not build:
        began_ns = time.time_ns()
        build = make(source, capability)
        cache.put(key, build, source, began_ns)
    return build
