"""A metric is a whole number or an error."""

import io
import tracemalloc

import pytest

from policybench.errors import UsageError
from policybench.programs.verify.metric import last_figure, parse_metric

MS = "([0-9.]+) ms"


def figure(pattern, text):
    return last_figure(parse_metric(pattern), io.BytesIO(text.encode()))


@pytest.mark.parametrize(
    ("pattern", "text", "value"),
    [
        (MS, "1.5 ms\n990.0 ms\n", 990),
        (MS, "step 5 123.4 ms", 123.4),
        (MS, "step-12.5 ms", 12.5),
        (MS, "p50:12.5 ms", 12.5),
        (r"0m([0-9.]+)s", "real 0m2.5s", 2.5),
        ("time: ([0-9.,e+]+)", "time: 12.5, loss 3", 12.5),
        (MS, "1.5 ms\ntook \x1b[1;32m12.5\x1b[0m ms", 12.5),
        (r"took \D*([0-9.]+)", "took \x1b[32m12.5\x1b[0m", 12.5),
        (r"took ([0-9.]+)", "It took 12.5.", 12.5),
        ("([0-9.,]+) ms", "990.0 ms\n1,030.0 ms", 1030),
        ("([0-9.e+]+) ms", "1.1e+06 ms", 1.1e6),
        (r"^64,([0-9.]+),", "64,426.5,7\r\n", 426.5),
        ("p50 ([0-9.]+)", "p50 3.5 p99 nan\nloss -1.5, 1,024 tokens", 3.5),
        (r"step\n([0-9.]+)", "step\n2.5\n" + "filler\n" * 400_000, 2.5),
    ],
)
def test_a_whole_number(pattern, text, value):
    assert float(figure(pattern, text)) == value


@pytest.mark.parametrize(
    "pattern", [MS, "took ([0-9.]+) ms", r"took (\d+\.\d+) ms", ".*([0-9.]+) ms"]
)
@pytest.mark.parametrize(
    "last", ["1,030.0", "12,5", "1.1e+06", "nan", "-inf", "-5.0", "1'030.0", "1\u202f030.0", "N/A"]
)
def test_a_part_of_a_number_or_an_earlier_one_is_never_read(pattern, last):
    with pytest.raises(UsageError):
        figure(pattern, f"took 990.0 ms\ntook {last} ms\ndone\n")


@pytest.mark.parametrize("text", ["real 1m2.5s", "took 1:02.5s", "1:01:02.5s"])
def test_the_seconds_of_a_longer_time_are_not_read_alone(text):
    with pytest.raises(UsageError, match="only a part"):
        figure("([0-9.]+)s", text)


def test_memory_is_bounded(tmp_path):
    with (tmp_path / "output").open("w+b") as output:
        output.write(b"2.5 ms\n")
        output.truncate(20_000_000)
        tracemalloc.start()
        assert float(last_figure(parse_metric(MS), output)) == 2.5
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak_bytes < 8_000_000
