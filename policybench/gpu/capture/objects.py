"""All of Python's objects that can hold others."""

import gc
import sys
from typing import Any

_FROZEN_FROM_THE_START = 1000  # Python 3.12 counts its few hundred immortal objects


def all_objects() -> list[Any]:
    """Every tracked object, including those that `gc.freeze()` hides, as servers often do."""
    listed = gc.get_objects()
    if gc.get_freeze_count() <= _FROZEN_FROM_THE_START:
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
