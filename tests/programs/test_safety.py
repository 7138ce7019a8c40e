"""Python and the C library agree on which launches may be changed."""

import ctypes
import os
import subprocess
import sys
import tomllib

import pytest

from policybench.model import safety
from policybench.model.policies import POLICIES
from policybench.programs.intercept import library
from tests.drive import ROOT

GIVEN = tomllib.loads((ROOT / "tests/data/safety-cases.toml").read_text())
CASES = [GIVEN["usual"] | case for case in GIVEN["cases"]]


@pytest.fixture(scope="module")
def in_c(tmp_path_factory):
    path = tmp_path_factory.mktemp("safety") / "safety.so"
    source = library.SOURCE / "safety.c"
    subprocess.run([*library.compiler(), "-shared", "-fPIC", source, "-o", path], check=True)
    rule = ctypes.CDLL(str(path))
    rule.why_never_changed.restype = rule.why_change_is_unsafe.restype = ctypes.c_char_p
    return rule


@pytest.mark.parametrize("case", CASES)
def test_in_python(case):
    policy = dict(enumerate(POLICIES)).get(case["policy"], "UNKNOWN")
    never = safety.why_never_changed(case["symbol"], case["cooperative"], policy)
    unsafe = safety.why_change_is_unsafe(case["clusters"], *case["fit"], case["independent_blocks"])
    assert (never or unsafe) == case["reason"]
    assert not case["reason"] or case["reason"] in safety.LEFT_ALONE


@pytest.mark.parametrize("case", CASES)
def test_in_c(in_c, case):
    never = in_c.why_never_changed(case["symbol"].encode(), case["cooperative"], case["policy"])
    clusters = ctypes.c_double(case["clusters"])
    unsafe = in_c.why_change_is_unsafe(clusters, *case["fit"], case["independent_blocks"])
    assert (never or unsafe or b"").decode() == case["reason"]


def test_a_message_never_lands_in_a_file_that_took_the_place_of_stderr(build, tmp_path):
    (table := tmp_path / "damaged.toml").write_text("version = 9")
    settings = {"LD_PRELOAD": str(build.library), "POLICYBENCH_TABLE": str(table)}
    start = "import sys; ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL); ctypes.CDLL(None).cuInit(0)"
    code = f"import os, ctypes; os.close(2); data = open('data', 'w'); {start}"
    for prefix, is_told in ((code, False), (f"import ctypes; {start}", True)):
        done = subprocess.run(
            [sys.executable, "-c", prefix, build.driver],
            env=os.environ | settings,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            check=True,
        )
        assert ("policybench: " in done.stderr) == is_told
    assert not (tmp_path / "data").read_text()
