"""A typed column for each of a kernel's parameters, from the text of `params`."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pandas as pd

from policybench.model.axes import CELL_COLUMNS
from policybench.model.settings_text import NODE, parse_settings
from policybench.model.sizes import WEIGHT
from policybench.model.values import FreeParameter

PREFIX = "param_"
OUR_COLUMNS = frozenset(
    [
        *CELL_COLUMNS,
        *"""after_us among bandwidth_share base_us base_winner baseline baseline_us before_us
        block_shape blocks card cause cell changed commit conditions count created detectable driver
        dynamic_shared_bytes error_us fails finding gpu graph_baseline_us graph_ratio
        graph_ratio_high graph_ratio_low graph_us grid_shape group held_sms kernel_baseline_us
        kernel_ratio kernel_ratio_high kernel_ratio_low kernel_us launches leaf left_alone name
        new_us new_winner node note occupancy outcome policy position present present_us ratio
        ratio_high ratio_low reason registers replicate replicates round run safe samples series
        shared_bytes sm_count status symbol throughput time_high_us time_low_us time_us unit verdict
        version warnings weight why work worst""".split(),  # noqa: SIM905
    ]
)


def column_of(parameter: str) -> str:
    """The same in every table, whichever of our columns that table has."""
    collides = parameter in OUR_COLUMNS or parameter.startswith(PREFIX)
    return PREFIX + parameter if collides else parameter


def parameter_names(frame: pd.DataFrame) -> list[str]:
    texts = map(str, frame["params"].dropna().unique()) if "params" in frame else ()
    settings = (each for text in texts for each in parse_settings(text).items())
    return list(dict.fromkeys(name for name, value in settings if value and name != NODE))


def with_parameters(frame: pd.DataFrame) -> pd.DataFrame:
    """The columns go last, so that the others keep their places."""
    names = parameter_names(frame)
    if not names:
        return frame
    codes, texts = pd.factorize(frame["params"], use_na_sentinel=False)
    settings = [parse_settings(str(text)) for text in texts]
    columns = {
        column_of(name): _typed(each.get(name) for each in settings).take(codes) for name in names
    }
    return frame.assign(**columns)


def size_weights(sizes: Sequence[Mapping[str, Any]], params: pd.Series) -> pd.Series:
    """For each row, the weight that a stored spec's `sizes` give it. Repeated sizes add up."""
    texts = {text: parse_settings(text) for text in params.unique()}
    weights = {}
    for names in {
        tuple(n for n in sizes[0] if n in each and n != WEIGHT) for each in texts.values()
    }:
        totals: Counter[tuple[str, ...]] = Counter()
        for size in sizes:
            key = tuple(str(FreeParameter().parse(name, size[name])) for name in names)
            totals[key] += size.get(WEIGHT, 1)
        for text, settings in texts.items():
            if names == tuple(name for name in sizes[0] if name in settings and name != WEIGHT):
                weights[text] = totals[tuple(settings[name] for name in names)]
    return params.map(weights).astype(float)


def _typed(texts: Iterable[str | None]) -> Any:
    listed = list(texts)
    parsed = [text and FreeParameter().parse("params", text) for text in listed]
    kinds = {type(value) for value in parsed if value is not None}
    if kinds == {int} and max(abs(int(value or 0)) for value in parsed) < 2**63:
        return pd.array(parsed, "Int64") if None in parsed else pd.Series(parsed).array
    if kinds == {bool}:
        return pd.array(parsed, "boolean") if None in parsed else pd.Series(parsed).array
    numbers = pd.to_numeric(pd.Series(listed, dtype=object), errors="coerce").astype(float)
    is_numeric = numbers.nunique() == len(set(listed) - {None}) and float in kinds
    return numbers.array if is_numeric else pd.array(listed, "string")
