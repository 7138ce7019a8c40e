"""Sizes that depend on the axes, such as "cdiv(n, block_size)". They are parsed, never run."""

import ast
import functools
import math
import operator
import re
from collections.abc import Callable, Mapping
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
_ALLOWED = f"numbers, names, + - * / // % ** << >> and {', '.join(_FUNCTIONS)}"


def evaluate(key: str, expression: object, names: Names) -> int | float:
    if isinstance(expression, int | float):
        return expression
    if not isinstance(expression, str) or len(expression) > _MAX_LENGTH:
        raise values.rejected(key, expression, f"a number, or short arithmetic with {_ALLOWED}")
    try:
        return _value(key, _parsed(expression), names)
    except UsageError:
        raise
    except (SyntaxError, LookupError, RecursionError):
        raise values.rejected(key, expression, _ALLOWED) from None
    except (ArithmeticError, TypeError, ValueError) as error:
        raise UsageError(f"{key}: cannot work out {expression!r}: {error}.") from None


def count(key: str, expression: object, names: Names, low: int = 1) -> int:
    """Evaluate an expression whose result must be a whole number."""
    result = evaluate(key, expression, names)
    if result % 1 != 0 or result < low:
        hint = " Round with cdiv(a, b) or //." if result >= low else ""
        raise UsageError(
            f"{key}: {expression!r} comes to {result}, and must be a whole number from {low}.{hint}"
        )
    return int(result)


def counts(key: str, expressions: object, names: Names) -> tuple[int, ...]:
    listed = expressions if isinstance(expressions, list | tuple) else [expressions]
    return tuple(count(key, expression, names) for expression in listed)


def filled(key: str, text: object, names: Names) -> str:
    """`text` with each {name} or {arithmetic} replaced by its value."""

    def value(field: re.Match[str]) -> str:
        inside = field[1].strip()
        return _literal(names[inside] if inside in names else evaluate(key, inside, names))

    return re.sub(r"\{([^{}]*)\}", value, _literal(text))


def _literal(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


@functools.lru_cache(maxsize=1024)
def _parsed(expression: str) -> ast.expr:
    return ast.parse(expression.strip(), mode="eval").body


def _value(key: str, node: ast.expr, names: Names) -> int | float:
    match node:
        case ast.Constant(value=int() | float() as number):
            result = number
        case ast.Name(id=name):
            result = names[name if name in names else values.choice(key, name, names)]
            if isinstance(result, str) and re.fullmatch(r"[+-]?\d{0,18}(\.\d+|\d)", result):
                result = float(result) if "." in result else int(result)  # kept as text, like 0.50
        case ast.UnaryOp(op=op, operand=operand):
            result = _OPERATORS[type(op)](_value(key, operand, names))
        case ast.BinOp(left=left, op=op, right=right):
            result = _OPERATORS[type(op)](_value(key, left, names), _value(key, right, names))
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            result = _FUNCTIONS[name](*(_value(key, each, names) for each in arguments))
        case _:
            raise LookupError
    if not isinstance(result, int | float):
        raise TypeError(f"{result!r} is not a number")
    if not abs(result) <= _MAX_MAGNITUDE:
        raise OverflowError("the result is too large")
    return result
