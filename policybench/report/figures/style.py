"""What all plots share: a colour for each policy, a scale for ratios, and a grid of panels."""

import io
import math
import textwrap
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from policybench.model.policies import CONTROL, POLICIES, UNSET
from policybench.report.chart import policy_colour

P = ParamSpec("P")

RATIO_SCALE = LogNorm(0.5, 2.0)  # fixed and centred on 1, so that any two plots can be compared
RATIO_COLOURS = colormaps["RdBu_r"].with_extremes(bad="#d4d4d4")

_MARKERS = ("o", "x", "s", "^", "+", "D", "v")
_KNOWN = (*POLICIES, UNSET, CONTROL)


class Plot(Figure):
    """A figure that a notebook shows even if pyplot was never imported."""

    def _repr_png_(self) -> bytes:
        return rendered(self, "png")


def rendered(figure: Figure, format: str) -> bytes:
    image = io.BytesIO()
    with rc_context({"text.parse_math": False}):
        figure.savefig(
            image, format=format, metadata={"Software": "policybench"} if format == "png" else None
        )
    return image.getvalue()


def load_fonts() -> None:
    """Draw a tiny figure, so that fonts and the renderer are loaded before the first plot."""
    rendered(styled(lambda: panels(1, 1, (1, 1), "0")[0])(), "png")


def styled(draw: Callable[P, Figure]) -> Callable[P, Figure]:
    settings: Any = {
        "text.parse_math": False,  # a $ in a user's name is a dollar sign
        "font.size": 9,
        "axes.titlesize": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
    }

    @wraps(draw)
    def in_style(*args: P.args, **kwargs: P.kwargs) -> Figure:
        with rc_context(settings):
            return draw(*args, **kwargs)

    return in_style


def policy_style(policy: str) -> dict[str, Any]:
    marker = _MARKERS[_KNOWN.index(policy) if policy in _KNOWN else -1]
    return {"color": policy_colour(policy), "marker": marker}


def panels(
    count: int, columns: int, size: tuple[float, float], title: str, **shared: Any
) -> tuple[Figure, list[Axes]]:
    """`count` panels of `size` inches, in reading order."""
    columns = min(columns, count)
    rows = math.ceil(count / columns)
    inches = (max(7.0, columns * size[0] + 1.2), rows * size[1] + 1.1)
    figure = Plot(inches, 110, layout="constrained")
    axes = list(figure.subplots(rows, columns, squeeze=False, **shared).flat)
    for unused in axes[count:]:
        unused.remove()
    figure.suptitle(textwrap.fill(title, int(inches[0] * 10)), weight="bold", size=11)
    return figure, axes[:count]


def legend(figure: Figure, axes: Sequence[Axes]) -> None:
    entries = {
        label: handle
        for each in axes
        for handle, label in zip(*each.get_legend_handles_labels(), strict=True)
    }
    figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=max(1, min(len(entries), 4)),
    )
