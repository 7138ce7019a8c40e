"""What a cubin says about its kernels and variables, read without a GPU."""

import hashlib
import io
import re
import struct
from collections.abc import Iterator

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_PARAMETER, _LARGE_PARAMETER = 0x17, 0x45  # EIATTR_KPARAM_INFO, and its form for over 4 KiB
_REGISTER_COUNT, _WITH_PAYLOAD = 0x2F, 4
_REQUIRED_BLOCK, _REQUIRED_CLUSTER, _BLOCKS_ARE_CLUSTERS = 0x10, 0x3D, 0x5B
_RUNS = re.compile(r"(\.rela?)?\.(text|nv\.(constant\d|global|shared|info\.))")
_ENTRY_POINT, _SYMBOL_BYTES, _FLAGS_AT = 0x10, 24, 5  # a flag of CUDA's own in st_other


class Cubin:
    """Raises ValueError if the image is not a cubin, or is cut short."""

    def __init__(self, image: bytes) -> None:
        try:
            self._elf = elf = ELFFile(io.BytesIO(image))
            self._sections = {section.name: section for section in elf.iter_sections()}
            self._symbols = list(self._sections[".symtab"].iter_symbols())
        except (ELFError, LookupError, OverflowError) as error:
            raise ValueError(error) from None
        if elf["e_machine"] != "EM_CUDA":
            raise ValueError("not for a GPU")
        flags = elf["e_flags"] >> 8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else elf["e_flags"]
        self.capability = divmod(flags & 0xFF, 10)

    def kernels(self) -> dict[str, tuple[int, ...]]:
        """The bytes of each parameter of each kernel, by symbol."""
        flags = self._content(".symtab")[_FLAGS_AT::_SYMBOL_BYTES]
        return {
            symbol.name: _parameter_bytes(self._content(f".nv.info.{symbol.name}"))
            for symbol, own_flags in zip(self._symbols, flags, strict=True)
            if own_flags & _ENTRY_POINT and f".text.{symbol.name}" in self._sections
        }

    def registers(self, kernel: str) -> int | None:
        """The kernel's registers per thread."""
        for attribute, payload in _attributes(self._content(".nv.info")):
            if attribute == _REGISTER_COUNT:
                symbol, count = struct.unpack("<II", payload)
                if self._symbols[symbol].name == kernel:
                    return count
        return None

    def code_hash(self, kernel: str) -> str:
        others = tuple(f".{name}" for name in self.kernels() if name != kernel)
        digest = hashlib.sha256()
        for name, section in self._sections.items():
            if _RUNS.match(name) and not name.endswith(others):
                digest.update(b"%d:" % section["sh_size"] + section.data())
        return digest.hexdigest()

    def required_block(self, kernel: str) -> tuple[int, int, int] | None:
        payload = self._attributes_of(kernel).get(_REQUIRED_BLOCK)
        return struct.unpack("<3I", payload) if payload else None

    def required_cluster(self, kernel: str) -> tuple[int, int, int] | None:
        payload = self._attributes_of(kernel).get(_REQUIRED_CLUSTER)
        return struct.unpack("<3I", payload) if payload else None

    def grid_counts_clusters(self, kernel: str) -> bool:
        return _BLOCKS_ARE_CLUSTERS in self._attributes_of(kernel)

    def _attributes_of(self, kernel: str) -> dict[int, bytes]:
        return dict(_attributes(self._content(f".nv.info.{kernel}")))

    def has_symbol(self, prefix: str) -> bool:
        return any(symbol.name.startswith(prefix) for symbol in self._symbols)

    def variables(self) -> dict[str, int]:
        """The bytes of each variable, by symbol."""
        return {
            symbol.name: symbol["st_size"]
            for symbol in self._symbols
            if symbol["st_info"]["type"] == "STT_OBJECT"
            and symbol["st_shndx"] != "SHN_UNDEF"
            and not symbol.name.startswith(("$", "."))
        }

    def initial_value(self, variable: str) -> bytes:
        symbol = next(symbol for symbol in self._symbols if symbol.name == variable)
        content = self._elf.get_section(symbol["st_shndx"]).data()
        start = symbol["st_value"]
        return content[start : start + symbol["st_size"]]

    def _content(self, section: str) -> bytes:
        return self._sections[section].data() if section in self._sections else b""


def _attributes(info: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        end = at + 4 + (length if form == _WITH_PAYLOAD else 0)
        yield attribute, info[at + 4 : end]
        at = end


def _parameter_bytes(info: bytes) -> tuple[int, ...]:
    sizes = {}
    for attribute, payload in _attributes(info):
        if attribute in (_PARAMETER, _LARGE_PARAMETER):
            position, flags = struct.unpack_from("<4xH2xI", payload)
            sizes[position] = flags >> 18 if attribute == _PARAMETER else flags & 0xFFFF
    return tuple(size for _, size in sorted(sizes.items()))
