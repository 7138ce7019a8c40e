"""Python and the C library agree on which launches may be changed."""

import ctypes
import subprocess
import tomllib

import pytest

from policybench.intercept import library
from policybench.model import safety
from policybench.model.policies import POLICIES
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
