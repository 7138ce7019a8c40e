"""What a cubin says about its kernels and variables, read without a GPU."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

_PARAMETER, _LARGE_PARAMETER = 0x17, 0x45  # EIATTR_KPARAM_INFO, and its form for over 4 KiB
_REGISTER_COUNT, _WITH_PAYLOAD = 0x2F, 4
_CUDA_MACHINE, _OBJECT, _ENTRY_POINT = 190, 1, 0x10


class _Symbol(NamedTuple):
    kind: int
    flags: int
    section: int
    offset: int
    size: int


class Cubin:
    """Raises ValueError for anything else, or for one that is cut short."""

    def __init__(self, elf: bytes) -> None:
        if not elf.startswith(b"\x7fELF\x02"):
            raise ValueError("not a 64-bit ELF file")
        try:
            machine, table, flags, size, count, names = struct.unpack_from("<18xH20xQI6xHHH", elf)
            headers = [struct.unpack_from("<I20xQQ", elf, table + i * size) for i in range(count)]
            self._contents = [elf[start : start + length] for _, start, length in headers]
            self._sections = {
                _text(self._contents[names], name): content
                for (name, _, _), content in zip(headers, self._contents, strict=True)
            }
            entries = list(struct.iter_unpack("<IBBHQQ", self._sections[".symtab"]))
            self._names = [_text(self._sections[".strtab"], entry[0]) for entry in entries]
            self._symbols = {
                name: _Symbol(info & 0xF, *rest)
                for name, (_, info, *rest) in zip(self._names, entries, strict=True)
            }
        except (struct.error, LookupError) as error:
            raise ValueError(error) from None
        if machine != _CUDA_MACHINE:
            raise ValueError("not for a GPU")
        self.capability = divmod((flags >> 8 if elf[8] >= 8 else flags) & 0xFF, 10)  # by its ABI

    def kernels(self) -> dict[str, tuple[int, ...]]:
        """The bytes of each parameter of each kernel, by symbol."""
        return {
            name: _parameter_bytes(self._sections.get(f".nv.info.{name}", b""))
            for name, symbol in self._symbols.items()
            if symbol.flags & _ENTRY_POINT and f".text.{name}" in self._sections
        }

    def registers(self, kernel: str) -> int | None:
        """For each thread."""
        for attribute, payload in _attributes(self._sections.get(".nv.info", b"")):
            if attribute == _REGISTER_COUNT:
                symbol, count = struct.unpack("<II", payload)
                if self._names[symbol] == kernel:
                    return count
        return None

    def has_symbol(self, prefix: str) -> bool:
        return any(name.startswith(prefix) for name in self._names)

    def variables(self) -> dict[str, int]:
        """The bytes of each variable, by symbol."""
        return {
            name: symbol.size
            for name, symbol in self._symbols.items()
            if symbol.kind == _OBJECT and symbol.section and not name.startswith(("$", "."))
        }

    def initial_value(self, variable: str) -> bytes:
        symbol = self._symbols[variable]
        return self._contents[symbol.section][symbol.offset : symbol.offset + symbol.size]


def _text(strings: bytes, start: int) -> str:
    return strings[start : strings.index(0, start)].decode()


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
