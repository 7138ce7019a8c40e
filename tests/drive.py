"""The command line in a process of its own: `python -m tests.drive SCRIPT_JSON ARGUMENTS...`.

A script of `null` means the real GPU, with the buggy kernels added to the built-in ones.
"""

import json
import os
import secrets
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def start(script, *arguments, env=None, **options):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    return subprocess.Popen(
        [sys.executable, "-m", "tests.drive", json.dumps(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **(env or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        **options,
    )


def finish(process):
    try:
        stdout, stderr = process.communicate(timeout=240)
    finally:
        process.kill()
    assert "Traceback" not in stderr, stderr
    return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)


if __name__ == "__main__":
    from policybench.cli import main
    from policybench.measuring import request
    from policybench.workloads.builtin import BUILT_IN
    from tests.gpu.buggy import BUGGY
    from tests.scripted import Scripted, repeatable_seeds

    secrets.randbits = repeatable_seeds()
    script = json.loads(sys.argv.pop(1))
    if script is None:
        BUILT_IN.update(BUGGY)
    else:
        request.BACKEND = Scripted(**script)
    main()
