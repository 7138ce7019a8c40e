import itertools

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from policybench.errors import UsageError
from policybench.model import arithmetic
from policybench.tuning.sampling.ranges import always_holds

HUGE = {"batch": (1, 256), "n": (8192, 2**40), "kind": ("fp16", "fp16")}
FORMS = [
    *(f"({{}} {sign} {{}})" for sign in "+ - * / // % < <= > >= == != and or".split()),  # noqa: SIM905
    *(f"{name}({{}}, {{}})" for name in ("cdiv", "min", "max")),
    *("(not {})", "(-{})", "floor({})", "({} % 2)", "({} ** 2)", "({} if {} else {})"),
    *("({} < {} < {})", "pick({}, {}, {})"),
]
EXPRESSIONS = st.recursive(
    st.sampled_from(["a", "b", "a", "b", "0", "1", "2", "5"]),
    lambda part: st.builds(str.format, st.sampled_from(FORMS), part, part, part),
    max_leaves=12,
)
RANGES = st.lists(st.integers(-2, 6), min_size=2, max_size=2).map(sorted).map(tuple)


@pytest.mark.parametrize(
    ("condition", "expected"),
    [
        ("4 * n >= 1", True),
        ("cdiv(batch * n, 1024) >= 1", True),
        ("n % 1 == 0", True),
        ("n % 3 or 2 < 8", True),
        ("kind == 'fp16' and n > batch", True),
        ("(2 if n % 2 else 4) * batch <= 1024", True),
        ("n % 2 == 0", False),
        ("n // 8 <= 2**36", False),
        ("n != 1234567", False),
        ("n // (batch - 77) != 0", False),
    ],
)
def test_ranges_that_are_too_large_to_list(condition, expected):
    assert always_holds(condition, HUGE) == expected


def holds(condition, **size):
    try:
        return bool(arithmetic.evaluate("where", condition, size))
    except UsageError:
        return False


@settings(max_examples=300, derandomize=True, deadline=None)
@given(EXPRESSIONS, RANGES, RANGES)
@example("((a / 2 if b else 1) % 1 == 0)", (2, 4), (1, 1))
@example("(max(a / 2, 1) % 1 == 0) or a > 3", (1, 4), (1, 1))
@example("(min(max(a / 2, 1), 2) % 1 == 0)", (1, 6), (1, 1))
@example("not (2 < a < 4)", (0, 6), (1, 1))
def test_it_agrees_with_trying_every_size(condition, a, b):
    sizes = itertools.product(range(a[0], a[1] + 1), range(b[0], b[1] + 1))
    expected = all(holds(condition, a=x, b=y) for x, y in sizes)
    assert always_holds(condition, {"a": a, "b": b}) == expected
