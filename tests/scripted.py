"""A backend whose GPUs follow a script, so that the real engine can be tested without one."""

import os
import random
import re
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from policybench.gpu.interface import DISAGREES, CellFailure, Conditions, Facts
from policybench.model.launches import Launch
from policybench.model.metadata import GpuInfo
from policybench.model.policies import Topology
from policybench.model.values import neighbour_parts
from policybench.workloads.cuda_source import Binary
from policybench.workloads.workload import Unlaunchable


def card(index, name, capability):
    uuid = f"{index + 10:x}" * 8 + "-0000-0000-0000-000000000000"
    return GpuInfo(index, name, uuid, capability, 132, 50 << 20, 233_472, "13.0", "580.1", 1, 2000)


GROUPS = [18, 18, 16, 16, 16, 16, 16, 8, 2, 2, 2, 2]
TOPOLOGY = Topology([group.tolist() for group in np.split(np.arange(132), np.cumsum(GROUPS)[:-1])])
CARDS = (card(0, "Scripted A", (9, 0)), card(1, "Scripted B", (10, 0)), card(2, "Old", (8, 0)))


def repeatable_seeds():
    """In place of `secrets.randbits`, so that a run which names no seed has the same noise in every
    test run. Set TEST_SEED to see whether a test passes by luck."""
    return random.Random(os.environ.get("TEST_SEED", "0")).getrandbits


@dataclass(frozen=True)
class Scripted:
    """LOAD_BALANCING takes 0.7 of the time at cluster size 4 and 1.2 at 16, at 2 blocks per SM."""

    cards: tuple = (0,)
    policies: tuple = ("DEFAULT", "SPREAD", "LOAD_BALANCING")
    troubles: dict = field(default_factory=dict)
    """By kernel: what goes wrong with it, at every cluster size or "TROUBLE@SIZE"."""
    trouble_from_replicate: int = 0
    slow_launches: int = 0
    """The first launches of each process take 30% longer."""
    conditions: dict = field(default_factory=dict)
    cell_s: float = 0.0
    log: str | None = None
    """A file that gets "pid gpu cell replicate" for each cell staged."""
    cannot_open: bool = False
    gain: float = 0.3
    noise_us: float = 0.05
    """Between launches, and as much again between processes."""
    compiler: str = "1"
    cupti_path: str = ""
    step_us: float = 0.0
    """What the rest of a function's graph takes, beside the cell's kernel."""

    reads_sources: bool = False
    """A source's SLOWER X then multiplies its time, and its RESULT X is its answer."""
    by_size: bool = False
    """The best cluster size then falls as the parameter `batch` grows."""
    shapes: bool = False
    """The time then depends on the launch's shape, and on the parameters `tile` and `share`."""

    def gpus(self):
        return [CARDS[index] for index in self.cards]

    def packages(self):
        return {"nvrtc": self.compiler}

    def compile(self, source, compute_capability):
        if self.troubles.get(source.path.stem) == "compile":
            raise CellFailure("compile", f"{source.path.name}(3): error: expected a ';'")
        if not self.reads_sources:
            return Binary(b"", source.entry)
        text = "".join(source.named_files().values())
        if "#error" in text:
            raise CellFailure("compile", f"{source.path.name}: #error")
        return Binary(text.encode(), source.entry, code_hash=re.sub("//.*", "", text).strip())

    def cupti(self):
        return Path(self.cupti_path)

    def current_gpu(self):
        return None

    def processes(self, gpu):
        return self.conditions.get("other_processes", 0)

    def preload(self):
        pass

    def open(self, gpu, seed):
        if self.cannot_open:
            raise RuntimeError("CUDA_ERROR_DEVICE_UNAVAILABLE")
        return ScriptedDevice(self, gpu, seed)


