import itertools
import subprocess

from policybench.model.launches import LaunchKey
from policybench.model.rule import Rule
from policybench.programs.intercept import library
from policybench.programs.watch.rule_code import rule_code


def key(x, y=1, block=256, cluster=4, shared_bytes=512):
    return LaunchKey("gemm", (x, y, 1), (block, 1, 1), (cluster, 1, 1), shared_bytes)


def test_printed_code_changes_just_the_launches_that_the_rules_do(tmp_path):
    ranges = [(key(252), key(264)), (key(512), key(512, shared_bytes=600))]
    rules = [Rule("GPU", first, "SPREAD", last=last) for first, last in ranges]
    values = [251, 252, 264, 265, 512], [1, 2], [128, 256], [2, 4], [0, 512, 600]
    keys = list(itertools.starmap(key, itertools.product(*values)))
    condition = rule_code(ranges, "SPREAD", "GPU").partition("{")[0]
    tests = "".join(
        "{{ Dim grid = {{{}, {}, {}}}, block = {{{}, {}, {}}}, cluster = {{{}, {}, {}}}; ".format(
            *each.grid, *each.block, *each.cluster
        )
        + f"int shared_bytes = {each.shared_bytes}; {condition} putchar(49); else putchar(48); }}"
        for each in keys
    )
    code = f"#include <stdio.h>\ntypedef struct {{ int x, y, z; }} Dim; int main() {{ {tests} }}"
    command = [*library.compiler(), "-xc", "-", "-o", tmp_path / "test"]
    subprocess.run(command, input=code, text=True, check=True)
    expected = "".join(str(int(any(rule.covers("GPU", k) for rule in rules))) for k in keys)
    assert subprocess.check_output(tmp_path / "test", text=True) == expected and "1" in expected
