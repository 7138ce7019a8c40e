"""`policybench.sweep(against=...)`. It imports pandas late, while the first worker is starting."""

import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from policybench.measuring.request import SpecSource
from policybench.model import values
from policybench.tracking.versions.trees import find_trees
from policybench.workers.standby import on_standby

if TYPE_CHECKING:
    from policybench.api.run import Run


def sweep_against(
    against: Any,
    spec: SpecSource,
    settings: Mapping[str, Any],
    device: object,
    out: Path | None,
    progress: bool,
) -> "Run":
    from policybench.tracking.versions.pairing import PairedRequest, requests

    with tempfile.TemporaryDirectory() as scratch:
        trees = find_trees(against, _source_file(spec, settings), Path(scratch))
        new, base = requests(spec, settings, trees)
        request = PairedRequest(
            **vars(new),
            base=base,
            trees=trees,
            against=str(against),
            scratch=Path(scratch),
            overridden=[key for key, value in settings.items() if value is not None],
        )
        with on_standby(request.backend, "policybench.tracking.versions.turns"):
            from policybench.api.publish import published
            from policybench.measuring.runs import start
            from policybench.tracking.versions.strategy import TwoVersions

            folder, runs = start(TwoVersions, request, device, out, progress)
            return published(runs, folder)


def _source_file(spec: SpecSource, settings: Mapping[str, Any]) -> Path:
    if isinstance(spec, str | PathLike):
        return values.path(spec)
    target = settings.get("target")
    return values.path(target.rpartition(":")[0]) if isinstance(target, str) else Path()