class ScriptedDevice:
    def __init__(self, script, gpu, seed):
        self.script, self.gpu, self.replicate = script, gpu, seed[-1]
        self.rng = np.random.default_rng(seed)
        self.offset_us = self.rng.normal(0, script.noise_us)
        self.launched = 0
        self.poisoned = False

    def stage_function(self, cell, target, policies):
        launches, cell = self.launches(target, cell.params), cell.at(block_size=256)
        if not any(launch.cluster for launch in launches):
            return self.stage(cell.at(blocks_per_sm=1, cluster_size=None, grid=66), policies)
        cluster = cell.cluster if cell["grid"] else (4, 1, 1)
        return self.stage(cell.at(blocks_per_sm=2, cluster_size=cluster, grid=66), policies)

    def stage_kernel(self, cell, kernel, binaries, policies, shared=None):
        if cell["waves"] is None:
            cell = cell.at(grid=kernel.grid(cell, 132, 2)[0])
        if b"UNLAUNCHABLE_LATER" in binaries[0].cubin and self.replicate:
            raise Unlaunchable("it does not fit")
        trial = self.stage(cell, policies)
        trial.written = dict(re.findall(rb"(SLOWER|RESULT) (\S+)", binaries[0].cubin))
        return trial

    def stage(self, cell, policies):
        if self.poisoned:
            raise CellFailure("fault", "the context is poisoned")
        if self.script.log:
            with Path(self.script.log).open("a") as log:
                print(os.getpid(), self.gpu.index, cell.index, self.replicate, file=log)
        trouble, _, size = self.script.troubles.get(cell.kernel, "").partition("@")
        if size not in ("", str(cell.cluster_size)):
            trouble = ""
        if self.replicate < self.script.trouble_from_replicate:
            trouble = ""
        if cell["block_size"] * (cell["blocks_per_sm"] or 1) > 2048:
            raise Unlaunchable("too many threads for one SM")
        if trouble == "only_in_fours" and cell.cluster_size != 4:
            raise Unlaunchable("the kernel declares __cluster_dims__ of 4")
        if trouble == "out_of_memory":
            raise MemoryError("tried to allocate 1 TiB")
        return ScriptedTrial(self, cell, trouble, policies)

    def full_waves(self, cell, kernel, binary, policies):
        occupancy = cell["blocks_per_sm"] or 8
        fits = {TOPOLOGY.resident_clusters(cell.cluster_size, occupancy, p) for p in policies}
        return {round(cell["waves"]) * fit for fit in fits} - {cell.clusters(132 * occupancy)}

    def launches(self, target, params):
        """The scripted function says what it launches: pairs of a name and a cluster size."""
        return [
            Launch(name, name, 1, (size, 1, 1) if size else None, 264, 256, 0, 32, 2, "SPREAD")
            for name, size in target.callee(params).fn()
        ]

    def replay(self, target, params, policies):
        return policies

    def close(self):
        pass

    def topology(self):
        return TOPOLOGY

    def conditions(self):
        return Conditions(**{"sm_clock_mhz": 2000, "throttle_reasons": ""} | self.script.conditions)


