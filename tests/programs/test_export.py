"""The folder that is shipped to a machine with no Python."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from policybench.model.policy_table import table_text
from policybench.programs.apply import export
from policybench.programs.intercept import library
from tests.programs.test_apply import rule


@pytest.fixture
def shipped(tmp_path):
    (tmp_path / "table.toml").write_text(table_text([rule()]))
    export(tmp_path / "table.toml", tmp_path / "it's$here")
    return tmp_path / "it's$here"


def changed(build, shell, folder):
    line = f'. "$1/policybench.sh"; cd /; {build.program} wins'
    printed = subprocess.check_output([shell, "-c", line, shell, folder])
    return json.loads(printed)["policies"][2]


def test_the_library_needs_nothing_newer_than_glibc_2_17(shipped):
    with (shipped / library.NAME).open("rb") as file:
        elf = ELFFile(file)
        needs = elf.get_section_by_name(".gnu.version_r").iter_versions()
        versions = {each.name for _, own in needs for each in own}
        files = {tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")}
    assert max(tuple(map(int, name.split("_")[1].split("."))) for name in versions) <= (2, 17)
    assert files >= {"libdl.so.2", "libpthread.so.0"}


def test_its_script_can_be_sourced_wherever_the_folder_is(build, shipped, tmp_path):
    assert changed(build, "sh", shipped) == 180
    assert changed(build, "bash", os.path.relpath(shipped.rename(tmp_path / "moved"))) == 180
    assert changed(build, "bash", (tmp_path / "moved").rename(tmp_path / "a space")) == 0


def test_one_command_rebuilds_it(build, shipped):
    (shipped / library.NAME).unlink()
    assert "sh rebuild.sh" in Path(shipped, "policybench.env").read_text()
    subprocess.run(["sh", shipped / "rebuild.sh"], check=True)
    assert changed(build, "sh", shipped) == 180
