"""Where each value of an argument or constant goes, checked against the compiled kernel."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from policybench.errors import UsageError
from policybench.model.arithmetic import Names
from policybench.workloads.cuda_source import Slot
from policybench.workloads.source import tensor_map
from policybench.workloads.source.arguments import Argument, File, Mapped, Scalar, Struct, walk
from policybench.workloads.source.tensor_map import TensorMap

_POINTER = Slot(0, 8, 8, "pointer")
_KIND_NAMES = {
    "pointer": "a pointer",
    "float": "a float",
    "integer": "an integer",
    "empty": "no data",
}
_CAPTURE = "If host code builds it, save a real launch with `policybench watch --capture`."


@dataclass(frozen=True)
class ArrayFacts:
    """What packing needs to know about an argument's array."""

    name: str
    nbytes: int
    """0 for a pointer into captured memory."""
    is_float: bool
    tensor_map: TensorMap | None = None


@dataclass(frozen=True)
class Field:
    """`value` is the bytes themselves, or else names the array."""

    offset: int
    value: bytes | ArrayFacts
    by: Literal["value", "address"] = "value"


@dataclass(frozen=True)
class Packed:
    """One parameter, or the content of one variable."""

    size: int
    fields: tuple[Field, ...]


@dataclass(frozen=True)
class Packer:
    """Packs the arguments of one cell."""

    names: Names
    array_of: Callable[[Argument], ArrayFacts]
    map_alignment: int = tensor_map.ALIGNMENTS[0]

    def pack(
        self, argument: Argument, owner: str, size: int, probed: Mapping[str, Slot], variable: bool
    ) -> Packed:
        """`owner` takes `size` bytes. `probed` is what the compiler said of it, by path."""
        if isinstance(argument, Struct) and argument.content:
            return self._pack_captured(argument, argument.content, owner, size, probed)
        members = dict(walk(argument))
        if is_probed(argument, probed):
            absent = [each.key for path, each in members.items() if path not in probed]
            if absent:
                raise UsageError(
                    f"{absent[0]}: the kernel's struct has no such public field. "
                    f"Name the fields as the source does. {_CAPTURE}"
                )
            slots = probed
            _require_no_gaps(members, slots)
        elif isinstance(argument, Struct):
            layouts = [
                dict(replace(self, map_alignment=each)._c_layout(argument, "", 0))
                for each in tensor_map.ALIGNMENTS
            ]
            slots = next((each for each in layouts if each[""].size == size), layouts[0])
            if slots[""].size != size:
                raise UsageError(
                    f"{argument.key}: {owner} takes {size} bytes here, and these fields come to "
                    f"{slots[''].size}. List them all in order, with any padding from alignas. "
                    f"{_CAPTURE}"
                )
        else:
            slots = {"": probed.get("", Slot(0, size))}
        inline = variable or bool(probed)
        return Packed(
            size,
            tuple(
                self._field(each, owner, slots[path], inline, whole_variable=variable and not path)
                for path, each in members.items()
                if not isinstance(each, Struct)
            ),
        )

    def _pack_captured(
        self, argument: Struct, file: File, owner: str, size: int, probed: Mapping[str, Slot]
    ) -> Packed:
        content = file.path(self.names).read_bytes()
        if len(content) != size:
            raise UsageError(
                f"{argument.key}: {owner} takes {size} bytes here, and the program passed "
                f"{len(content)}. Use the source and the defines that it was built with."
            )
        fields = [Field(0, content)]
        for step, member in argument.members.items():
            offset = Struct.offset_of(step)
            slot = probed.get(step) if offset is None else replace(_POINTER, offset=offset)
            if not slot or slot.offset + slot.size > size or isinstance(member, Struct):
                raise UsageError(f"{member.key}: the kernel's struct has no such plain field.")
            fields.append(self._field(member, owner, slot, inline=True, whole_variable=False))
        replaced = {field.offset for field in fields[1:]}
        for path, slot in probed.items():
            is_set = any(content[slot.offset : slot.offset + slot.size])
            if slot.kind == "pointer" and slot.size == 8 and is_set and slot.offset not in replaced:
                raise UsageError(
                    f"{argument.key}{path} is a pointer that leads outside what was saved. "
                    "If the kernel does not use it, set it to {value = 0}."
                )
        return Packed(size, tuple(fields))

    def _field(
        self, argument: Argument, owner: str, slot: Slot, inline: bool, whole_variable: bool
    ) -> Field:
        """An array is passed by content only if `inline` is set and the slot is no pointer."""
        if isinstance(argument, Scalar):
            raw = argument.resolved(self.names).tobytes()
            field = Field(slot.offset, raw)
            size = len(raw)
            is_float = argument.element(self.names).is_float
            kind = "float" if is_float else "integer"
            if slot.kind == "pointer" and not is_float and not any(raw):
                kind = "pointer"  # null
        else:
            array = self.array_of(argument)
            field = Field(slot.offset, array, "address")
            size = 8
            kind = "pointer"
            if array.tensor_map and slot.size != 8:
                field = Field(slot.offset, array)
                size = tensor_map.BYTES
                kind = "other"
            elif inline and _holds_content(slot, array):
                field = Field(slot.offset, array)
                size = array.nbytes
                kind = "float" if array.is_float else "integer"
        is_prefix = whole_variable and field.by == "value" and 8 < size < slot.size
        if size != slot.size and not is_prefix:
            raise UsageError(
                f"{argument.key}: {owner} takes {slot.size} bytes here, and this is {size}. "
                "Check its dtype and the order of the arguments."
            )
        if "other" not in (kind, slot.kind) and kind != slot.kind:
            raise UsageError(
                f"{argument.key}: the kernel declares {_KIND_NAMES[slot.kind]} here, "
                f"not {_KIND_NAMES[kind]}."
            )
        return field

    def _c_layout(self, argument: Argument, path: str, start: int) -> Iterator[tuple[str, Slot]]:
        """Each member at the next offset that its own alignment allows."""
        shape = self._natural_slot(argument)
        start = _aligned(start, shape.alignment)
        yield path, replace(shape, offset=start)
        for step, member in argument.members.items() if isinstance(argument, Struct) else ():
            inner = dict(self._c_layout(member, path + step, start))
            start = inner[path + step].offset + inner[path + step].size
            yield from inner.items()

    def _natural_slot(self, argument: Argument) -> Slot:
        if isinstance(argument, Scalar):
            value = np.asarray(argument.resolved(self.names))
            return Slot(0, value.nbytes, value.itemsize)
        if isinstance(argument, Mapped):
            return Slot(0, tensor_map.BYTES, self.map_alignment)
        if not isinstance(argument, Struct):
            return _POINTER
        size, alignment = int(not argument.members), 1  # C++ gives an empty struct a byte
        for member in map(self._natural_slot, argument.members.values()):
            size = _aligned(size, member.alignment) + member.size
            alignment = max(alignment, member.alignment)
        return Slot(0, _aligned(size, alignment), alignment)


