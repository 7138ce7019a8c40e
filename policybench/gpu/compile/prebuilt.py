"""A cubin, a fatbin or a PTX file that the user built."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace

from policybench.gpu.compile.assembler import LINKER, assemble
from policybench.gpu.compile.build import Build, Capability, architecture
from policybench.gpu.compile.cubin import Cubin
from policybench.gpu.compile.nvcc import INSTALL
from policybench.gpu.interface import CellFailure
from policybench.model.symbols import compact_name, exact_symbol, qualified_name
from policybench.workloads.cuda_source import Source

_FATBIN_MAGIC, _PTX, _CUBIN = 0xBA55ED50, 1, 2
_CODECS = {0x2000: "lz4_raw", 0x8000: "zstd"}


def load(source: Source, capability: Capability) -> Build:
    form = source.path.suffix.lower()[1:]
    try:
        images = list(_images(source, form))
        cubins = {Cubin(image).capability: image for image in images if isinstance(image, bytes)}
        texts = {_target_of(image): image for image in images if isinstance(image, str)}
    except (ValueError, OSError, struct.error):
        name = "PTX" if form == "ptx" else f"a {form}"
        raise _refused(source, f"is not {name}. Build it with nvcc -{form}.") from None

    # Machine code runs on later chips of its own generation, and PTX on any later one.
    ptx = texts.get(max((each for each in texts if each <= capability), default=(0, 0)), "")
    runnable = [each for each in cubins if each[0] == capability[0] and each <= capability]
    if runnable:
        build = Build(cubins[max(runnable)], "", "prebuilt", ptx=ptx)
    elif ptx:
        build = assemble(source, ptx, capability)
        if build.compiler == LINKER:
            why = "needs a ptxas that takes it, for the machine code of your own build"
            raise _refused(source, f"{why}. Give a cubin, or install one. {INSTALL}")
    else:
        held = ", ".join("sm_{}{}".format(*each) for each in sorted({*cubins, *texts}))
        wanted = architecture(capability)
        raise _refused(source, f"is for {held}, not {wanted}. Build it with -arch={wanted}.")
    return replace(build, symbol=_symbol_of(source, list(Cubin(build.cubin).kernels())))


def _images(source: Source, form: str) -> Iterator[bytes | str]:
    """Cubins as bytes, and PTX as text."""
    if form == "ptx":
        yield source.text()
    elif form == "cubin":
        yield source.path.read_bytes()
    else:
        yield from _unpacked(source.path.read_bytes())


def _unpacked(fatbin: bytes) -> Iterator[bytes | str]:
    import pyarrow  # for its codecs; slow to import

    magic, at, length = struct.unpack_from("<I2xHQ", fatbin)
    if magic != _FATBIN_MAGIC:
        raise ValueError("not a fatbin")
    end = at + length
    while at < end:
        kind, header, padded, packed, flags, size = struct.unpack_from("<H2xIQI20xQ8xQ", fatbin, at)
        if not header:
            raise ValueError("an entry has no header")
        image = fatbin[at + header : at + header + padded]
        at = at + header + padded
        codec = next((name for bit, name in _CODECS.items() if flags & bit), None)
        if codec:
            image = pyarrow.decompress(image[:packed], size, codec, asbytes=True)
        if kind in (_PTX, _CUBIN):
            yield image.rstrip(b"\0").decode() if kind == _PTX else image


def _target_of(ptx: str) -> Capability:
    target = re.search(r"^\s*\.target\s+sm_(\d+)", ptx, re.MULTILINE)
    if not target:
        raise ValueError("no .target")
    return divmod(int(target[1]), 10)


def _symbol_of(source: Source, symbols: list[str]) -> str:
    """The entry's symbol. An unambiguous entry may omit namespaces and template arguments."""
    exact = exact_symbol(source.entry, symbols)
    if exact:
        return exact
    pattern = rf"(\w+::)*{re.escape(compact_name(source.entry))}(<.*)?"
    found = [each for each in symbols if re.fullmatch(pattern, compact_name(qualified_name(each)))]
    if len(found) == 1:
        return found[0]
    listed = [qualified_name(symbol) for symbol in found or symbols]
    listed = listed if len(set(listed)) == len(listed) else found or symbols  # overloads
    problem = f"has {len(found)} kernels called" if found else "has no kernel"
    raise _refused(source, f"{problem} {source.entry}. It has: {', '.join(listed[:20]) or 'none'}")


def _refused(source: Source, why: str) -> CellFailure:
    return CellFailure("compile", f"{source.path} {why}")
