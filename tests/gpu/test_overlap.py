"""Which nodes of a graph run alone, so that their own time may decide."""

import pytest

from policybench.gpu.capture.overlap import Edge, runs_alone


@pytest.mark.parametrize(
    ("edges", "alone"),
    [
        ("ab bc cd", "abcd"),
        ("ab ac bd cd", "ad"),
        ("ab cd", ""),
        ("ab b~c cd", "ad"),
        ("ae eb bc cd", "abcd"),
        ("ab ae bc cd", "abcd"),
    ],
)
def test_a_node_runs_alone_if_all_other_work_comes_before_or_after_it(edges, alone):
    """A ~ marks a programmatic edge, and e is an event."""
    edges = [Edge(each[0], each[-1], "~" in each) for each in edges.split()]
    assert "".join(node for node in "abcd" if runs_alone(node, "abcd", edges)) == alone
