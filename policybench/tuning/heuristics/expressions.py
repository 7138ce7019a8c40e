"""A spec's expressions as C++ or Python."""

import ast
from collections.abc import Callable, Mapping
from typing import Any

from policybench.model import arithmetic, values

_SIGNS: dict[type, str] = {
    **{ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.FloorDiv: "/", ast.Mod: "%"},
    **{ast.LShift: "<<", ast.RShift: ">>", ast.USub: "-", ast.UAdd: "+", ast.Not: "!"},
    **{ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="},
    **{ast.And: "&&", ast.Or: "||"},
}


def substituted(text: str, names: Mapping[str, Any], sizes: Mapping[str, str] = {}) -> str:
    """With the values of `names` put in, and each size under its name in `sizes`."""

    class Substitution(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            return ast.Call(node.func, [self.visit(each) for each in node.args], [])

        def visit_Name(self, node: ast.Name) -> ast.expr:
            name = values.choice("expression", node.id, [*sizes, *names])
            if name in sizes:
                return ast.Name(sizes[name])
            if arithmetic.is_expression(names[name], [*sizes, *names]) and names[name] != name:
                return self.visit(_fresh(names[name]))
            return ast.Constant(names[name])

    return ast.unparse(Substitution().visit(_fresh(text)))


def with_outcomes(text: str, change: Callable[[Any], str]) -> str:
    """A chain of `a if c else b`, with each value that it can give replaced by other code."""

    def changed(node: ast.expr) -> ast.expr:
        if isinstance(node, ast.IfExp):
            return ast.IfExp(node.test, changed(node.body), changed(node.orelse))
        return _fresh(change(node.value if isinstance(node, ast.Constant) else ast.unparse(node)))

    return ast.unparse(changed(_fresh(text)))


def as_python(text: str) -> str:
    """It needs no import."""

    class Functions(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.expr:
            first, *rest = (f"({ast.unparse(self.visit(each))})" for each in node.args)
            forms = {
                "cdiv": f"int(-(-{first} // {''.join(rest)}))",
                "ceil": f"int(-(-{first} // 1))",
                "floor": f"int({first} // 1)",
                "sqrt": f"{first} ** 0.5",
                "pick": f"[{', '.join(rest)}][{first} - 1]",
            }
            name = ast.unparse(node.func)
            return _fresh(forms.get(name, f"{name}({', '.join([first, *rest])})"))

        def visit_BoolOp(self, node: ast.BoolOp) -> ast.expr:
            code = ast.unparse(self.generic_visit(node))
            are_tests = all(isinstance(x, ast.Compare | ast.BoolOp) for x in node.values)
            return _fresh(code if are_tests else f"bool({code})")

    return ast.unparse(Functions().visit(_fresh(text)))


def as_cpp(text: str) -> str:
    return _cpp(arithmetic.parsed(text))


def cpp_literal(value: Any) -> str:
    if not isinstance(value, str):
        return str(value).lower()
    is_plain = (chr(byte).isalnum() or chr(byte) in " _.,:<>+-" for byte in value.encode())
    pairs = zip(value.encode(), is_plain, strict=True)
    return '"' + "".join(chr(b) if ok and b < 128 else f"\\{b:03o}" for b, ok in pairs) + '"'


def _fresh(text: str) -> ast.expr:
    return ast.parse(text.strip(), mode="eval").body


def _cpp(node: ast.expr) -> str:
    match node:
        case ast.Constant(value=value):
            return cpp_literal(value)
        case ast.UnaryOp(op=op, operand=operand):
            return _SIGNS[type(op)] + _inner(operand)
        case ast.BinOp(left=left, op=ast.Div(), right=right):
            return f"double({_cpp(left)}) / {_inner(right)}"
        case ast.BinOp(left=left, op=ast.Pow(), right=right):
            power = f"std::pow({_cpp(left)}, {_cpp(right)})"
            return f"std::llround({power})" if _is_natural(right) and is_whole(left) else power
        case ast.BinOp(left=left, op=ast.FloorDiv(), right=right) if not _is_natural(node):
            return f"std::llround(std::floor(double({_cpp(left)}) / {_inner(right)}))"
        case ast.BinOp(left=left, op=ast.Mod(), right=right) if not _is_natural(node):
            quotient = _cpp(ast.BinOp(left, ast.FloorDiv(), right))
            return f"{_inner(left)} - {_inner(right)} * {quotient}"
        case ast.BinOp(left=ast.Constant(value=int() as value), op=op, right=right) if isinstance(
            op, ast.LShift
        ) or (isinstance(op, ast.Mult) and not arithmetic.names_in(ast.unparse(right))):
            return f"int64_t({value}) {_SIGNS[type(op)]} {_inner(right)}"  # an int would overflow
        case ast.BinOp(left=left, op=op, right=right):
            return f"{_inner(left)} {_SIGNS[type(op)]} {_inner(right)}"
        case ast.Compare(left=left, ops=ops, comparators=others):
            sides = [_inner(side) for side in (left, *others)]
            pairs = zip(sides, ops, sides[1:], strict=False)
            return " && ".join(f"{a} {_SIGNS[type(op)]} {b}" for a, op, b in pairs)
        case ast.BoolOp(op=op, values=operands):
            parts = (_cpp(x) if isinstance(x, ast.Compare) else _inner(x) for x in operands)
            return f" {_SIGNS[type(op)]} ".join(parts)
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            condition = _inner(test) if isinstance(test, ast.IfExp) else _cpp(test)
            return f"{condition} ? {_inner(body)} : {_cpp(otherwise)}"
        case ast.Call(func=ast.Name(id="cdiv"), args=[left, right]) if not _is_natural(node):
            return f"std::llround(std::ceil(double({_cpp(left)}) / {_inner(right)}))"
        case ast.Call(func=function, args=arguments):
            return _cpp_call(ast.unparse(function), [*map(_inner, arguments)])
    return ast.unparse(node)


def is_whole(node: ast.expr) -> bool:
    return not any(
        isinstance(part, ast.Div | ast.Pow)
        or isinstance(getattr(part, "value", None), float)
        or getattr(part, "id", "") == "sqrt"
        for part in ast.walk(node)
    )


def _is_natural(node: ast.expr) -> bool:
    """Whole and not negative, as sizes are. Only then does C++ divide as Python does."""
    return is_whole(node) and not any(isinstance(x, ast.Sub | ast.USub) for x in ast.walk(node))


def _inner(node: ast.expr) -> str:
    return _cpp(node) if isinstance(node, ast.Name | ast.Constant | ast.Call) else f"({_cpp(node)})"


def _cpp_call(name: str, arguments: list[str]) -> str:
    first, *rest = arguments
    if name == "cdiv":
        return f"(({first} + {rest[0]} - 1) / {rest[0]})"
    if name == "pick":
        tests = (f"{first} == {at} ? {each} : " for at, each in enumerate(rest[:-1], 1))
        return f"({''.join(tests)}{rest[-1]})"
    if name in ("min", "max"):
        for other in rest:
            first = f"({first} {'<' if name == 'min' else '>'} {other} ? {first} : {other})"
        return first
    return f"std::sqrt({first})" if name == "sqrt" else f"std::llround(std::{name}({first}))"
