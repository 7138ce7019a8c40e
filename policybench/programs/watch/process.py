"""What one process launched on one GPU, and how long its kernels took."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from policybench.model.launches import LaunchKey
from policybench.programs.intercept.log import EXTRA_SLICE, Log

CELL = ["key", "in_graph"]
UNKNOWN = LaunchKey("", (0, 0, 0), (0, 0, 0), (0, 0, 0), 0)
_LONGEST_LAUNCH_GAP_US = 10  # between kernels that were both queued; a longer gap is idleness


@dataclass(frozen=True, eq=False)
class Process:
    log: Log
    device: int
    keys: dict[LaunchKey, int]
    """A number for each launch shape, which all the processes of a GPU share and add to."""

    @cached_property
    def launches(self) -> pd.DataFrame:
        """Each launch of a kernel or a graph, in the host's order. A graph's `key` is -1.

        A graph's launch `stands_for` its part of that graph's known count.
        """
        rows = self._own(self.log.launches)
        numbers = {n: self._number(key) for n, (_, key) in self.log.subjects.items()}
        rows["key"] = rows["subject"].map(numbers).fillna(-1).astype(int)
        unwatched = rows["subject"].map(self.log.unwatched).fillna(0)
        share = rows["weight"] / rows.groupby("subject")["weight"].transform("sum")
        count = unwatched + rows.groupby("subject")["weight"].transform("size")
        is_graph = rows["subject"].isin(self.log.executables.values()) | (unwatched > 0)
        return rows.assign(stands_for=(share * count).where(is_graph, rows["stands_for"]))

    @cached_property
    def kernels(self) -> pd.DataFrame:
        """Each kernel that was traced, by its start, and whether it `overlaps` another."""
        rows = self._own(self.log.traced).sort_values("start_ns", ignore_index=True)
        numbers = {n: self._number(key) for n, (_, key) in self.log.kernels.items()}
        start, end = (
            (rows[name] - rows["start_ns"].min()) / 1000 for name in ("start_ns", "end_ns")
        )
        gap_us = start - end.cummax().shift(fill_value=-np.inf)
        busy_us = (end.cummax() - start + gap_us.clip(upper=0)).clip(lower=0)
        return rows.assign(
            key=rows["kernel"].map(numbers).fillna(self._number(UNKNOWN)).astype(int),
            in_graph=rows["graph"] > 0,
            time_us=(rows["end_ns"] - rows["start_ns"]) / 1000,
            overlaps=(gap_us < 0) | (end > start.shift(-1, fill_value=np.inf)),
            work_us=busy_us + gap_us.where(gap_us.between(0, _LONGEST_LAUNCH_GAP_US), 0),
        )

    @cached_property
    def nodes(self) -> pd.DataFrame:
        """How many `nodes` of each `key` a graph has, among those whose policy was tried."""
        rows = [(graph, self._key_of(node)) for graph, node in self.log.nodes]
        table = pd.DataFrame(rows, columns=["subject", "key"], dtype=int)
        return table.value_counts(sort=False).reset_index(name="nodes")

    @cached_property
    def changed(self) -> pd.DataFrame:
        """For each graph, round and `key`, the `changed_side`: the twin with its other policy."""
        rows = [(g, r, self._key_of(node), side) for g, r, node, side in self.log.changed]
        return pd.DataFrame(rows, columns=["subject", "round", "key", "changed_side"], dtype=int)

    @cached_property
    def totals(self) -> pd.DataFrame:
        """By `key` and `in_graph`: the `launches`, and the `time_us` of them all."""
        kernels = self.kernels
        launched = self.launches.groupby(["subject", "key"])["stands_for"].sum()
        plain = launched.groupby("key").sum().drop(-1, errors="ignore")
        per_launch = self._graph_contents["count"]
        in_graphs = per_launch * launched.groupby("subject").sum().reindex(
            per_launch.index, level=0
        )
        counted = pd.concat(
            {False: plain, True: in_graphs.groupby("key").sum()}, names=["in_graph"]
        )
        is_counted = kernels["graph"].map(self.log.executables).isin(self.launches["subject"])
        traced = kernels["stands_for"].mask(is_counted, 1)
        traced = traced.groupby([kernels[column] for column in CELL]).sum()
        # Some launches are traced without passing through the library, and others the reverse.
        seen = self.launches.groupby("key").size().drop(-1, errors="ignore")
        seen = pd.concat({False: seen}, names=["in_graph"]).reorder_levels(CELL)
        count = pd.concat([counted.reorder_levels(CELL), traced, seen]).groupby(CELL).max()
        count = count[count > 0]
        return pd.DataFrame({"launches": count, "time_us": count * self._mean_us(count.index)})

    @cached_property
    def expected_us(self) -> pd.Series:
        """For each of `launches`, the usual time of its kernels together."""
        rows, totals = self.launches, self.totals
        eager = totals[~totals.index.get_level_values("in_graph").astype(bool)].droplevel(1)
        of_graphs = self._graph_contents["time_us"].groupby("subject").sum()
        of_kernels = rows["key"].map(eager["time_us"] / eager["launches"])
        return of_kernels.fillna(rows["subject"].map(of_graphs)).fillna(0)

    @property
    def span_us(self) -> float:
        """From its first launch to its last, on the host's clock."""
        return 1000.0 * float(np.ptp(self.launches["at_ms"])) if len(self.launches) else 0.0

    @cached_property
    def _graph_contents(self) -> pd.DataFrame:
        """By graph and `key`: the `count` and the `time_us` of those kernels in one launch."""
        rows = self.kernels[self.kernels["in_graph"]]
        rows = rows.assign(subject=rows["graph"].map(self.log.executables)).dropna(subset="subject")
        rows = rows.astype({"subject": int})
        sums = rows.groupby(["subject", "key"])["time_us"].agg(count="size", time_us="sum")
        traced = sums.div(rows.groupby("subject")["correlation"].nunique(), axis=0, level="subject")
        surveyed = self.nodes.set_index(["subject", "key"]).rename(columns={"nodes": "count"})
        return traced.combine_first(surveyed).astype(float)

    def _mean_us(self, cells: pd.MultiIndex) -> pd.Series:
        """A shape that was never traced is taken to be like its kernel's other shapes."""
        kernels = self.kernels.assign(total_us=self.kernels["time_us"] * self.kernels["weight"])
        sums = kernels.groupby(CELL)[["total_us", "weight"]].sum()
        mean_us = (sums["total_us"] / sums["weight"]).reindex(cells)
        symbols = np.array([key.symbol for key in self.keys])[cells.get_level_values("key")]
        return mean_us.fillna(mean_us.groupby(symbols).transform("mean")).fillna(0)

    def _own(self, records: np.ndarray) -> pd.DataFrame:
        """A long run is watched only in part, so a row has a `weight`, and `stands_for` others."""
        rows = pd.DataFrame(records[records["device"] == self.device])
        rows = rows.astype(dict.fromkeys(rows.select_dtypes("integer"), "int64"))
        is_extra = rows["halvings"] == EXTRA_SLICE
        weight = 2.0 ** rows["halvings"].mask(is_extra, 0)
        return rows.assign(weight=weight, stands_for=weight.mask(is_extra, 0))

    def _key_of(self, subject: int) -> int:
        return self._number(self.log.subjects.get(subject, (0, UNKNOWN))[1])

    def _number(self, key: LaunchKey) -> int:
        return self.keys.setdefault(key, len(self.keys))
