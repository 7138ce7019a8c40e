"""A heuristic as one C++ function or one Python function, which needs nothing of ours."""

import keyword
import re
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from policybench.errors import UsageError
from policybench.model import arithmetic
from policybench.model.policies import POLICIES, UNSET, runtime_name
from policybench.model.values import choice, printable, shape_of
from policybench.tuning.heuristics.expressions import (
    as_cpp,
    as_python,
    cpp_literal,
    substituted,
    with_outcomes,
)
from policybench.tuning.heuristics.tree import Choices, Fitted, Node

_WIDTH = 77  # of a comment's text

_MEANINGS = {
    "blocks_per_sm": "blocks_per_sm is a cap, made by padding the dynamic shared memory.",
    "waves": "The grid is waves x SMs x blocks per SM, in blocks.",
    "grid": "grid counts clusters.",
}
_TAKEN = re.compile(  # by our own code, or by C++
    "present|Launch|std|auto|bool|case|catch|char|const|constexpr|default|delete|do|double|enum|"
    "explicit|export|extern|false|float|friend|goto|inline|int|long|mutable|namespace|new|operator|"
    "private|protected|public|register|short|signed|sizeof|static|struct|switch|template|this|"
    "throw|true|typedef|typename|union|unsigned|using|virtual|void|volatile|xor"
)


def instances(fitted: Fitted) -> list[str]:
    """The kernel's template instances and macros that its leaves launch."""
    found: dict[str, None] = {}
    for _, leaf in fitted.tree.leaves():
        if leaf.launch and "{" in fitted.entry:
            names = {**fitted.constants, **leaf.launch}
            found[re.sub(r"\{[^{}]*\}", lambda m: _filled(m[0], names), fitted.entry)] = None  # noqa: B023
    return sorted(found)


def _filled(field: str, names: dict[str, Any]) -> str:
    """A field that depends on the size stays."""
    with suppress(UsageError):
        return arithmetic.filled("entry", field, names)
    return field


class _Writer:
    """What the two languages share: the comment, and the order of the tests."""

    comment_mark = ""

    def __init__(self, fitted: Fitted, remarks: Sequence[str]) -> None:
        self.fitted = fitted
        self.remarks = remarks
        self.name = f"{_identifier(fitted.kernel)}_launch"
        self.sizes = {name: _identifier(name) for name in fitted.bounds}
        leaves = [leaf.launch for _, leaf in fitted.tree.leaves()]
        self.launches = [each for each in (*leaves, fitted.present) if each]
        self.keys = list(dict.fromkeys(key for launch in self.launches for key in launch))

    def comment(self, nothing: str) -> list[str]:
        fitted = self.fitted
        keeps = "the launch as it was" if fitted.present else f"{nothing}: keep your present launch"
        covered = "sizes" if fitted.only_sizes else "range of sizes"
        constants = ", ".join(f"{name}={value}" for name, value in fitted.constants.items())
        sentences = [
            f"How to launch {fitted.kernel} on the {fitted.gpu or 'GPU that was measured'}.",
            "Another GPU model needs a heuristic of its own.",
            f"It was measured only with {constants}." if constants else "",
            *self.remarks,
            f"Outside the {covered} that it was tuned for, it gives {keeps}.",
            f"The grid is {fitted.grid}, in clusters." if fitted.grid else "",
            *(text for key, text in _MEANINGS.items() if key in self.keys),
            "A launch has only one of the two." if {"waves", "grid"} <= {*self.keys} else "",
        ]
        lines = textwrap.wrap(_on_one_line(" ".join(sentences)), _WIDTH, break_long_words=False)
        if instances(fitted):
            lines += ["It needs:", *(f"  {_on_one_line(each)}" for each in instances(fitted))]
        return [f"{self.comment_mark} {line}" for line in lines]

    def range_test(self) -> str:
        if self.fitted.only_sizes:
            return " or ".join(
                " and ".join(f"{self.sizes[name]} == {value!r}" for name, value in size.items())
                for size in self.fitted.only_sizes
            )
        tests = []
        for name, ends in self.fitted.bounds.items():
            if isinstance(ends[0], str):
                tests.append(f"({' or '.join(f'{self.sizes[name]} == {e!r}' for e in ends)})")
            else:
                tests.append(f"{ends[0]} <= {self.sizes[name]} <= {ends[-1]}")
        return " and ".join(tests)

    def expression(self, text: str) -> str:
        return substituted(text, self.fitted.constants, self.sizes)

    def is_expression(self, value: Any) -> bool:
        return arithmetic.is_expression(value, [*self.sizes, *self.fitted.constants])

    def body(self, node: Node) -> Iterator[str]:
        """Each branch returns, so none needs an else."""
        if node.low is None or node.high is None:
            if node.guard:
                yield from self.branch(self.expression(node.guard), [self.returning(node.launch)])
            yield self.returning(None if node.guard else node.launch)
            return
        sign = "==" if isinstance(node.threshold, str) else "<="
        test = f"{self.sizes[node.size]} {sign} {node.threshold!r}"
        yield from self.branch(test, list(self.body(node.low)))
        yield from self.body(node.high)

    def branch(self, test: str, lines: list[str]) -> list[str]:
        raise NotImplementedError

    def returning(self, launch: Choices | None) -> str:
        raise NotImplementedError

    def statements(self) -> list[str]:
        outside = self.branch(f"not ({self.range_test()})", [self.returning(None)])
        return [*outside, *self.body(self.fitted.tree)]


