"""Small forms of what public libraries' kernels do."""

import numpy as np
import pytest

import policybench
from policybench.measuring.planning import plan, with_declared_shapes
from policybench.measuring.request import make_request

Y = {"dtype": "float32", "shape": 96}
ROWS = {"dtype": "int32", "value": 3}
VIEW = "struct Tag {}; struct View { float* y; Tag a, b; int rows; };"
GRID_SYNC = """#include <cooperative_groups.h>
__global__ void other(float* y) { *y = 1; }
__global__ void k(float* y) {
  auto grid = cooperative_groups::this_grid();
  if (grid.thread_rank() == 0) y[0] = 1;
  grid.sync();
  if (grid.thread_rank() == grid.size() - 1) y[1] = y[0];
}"""
pytestmark = pytest.mark.usefixtures("compiler")


def planned(code, sizes=(2,), capability=(9, 0), **kernel):
    kernel = {"code": code, "entry": "k", "args": {"y": Y}, **kernel}
    request = make_request({"kernel": kernel, "cluster_size": sizes, "blocks_per_sm": "max"}, {})
    cells, compiled = plan(with_declared_shapes(request, capability), capability)
    return cells, list(compiled.values())


def test_an_impossible_grid_or_a_static_assert_skips_only_its_cell():
    cells, _ = planned("__global__ void k(float* y) {}", (2, 5), grid="96 / cluster_size")
    assert not cells[0].impossible and "comes to 19.2" in cells[1].impossible
    code = 'template <int N> __global__ void k(float* y) { static_assert(N < 5, "too many"); }'
    cells, _ = planned(code, (2, 5), entry="k<{cluster_size}>")
    assert not cells[0].impossible and cells[1].impossible.endswith("too many")


@pytest.mark.parametrize("tags", [{}, {"a": {}, "b": {}}])
def test_empty_members_and_arguments_need_no_value(tags):
    view = {"y": Y, **tags, "rows": ROWS}
    args = {"tag": {}, "view": view} if tags else {"view": view}
    cells, _ = planned(VIEW + "__global__ void k(Tag tag, View view) {}", args=args)
    assert not cells[0].impossible


def test_a_field_that_holds_data_is_still_needed():
    with pytest.raises(policybench.UsageError, match=r"another field.*--capture"):
        planned(VIEW + "__global__ void k(View view) {}", args={"view": {"y": Y}})
    with pytest.raises(policybench.UsageError, match="takes 2 arguments, and 1"):
        planned("__global__ void k(float* y, char flag) {}")


def test_a_cluster_along_y():
    code = "template <int N> __global__ void __cluster_dims__(1, N, 1) k(float* y) {}"
    cells, _ = planned(code, (1, 2, 4), entry="k<{cluster_size}>")
    assert [cell.cluster for cell in cells] == [(1, 1, 1), (1, 2, 1), (1, 4, 1)]


def test_an_include_path_follows_a_parameter(tmp_path):
    for version in 1, 2:
        (tmp_path / str(version)).mkdir()
        (tmp_path / str(version) / "v.h").write_text(f"#define FOUND {version}")
    code = "#include <v.h>\nstatic_assert(FOUND == WANTED);\n__global__ void k(float* y) {}"
    flags = [f"-I{tmp_path}/{{version}}", "-DWANTED={version}"]
    cells, _ = planned(code, params={"version": [1, 2]}, flags=flags)
    assert [cell.impossible for cell in cells] == ["", ""]


def test_only_a_kernel_that_synchronizes_its_grid_is_cooperative():
    flags = [planned(GRID_SYNC, entry=entry)[1][0].syncs_its_grid for entry in ("k", "other")]
    assert flags == [True, False]


def test_so_is_one_that_does_it_in_a_function_that_it_calls():
    code = """#include <cooperative_groups.h>
    using namespace cooperative_groups;
    __device__ __noinline__ float wait(float y) { this_grid().sync(); return y; }
    extern "C" __global__ void other(float* y) { *y = 1; }
    extern "C" __global__ void k(float* y) { *y = wait(*y); }"""
    flags = [planned(code, entry=entry)[1][0].syncs_its_grid for entry in ("k", "other")]
    assert flags == [True, False]


@pytest.mark.parametrize("c_type", ["unsigned int", "long long", "size_t"])
def test_every_spelling_of_a_type_is_checked(c_type):
    with pytest.raises(policybench.UsageError, match=f"declares {c_type} here, not float32"):
        planned(f"__global__ void k({c_type}* y) {{}}")


def test_a_table_of_pointers_is_not_taken_for_what_they_point_to():
    table = {"y": {"dtype": "uint64", "shape": 4}}
    assert planned("__global__ void k(unsigned int* const* y) {}", args=table)[0]


def test_other_input_makes_another_kernel(tmp_path):
    def digest(array):
        np.save(tmp_path / "y-1.npy", array)
        y = {"file": f"{tmp_path}/y-1.npy"}
        kernel = {"code": GRID_SYNC, "entry": "k", "args": {"y": y}}
        return make_request({"kernel": kernel}, {}).workloads["k"].describe().sha256

    zeros = np.zeros(4, "float32")
    assert digest(zeros) == digest(zeros) != digest(zeros + 1)


def test_a_header_as_the_source_gives_no_warning(nvcc):
    _, (binary,) = planned("#pragma once\n__global__ void k(float* y) {}", compiler="nvcc")
    assert binary.warnings == ""


def test_the_hash_of_the_machine_code_ignores_lines_and_other_kernels():
    def code_hash(before, value):
        return planned(f"{before}__global__ void k(float* y) {{ *y = {value}; }}")[1][0].code_hash

    assert code_hash("", 1) == code_hash("// why\n\n", 1) != code_hash("", 2)
    other = "__global__ void other(int* x) {{ *x = {}; }}\n"
    assert code_hash(other.format(1), 1) == code_hash(other.format(2), 1)
