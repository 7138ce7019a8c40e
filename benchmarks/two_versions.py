"""Does the paired gate pass what is as quick, and fail what is 2% slower?

    python benchmarks/two_versions.py OUT [REPEATS] [FLASHINFER_FOLDER]

It has 100 series of a kernel that takes 20 to 100 us. FLASHINFER_FOLDER is as for heuristics.py.
"""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import policybench

SPEC = """
present = { cluster_size = "8 if rows <= 40 else 2" }
[kernel]
source = "rows.cu"
entry = "rows"
grid = "rows"
params.rows = { from = 10, to = 100, multiple_of = 10 }
params.steps = { from = 9000, to = 18000, multiple_of = 1000 }
args.x = { dtype = "float32", shape = "threads", fill = "random" }
args.y = { dtype = "float32", shape = "threads" }
args.steps = { dtype = "int32", value = "steps" }
"""
SOURCE = """
__global__ void rows(const float* x, float* y, int steps) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = x[i];
  if (steps < 0) value = %d;
#pragma unroll 16
  for (int step = 0; step < steps * %d / 1000; step++) value = value * 0.5f + x[i];
  y[i] = value;
}
"""
# Only constants differ. Any other edit reorders the loop, which really moves its time by 2%.
VERSIONS = {
    "base": SOURCE % (1, 1001),
    "other code": SOURCE % (2, 1001),
    "2% slower": SOURCE % (1, 1024),  # the cost of starting it does not grow
}
SHIPPED = "8 if batch <= 32 else 4 if batch < 128 else 2 if batch < 256 else 1"
OTHER = "8 if batch <= 16 else 4 if batch <= 62 else 2"


def compared(spec: Path, base: Path, out: Path, *flags: object):
    began_s = time.perf_counter()
    command = [sys.executable, "-m", "policybench", "sweep", spec, "--against", base, "--out", out]
    subprocess.run([*command, *flags], stdout=subprocess.DEVNULL, check=False)
    seconds = time.perf_counter() - began_s
    result = policybench.compare(out)
    print(f"{out.name}, {seconds:.1f} s: {result.outcome().headline}", flush=True)
    return result


def own_kernel(out: Path, repeats: int) -> None:
    for name, source in VERSIONS.items():
        (out / name).mkdir(parents=True)
        (out / name / "rows.cu").write_text(source)
        (out / name / "spec.toml").write_text(SPEC)
    result = compared(out / "2% slower/spec.toml", out / "base", out / "run of 2% slower")
    print(f"  median ratio {result['ratio'].median():.4f}; detectable {result.detectable:.2%}")
    for number in range(repeats):
        compared(out / "other code/spec.toml", out / "base", out / f"run {number} of other code")


def top_k(folder: Path, out: Path) -> None:
    for name, rule in ("shipped", SHIPPED), ("other", OTHER):
        spec = shutil.copytree(folder, out / name) / "flashinfer_top_k.toml"
        spec.write_text(spec.read_text().replace(SHIPPED, rule))
    batches = 8, 16, 24, 32, 48, 62, 64, 96, 120, 128
    (out / "sizes.csv").write_text("batch,n\n" + "".join(f"{b},65536\n" for b in batches))
    for new, base in ("other", "shipped"), ("shipped", "other"):
        spec, run = out / new / "flashinfer_top_k.toml", out / f"run of {new}"
        result = compared(spec, out / base, run, "--sizes", out / "sizes.csv")
        print(result.sort_values("batch")[["batch", "status", "ratio", "note"]].to_string())
    for name in "shipped", "other":
        shutil.rmtree(out / name)


if __name__ == "__main__":
    own_kernel(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 20)
    if sys.argv[3:]:
        top_k(Path(sys.argv[3]), Path(sys.argv[1]))
