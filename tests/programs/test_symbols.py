"""A rule's pattern holds for a build in another folder, and for no other kernel."""

import re
import subprocess
from fnmatch import fnmatchcase

from policybench.model.symbols import portable

SOURCE = """
namespace { __global__ void first(float*) {} __global__ void second(float*) {} }
namespace v2 { namespace { template <int N> __global__ void nested(float*) {} } }
__global__ void plain(float*) {}
void* kept[] = {(void*)first, (void*)second, (void*)v2::nested<4>, (void*)v2::nested<8>};
"""


def test_a_pattern_matches_the_same_kernel_of_another_build_and_nothing_else(tmp_path, nvcc):
    builds = []
    for name in ("here", "somewhere/else"):
        (folder := tmp_path / name).mkdir(parents=True)
        (source := folder / "kernels.cu").write_text(SOURCE)
        subprocess.run([nvcc, "-ptx", source], cwd=folder, check=True)
        ptx = source.with_suffix(".ptx").read_text()
        builds.append(re.findall(r"\.entry (\w+)", ptx))
    assert len(builds[0]) == 5 and builds[0] != builds[1]
    for symbol, rebuilt in zip(*builds, strict=True):
        assert [each for each in builds[1] if fnmatchcase(each, portable(symbol))] == [rebuilt]
