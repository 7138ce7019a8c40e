"""The readable files of a run, which follow from its tables: the summary and the plots."""

from pathlib import Path

from policybench.errors import PolicybenchError
from policybench.report.export import to_csv
from policybench.run import Run
from policybench.store.files import PLOTS, SUMMARY, write_atomically
from policybench.sweeping.drawing import heatmap_images


def write_plots(run: Run, folder: Path) -> None:
    for name, image in heatmap_images(run.summary).items():
        _write(folder / f"{name}.png", image)


def publish(run: Run, folder: Path) -> None:
    _write(folder / SUMMARY, to_csv(run.summary).encode())
    write_plots(run, folder / PLOTS)


def _write(path: Path, content: bytes) -> None:
    try:
        write_atomically(path, content)
    except OSError as error:
        raise PolicybenchError(
            f"Cannot write {path}: {error.strerror}. The measurements are safe."
        ) from None
