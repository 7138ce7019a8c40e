from types import SimpleNamespace

import pandas as pd

from policybench.programs.watch.launch_advice import launch_advice
from policybench.programs.watch.shares import GAINS


def shape(symbol, blocks, size, fit, share=0.2, base_us=30.0, outcome="", ratio=1.0):
    launch = SimpleNamespace(blocks=blocks, cluster=(size, 1, 1), resident_clusters=fit)
    return locals()


def advice(*shapes):
    return launch_advice(pd.DataFrame(shapes))


def test_lost_waves_are_ranked_by_the_time_at_stake_and_name_what_would_fit():
    first, second = advice(shape("small", 256, 8, 30, share=0.1), shape("top_k", 256, 8, 30))
    assert (first.symbol, second.symbol) == ("top_k", "small") and first.at_stake < 0.2
    assert "cluster size of 4 (128 blocks) in place of 8, or a grid of 240 blocks" in first.text


def test_nothing_is_said_of_full_waves_many_waves_trifles_or_what_the_table_mends():
    assert not advice(
        shape("fits", 240, 8, 30),
        shape("nearly_two", 440, 8, 30),
        shape("many", 2408, 8, 30),
        shape("trifle", 256, 8, 30, share=0.001),
        shape("mended", 256, 8, 30, outcome=GAINS, ratio=0.7),
    )


def test_a_vendors_kernel_is_marked():
    assert advice(shape("nvjet_tst_128x256", 136, 2, 66))[0].is_closed


def test_a_cluster_of_one_is_named_only_where_starting_blocks_bounds_the_time():
    (short,) = advice(
        shape("short", 65536, 1, 1056, base_us=160.0), shape("long", 65536, 1, 1056, base_us=900.0)
    )
    assert short.symbol == "short" and "no cluster attribute" in short.text
