"""Jinja, with everything escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from policybench.report.blocks import numeric_columns

_ENVIRONMENT = Environment(
    loader=PackageLoader("policybench.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters["numeric_columns"] = numeric_columns


def render(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**context)
