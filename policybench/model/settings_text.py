"""The `params` column, such as "tile=64 node=gemm". Only this module writes and reads its form."""

import re
from collections.abc import Iterable

NODE = "node"
"""The last setting in a cell of a user's function or program. It names the launch."""


def settings_text(settings: Iterable[tuple[str, object]]) -> str:
    return " ".join(f"{name}={value}" for name, value in settings)


def parse_settings(text: str) -> dict[str, str]:
    """The settings by name. A value may hold spaces."""
    parts = (part.partition("=") for part in re.split(r"\s+(?=\w+=)", text.strip()) if part)
    return {name: value for name, _, value in parts}


def with_node(text: str, node: str) -> str:
    return f"{text} {NODE}={node}".strip() if node else text


def without_node(text: str) -> str:
    return settings_text(each for each in parse_settings(text).items() if each[0] != NODE)
