"""From the logs of a watched program to cells and measurements, for each GPU."""

import math
import random
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace

import numpy as np
import pandas as pd

from policybench.gpu.interface import Facts
from policybench.intercept.log import SAMPLE_FIELDS, Log, Site, Timings
from policybench.model.axes import AXES, UNKNOWN_CONDITIONS
from policybench.model.cells import Cell
from policybench.model.launches import Launch, LaunchKey
from policybench.model.measurement import Measurement
from policybench.model.metadata import GpuInfo
from policybench.model.policies import CONTROL, POLICIES, UNSET
from policybench.model.safety import LEFT_ALONE
from policybench.model.values import shape_name
from policybench.workloads.function import cell_of

Twins = Mapping[int, tuple[int, bool]]
Round = dict[str, float]

_MOST_UNSEEN = 1.5
"""The mean of all launches, over that of the sampled ones."""

ARMS = (UNSET, "SPREAD", "LOAD_BALANCING", CONTROL)
"""The baseline is the launch as the program makes it. The driver turns DEFAULT into another."""


@dataclass
class Watched:
    """All that the program's processes did on one GPU."""

    gpu: GpuInfo
    busy_ns: int = 0
    sites: dict[LaunchKey, Site] = field(default_factory=dict)
    timings: dict[LaunchKey, list[tuple[int, bool, Twins, Timings]]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """From each process: its replicate, if it was in a graph, its twins, and the timings."""

    def launches(self) -> dict[LaunchKey, Launch]:
        return {key: self._launch(key) for key in sorted(self.timings)}

    def measured(self, name: str, seed: int) -> tuple[list[Cell], list[Measurement]]:
        usual = Cell(0, name, (), tuple(axis.when_absent for axis in AXES))
        usual = usual.at(**UNKNOWN_CONDITIONS)
        if not self.timings:
            reason = "the program launched no cluster kernel, so no policy applies"
            return [cell_of(usual, None)], [Measurement(0, 0, "skipped", "unlaunchable", reason)]
        cells: list[Cell] = []
        measurements: list[Measurement] = []
        for key, launch in self.launches().items():
            for in_graph in sorted({in_graph for _, in_graph, *_ in self.timings[key]}):
                cell = cell_of(usual, launch).at(launch="graph" if in_graph else "stream")
                measurements += self._measurements(len(cells), key, launch, in_graph, seed)
                cells.append(replace(cell, index=len(cells)))
        return cells, measurements

    def _launch(self, key: LaunchKey) -> Launch:
        site = self.sites.get(key) or Site(0, 0, 0, "UNKNOWN", {}, (), "unseen")
        in_graphs = [timings for _, in_graph, _, timings in self.timings[key] if in_graph]
        is_fixed = all(
            in_graph and _has_no_arms(t, each) for _, in_graph, t, each in self.timings[key]
        )
        return Launch(
            node=key.label,
            symbol=key.symbol,
            count=sum(timings.launches for *_, timings in self.timings[key]),
            cluster=key.cluster,
            blocks=math.prod(key.grid),
            block_size=math.prod(key.block),
            shared_bytes=site.static_shared_bytes + key.shared_bytes,
            registers=site.registers,
            occupancy=site.occupancy,
            policy=site.policy,
            left_alone=LEFT_ALONE.get(site.left_alone or ("graph" if is_fixed else ""), ""),
            resident_clusters=site.resident_clusters.get(site.policy),
            busy_us=sum(timings.time_ns for *_, timings in self.timings[key]) / 1000,
            in_graphs_us=sum(timings.time_ns for timings in in_graphs) / 1000,
        )

    def _measurements(
        self, cell: int, key: LaunchKey, launch: Launch, in_graph: bool, seed: int
    ) -> list[Measurement]:
        shapes = shape_name(key.grid), shape_name(key.block)
        sizes = launch.blocks, launch.occupancy, launch.shared_bytes, key.shared_bytes
        facts = asdict(
            Facts(*sizes, launch.registers, None, *shapes, key.symbol, self.gpu.sm_count)
        )
        if launch.left_alone:
            reason = f"it is left alone, as {launch.left_alone}"
            return [Measurement(cell, 0, "skipped", "left_alone", reason, facts=facts)]
        site, by_replicate = self.sites[key], defaultdict[int, list[tuple[Round, int]]](list)
        launches = time_ns = 0
        for replicate, is_in_graph, twins, timings in self.timings[key]:
            if is_in_graph == in_graph:
                rng = random.Random(f"{seed} {cell} {replicate}")
                # The first round of a process meets cold caches.
                by_replicate[replicate] += list(_rounds(timings, twins, site, rng))[1:]
                launches, time_ns = launches + timings.launches, time_ns + timings.time_ns
        resident = {p: site.resident_clusters[p] for p in site.others}
        resident[UNSET] = site.resident_clusters[site.policy]
        placement = [{"policy": p, "resident_clusters": count} for p, count in resident.items()]
        timed = [(r, _evenly_weighted(rounds)) for r, rounds in by_replicate.items() if rounds]
        sampled_us = [
            time_us for _, rounds in timed for each in rounds for time_us in each.values()
        ]
        if timed and time_ns / launches / 1000 > _MOST_UNSEEN * np.mean(sampled_us):
            reason = "a few long launches take much of its time, and were not among its samples"
            return [Measurement(cell, 0, "skipped", "too_few", reason, facts=facts)]
        return [
            Measurement(
                cell,
                replicate,
                "ok",
                facts=facts,
                orders=[[ARMS.index(arm) for arm in each] for each in rounds],
                times_us=[list(each.values()) for each in rounds],
                placement=placement if replicate == timed[0][0] else [],
            )
            for replicate, rounds in timed
        ] or [Measurement(cell, 0, "skipped", "too_few", "it needs more launches", facts=facts)]


def by_gpu(replicates: Sequence[Sequence[Log]]) -> list[Watched]:
    """Those that ran a kernel. A GPU's index can differ from process to process."""
    found: dict[str, Watched] = {}
    for replicate, logs in enumerate(replicates):
        for log in logs:
            own = {
                index: found.setdefault(gpu.uuid, Watched(gpu))
                for index, gpu in log.gpus.items()
                if log.busy_ns[index]
            }
            for index, watched in own.items():
                watched.busy_ns += log.busy_ns[index]
            for ((index, key), in_graph), timings in log.timings.items():
                if index in own and timings.launches:
                    own[index].timings[key].append((replicate, in_graph, log.twins, timings))
                    if (index, key) in log.sites:
                        earlier = own[index].sites.get(key)
                        own[index].sites[key] = log.sites[index, key].merged(earlier)
    return list(found.values())


def _has_no_arms(twins: Twins, timings: Timings) -> bool:
    """Of any three launches of a graph that has twins, one is a twin's."""
    graphs = timings.samples[SAMPLE_FIELDS.index("graph") :: len(SAMPLE_FIELDS)]
    return len(graphs) > len(set(graphs)) + 1 and twins.keys().isdisjoint(graphs)


def _evenly_weighted(rounds: Sequence[tuple[Round, int]]) -> list[Round]:
    """Early rounds are denser, and are averaged until all stand for as many launches."""
    strides = np.array([stride for _, stride in rounds])
    if strides.min() == strides.max():
        return [each for each, _ in rounds]
    group = (np.cumsum(strides) - 1) // strides.max()
    times = pd.DataFrame([each for each, _ in rounds]).mul(strides, axis=0).groupby(group).sum()
    means = times.div(pd.Series(strides).groupby(group).sum(), axis=0).round(3)
    return list(means.to_dict("records"))


def _rounds(
    timings: Timings, twins: Twins, site: Site, rng: random.Random
) -> Iterator[tuple[Round, int]]:
    """Each has one launch of every arm, as the library deals them, and comes with its stride.

    Which launches are used depends only on their arms, never on their times. A round stays within
    one graph and its twins, since another graph may give the kernel other work.
    """
    rows = pd.DataFrame(np.reshape(timings.samples, (-1, len(SAMPLE_FIELDS))), None, SAMPLE_FIELDS)
    if rows["graph"].any():  # one launch of a graph may have been logged in parts
        how = {"policy": "first", "start_ns": "min", "nodes": "sum", "time_ns": "sum"}
        how["stride"] = "max"
        rows = rows.groupby(["graph", "correlation"], as_index=False).agg(how)
    rows = rows.sort_values("start_ns")
    times_us = (rows["time_ns"] / rows["nodes"] / 1000).round(3)
    open_rounds: dict[int, Round] = defaultdict(dict)
    for code, graph, stride, time_us in zip(
        rows["policy"], rows["graph"], rows["stride"], times_us, strict=True
    ):
        original, is_control = twins.get(graph, (graph, False))
        dealt, policy = open_rounds[original], dict(enumerate(POLICIES)).get(code)
        if policy in site.others:
            dealt.setdefault(policy, time_us)
        elif not graph:  # the baseline and the control are one launch
            if free := [arm for arm in (UNSET, CONTROL) if arm not in dealt]:
                dealt[rng.choice(free)] = time_us
        elif is_control or graph == original:
            dealt.setdefault(CONTROL if is_control else UNSET, time_us)
        if len(dealt) == len(site.others) + 2:
            yield open_rounds.pop(original), stride
