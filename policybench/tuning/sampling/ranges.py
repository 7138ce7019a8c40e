"""Whether a condition holds over whole ranges of sizes, by interval arithmetic and bisection."""

import ast
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from policybench.errors import UsageError
from policybench.model import arithmetic
from policybench.tuning.heuristics.expressions import is_whole

Range = tuple[Any, Any]
"""The least and the greatest value. Text has only one."""
Box = Mapping[str, Range]

_MOST_BOXES = 500


class _Unbounded(Exception):
    """The ends of its operands' ranges do not bound this expression."""


def always_holds(condition: str, box: Box) -> bool:
    """False also where that could not be shown."""
    node = arithmetic.parsed(condition)
    undecided = [box]
    for _ in range(_MOST_BOXES):
        part = undecided.pop()
        if not _is_surely_true(node, part):
            halves = _halves(part)
            if not halves:
                return False
            undecided += halves
        if not undecided:
            return True
    return False


def _is_surely_true(node: ast.expr, box: Box) -> bool:
    try:
        low, high = _range(node, box)
    except (_Unbounded, UsageError):
        return False
    return bool(low > 0 or high < 0)


def _halves(box: Box) -> list[Box]:
    """Split along the widest range of whole numbers, if there is one."""
    widths = {name: high - low for name, (low, high) in box.items() if isinstance(low, int)}
    if not any(widths.values()):
        return []
    name = max(widths, key=widths.__getitem__)
    low, high = box[name]
    middle = (low + high) // 2
    return [{**box, name: (low, middle)}, {**box, name: (middle + 1, high)}]


def _range(node: ast.expr, box: Box) -> Range:
    text = ast.unparse(node)
    used = {name: box[name] for name in arithmetic.names_in(text)}
    if isinstance(node, ast.Name) or all(low == high for low, high in used.values()):
        return _at_corners(text, used)
    match node:
        case ast.IfExp(test=test, body=body, orelse=otherwise):
            _range(test, box)  # it too must have a value everywhere
            ends = [*_range(body, box), *_range(otherwise, box)]
            if any(isinstance(end, str) for end in ends):
                raise _Unbounded
            return min(ends), max(ends)
        case ast.BinOp(left=left, op=ast.Mod(), right=ast.Constant(value=int() as divisor)):
            _range(left, box)
            if divisor > 0 and is_whole(left) and all(isinstance(r[0], int) for r in used.values()):
                return 0, divisor - 1
    return _of_operands(node, box)


def _of_operands(node: ast.expr, box: Box) -> Range:
    operands: dict[str, Range] = {}

    def named(operand: ast.expr) -> ast.expr:
        name = f"x{len(operands)}"
        operands[name] = _range(operand, box)
        return ast.Name(name)

    step: ast.expr
    match node:
        case ast.UnaryOp():
            step = ast.UnaryOp(node.op, named(node.operand))
        case ast.BinOp():
            step = ast.BinOp(named(node.left), node.op, named(node.right))
        case ast.BoolOp():
            step = ast.BoolOp(node.op, [*map(named, node.values)])
        case ast.Compare():
            step = ast.Compare(named(node.left), node.ops, [*map(named, node.comparators)])
        case ast.Call():
            step = ast.Call(node.func, [*map(named, node.args)], [])
        case _:
            raise _Unbounded
    ranges = [*operands.values()]
    if all(low == high for low, high in ranges) or _is_monotonic(step, ranges):
        return _at_corners(ast.unparse(step), operands)
    if isinstance(step, ast.Compare):
        return False, True
    raise _Unbounded


def _is_monotonic(step: ast.expr, operands: Sequence[Range]) -> bool:
    """In each operand by itself, so that its extremes lie at the corners."""
    match step:
        case ast.BinOp(op=ast.Div() | ast.FloorDiv()) | ast.Call(func=ast.Name(id="cdiv")):
            return bool(operands[-1][0] > 0)
        case ast.BinOp(op=ast.Pow()):
            return bool(operands[0][0] > 0 and operands[1][0] >= 0)
        case ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return all(low >= 0 for low, _ in operands)
        case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE()]):
            return True
        case ast.Compare() | ast.BinOp(op=ast.Mod()) | ast.Call(func=ast.Name(id="pick")):
            return False
    return True


def _at_corners(text: str, box: Box) -> Range:
    corners = itertools.product(*(dict.fromkeys(ends) for ends in box.values()))
    found = [arithmetic.value_of("where", text, dict(zip(box, c, strict=True))) for c in corners]
    return min(found), max(found)
