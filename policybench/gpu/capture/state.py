"""Everything on the GPU that a user's function might change, saved so that it can be put back.

That is every live array, and any other allocation that the function's graph points into.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from policybench.gpu.bench import Bench
from policybench.gpu.calls import checked
from policybench.gpu.capture import libraries
from policybench.gpu.capture.memory import Copy, Memory, Region, allocations
from policybench.gpu.interface import CellFailure
from policybench.gpu.timing.timer import Enqueue
from policybench.objects import all_objects

Addresses = NDArray[np.int64]


class State:
    def __init__(self, bench: Bench, named: Sequence[int]) -> None:
        """The arrays at the `named` addresses are copied first, in case memory runs short."""
        self._memory = Memory(bench)
        self._index = bench.gpu.index
        self._named = np.array(named, np.int64)
        self._saved: dict[Region, Copy] = {}
        self._allocations: dict[Region, set[int]] = {}
        self._host_scalars: dict[int, tuple[Any, Any]] = {}
        self._counters: list[tuple[dict[str, Any], set[Region], dict[str, int]]] = []
        self._inputs: set[Region] = set()
        self._written: set[Region] = set()
        self.draws_random_numbers = False
        self.flags_put_back: set[str] = set()
        self.save_new_arrays()

    def save_new_arrays(self) -> None:
        """Save the arrays that are not saved yet, such as those that a call has just created."""
        self._put_back_generators = libraries.random_state(self._index)
        live = libraries.LiveArrays(self._index, all_objects())
        self._inputs = set(live.regions) - live.gradients
        self._counters = [
            (attributes, regions, {k: v for k, v in attributes.items() if type(v) in (int, bool)})
            for attributes, regions in live.holders()
        ]
        for scalar in live.host_scalars:
            self._host_scalars.setdefault(scalar.data_ptr(), (scalar, scalar.clone()))
        for region in [r for r in self._saved if r not in live.regions]:
            del self._saved[region]  # nothing can see it any more
        self._save([region for region in live.regions.values() if region not in self._saved])

    def save_targets(self, pointers: Addresses, temporaries: Iterable[Region]) -> list[Region]:
        """Save what else a graph points into. Returns the allocations that no library owns."""
        blocks = dict(libraries.torch_blocks(self._index))
        pointers = pointers[~_are_inside(pointers, [*self._saved, *temporaries])]
        hidden = _regions_holding(
            pointers, [block for block, is_lasting in blocks.items() if is_lasting]
        )
        foreign: list[Region] = []
        for address in pointers[~_are_inside(pointers, list(blocks))].tolist():
            if not (foreign and address < foreign[-1].address + foreign[-1].size):
                foreign += [each.region for each in allocations(Region(address, 1), self._index)]
        self._save([*hidden, *foreign])
        return foreign

    def owners(self, pointers: Addresses) -> list[Any]:
        return [region.owner for region in _regions_holding(pointers, list(self._saved))]

    def dropped(self, pointers: Addresses) -> list[Region]:
        """The arrays that a graph points into, but that the function released during capture."""
        live = libraries.LiveArrays(self._index, all_objects()).regions
        return _regions_holding(pointers, [region for region in self._inputs if region not in live])

    def digests(self) -> dict[Region, int]:
        self._drop_freed_regions()
        return dict(zip(self._saved, self._memory.digests(list(self._saved)), strict=True))

    def changed(self) -> list[Region]:
        return [r for r, digest in self.digests().items() if digest != self._saved[r].digest]

    def restore(self) -> None:
        changed = set(self.changed())
        copies = [self._saved[region] for region in changed]
        self._memory.put_back([copy for copy in copies if copy.buffer])
        self.draws_random_numbers |= self._put_back_generators()
        # A cache may count its entries in Python too, and the two must stay in step.
        self._written |= changed
        for attributes, regions, counters in self._counters:
            if not regions.isdisjoint(self._written):
                self.flags_put_back.update(
                    k for k, v in counters.items() if type(v) is bool and attributes.get(k) is not v
                )
                attributes.update(counters)
        for scalar, value in self._host_scalars.values():
            if scalar != value and value == value:
                scalar.numpy()[...] = value.numpy()  # autograd must not see the change
        lost = [copy.region for copy in copies if not copy.buffer]
        if lost:
            for region in lost:
                del self._saved[region]
            raise CellFailure(
                "capture",
                f"the function changes {sum(r.size for r in lost) / 2**30:.1f} GiB of arrays that "
                "there was no memory to back up. It was stopped, and they keep one call's changes. "
                "Name what it changes in outputs=, which is copied first, or free GPU memory.",
            )

    def require_copies(self, regions: Sequence[Region]) -> None:
        if not all(self._saved[region].buffer for region in regions):
            self.restore()  # raises, with a message that says what is lost

    def restoring(self, regions: Sequence[Region], stream: Any) -> list[Enqueue]:
        """The steps that restore just those regions, without waiting for the GPU."""
        copies = [self._saved[region] for region in regions]
        return [self._memory.putting_back(copies, stream)] if copies else []

    def copies_of_changes(self) -> list[Copy]:
        budget_bytes = self._copy_budget_bytes()
        changed = sorted(self.changed(), key=lambda region: region.size)
        return [copy for copy in self._memory.copies(changed, budget_bytes) if copy.buffer]

    def start_from(self, copies: Sequence[Copy]) -> None:
        """From now on, `restore` gives these regions the content of these copies."""
        self._saved.update({copy.region: copy for copy in copies if copy.region in self._saved})

    def forget(self) -> None:
        for held in (self._saved, self._host_scalars, self._counters, self._inputs, self._written):
            held.clear()
        self._allocations.clear()

    def _save(self, regions: list[Region]) -> None:
        if not regions:
            return
        budget_bytes = self._copy_budget_bytes()
        self._drop_freed_regions()
        self._allocations.update((region, self._serials(region)) for region in regions)
        regions = [region for region in regions if self._allocations[region]]
        named = set(_regions_holding(self._named, regions))
        regions.sort(key=lambda region: (region not in named, region.size))
        self._saved.update((c.region, c) for c in self._memory.copies(regions, budget_bytes))

    def _drop_freed_regions(self) -> None:
        """Forget regions whose memory was freed or moved, as another array may get the address."""
        for region in list(self._saved):
            if libraries.has_moved(region) or self._serials(region) != self._allocations[region]:
                del self._saved[region]

    def _serials(self, region: Region) -> set[int]:
        return {each.serial for each in allocations(region, self._index)}

    def _copy_budget_bytes(self) -> int:
        """Half of the free memory that the function is not known to need.

        This empties PyTorch's cache, which can unmap memory.
        """
        needed = libraries.free_cached_memory(self._index)
        free, _ = checked(driver.cuMemGetInfo())
        return max(free - needed, free // 4) // 2


def _regions_holding(addresses: Addresses, regions: Sequence[Region]) -> list[Region]:
    """The regions that one of the addresses lies in."""
    first, after = _spans(np.sort(addresses), regions)
    return [region for region, holds in zip(regions, after > first, strict=True) if holds]


def _are_inside(addresses: Addresses, regions: Sequence[Region]) -> NDArray[np.bool_]:
    """For each of the sorted addresses, whether it lies in one of the regions."""
    first, after = (
        np.bincount(e, minlength=len(addresses) + 1) for e in _spans(addresses, regions)
    )
    return np.cumsum(first - after)[:-1] > 0


def _spans(addresses: Addresses, regions: Sequence[Region]) -> Any:
    ends = np.array([(r.address, r.address + r.size) for r in regions], np.int64).reshape(-1, 2)
    return np.searchsorted(addresses, ends.T)
