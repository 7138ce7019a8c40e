"""Expressions of the parameters and the axes, such as "cdiv(n, block_size)".

They are parsed, never run. simpleeval would do that too, but sets no bound on a number's size, and
`tune` has to translate them into C++.
"""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from policybench.errors import UsageError
from policybench.model import values

Names = Mapping[str, Any]

_MAX_LENGTH = 500
_MAX_MAGNITUDE = 2**64
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: base**power if abs(power) <= 64 else math.inf,
    ast.LShift: lambda value, bits: value << bits if bits <= 64 else math.inf,
    ast.RShift: operator.rshift,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cdiv": lambda a, b: -(-a // b),
    "ceil": math.ceil,
    "floor": math.floor,
    "min": min,
    "max": max,
    "pick": lambda place, *choices: dict(enumerate(choices, 1))[place],
    "sqrt": math.sqrt,
}
_ALLOWED = (
    "numbers, names, + - * / // % ** << >>, comparisons, and, or, not, a if c else b, "
    f"and {', '.join(_FUNCTIONS)}"
)


class Impossible(UsageError):
    """A cell cannot exist with these values, though others of its spec may."""


def evaluate(key: str, expression: object, names: Names) -> int | float:
    result = value_of(key, expression, names)
    if isinstance(result, str):
        raise UsageError(f"{key}: cannot work out {expression!r}: {result!r} is not a number.")
    return result


def is_expression(text: object, names: Collection[str]) -> bool:
    """Whether it is text that uses some of those names, and no others."""
    used = names_in(text)
    return bool(used) and {*map(values.normal, used)} <= {*map(values.normal, names)}


def names_in(text: object) -> set[str]:
    if not isinstance(text, str) or len(text) > _MAX_LENGTH:
        return set()
    try:
        nodes = list(ast.walk(parsed(text)))
    except (SyntaxError, ValueError, RecursionError):
        return set()
    functions = [node.func for node in nodes if isinstance(node, ast.Call)]
    return {node.id for node in nodes if isinstance(node, ast.Name) and node not in functions}


def value_of(key: str, expression: object, names: Names) -> int | float | str:
    if isinstance(expression, int | float):
        return expression
    if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
        raise values.rejected(key, expression, f"a number, or short arithmetic with {_ALLOWED}")
    try:
        return _value(key, parsed(expression), names)
    except UsageError:
        raise
    except (SyntaxError, LookupError, RecursionError):
        raise values.rejected(key, expression, _ALLOWED) from None
    except (ArithmeticError, TypeError, ValueError) as error:
        kind = UsageError if isinstance(error, TypeError) else Impossible
        raise kind(f"{key}: cannot work out {expression!r}: {error}.") from None


def count(key: str, expression: object, names: Names, low: int = 1) -> int:
    """Evaluate an expression whose result must be a whole number."""
    result = evaluate(key, expression, names)
    if result % 1 != 0 or result < low:
        hint = " Round with cdiv(a, b) or //." if result >= low else ""
        raise Impossible(
            f"{key}: {expression!r} comes to {result}, and must be a whole number from {low}.{hint}"
        )
    return int(result)


def conditions_of_count(expression: object, low: int | None) -> list[str]:
    """Expressions that are true where `count` would accept this one."""
    if not names_in(expression):
        return []
    node = parsed(str(expression))
    found = [] if low is None else [f"({expression}) >= {low}"]
    divisions = [each for each in ast.walk(node) if isinstance(getattr(each, "op", 0), ast.Div)]
    if divisions == [node] and isinstance(node, ast.BinOp):
        found.append(f"({ast.unparse(node.left)}) % ({ast.unparse(node.right)}) == 0")
    elif divisions:
        found.append(f"floor({expression}) == ({expression})")
    return found


def counts(key: str, expressions: object, names: Names) -> tuple[int, ...]:
    listed = expressions if isinstance(expressions, list | tuple) else [expressions]
    return tuple(count(key, expression, names) for expression in listed)


def filled(key: str, text: object, names: Names) -> str:
    """`text` with each {name} or {arithmetic} replaced by its value."""

    def value(field: re.Match[str]) -> str:
        inside = field[1].strip()
        return _literal(names[inside] if inside in names else value_of(key, inside, names))

    return re.sub(r"\{([^{}]*)\}", value, _literal(text))


def _literal(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@functools.lru_cache(maxsize=1024)
def parsed(expression: str) -> ast.expr:
    return ast.parse(expression.strip(), mode="eval").body


def _value(key: str, node: ast.expr, names: Names) -> int | float | str:
    def number(operand: ast.expr) -> int | float:
        value = _value(key, operand, names)
        if isinstance(value, str):
            raise TypeError(f"{value!r} is not a number")
        return value

    result: Any
    match node:
        case ast.Constant(value=int() | float() | str() as constant):
            result = constant
        case ast.Name(id=name):
            result = names[name if name in names else values.choice(key, name, names)]
            if isinstance(result, str) and re.fullmatch(r"[+-]?\d{0,18}(\.\d+|\d)", result):
                result = float(result) if "." in result else int(result)  # kept as text, like 0.50
        case ast.UnaryOp(op=op, operand=operand):
            result = _OPERATORS[type(op)](number(operand))
        case ast.BinOp(left=left, op=op, right=right):
            result = _OPERATORS[type(op)](number(left), number(right))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            result = _FUNCTIONS[name](*map(number, arguments))
        case ast.Compare(left=left, ops=ops, comparators=others):
            sides = [_value(key, side, names) for side in (left, *others)]
            pairs = zip(ops, sides, sides[1:], strict=False)
            result = all(_OPERATORS[type(op)](a, b) for op, a, b in pairs)
        case ast.BoolOp(op=op, values=operands):
            result = (all if isinstance(op, ast.And) else any)(map(number, operands))
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            result = _value(key, body if number(test) else otherwise, names)
        case _:
            raise LookupError
    if isinstance(result, str):
        return result
    if not isinstance(result, int | float):
        raise TypeError(f"{result!r} is not a number")
    if not abs(result) <= _MAX_MAGNITUDE:
        raise OverflowError("the result is too large")
    return result
