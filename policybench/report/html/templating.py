"""Jinja, with everything escaped."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from policybench.report.text.blocks import Block, numeric_columns

_ENVIRONMENT = Environment(
    loader=PackageLoader("policybench.report.html"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
_PHONE_CHARACTERS = 36


def _is_wider_than_a_phone(view: pd.DataFrame) -> bool:
    columns = ([name, *column] for name, column in view.items())
    widths = (max(len(str(getattr(each, "text", each))) for each in column) for column in columns)
    return sum(width + 2 for width in widths) > _PHONE_CHARACTERS


_ENVIRONMENT.filters["numeric_columns"] = numeric_columns
_ENVIRONMENT.tests["wider_than_a_phone"] = _is_wider_than_a_phone


def render(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**context)


def blocks_html(blocks: Iterable[Block]) -> str:
    """A screen, for Jupyter."""
    return render("notebook.html", blocks=list(blocks))
