"""Give a captured launch's arguments the names and the types that the kernel's source has."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from policybench.errors import UsageError
from policybench.workloads.cuda_source import Slot, Source
from policybench.workloads.source.arguments import Argument, Pointer, Scalar, Struct
from policybench.workloads.source.signature import declared_parameters, without_comments

_NUMBERED = re.compile(r"arg\d+")
_FIELD = re.compile(r"([A-Za-z_]\w*)\s*(?:\[[^\]]*\]\s*)*(?:=[^,]*)?(?:,|$)")
_NOT_A_FIELD = re.compile(
    r"\(|<.*,|\b(static|using|typedef|enum|struct|class|union|friend)\b|:\s*\d"
)


def named(arguments: Mapping[str, Argument], source: Source) -> dict[str, Argument]:
    """Those called arg1, arg2 and so on get the declaration's names, and a struct its fields'.

    One that is left out is taken for an empty struct, which the compiler then has to confirm.
    """
    text = "\n".join(source.named_files().values())
    declared = declared_parameters(text, source.entry)
    names = [name or f"arg{number}" for number, (_, name) in enumerate(declared, 1)]
    if [name for name in names if name in arguments] == [*arguments]:
        arguments = {n: arguments.get(n) or Struct(n, {}, is_omitted=True) for n in names}
    if len(declared) != len(arguments) or len(set(names)) < len(declared):
        return dict(arguments)
    found = {}
    for (key, argument), (c_type, name) in zip(arguments.items(), declared, strict=True):
        if isinstance(argument, Struct) and not argument.is_omitted:
            argument = replace(argument, known_fields=tuple(_fields(text, c_type)))
        found[name if _NUMBERED.fullmatch(key) and name and name not in arguments else key] = (
            argument
        )
    return found


def _fields(text: str, c_type: str) -> Iterator[str]:
    """Likely names of a struct's fields. The compiler is asked which of them exist."""
    name = re.split(r"::|\s", c_type.partition("<")[0])[-1]
    code = without_comments(text)
    for start in re.finditer(
        rf"\b(?:struct|class)\b[^;{{}}]*\b{re.escape(name)}\b[^;{{}}()]*{{", code
    ):
        body, depth = "", 1
        for character in code[start.end() :]:
            depth += (character == "{") - (character == "}")
            if not depth:
                break
            body += "" if depth > 1 else ";" if character == "}" else character
        for statement in re.sub(r"(?m)^\s*#.*", "", body).split(";"):
            if not _NOT_A_FIELD.search(statement) and len(statement.split()) > 1:
                yield from (f".{each}" for each in _FIELD.findall(statement.strip()))


def typed(argument: Argument, slots: Mapping[str, Slot], path: str = "") -> Argument:
    """With the compiler's types where the spec gives none. `slots` is by each member's path."""
    slot = slots.get(path)
    if isinstance(argument, Struct):
        members = {
            step: typed(member, slots, path_of(step, slots, path))
            for step, member in argument.members.items()
        }
        return replace(argument, members=members)
    if isinstance(argument, Pointer):
        return replace(argument, dtype=argument.dtype or (slot and slot.dtype) or None)
    if not isinstance(argument, Scalar) or argument.dtype:
        return argument
    dtype = slot and ("uint64" if slot.kind == "pointer" else slot.dtype)
    if not dtype:
        raise UsageError(f"{argument.key}: the source does not say its type. Give it a dtype.")
    return replace(argument, dtype=dtype)


def path_of(step: str, slots: Mapping[str, Slot], path: str = "") -> str:
    """A member such as .at_16 stands for the field at that offset, if the compiler names one."""
    offset = Struct.offset_of(step)
    fields = (each for each, slot in slots.items() if each and slot.offset == offset)
    return next(fields, path + step)
