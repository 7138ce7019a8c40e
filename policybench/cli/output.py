"""Write what a command made to the file that the user named."""

from pathlib import Path
from typing import Any

import typer

from policybench.errors import UsageError


def write_file(path: Path, content: bytes) -> None:
    from policybench.store.files import write_atomically

    try:
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(content)
        else:
            write_atomically(path.resolve(), content)
    except OSError as error:
        raise UsageError(f"Cannot write {path}: {error.strerror}. Choose another place.") from None
    typer.echo(f"Wrote {path}", err=True)


def write_figure(path: Path, figure: Any) -> None:
    from policybench.report.figures.style import rendered

    if (suffix := path.suffix.lower()) not in (".png", ".svg"):
        raise UsageError(f"{path}: a plot's name must end in .png or .svg.")
    write_file(path, rendered(figure, suffix[1:]))
