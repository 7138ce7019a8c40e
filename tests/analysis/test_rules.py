import itertools

import pandas as pd

from policybench.analysis import rules
from policybench.analysis.agreement import agreement


def cells(ratio_of):
    rows = pd.DataFrame(
        itertools.product("abcd", (1, 2, 4, 8), (1, 2, 4), ("warm", "flushed")),
        columns=["kernel", "cluster_size", "occupancy", "l2"],
    )
    fixed = dict.fromkeys(["gpu", "params", "launch", "neighbour", "policy", "baseline"], "")
    rows = rows.assign(**fixed, block_size=256, waves=1.0, grid=None, sms=None, waves_saved=False)
    rows = rows.assign(cluster_shape=rows["cluster_size"], blocks_per_sm=rows["occupancy"])
    ratio = pd.Series(map(ratio_of, rows.itertuples()))
    verdict = pd.cut(ratio, [0, 0.98, 1.02, 9], labels=["faster", "same", "slower"]).astype(str)
    return rows.assign(ratio=ratio, verdict=verdict)


def planted(row):
    if row.occupancy == 1:
        return 1
    return 1.5 if row.kernel == "d" and row.l2 == "warm" else 0.7 if row.cluster_size >= 4 else 1


def test_planted_rules_are_found_and_cover_what_they_say():
    rows = cells(planted)
    found = rules.rules(rows)
    first = {rule.advice: rule for rule in reversed(found)}
    assert {(t.column, t.value) for t in first["avoid"].tests} == {("kernel", "d"), ("l2", "warm")}
    assert first["skip"].tests[0].column == "occupancy" and set(first["skip"].rows["verdict"]) == {
        "same"
    }
    assert first["use"].has_exceptions and set(first["use"].rows["verdict"]) == {"faster"}
    assert sorted(index for rule in found for index in rule.rows.index) == list(rows.index)


def test_scattered_wins_and_losses_make_no_rule_to_use():
    found = rules.rules(cells(lambda row: (0.9, 1.1, 1, 1, 1)[row.Index % 5]))
    assert "use" not in [rule.advice for rule in found] and found[-1].advice == "other"


def test_only_clear_verdicts_disagree():
    rows = cells(planted)
    rows.loc[(rows["l2"] == "warm") & (rows["cluster_size"] == 8), "verdict"] = "unclear"
    found = agreement(rows, ["l2"])
    assert (found.compared, found.count, found.opposite) == (36, 6, 2)
