import pytest

from policybench.report.text.launch_code import also_to_change


@pytest.mark.parametrize(
    ("definition", "named"),
    [
        (None, ""),
        ({"entry": "sum<{unroll}, threads>", "args": {"blocks": {"value": "rows"}}}, ""),
        ({"entry": "sum<{cluster_size}>", "bytes": "4 * threads"}, "entry."),
        ({"defines": {"T": "{block_size // 32}"}, "flags": ["-DX={cluster_x}"]}, "defines, flags."),
        ({"args": {"job": {"n": {"value": "cdiv(n, cluster_size)"}}}}, "argument job."),
        ({"constants": {"taps": {"shape": [4, "blocks"]}}}, "constant taps."),
    ],
)
def test_what_follows_the_launchs_shape_is_named(definition, named):
    blocks = also_to_change(definition)
    assert "".join(block.text for block in blocks).rpartition(": ")[2] == named
