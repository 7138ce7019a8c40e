"""All of Python's objects that can hold others."""

import gc
import sys
from typing import Any

_frozen_libraries = 1000  # Python 3.12 counts its few hundred immortal objects


def freeze_libraries() -> None:
    """Hide what is loaded from the collector, before any of the user's code has run."""
    global _frozen_libraries
    gc.freeze()
    _frozen_libraries = gc.get_freeze_count()


def all_objects() -> list[Any]:
    """Every tracked object of the user's, even after `gc.freeze()`, which servers often call."""
    listed = gc.get_objects()
    if gc.get_freeze_count() <= _frozen_libraries:
        return listed
    # The same objects could not be frozen again, so they are found by following references.
    layer = [*listed, sys.modules]
    found = {id(each): each for each in layer}
    while layer:
        referred = filter(gc.is_tracked, gc.get_referents(*layer))
        new = {id(each): each for each in referred if id(each) not in found}
        found.update(new)
        layer = list(new.values())
    return list(found.values())
