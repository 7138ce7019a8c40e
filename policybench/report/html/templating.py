"""Jinja, with everything escaped."""

from collections.abc import Iterable
from typing import Any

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
_ENVIRONMENT.filters["numeric_columns"] = numeric_columns


def render(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**context)


def blocks_html(blocks: Iterable[Block]) -> str:
    """A screen, for Jupyter."""
    return render("notebook.html", blocks=list(blocks))
