"""A file that is not what the run stored is never read as if it were."""

import json
import shutil
from pathlib import Path

import pytest

import policybench
from policybench.store.ownership import write_atomically

STORED = Path(__file__).parent.parent / "data/format-1"


@pytest.fixture
def folder(tmp_path):
    return Path(shutil.copytree(STORED / "complete", tmp_path / "run"))


@pytest.mark.parametrize("change", [lambda meta: [meta], lambda meta: meta | {"format": "other"}])
def test_another_programs_json_is_refused(folder, change):
    path = folder / "run.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))
    with pytest.raises(policybench.UsageError, match=r"run\.json"):
        policybench.load(folder)


def test_a_write_that_fails_leaves_the_old_content(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    write_atomically(path := tmp_path / "run.json", b"old")
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError):
        write_atomically(path, b"new")
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]
