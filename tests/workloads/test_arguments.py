"""Structs, tensor maps and constants, held against the compiled kernel without a GPU."""

import struct

import numpy as np
import pytest

from policybench import UsageError
from policybench.gpu.backend import CudaBackend
from policybench.measuring.planning import plan
from policybench.measuring.request import make_request
from policybench.workloads.arrays import Element, decoded
from policybench.workloads.cuda_source import Source
from policybench.workloads.workload import Geometry, Inputs

CODE = """
struct alignas(64) Map { char bytes[128]; };
struct Tile { short rows; double scale[2]; };
struct Job { const float* x; int n; alignas(16) float a; Tile tile; };
__constant__ float taps[8];
__global__ void by_value(Job job) {}
__global__ void plain(Tile tile) {}
__global__ void mapped(const __grid_constant__ Map a, const Map* b) {}
__global__ void filter(float* y) { *y = taps[threadIdx.x]; }
"""
FLOATS = {"dtype": "float32", "shape": [64, 32]}
TILE = {"rows": np.int16(3), "scale": {"dtype": "float64", "value": [1, "2 * cluster_size"]}}
JOB = {"x": FLOATS, "n": np.int32(5), "a": np.float32(2), "tile": TILE}


@pytest.fixture
def bound(compiler):
    def bind(entry, args, **keys):
        kernel = {"code": CODE, "entry": entry, "args": args, **keys}
        request = make_request({"kernel": kernel, "cluster_size": 2, "blocks_per_sm": 1}, {})
        (cell, *_), compiled = plan(request, (9, 0))
        workload, inputs = request.workloads[entry], Inputs(np, np.random.default_rng(0))
        binary = compiled[workload.sources(cell)[0]]
        binding = workload.bind(cell, Geometry(1, 2, 256, 132, 1), inputs, binary)
        return binding, list(workload.build_warnings(binary))

    return bind


def test_a_struct_is_laid_out_by_the_compiler_in_whatever_order_it_is_given(bound):
    binding, warnings = bound("by_value", {"job": dict(reversed(JOB.items()))})
    fields = {field.offset: field.value for field in binding.args[0].fields}
    assert binding.args[0].size == 48 and sorted(fields) == [0, 8, 16, 24, 32] and not warnings
    assert fields[0].name == "job.x" and fields[32] == struct.pack("<2d", 1, 4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"n": np.int64(5)}, r"job\.n: by_value takes 4 bytes here, and this is 8"),
        ({"n": np.float32(5)}, r"job\.n: the kernel declares an integer here, not a float"),
        ({"x": np.int64(5)}, r"job\.x: the kernel declares a pointer here"),
        ({"m": np.int32(5)}, r"job\.m: the kernel's struct has no such public field"),
        ({"x": None}, "another field, x.* --capture"),
        ({"tile": {"rows": np.int16(3)}}, r"job\.tile: .* another field in bytes 2 to 23"),
        ({"n": 5}, r"job\.n: .* typed scalar"),
        ({"n; evil": np.int32(1)}, "the name of the struct's field"),
    ],
)
def test_a_struct_that_is_not_the_kernels_is_refused(bound, change, message):
    job = {name: value for name, value in (JOB | change).items() if value is not None}
    with pytest.raises(UsageError, match=message):
        bound("by_value", {"job": job})


def test_in_a_cubin_a_struct_follows_the_rules_of_c_and_says_so(bound, tmp_path):
    path = tmp_path / "k.cubin"
    path.write_bytes(
        CudaBackend().compile(Source(tmp_path / "k.cu", "plain", code=CODE), (9, 0)).cubin
    )
    binding, (doubt,) = bound("plain", {"tile": TILE}, code=None, source=path)
    assert [field.offset for field in binding.args[0].fields] == [0, 8] and "total size" in doubt
    with pytest.raises(UsageError, match="takes 48 bytes here, and these fields come to 40"):
        bound("by_value", {"job": JOB}, code=None, source=path)


def test_a_tensor_map_goes_by_value_or_by_address_as_the_kernel_takes_it(bound):
    a = FLOATS | {"tensor_map": {"box": ["8 * cluster_size", 32], "swizzle": "128B"}}
    binding, _ = bound("mapped", {"a": a, "b": {"array": "a", "tensor_map": {"box": [1, 4]}}})
    (first,), (second,) = (each.fields for each in binding.args)
    assert (first.by, second.by, second.value.name) == ("value", "address", "a")
    found = first.value.tensor_map
    assert (found.box, found.strides_bytes, found.swizzle) == ((16, 32), (128,), 128)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"box": [32]}, "a size for each"),
        ({"box": [300, 4]}, "at most 256"),
        ({"box": [4, 3]}, "multiple of 16 bytes"),
        ({"box": [4, 32], "swizzle": 64}, "fits in the swizzle"),
        ({"box": [4, 4], "swizzle": 5}, "0 or 32, 64, 128"),
        ({"box": [4, 4], "strides": [64, 1]}, "inside the array"),
        ({}, "box = "),
    ],
)
def test_a_bad_tensor_map_names_the_rule(bound, settings, message):
    with pytest.raises(UsageError, match=message):
        bound("mapped", {"a": FLOATS | {"tensor_map": settings}, "b": {"array": "a"}})


