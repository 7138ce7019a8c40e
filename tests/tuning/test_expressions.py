"""A heuristic's code means what the spec's expression does."""

import shutil
import subprocess

import pytest

from policybench.model.arithmetic import evaluate
from policybench.tuning.heuristics.expressions import as_cpp, as_python

EXPRESSIONS = [
    *("n < 1 << 32", "n < 65536 * 65536", "(n - 256) // 128 >= 0", "(n - 256) % 128"),
    *("ceil(n ** 0.5)", "n // 128 or 1", "cdiv(n * 1.5, 128)", "(n / 2) % 8 == 0", "2 ** (n % 5)"),
    *("cdiv(n - 300, 64)", "min(n, 256) * 4", "8 if 16 < n <= 200 else pick(2, 3, 4)"),
]
SIZES = 16, 17, 200, 1024, 1500
EXPECTED = [evaluate("", text, {"n": n}) for n in SIZES for text in EXPRESSIONS]


def test_python():
    assert [eval(as_python(text), {"n": n}) for n in SIZES for text in EXPRESSIONS] == EXPECTED


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_cpp(tmp_path):
    prints = "".join(f'printf("%f ", double({as_cpp(text)}));' for text in EXPRESSIONS)
    headers = "".join(f"#include <{h}>\n" for h in ("cmath", "cstdint", "cstdio", "vector"))
    loop = f"for (int64_t n : {{{str(SIZES)[1:-1]}}}) {{ {prints} }}"
    (tmp_path / "main.cpp").write_text(f"{headers}int main() {{ {loop} }}")
    subprocess.run(["c++", "main.cpp", "-o", "main"], cwd=tmp_path, check=True)
    assert [*map(float, subprocess.check_output([tmp_path / "main"]).split())] == EXPECTED
