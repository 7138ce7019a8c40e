"""Jinja, with everything escaped."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_ENVIRONMENT = Environment(
    loader=PackageLoader("policybench.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.tests["numeric"] = lambda text: str(text)[:1].isdigit() and len(str(text)) < 16


def render(template: str, **context: Any) -> str:
    return _ENVIRONMENT.get_template(template).render(**context)
