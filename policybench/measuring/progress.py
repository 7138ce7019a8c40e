"""Progress bars on stderr, one for each GPU."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

Report = Callable[[float, str], None]
"""Takes the share that is done, and what is being done."""


@contextmanager
def progress_bars(visible: bool) -> Iterator[tuple[Progress, Callable[[], None]]]:
    """The bars, and a function that draws them. Call it from the main thread."""
    console = Console(stderr=True)
    bars = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=20),
        TaskProgressColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        TextColumn("{task.fields[doing]}", markup=False),
        console=console,
        auto_refresh=False,
        disable=not visible or console.is_jupyter,
    )
    if not visible:
        yield bars, lambda: None
    elif console.is_jupyter:
        # Rich's notebook display needs ipywidgets. An IPython display updated in place does not.
        from IPython.display import display

        shown = display(bars.make_tasks_table([]), display_id=True)
        yield bars, lambda: shown.update(bars.make_tasks_table(bars.tasks))
    else:
        with bars:
            yield bars, bars.refresh
