"""`Heuristic`, as users get it."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from policybench.errors import UsageError
from policybench.model import values
from policybench.tuning.heuristics.code import Cpp, Python
from policybench.tuning.heuristics.tree import Choices, Fitted, Test, passes, worked_out

UNCONFIRMED = "It is unconfirmed: these figures are from the sizes that it was fitted to."


@dataclass(frozen=True, eq=False, repr=False)
class Heuristic:
    """Call it with the sizes as keywords, for a dict of choices."""

    _fitted: Fitted
    by_size: pd.DataFrame
    """A row for each size behind its figures: its time, the present launch's and the best's."""
    confirmed: bool = False
    """Whether those sizes were timed afresh, and had no part in the fit."""
    gain: tuple[float, float, float] = (float("nan"),) * 3
    """The mean share of the present launch's time that it saves, and its 95% interval."""
    _present: Callable[..., Mapping[str, Any] | None] | None = None

    def __call__(self, **sizes: Any) -> Choices | None:
        """None where it keeps a present launch that it does not know."""
        fitted = self._fitted
        missing = [name for name in fitted.bounds if name not in sizes]
        if missing:
            raise UsageError(f"The heuristic needs {', '.join(missing)}. Give each as a keyword.")
        launch = fitted.launch_at(sizes)
        if launch is not None:
            return launch
        if fitted.present:
            return worked_out(fitted.present, {**fitted.constants, **sizes})
        present = self._present and self._present(**{name: sizes[name] for name in fitted.bounds})
        return dict(present) if present else None

    @property
    def leaves(self) -> pd.DataFrame:
        """A row for each leaf: its sizes, its launch, and its `ratio` to the present launch."""
        rows = []
        for path, leaf in self._fitted.tree.leaves():
            inside = self.by_size[pd.Series(passes(path, self.by_size), self.by_size.index)]
            weight = inside["weight"].sum()
            rows.append(
                {
                    "sizes": " and ".join(filter(None, [_conditions(path), leaf.guard])) or "all",
                    "keeps_present": leaf.launch is None,
                    **(leaf.launch or {}),
                    "share": weight / (self.by_size["weight"].sum() or 1),
                    "ratio": weighted_mean(inside, "ratio"),
                }
            )
        table = pd.DataFrame(rows).convert_dtypes().astype({"keeps_present": bool})
        figures = ["share", "ratio"]
        return table[[*table.columns.drop(figures), *figures]].astype(dict.fromkeys(figures, float))

    def code(self, language: str) -> str:
        """Its source, as one function in cpp or python."""
        writers = {"cpp": Cpp, "python": Python}
        spelling = {"c++": "cpp"}.get(str(language).lower(), language)
        writer: Any = writers[values.choice("language", spelling, writers)]
        return writer(self._fitted, self.sentences()[:1] + self.sentences()[2:]).code()

    def sentences(self) -> list[str]:
        """Its gain, how near the best it is, and whether that is confirmed."""
        rows = self.by_size
        if rows.empty:
            return ["It is unconfirmed: no size has been timed afresh.", ""]
        count = values.counted(len(rows[[*self._fitted.bounds]].drop_duplicates()), "size")
        over = f"a mean over {count}" + " that it was not fitted to" * self.confirmed
        mean, low, high = self.gain
        interval = "" if pd.isna(low) else f" (95% interval: {low:.1%} to {high:.1%})"
        near = (
            f"It is {weighted_mean(rows, 'over_best') - 1:.1%} from the best launch at each size."
        )
        if pd.isna(mean):
            found = [
                f"No present launch was given, so it has no gain. Its figures are {over}.",
                near,
            ]
        else:
            worst = rows.loc[[rows["ratio"].idxmax()]].to_dict("records")[0]
            size = ", ".join(f"{name}={worst[name]}" for name in self._fitted.bounds)
            found = [
                f"It saves {mean:.1%} of the present launch's time{interval}, as {over}.",
                f"{near} At its worst size, {size}, its ratio is {worst['ratio']:.3f}.",
            ]
        if self._fitted.only_sizes:
            found[-1] += " It changes the launch at no other size."
        return found if self.confirmed else [*found, UNCONFIRMED]

    def __repr__(self) -> str:
        table = self.leaves.to_string(index=False, float_format="{:.3f}".format, na_rep="")
        return "\n".join([f"Heuristic for {self._fitted.kernel}.", *self.sentences(), table])


def require_free_names(sizes: Iterable[str]) -> None:
    """`by_size` has columns of its own."""
    for name in {*sizes} & {"weight", "time_us", "present_us", "best_us", "ratio", "over_best"}:
        raise UsageError(f"A heuristic's size cannot be called {name}. Rename it.")


def fitted_of(heuristic: Heuristic) -> Fitted:
    """For the presenter and the plots. It is not public."""
    return heuristic._fitted


def weighted_mean(rows: pd.DataFrame, column: str) -> float:
    known = rows.dropna(subset=column)
    weight = known["weight"].sum()
    return float((known[column] * known["weight"]).sum() / weight) if weight else float("nan")


def _conditions(path: Sequence[Test]) -> str:
    """Such as "16 < batch <= 62 and n <= 32768"."""
    parts = []
    for name in dict.fromkeys(size for size, _, _ in path):
        tests = [(threshold, is_low) for size, threshold, is_low in path if size == name]
        tops: list[Any] = [threshold for threshold, is_low in tests if is_low]
        bottoms: list[Any] = [threshold for threshold, is_low in tests if not is_low]
        if isinstance(tests[0][0], str):
            parts += [f"{name} == {t!r}" for t in tops] or [f"{name} != {t!r}" for t in bottoms]
        elif tops:
            parts.append(f"{f'{max(bottoms)} < ' if bottoms else ''}{name} <= {min(tops)}")
        else:
            parts.append(f"{name} > {max(bottoms)}")
    return " and ".join(parts)