def test_constants(bound):
    taps = {"dtype": "float32", "shape": 4, "fill": 1}
    (field,) = bound("filter", {"y": FLOATS}, constants={"taps": taps})[0].variables["taps"].fields
    assert field.by == "value" and field.value.nbytes == 16
    for change, message in (({"shape": 9}, "takes 32 bytes"), ({"fill": None}, "give it a fill")):
        with pytest.raises(UsageError, match=message):
            bound("filter", {"y": FLOATS}, constants={"taps": taps | change})


@pytest.mark.parametrize(
    ("keys", "y", "key"),
    [
        ({}, {"dtype": "int32", "fill": 0.5}, "y.fill"),
        ({}, {"dtype": "uint8", "fill": -1}, "y.fill"),
        ({}, {"dtype": "float8_e4m3fn", "fill": 1000}, "y.fill"),
        ({}, {"dtype": "int8", "fill": "random", "high": 1000}, "y.high"),
        ({}, {"shape": "2**60"}, "y.shape"),
        ({"block": 5000}, {}, "block"),
        ({"grid": "2**63"}, {}, "grid"),
        ({"grid": [1, 70_000]}, {}, "grid"),
        ({"bytes": -5}, {}, "bytes"),
        ({"flags": ["-arch=sm_80"]}, {}, "flags"),
        ({"flags": 3}, {}, "flags"),
        ({"flags": ["a\0b"]}, {}, "flags"),
    ],
)
def test_impossible_values_are_refused_by_key(bound, keys, y, key):
    with pytest.raises(UsageError, match=rf"(^|In the first, )filter\.(args\.)?{key}: "):
        bound("filter", {"y": FLOATS | y}, **keys)


def test_ragged_rows_are_refused(bound):
    with pytest.raises(UsageError, match="rows of one length"):
        bound("filter", {"y": {"dtype": "int32", "value": [[1], [2, 3]]}})


def test_numpy_numbers_and_arrays_are_read_anywhere(compiler):
    def request(number, array):
        y = {"dtype": "float32", "shape": array([4, 2]), "fill": number(1), "check": number(True)}
        kernel = {"code": CODE, "entry": "filter", "args": {"y": y}, "grid": array([2, 2])}
        kernel |= {"bytes": number(8), "params": {"n": array([1, 2])}, "reset": number(True)}
        axes = {"cluster_size": array([[2, 1], [2, 2]]), "blocks_per_sm": array(2)}
        return make_request({"kernel": kernel, "seed": array(1), **axes}, {})

    ours, plain = request(lambda v: np.array(v)[()], np.array), request(*[lambda v: v] * 2)
    assert ours.spec == plain.spec and len(plan(ours, (9, 0))[0]) == 4
    assert ours.workloads["filter"].arguments == plain.workloads["filter"].arguments


@pytest.mark.parametrize(("name", "bits"), [("float8_e4m3fn", 0x3C), ("__nv_fp8_e5m2", 0x3E)])
def test_float8(name, bits):
    element = Element.named("dtype", name)
    assert (
        element.stored([1.51]) == bits and decoded(element.stored([1.51]), element.encoding) == 1.5
    )


def test_a_null_pointer_is_passed(tmp_path, cli, compiler):
    (spec := tmp_path / "spec.toml").write_text("""
[kernel]
code = "__global__ void k(float* y, const float* bias) { y[0] = bias ? *bias : 1; }"
entry = "k"
args.y = { dtype = "float32", shape = 1 }
args.bias = { dtype = "uint64", value = 0 }
""")
    done = cli(f"sweep {spec} --dry-run")
    assert done.returncode == 0 and "Compiled 1 of 1 builds" in done.stdout


def test_a_dry_run_compiles_for_another_gpu(tmp_path, cli, compiler):
    code = '__global__ void k() { asm("tcgen05.fence::before_thread_sync;"); }'
    (spec := tmp_path / "k.toml").write_text(f"[kernel]\nentry = 'k'\ncode = '{code}'")
    assert cli(f"sweep {spec} --dry-run").returncode == 1
    assert (
        "1 of 1 builds for sm_100a (NVRTC" in cli(f"sweep {spec} --dry-run --arch SM_100A").stdout
    )
    assert "sm_90a, sm_100a" in cli(f"sweep {spec} --dry-run --arch sm_80").stderr


def test_an_array_from_a_file_has_its_type_and_shape(bound, tmp_path):
    np.save(path := tmp_path / "y.npy", np.arange(6, dtype=np.float32).reshape(2, 3).T)
    binding, _ = bound("filter", {"y": {"file": str(path)}})
    assert binding.outputs[0].buffer.tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize(
    ("keys", "damage", "message"),
    [
        ({"shape": 7}, bytes, r"has the shape \[6\], not \[7\]"),
        ({"dtype": "int32"}, bytes, "holds 6 of float32"),
        ({}, lambda data: data[:-4], "is no array from numpy.save"),
        ({}, lambda data: b"1,2,3", "is no array from numpy.save"),
    ],
)
def test_a_file_that_is_not_the_array_is_refused(bound, tmp_path, keys, damage, message):
    np.save(path := tmp_path / "y.npy", np.zeros(6, np.float32))
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(UsageError, match=message):
        bound("filter", {"y": {"file": str(path), **keys}})
