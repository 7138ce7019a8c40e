"""Write TOML with each value on one line."""

from typing import Any

import tomli_w


def toml_line(key: str, value: Any) -> str:
    return f"{key} = {_inline(value)}"


def _key(name: str) -> str:
    return tomli_w.dumps({name: 0}).removesuffix(" = 0\n")


def _inline(value: Any) -> str:
    """tomli-w would spread a list over lines, and reorder a table such as a kernel's arguments."""
    if isinstance(value, dict):
        pairs = (toml_line(_key(k), v) for k, v in value.items() if v is not None)
        return f"{{{', '.join(pairs)}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_inline, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").rstrip("\n")