def is_probed(argument: Argument, probed: Mapping[str, Slot]) -> bool:
    """Whether the compiler reported any field. It cannot for a cubin, or for private fields."""
    return isinstance(argument, Struct) and any(step in probed for step in argument.members)


def _holds_content(slot: Slot, array: ArrayFacts) -> bool:
    if array.tensor_map or slot.kind == "pointer" or not array.nbytes:
        return False
    return slot.size != 8 or array.nbytes == 8


def _require_no_gaps(members: Mapping[str, Argument], slots: Mapping[str, Slot]) -> None:
    """Refuse a struct with a field that the spec left out, as that would silently be zero."""
    for path, struct in members.items():
        if not isinstance(struct, Struct):
            continue
        whole = slots[path]
        empty = [s for name, s in slots.items() if s.kind == "empty" and name.startswith(path)]
        given = [slots[path + step] for step in struct.members]
        inner = sorted([*given, *empty], key=lambda slot: slot.offset)
        for name, slot in slots.items() if not path else ():
            is_given = any(s.offset <= slot.offset < s.offset + s.size for s in inner)
            if name and not is_given:
                raise UsageError(
                    f"{struct.key}: the kernel's struct has another field, {name[1:]}. "
                    f"List every field. {_CAPTURE}"
                )
        end = whole.offset
        for slot in (*inner, replace(whole, offset=whole.offset + whole.size)):
            if slot.offset - end >= slot.alignment:
                raise UsageError(
                    f"{struct.key}: the kernel's struct has another field in bytes "
                    f"{end - whole.offset} to {slot.offset - whole.offset - 1}. List every field. "
                    f"{_CAPTURE}"
                )
            end = max(end, slot.offset + slot.size)


def _aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment
