"""What `tune`'s heuristics give real libraries, by timers that are not ours.

    python benchmarks/heuristics.py flashinfer FOLDER OUT
    python benchmarks/heuristics.py quack LIBRARY.so OUT

FOLDER has FlashInfer 0.7.8's headers in include/, a spec of its top-k, flashinfer_top_k.toml, and a
decode loop around its launchers, flashinfer_program.cu. LIBRARY.so has QuACK 0.6.5's softmax at
each cluster size. docs/findings.md describes both.
"""

import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path

import policybench

HERE = Path(__file__).parent
NVCC = "nvcc -w -std=c++17 -O3 -use_fast_math -arch=sm_90a --expt-relaxed-constexpr"
DEFINES = "-DFLASHINFER_ENABLE_F16 -DFLASHINFER_ENABLE_BF16"
CONTEXTS = [1024 * ki for ki in (8, 12, 16, 20, 24, 32, 40, 48, 64, 80, 96, 128)]


def tuned(out: Path, *spec: object, **settings: object) -> policybench.Run:
    began_s = time.perf_counter()
    run = policybench.tune(*spec, out=out / "run", progress=False, **settings)
    print(run, f"tune took {time.perf_counter() - began_s:.0f} s", sep="\n", flush=True)
    return run


def edit(path: Path, *replacements: tuple[str, str]) -> None:
    text = path.read_text()
    for old, new in replacements:
        assert text.count(old) == 1, old
        text = text.replace(old, new)
    path.write_text(text)


def paste(code: str, folder: Path) -> None:
    """As a maintainer would: the launcher gains a policy, and the program calls the heuristic."""
    (folder / "heuristic.hpp").write_text(code + "inline cudaClusterSchedulingPolicy top_k_policy;")
    policy = (
        "attribute[config.numAttrs].id = cudaLaunchAttributeClusterSchedulingPolicyPreference;"
        "attribute[config.numAttrs++].val.clusterSchedulingPolicyPreference = top_k_policy;"
    )
    edit(
        folder / "include/flashinfer/fast_topk_clusters_exact.cuh",
        ("attribute[2];", "attribute[3];"),
        ("config.blockDim = 1024;", f"{policy} config.blockDim = 1024;"),
    )
    edit(
        folder / "flashinfer_program.cu",
        (
            "const int cluster = cluster_for(batch, rule),",
            "const auto launch = top_k_launch(batch, CONTEXT); top_k_policy = launch.policy;"
            "const int cluster = launch.cluster_size,",
        ),
    )


def flashinfer(folder: Path, out: Path) -> None:
    heuristic = tuned(out, folder / "flashinfer_top_k.toml").heuristic
    pasted = shutil.copytree(folder, out / "pasted")
    paste(heuristic.code("cpp"), pasted)
    sources = {"tuned": "flashinfer_program.cu", "loop": (HERE / "top_k_loop.cu").absolute()}
    command = [*NVCC.split(), *DEFINES.split(), "-Iinclude", "-include", "heuristic.hpp"]
    builds = [
        subprocess.Popen([*command, s, "-o", name], cwd=pasted) for name, s in sources.items()
    ]
    assert not any(build.wait() for build in builds)

    sizes = heuristic.by_size[["batch", "n"]].to_string(header=False, index=False)
    ratio = float(subprocess.check_output([pasted / "loop"], input=sizes, text=True))
    print(f"tune claims {heuristic.gain[0]:.1%}, and a separate loop finds {1 - ratio:.1%}")

    for context in CONTEXTS:
        steps_us, results = [], set()
        for program in folder / "flashinfer_program", pasted / "tuned":
            environment = {**os.environ, "CONTEXT": str(context)}
            commands = ([program, "graph", seed, "1500"] for seed in "12")
            lines = [subprocess.check_output(c, env=environment, text=True) for c in commands]
            steps_us.append(statistics.mean(float(re.search(r"GPU (\S+)", x)[1]) for x in lines))
            results.add(tuple(line.partition("tokens")[2] for line in lines))
        saved = 1 - steps_us[1] / steps_us[0]
        same = "the same" if len(results) == 1 else "OTHER"
        times = "{:.0f} to {:.0f} us".format(*steps_us)
        print(f"{context}: {times}, {saved:.1%} less, {same} results", flush=True)
    shutil.rmtree(pasted)


def quack(library: Path, out: Path) -> None:
    os.environ["QUACK"] = str(library)
    columns = [16384, 32768, 65536, 131072]
    heuristic = tuned(
        out,
        target={"function": f"{HERE}/quack_softmax.py:softmax", "tunable": "cluster"},
        params={"rows": "1-128", "columns": columns, "cluster": [1, 2, 4, 8, 16]},
        where="columns // cluster <= 65536",
        present={"cluster": "columns // 16384"},
        policy="UNSET",
        replicates=3,
        budget=90,
    ).heuristic

    import torch
    from quack_softmax import softmax

    def time_us(rows: int, columns: int, cluster: int) -> float:
        """By PyTorch's events, around a graph of 20 calls."""
        call, _ = softmax(rows, columns, cluster)
        call()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(20):
                call()
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        for _ in range(3):
            start.record()
            graph.replay()
            end.record()
        end.synchronize()
        return 1000 * start.elapsed_time(end) / 20

    ratios = {
        (rows, n): time_us(rows, n, heuristic(rows=rows, columns=n)["cluster"])
        / time_us(rows, n, 0)
        for rows in range(1, 129)
        for n in columns
    }
    held_out = heuristic.by_size[["rows", "columns"]].itertuples(index=False, name=None)
    print(f"By PyTorch's timer it saves {1 - statistics.mean(ratios.values()):.1%} over all sizes,")
    print(f"{1 - statistics.mean(ratios[size] for size in held_out):.1%} at tune's own,")
    print(f"and its worst ratio is {max(ratios.values()):.3f}.")


if __name__ == "__main__":
    {"flashinfer": flashinfer, "quack": quack}[sys.argv[1]](*map(Path, sys.argv[2:]))
