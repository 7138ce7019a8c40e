"""Data flows one way, and so do imports."""

import ast
from pathlib import Path

import policybench

LAYERS = ("errors", "plan", "kernels", "gpu", "engine", "store", "analysis")
LAYERS += ("report", "run", "sweeping", "prediction", "tracking", "plots", "cli", "pytest_plugin")
PACKAGE = Path(policybench.__file__).parent


def imports(path):
    """Those made at run time. Importing a later layer for a type hint alone is harmless."""
    body = ast.parse(path.read_text()).body
    run_time = [
        node for node in body if "TYPE_CHECKING" not in ast.dump(getattr(node, "test", ast.Pass()))
    ]
    for node in (inner for outer in run_time for inner in ast.walk(outer)):
        if isinstance(node, ast.ImportFrom):
            yield node.module.split(".")
        elif isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)


def test_imports_never_point_backwards_and_only_gpu_uses_cuda():
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        if layer.startswith("__"):
            continue
        for top, *rest in imports(path):
            assert top not in ("cuda", "cupy") or layer == "gpu", path
            if top == "policybench" and rest:
                assert LAYERS.index(rest[0]) <= LAYERS.index(layer), (path, rest)
