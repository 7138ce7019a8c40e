"""A damaged run is refused by name, or reads as it was stored."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import policybench
from policybench.store.files import read_meta, write_table
from policybench.store.reader import read_frame

OLD = Path(__file__).parent.parent / "data/format-1/complete"
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def flipped(content, bit):
    at = bit // 8 % len(content)
    return content[:at] + bytes([content[at] ^ 1 << bit % 8]) + content[at:][1:]


def test_no_flipped_bit_of_a_table_is_misread(tmp_path):
    frame = policybench.load(OLD).samples
    checksums = {"samples": write_table(tmp_path, "samples", frame, "id")}
    meta = read_meta(OLD).updated(id="id", format_version=2, checksums=checksums)
    path = tmp_path / "samples.parquet"
    whole, refused = path.read_bytes(), 0
    bits = range(0, 8 * len(whole), 41)
    for bit in bits:
        path.write_bytes(flipped(whole, bit))
        try:
            pd.testing.assert_frame_equal(read_frame(tmp_path, "samples", meta), frame)
        except policybench.UsageError as error:
            refused += "samples.parquet" in str(error)
    assert refused == len(bits)


@pytest.mark.parametrize("run", [OLD, OLD.with_name("tuned")], ids=["no-crc", "crc"])
def test_a_table_of_format_1_is_checked_as_far_as_it_can_be(tmp_path, run):
    whole, meta = (run / "samples.parquet").read_bytes(), read_meta(run)
    frame = read_frame(run, "samples", meta)
    for bit in range(0, 8 * len(whole), len(whole) // 25 | 1):
        (tmp_path / "samples.parquet").write_bytes(flipped(whole, bit))
        try:
            pd.testing.assert_frame_equal(read_frame(tmp_path, "samples", meta), frame)
        except policybench.UsageError as error:
            assert "samples.parquet" in str(error)


@pytest.fixture
def stored(script, sweep):
    script()
    return sweep(out="whole")


@reusing_fixtures
@given(st.data())
def test_any_file_cut_short_or_changed_gives_no_traceback(stored, tmp_path, data):
    copy = Path(shutil.copytree(stored.path, tmp_path / "copy", dirs_exist_ok=True))
    path = copy / data.draw(st.sampled_from(sorted(each.name for each in copy.iterdir())))
    whole = path.read_bytes()
    at = data.draw(st.integers(0, 8 * len(whole) - 1))
    path.write_bytes(data.draw(st.sampled_from([whole[: at // 8], flipped(whole, at)])))
    try:
        run = policybench.load(copy)
    except policybench.UsageError as error:
        assert str(copy) in str(error)
    else:
        assert list(run.samples["time_us"]) == list(stored.samples["time_us"])