class ScriptedTrial:
    def __init__(self, device, cell, trouble, policies):
        self.device, self.cell, self.trouble = device, cell, trouble
        occupancy = cell["blocks_per_sm"] or 8
        self.usable_sms, self.held_sms = list(range(cell["sms"] or 132)), []
        self.held = neighbour_parts(cell["neighbour"])[1]
        self.topology = TOPOLOGY if self.held else None
        blocks = cell.clusters(len(self.usable_sms) * occupancy) * cell.cluster_size
        shapes = str(blocks), str(cell["block_size"])
        sm_count = len(self.usable_sms)
        self.facts = Facts(blocks, occupancy, 1024, 0, 32, 1e6, *shapes, cell.kernel, 0, sm_count)
        self.written, self.others = {}, {}
        self.attempts, self.expects_a_tie = 0, trouble == "tie"
        self.warnings = [f"{cell.cluster_size} values of y are odd"] * (trouble == "doubt")
        self.resident_clusters = {
            policy: TOPOLOGY.resident_clusters(cell.cluster_size, occupancy, policy)
            for policy in policies
        }

    def trace(self, rounds):
        if self.cell["launch"] == "graph":
            return None
        return np.array([[self.blocks(policy) for policy in order] for order in rounds])

    def blocks(self, policy):
        """Whole waves of 10 us, dealt to the SMs in turn."""
        resident = self.resident_clusters[policy] * self.cell.cluster_size
        wave, slot = np.divmod(np.arange(self.facts.blocks), resident)
        sm = slot % -(-resident // self.facts.occupancy)
        return np.stack([sm, 10_000 * wave, 10_000 * wave + 9_900], axis=1)

    def profile(self, policy):
        print("profiled", policy)

    def answer(self):
        return self.written.get(b"RESULT") or dict(self.cell.params).get("share", 1)

    def beside(self, other, arms):
        self.others = {arm: (other, policy) for arm, policy in arms.items()}
        return self

    def expect_answer(self, answer):
        self.right_answer = answer

    def check(self, *policies):
        for policy in policies:
            self.check_one(policy)

    def check_one(self, policy):
        if getattr(self, "right_answer", self.answer()) != self.answer():
            raise CellFailure(DISAGREES, f"under {policy}, 1 of 2 values are wrong")
        if self.trouble == "fault":
            self.device.poisoned = True
            raise CellFailure("fault", "the kernel faulted with CUDA_ERROR_ILLEGAL_ADDRESS")
        if self.trouble == "wrong_result" and policy == "LOAD_BALANCING":
            raise CellFailure("wrong_result", f"under {policy}, 1 of 2 values are wrong")
        if self.trouble == "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        if self.trouble == "timeout":
            time.sleep(30)

    def time(self, rounds):
        time.sleep(self.device.script.cell_s)
        self.attempts += 1
        if self.held:
            self.held_sms += [self.usable_sms[i : i + self.held] for i in range(len(rounds))]
        rest_us = self.device.script.step_us
        timed = [[rest_us + self.launch(policy) for policy in order] for order in rounds]
        if self.trouble == "lost":
            return [None] * len(rounds)
        if self.trouble == "stall" and self.attempts == 1:
            timed[0] = None
        return timed

    def time_in_place(self, rounds):
        if self.device.script.step_us:
            return [[self.launch(policy) for policy in order] for order in rounds]

    def launch(self, policy):
        if policy in self.others:
            return self.others[policy][0].launch(self.others[policy][1])
        device, cell = self.device, self.cell
        time_us = 20.0 * float(self.written.get(b"SLOWER", 1))
        if device.script.by_size:
            best = 8 if dict(cell.params)["batch"] <= 20 else 2
            time_us *= 1 + 0.15 * abs(np.log2(cell.cluster_size / best))
            time_us *= 1.3 if self.trouble == "slow_when_cold" and cell["l2"] == "flushed" else 1
        elif device.script.shapes:
            time_us = self.time_of_shape(policy)
        elif policy == "LOAD_BALANCING" and cell["blocks_per_sm"] == 2:
            time_us *= {4: 1.1 if self.held else 1 - device.script.gain, 16: 1.2}.get(
                cell.cluster_size, 1
            )
        device.launched += 1
        if device.launched <= device.script.slow_launches:
            time_us *= 1.3
        return round(time_us + device.offset_us + device.rng.normal(0, device.script.noise_us), 3)

    def time_of_shape(self, policy):
        """Whole waves of equal shares of the work. It likes 512 threads and a cluster of 4."""
        cell, params = self.cell, {"tile": 64, "n": 64, "share": 1, **dict(self.cell.params)}
        resident = self.resident_clusters[policy] * cell.cluster_size
        in_turn = -(-self.facts.blocks // resident) * self.facts.occupancy * 132 / self.facts.blocks
        misfits = cell["block_size"] / 512, cell.cluster_size / 4, self.facts.occupancy / 2
        misfit = np.abs(np.log2([*misfits, params["tile"] / params["n"]])).sum()
        return 20 * params["share"] * in_turn * (1 + 0.1 * misfit)
