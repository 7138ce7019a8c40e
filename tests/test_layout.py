"""Data flows one way, and so do imports."""

import ast
from pathlib import Path

import policybench

LAYERS = ("errors", "plan", "kernels", "gpu", "engine", "store", "analysis")
LAYERS += ("run", "report", "sweeping", "prediction", "cli")
PACKAGE = Path(policybench.__file__).parent


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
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
