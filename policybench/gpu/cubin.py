"""What a cubin says about its kernels, read without a GPU."""

import struct

_PARAMETER, _LARGE_PARAMETER = 0x17, 0x45  # EIATTR_KPARAM_INFO, and its form for over 4 KiB
_WITH_PAYLOAD = 4
_INFO = ".nv.info."


def kernels_in(cubin: bytes) -> dict[str, tuple[int, ...] | None]:
    """The bytes of each parameter of each kernel, by symbol. ValueError if it is no cubin."""
    try:
        sections = _sections(cubin)
        return {
            name.removeprefix(_INFO): _parameter_bytes(content)
            for name, content in sections.items()
            if name.startswith(_INFO)
        }
    except (struct.error, IndexError) as error:
        raise ValueError(error) from None


def _sections(elf: bytes) -> dict[str, bytes]:
    if not elf.startswith(b"\x7fELF\x02"):
        raise ValueError("not a 64-bit ELF file")
    table, size, count, names_index = struct.unpack_from("<Q10xHHH", elf, 0x28)
    headers = [struct.unpack_from("<I20xQQ", elf, table + i * size) for i in range(count)]
    names = elf[headers[names_index][1] :]
    return {
        names[name : names.index(0, name)].decode(): elf[start : start + length]
        for name, start, length in headers
    }


def _parameter_bytes(info: bytes) -> tuple[int, ...] | None:
    sizes, at = {}, 0
    while at < len(info):
        form, attribute, length = struct.unpack_from("<BBH", info, at)
        if attribute == _LARGE_PARAMETER:
            return None
        if attribute == _PARAMETER:
            position, flags = struct.unpack_from("<4xH2xI", info, at + 4)
            sizes[position] = flags >> 18
        at += 4 + (length if form == _WITH_PAYLOAD else 0)
    return tuple(size for _, size in sorted(sizes.items()))
