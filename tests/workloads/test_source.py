"""A user's own kernel, as far as that goes without a GPU."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import policybench
from policybench.gpu.backend import CudaBackend
from policybench.measuring.request import make_request
from policybench.model.arithmetic import count, evaluate
from policybench.model.cells import expand
from policybench.workloads.arrays import Element, decoded
from policybench.workloads.cuda_source import Binary, Source
from policybench.workloads.workload import Geometry, Inputs
from tests.drive import ROOT


@pytest.fixture
def spec(tmp_path, tmp_path_factory, monkeypatch):
    """The first example, away from the working directory. Call it to edit the spec.

    Each test's copy has the same path, so that they share its builds, which take seconds.
    """
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(ROOT / "examples", tmp_path_factory.getbasetemp() / "some where")

    def edited(old="", new=""):
        path = folder / "01_row_sum.toml"
        assert old in path.read_text()
        path.write_text(
            path.read_text("utf-8-sig").replace(old, new, 1), "utf-8-sig", newline="\r\n"
        )
        return f"'{path}'"

    edited.folder = folder
    yield edited
    shutil.rmtree(folder)


@given(st.integers(1, 10**9), st.integers(1, 1024))
def test_arithmetic(n, block):
    names = {"n": n, "block": block}
    assert (
        count("k", "cdiv(n, block)", names)
        == count("k", "ceil(n / block)", names)
        == -(-n // block)
    )
    assert evaluate("k", "max(n % 7, 2) * -block + (1 << 4)", names) == max(n % 7, 2) * -block + 16


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os').getcwd()",
        "n.real",
        "[n]",
        "'a' * n",
        "9**9**9",
        "1 << 10**9",
        "n / 0",
        "m",
        "",
        "n / 2",
        "word * 9",
    ],
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(policybench.UsageError, match=r"^grid: "):
        count("grid", text, {"n": 3, "word": "half"})


def test_dry_run(spec, cli, compiler):
    result = cli(f"sweep {spec()} --dry-run --param unroll=1,2,4")
    assert (
        result.returncode == 0 and "48 cells" in result.stdout and "3 of 3 builds" in result.stdout
    )


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("entry =", "entri =", "Did you mean entry?"),
        ("fill =", "fil =", "Did you mean fill?"),
        ('"random"', '"radom"', "Did you mean random?"),
        ('grid = "rows"', 'grid = "row"', "Did you mean rows?"),
        ('grid = "rows"', 'grid = "rows / 8"', "whole number"),
        ("01_row_sum.cu", "nothing.cu", "there is no file"),
        ('"int32"', '"int64"', "args.columns: row_sum<1> takes 4 bytes here, and this is 8"),
        ('"int32"', '"int8"', "from -128 to 127"),
        ('"int32"', '"float32"', "args.columns: the kernel declares int here, not float32"),
        ('"float32"', '"float64"', "args.matrix: the kernel declares float here"),
        ("sums =", "# sums =", "takes 3 arguments, and 2 are given"),
        ('{ dtype = "int32", value = "columns" }', "5", "typed scalar"),
    ],
)
def test_mistakes_are_caught_without_a_gpu(spec, cli, compiler, old, new, message):
    result = cli(f"sweep {spec(old, new)} --dry-run --param unroll=1")
    assert result.returncode == 2 and message in result.stderr


def test_a_compiler_error_shows_the_users_file_and_line(spec, cli, compiler):
    (spec.folder / "inc").mkdir()
    (spec.folder / "inc/mine.cuh").write_text("\n\n\nint x = WHAT;")
    source = spec.folder / "01_row_sum.cu"
    source.write_text(source.read_text() + '#include "mine.cuh"\n')
    path = spec("grid =", 'include = "inc"\ndefines = { WHAT = "oops_{cluster_size}" }\ngrid =')
    result = cli(f"sweep {path} --dry-run --cluster-size 2 --param unroll=1")
    assert result.returncode == 1 and "mine.cuh(4)" in result.stderr and "oops_2" in result.stderr


def test_a_cubin(tmp_path, compiler):
    backend, code = CudaBackend(), 'extern "C" __global__ void k(char a, double4* b, short c) {}'
    path = tmp_path / "k.CUBIN"
    path.write_bytes(backend.compile(Source(tmp_path / "k.cu", "k", code=code), (9, 0)).cubin)
    assert backend.compile(Source(path, "k"), (9, 0)).parameter_bytes == (1, 8, 2)
    with pytest.raises(Exception, match=r"no kernel kk\. It has: k"):
        backend.compile(Source(path, "kk"), (9, 0))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(Exception, match="not a cubin"):
        backend.compile(Source(path, "k"), (9, 0))


def test_arguments_are_made_as_declared():
    x = np.arange(4, dtype=np.float32)
    args = {
        "x": x,
        "y": {"dtype": "{T}", "shape": "blocks"},
        "picks": {"dtype": np.int16, "shape": [50, 2], "fill": "random", "high": "n"},
        "n": {"dtype": "int", "value": "n * cluster_size"},
    }
    kernel = {"code": "", "entry": "k", "args": args, "params": {"n": 3, "T": "half"}}
    request = make_request({"kernel": kernel | {"reference": lambda x, n: x * n}}, {})
    cell, inputs = expand(request.spec)[4], Inputs(np, np.random.default_rng(0))
    binding = request.workloads["k"].bind(
        cell, Geometry(2, 2, 256, 132, 1), inputs, Binary(b"", "k", (8, 8, 8, 4))
    )
    given, y, picks = binding.outputs
    assert given.buffer is not given.start and (given.start == x).all()
    assert y.start is None and y.buffer.dtype == np.float16 and list(y.expected) == [0, 6, 12, 18]
    assert (
        set(picks.start.ravel()) == {0, 1, 2}
        and binding.args[3].fields[0].value == np.int32(6).tobytes()
    )


def test_bfloat16_rounds_to_nearest_even():
    bits = Element.named("dtype", "bfloat16").stored([1, 1 + 2**-8, 1 + 3 * 2**-8])
    assert list(decoded(bits, "bfloat16")) == [1, 1, 1 + 2**-6]


def test_the_result_gives_the_best_configuration_and_its_lines(spec, script, cli):
    script()
    text = cli(f"sweep {spec()} --replicates 2 --blocks-per-sm 2 --out run").stdout
    assert "Best: row_sum" in text and "cluster 4, 2 blocks/SM, LOAD_BALANCING" in text
    assert "cudaLaunchKernelEx" in text
    text = re.sub(r",\s+attrs", ", attrs", cli("show run --all").stdout)
    for line in (
        "grid=(132, 1, 1),  # in clusters",
        "cluster=(4, 1, 1)",
        "{dim3(528, 1, 1), dim3(256, 1, 1), 0, stream, attrs, 2}",
        " cudaClusterSchedulingPolicyLoadBalancing;",
        " CU_CLUSTER_SCHEDULING_POLICY_LOAD_BALANCING;",
    ):
        assert line in text


def test_a_kernel_from_a_spec_resumes_unless_it_was_edited(spec, script, cli):
    script(cannot_open=True)
    cli(f"sweep {spec()} --replicates 1 --rounds 2 --out run")
    script()
    source = spec.folder / "01_row_sum.cu"
    original = source.read_text()
    source.write_text(original + "// edited")
    assert "source of row_sum has changed" in cli("sweep --resume run").stderr
    source.write_text(original)
    assert cli("sweep --resume run").returncode == 0


def test_a_kernel_from_python_must_be_given_again_to_resume(script, sweep):
    kernel = {"code": "", "entry": "k", "args": {"x": np.ones(3)}}
    script(cannot_open=True)
    with pytest.raises(policybench.NoGpuError):
        sweep(kernel=kernel, out="run")
    script()
    with pytest.raises(policybench.UsageError, match="give it again"):
        policybench.sweep(resume="run")
    assert policybench.sweep(resume="run", kernel=kernel).complete


def test_profile_launches_each_policy_once(script, cli):
    script()
    text = cli("sweep --preset quick --profile --cell 4").stdout
    assert text.count("profiled") == 3 and "Cell 4: fma" in text and not Path("results").exists()


def test_swapped_arguments_a_wrong_entry_and_an_unused_axis(spec, cli, compiler):
    assert "Ignoring waves" in cli(f"sweep {spec()} --dry-run --waves 2").stderr
    spec("sums = ", "MATRIX = ")
    spec("matrix = ", "sums = ")
    assert (
        "List them as: matrix, sums, columns"
        in cli(f"sweep {spec('MATRIX', 'matrix')} --dry-run").stderr
    )
    misnamed = spec("row_sum<", "rowsum<")
    assert "no kernel rowsum<1>" in cli(f"sweep {misnamed} --dry-run --param unroll=1").stderr
