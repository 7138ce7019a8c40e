"""All that a program's processes did on one GPU, as cells, measurements and windows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from policybench.gpu.interface import Facts
from policybench.model.cells import Cell
from policybench.model.launches import Launch, LaunchKey
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo
from policybench.model.policies import POLICIES, UNSET
from policybench.model.safety import LEFT_ALONE
from policybench.programs.intercept.log import Log, Site
from policybench.programs.kinds import WATCHED_ARMS, KernelTime
from policybench.programs.watch import windows
from policybench.programs.watch.process import CELL, Process
from policybench.workloads.function import cell_of, program_cell

_UNSEEN = Site(0, 0, 0, "UNKNOWN", {}, None, "unseen")
_MOST_SAMPLES, _MOST_PLAIN_KERNELS = 512, 200
_HELD_OUT_ONE_IN, _FEW_ROUNDS = 4, 7


@dataclass(eq=False)
class Watched:
    gpu: GpuInfo
    keys: dict[LaunchKey, int] = field(default_factory=dict)
    sites: dict[LaunchKey, Site] = field(default_factory=dict)
    processes: list[tuple[int, Process]] = field(default_factory=list)
    """Each with its replicate."""

    def times(self) -> dict[str, Any]:
        """For the fields of a `Program`."""
        segmented = zip(self.processes, self._segments, strict=True)
        return {
            "busy_us": float(self._totals["time_us"].sum()),
            "work_us": sum(
                windows.work_us(process, segments) for (_, process), segments in segmented
            ),
            "span_us": sum(process.span_us for _, process in self.processes),
            "plain_kernels": self._plain_kernels(),
        }

    def times_by_launch(self) -> dict[tuple[LaunchKey, bool], float]:
        """The time of all the launches of each shape, outside graphs and inside them."""
        times_us = self._totals["time_us"].items()
        keys = list(self.keys)
        return {(keys[number], bool(in_graph)): time_us for (number, in_graph), time_us in times_us}

    @cached_property
    def launches(self) -> dict[LaunchKey, Launch]:
        totals = self._totals.to_dict("index")
        return {key: self._launch(key, totals) for key in dict.fromkeys(k for k, _ in self._cells)}

    def measured(self, name: str) -> tuple[list[Cell], list[Measurement]]:
        usual = program_cell(name)
        cells = []
        measurements = []
        for number, (key, in_graph) in enumerate(self._cells):
            cell = cell_of(usual, self.launches[key]).at(launch="graph" if in_graph else "stream")
            cells.append(replace(cell, index=number))
            measurements += self._measurements(number, key)
        return cells, measurements

    @cached_property
    def windows(self) -> pd.DataFrame:
        """The rounds that have both arms. Some are `held_out`, to try the policy table on."""
        others = {
            self.keys[key]: site.other
            for key, site in self.sites.items()
            if site.other and key in self.launches and not self.launches[key].left_alone
        }
        codes = {key: POLICIES.index(policy) for key, policy in others.items()}
        parts: list[pd.DataFrame] = []
        for (replicate, process), segments in zip(self.processes, self._segments, strict=True):
            for timed_by, rows in (
                ("events", windows.event_windows(process, segments)),
                ("kernel", windows.kernel_windows(process, codes)),
            ):
                parts.append(rows.assign(replicate=replicate, timed_by=timed_by, part=len(parts)))
        rows = pd.concat(parts, ignore_index=True)
        rows = rows[rows["key"].isin(others)].astype({"in_graph": bool, "is_other": bool})
        rows = rows.merge(self._cell_numbers)
        rounds = rows.groupby(["cell", "timed_by", "part", "round"])
        rows = rows.assign(round=rounds.ngroup())[rounds["is_other"].transform("nunique") == 2]
        number = rows.groupby(["cell", "timed_by"])["round"].rank(method="dense").astype(int) - 1
        # Shapes with few rounds are pooled, and one round in four of the pool is to be held out.
        shift = rows["cell"].where(number.groupby(rows["cell"]).transform("max") < _FEW_ROUNDS, 0)
        return rows.assign(
            window=rows.groupby(["part", "window"]).ngroup(),
            round=number,
            policy=rows["key"].map(others).where(rows["is_other"], UNSET),
            held_out=(number + shift) % _HELD_OUT_ONE_IN == 1,
        )

    def _plain_kernels(self) -> tuple[KernelTime, ...]:
        symbols = {n: key.symbol for key, n in self.keys.items() if not all(key.cluster)}
        sums = self._totals.groupby(self._totals.index.get_level_values("key").map(symbols)).sum()
        rows = sums.drop("", errors="ignore").nlargest(_MOST_PLAIN_KERNELS, "time_us").itertuples()
        return tuple(KernelTime(row.Index, round(row.launches), row.time_us) for row in rows)

    @cached_property
    def _segments(self) -> list[pd.DataFrame]:
        return [windows.timed_segments(process) for _, process in self.processes]

    @cached_property
    def _totals(self) -> pd.DataFrame:
        return pd.concat(process.totals for _, process in self.processes).groupby(CELL).sum()

    @cached_property
    def _cells(self) -> list[tuple[LaunchKey, bool]]:
        """A launch shape has one cell for its launches in graphs, and one for the others."""
        launched = self._totals.index
        keys = list(self.keys)
        return sorted((keys[n], bool(graph)) for n, graph in launched if all(keys[n].cluster))

    @cached_property
    def _cell_numbers(self) -> pd.DataFrame:
        rows = [(self.keys[key], in_graph, n) for n, (key, in_graph) in enumerate(self._cells)]
        table = pd.DataFrame(rows, columns=[*CELL, "cell"])
        return table.astype({"key": int, "in_graph": bool, "cell": int})

    @cached_property
    def _tried_in_graphs(self) -> set[int]:
        """The keys that a graph's twins were launched with, or would have been in a longer run."""
        tried: set[int] = set()
        for _, process in self.processes:
            launches, nodes = process.launches, process.nodes
            stopped = process.log.dropped - set(launches["subject"][launches["round"] > 0])
            tried |= set(nodes["key"][~nodes["subject"].isin(stopped)])
        return tried

    def _launch(self, key: LaunchKey, totals: dict[tuple[int, bool], dict[str, float]]) -> Launch:
        site = self.sites.get(key, _UNSEEN)
        number = self.keys[key]
        none = {"launches": 0, "time_us": 0}
        outside, inside = (totals.get((number, in_graph), none) for in_graph in (False, True))
        is_fixed = not outside["launches"] and number not in self._tried_in_graphs
        return Launch(
            node=key.label,
            symbol=key.symbol,
            count=round(outside["launches"] + inside["launches"]),
            cluster=key.cluster,
            blocks=key.blocks,
            block_size=math.prod(key.block),
            shared_bytes=site.static_shared_bytes + key.shared_bytes,
            registers=site.registers,
            occupancy=site.occupancy,
            policy=site.policy,
            left_alone=LEFT_ALONE.get(site.left_alone or ("graph" if is_fixed else ""), ""),
            resident_clusters=site.resident_clusters.get(site.policy),
            busy_us=float(outside["time_us"] + inside["time_us"]),
            in_graphs=round(inside["launches"]),
        )

    def _measurements(self, cell: int, key: LaunchKey) -> list[Measurement]:
        launch = self.launches[key]
        sizes = launch.blocks, launch.occupancy, launch.shared_bytes
        facts = Facts(
            *sizes, registers=launch.registers, sm_count=self.gpu.sm_count, **key.as_facts()
        )
        ended = Measurement(
            cell, 0, "skipped", "too_few", "it needs more launches", facts=asdict(facts)
        )
        if launch.left_alone:
            return [
                replace(
                    ended, cause="left_alone", reason=f"it is left alone, as {launch.left_alone}"
                )
            ]
        site = self.sites[key]
        arms = {str(site.other): str(site.other), UNSET: site.policy}
        placement = [
            {"policy": a, "resident_clusters": site.resident_clusters[p]} for a, p in arms.items()
        ]
        rounds = list(self._sample_rounds(cell, WATCHED_ARMS.index(str(site.other))))
        return [
            Measurement(
                cell,
                replicate,
                "ok",
                facts=ended.facts,
                orders=[order] * len(times_us),
                times_us=times_us.round(3).tolist(),
                placement=placement if replicate == rounds[0][0] else [],
            )
            for replicate, order, times_us in rounds
        ] or [ended]

    def _sample_rounds(self, cell: int, other: int) -> Iterator[tuple[int, list[int], np.ndarray]]:
        """The kernel's own durations. Where it overlaps others, only those under its own policy."""
        baseline = WATCHED_ARMS.index(UNSET)
        paired = self._paired_durations.get(cell, {})
        paired = {replicate: pairs for replicate, pairs in paired.items() if len(pairs) >= 2}
        for replicate, pairs in paired.items():
            yield replicate, [baseline, other], pairs
        for replicate, times in self._own_durations.get(cell, {}).items():
            if replicate not in paired:
                parts = np.array_split(times, min(len(times), _MOST_SAMPLES))
                yield replicate, [baseline], np.array([[part.mean()] for part in parts])

    @cached_property
    def _paired_durations(self) -> dict[int, dict[int, np.ndarray]]:
        """By cell and replicate, a row for each round: its own policy's time, and the other's."""
        rows = self.windows[self.windows["timed_by"] == "kernel"].sort_values(["round", "is_other"])
        times = _by_cell_and_replicate(rows.assign(time_us=rows["time_us"] / rows["launches"]))
        return {
            cell: {r: t.reshape(-1, 2) for r, t in by_replicate.items()}
            for cell, by_replicate in times.items()
        }

    @cached_property
    def _own_durations(self) -> dict[int, dict[int, np.ndarray]]:
        others = {
            self.keys[k]: POLICIES.index(s.other)
            for k, s in self.sites.items()
            if s.other and k in self.keys
        }
        rows = pd.concat(process.kernels.assign(replicate=r) for r, process in self.processes)
        rows = rows[rows["policy"] != rows["key"].map(others)]
        return _by_cell_and_replicate(rows.merge(self._cell_numbers))


def _by_cell_and_replicate(rows: pd.DataFrame) -> dict[int, dict[int, np.ndarray]]:
    found: dict[int, dict[int, np.ndarray]] = {}
    times_us = rows["time_us"].to_numpy()
    for (cell, replicate), positions in rows.groupby(["cell", "replicate"]).indices.items():
        found.setdefault(int(cell), {})[int(replicate)] = times_us[positions]
    return found


def by_gpu(replicates: Sequence[Sequence[Log]]) -> list[Watched]:
    """Those that ran a kernel. A GPU's index can differ from process to process."""
    found: dict[str, Watched] = {}
    for replicate, log in ((r, log) for r, logs in enumerate(replicates) for log in logs):
        for index, gpu in log.gpus.items():
            if not (log.traced["device"] == index).any():
                continue
            watched = found.setdefault(gpu.uuid, Watched(gpu))
            watched.processes.append((replicate, Process(log, index, watched.keys)))
            for (device, key), site in log.sites.items():
                if device == index:
                    watched.sites[key] = site.merged(watched.sites.get(key))
    return list(found.values())