class Python(_Writer):
    comment_mark = "#"

    def code(self) -> str:
        present = self.fitted.present
        first = [f"present = {self._dict(present)}"] if present else []
        lines = [f"    {line}" for line in (*first, *self.statements())]
        signature = f"def {self.name}({', '.join(self.sizes.values())}):"
        return "\n".join([*self.comment("None"), signature, *lines, ""])

    def branch(self, test: str, lines: list[str]) -> list[str]:
        return [f"if {as_python(test)}:", *(f"    {line}" for line in lines)]

    def returning(self, launch: Choices | None) -> str:
        if launch is None:
            return "return present" if self.fitted.present else "return None"
        return f"return {self._dict(launch)}"

    def _dict(self, launch: Choices) -> str:
        return "{" + ", ".join(f"{key!r}: {self._value(key, v)}" for key, v in launch.items()) + "}"

    def _value(self, key: str, value: Any) -> str:
        if not self.is_expression(value):
            return repr(value)
        code = as_python(self.expression(value))
        return f"int({code})" if " / " in code and key not in ("waves", "policy") else code


class Cpp(_Writer):
    comment_mark = "//"

    def code(self) -> str:
        present = self.fitted.present
        fields = " ".join(f"{self._type(key)} {_identifier(key)};" for key in self.keys)
        first = [f"struct Launch {{ {fields} }};"]
        if present:
            first.append(f"const Launch present = {self._launch(present)};")
        else:
            first.append("const std::optional<Launch> present;")
        parameters = (
            f"{_cpp_type(ends, 'std::string_view', 'int64_t')} {self.sizes[name]}"
            for name, ends in self.fitted.bounds.items()
        )
        signature = f"inline auto {self.name}({', '.join(parameters)}) {{"
        function = "\n".join([signature, *(f"  {x}" for x in (*first, *self.statements())), "}"])
        needs = {
            "cmath": r"std::(llround|sqrt|pow)",
            "cstdint": "int64_t",
            "optional": "std::optional",
            "string_view": "std::string_view",
            "cuda_runtime.h": "cudaCluster|dim3",
        }
        includes = [f"#include <{h}>" for h, use in needs.items() if re.search(use, function)]
        return "\n".join([*includes, "", *self.comment("nothing"), function, ""])

    def branch(self, test: str, lines: list[str]) -> list[str]:
        if len(lines) == 1:
            return [f"if ({as_cpp(test)}) {lines[0]}"]
        return [f"if ({as_cpp(test)}) {{", *(f"  {line}" for line in lines), "}"]

    def returning(self, launch: Choices | None) -> str:
        if launch is None:
            return "return present;"
        value = self._launch(launch)
        return f"return {value if self.fitted.present else f'std::optional({value})'};"

    def _launch(self, launch: Choices) -> str:
        return f"Launch{{{', '.join(self._value(key, launch.get(key, 0)) for key in self.keys)}}}"

    def _type(self, key: str) -> str:
        values = [each[key] for each in self.launches if key in each]
        known = [v for v in values if v not in ("max", "none") and not self.is_expression(v)]
        if key == "policy":
            return "cudaClusterSchedulingPolicy"
        if key == "waves":
            return "double"
        is_shape = key == "cluster_size" and any(isinstance(value, str) for value in known)
        return "dim3" if is_shape else _cpp_type(known, "const char*", "int")

    def _value(self, key: str, value: Any) -> str:
        kind = self._type(key)
        if key == "policy" and self.is_expression(value):
            return as_cpp(with_outcomes(self.expression(value), _cpp_policy))
        if key == "policy":
            return _cpp_policy(value)
        if self.is_expression(value):
            code = as_cpp(self.expression(value))
            return code if kind == "const char*" else f"{kind}({code})"
        if value in ("max", "none") and kind != "const char*":
            return f"0 /* {value} */"
        if kind == "dim3":
            return f"dim3{shape_of(str(value))}"
        return cpp_literal(str(value) if kind == "const char*" else value)


def _cpp_policy(policy: str) -> str:
    return runtime_name(choice("policy", policy or UNSET, (UNSET, *POLICIES)))


def _cpp_type(values: Sequence[Any], for_text: str, for_integers: str) -> str:
    kinds = set(map(type, values))
    if str in kinds:
        return for_text
    return "double" if float in kinds else "bool" if kinds == {bool} else for_integers


def _identifier(name: str) -> str:
    word = re.sub(r"\W+|^(?=\d)", "_", name, flags=re.ASCII) or "kernel"
    return f"{word}_" if keyword.iskeyword(word) or _TAKEN.fullmatch(word) else word


def _on_one_line(text: str) -> str:
    """A backslash at the end of a comment would swallow the next line of C++."""
    return " ".join(printable(text).replace("\\", "/").split())
