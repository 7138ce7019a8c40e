import functools
import json
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

import policybench
from policybench.programs.intercept import library

HERE = Path(__file__).parent
STRICT = ("-Wall", "-Wextra", "-Werror", "-g")


@dataclass
class Build:
    program: Path
    driver: Path
    library: Path
    headers: str


def built(folder, *flags):
    """The library, the stand-in driver and its program, all with those flags."""
    pathfinder = pytest.importorskip("cuda.pathfinder")
    headers = pathfinder.find_nvidia_header_directory("cudart")
    if not headers or not Path(headers, "cupti.h").exists():
        pytest.skip("the stand-in driver needs the headers of CUDA and CUPTI")
    compile_ = [*library.compiler(), "-g", *flags, f"-isystem{headers}"]
    build = Build(folder / "program", folder / "libcuda.so.1", folder / library.NAME, headers)
    shared = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1,-Bsymbolic"]
    subprocess.run([*compile_, *shared, HERE / "stand_in.c", "-o", build.driver], check=True)
    linked = [build.driver, f"-Wl,-rpath,{folder}", *library.LIBRARIES]
    subprocess.run([*compile_, HERE / "program.c", *linked, "-o", build.program], check=True)
    library.build(build.library, *STRICT, *flags)
    return build


@functools.cache  # each folder of tests that imports a fixture would otherwise get its own
def built_once(folder):
    folder.mkdir(exist_ok=True)
    return built(folder)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    return built_once(tmp_path_factory.getbasetemp() / "native")


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory):
    @functools.cache
    def under(sanitizer):
        flags = f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all", "-O1"
        return built(tmp_path_factory.mktemp("sanitized"), *flags)

    return under


@pytest.fixture
def watched(build, script, capfd):
    """Watch the program through some steps. Returns the run, and what the driver saw."""
    script(cupti_path=str(build.driver))

    def watch(steps, **options):
        run = policybench.watch([build.program, *steps.split()], **options)
        return run, json.loads(["{}", *capfd.readouterr().out.splitlines()][-1])

    return watch
