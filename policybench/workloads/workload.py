"""What the engine needs to know about a kernel. Importing a workload needs no CUDA."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, TypeVar

import numpy as np

from policybench.errors import UsageError
from policybench.model.cells import Cell, Params
from policybench.model.launches import Launch
from policybench.model.metadata import GpuInfo
from policybench.model.records import AnyRecord
from policybench.model.values import AnyParameter, Shape, Value
from policybench.workloads.cuda_source import Binary, Source

Array = Any
"""A CuPy array, or a NumPy one where the host computes a reference."""
NORMAL = "normal"
_PAGE_BYTES, _MOST_GAP_PAGES = 2**21, 32


class Unlaunchable(Exception):
    """The kernel or the GPU cannot run this cell. The message is stored as the reason."""


@dataclass(frozen=True)
class Geometry:
    """A cell's launch on a particular GPU."""

    clusters: int
    cluster_size: int
    block_size: int
    sm_count: int
    blocks_per_sm: int

    @property
    def blocks(self) -> int:
        return self.clusters * self.cluster_size

    @property
    def threads(self) -> int:
        return self.blocks * self.block_size


@dataclass(frozen=True)
class Comparison:
    """In what ways an array may differ from what is expected, besides the tolerances."""

    unordered: bool = False
    """Whether the order along its last axis does not count."""
    differing: float = 0.0
    """The share of its values that may be wrong."""
    function: Callable[[Array, Array], Any] | None = None
    """In place of the usual comparison. It takes the actual values and the expected ones."""


@dataclass(frozen=True)
class Output:
    """A buffer that the kernel writes, and what it must then hold."""

    buffer: Array
    expected: Array | None
    """None takes the baseline policy's result as right."""
    rtol: float | None = 0.0
    atol: float | None = 0.0
    """A tolerance of None means the dtype's default."""
    start: Array | None = None
    """What it holds before a check, if the kernel reads it too. Otherwise it is poisoned."""
    name: str = "the output"
    encoding: str | None = None
    """bfloat16 or a float8, if the buffer is the bits of that. `expected` is then float32."""
    checked: bool = True
    is_absolute: bool = False
    """Whether `expected` comes from a user's reference that does not depend on the launch."""
    comparison: Comparison = Comparison()
    is_captured: bool = False
    """Whether it is part of a program's memory, which may hold other data and earlier results."""
    advice: str = ""
    """What to add to a message about wrong values."""


@dataclass(frozen=True)
class Binding:
    """The arguments for one cell. `work` is what one launch does, in bytes or operations."""

    args: tuple[Any, ...]
    outputs: tuple[Output, ...]
    work: float | None = None
    reset: bool = False
    """Whether each timed launch, too, starts from the same input."""
    variables: Mapping[str, Any] = field(default_factory=dict)
    """The content of __constant__ and __device__ variables, by symbol."""
    addresses: Mapping[str, Array] = field(default_factory=dict)
    """By name, where the pointers into captured memory lead."""


def host_noise(rng: np.random.Generator, shape: tuple[int, ...], dtype: Any) -> Array:
    """Random uint32 of any value, float32 in [0, 1), or for NORMAL standard normal float32."""
    if dtype is NORMAL:
        return rng.standard_normal(shape, np.float32)
    if dtype == np.float32:
        return rng.random(shape, dtype)
    return rng.integers(0, 2**32, shape, dtype)


@dataclass
class Inputs:
    """Random data for one problem of a kernel in one process, shared by the problem's cells.

    `xp` is CuPy, or NumPy where there is no GPU. `noise` makes arrays of that library.
    """

    xp: Any
    rng: np.random.Generator
    noise: Callable[[np.random.Generator, tuple[int, ...], Any], Array] = host_noise
    shares_copies: bool = False
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    def once(self, key: Hashable, make: Callable[[], Array]) -> Array:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def latest(self, slot: str, recipe: Hashable, make: Callable[[], Array]) -> Array:
        """Like `once`, but a slot keeps one array, for arrays whose size changes with the cell."""
        if self._kept.get(slot, (None,))[0] != recipe:
            self._kept[slot] = recipe, make()
        return self._kept[slot][1]

    def rng_of(self, name: str) -> np.random.Generator:
        """A generator that is the same for each call, so a remade array has the same content."""
        salt = self.once("salt", lambda: int(self.rng.integers(2**63)))
        return np.random.default_rng([salt, *name.encode()])

    def copy_of(self, name: str, array: Array) -> Array:
        """A copy of the array. A large one is placed after a gap of random size.

        Where a large array lies can move a kernel's time by a percent or two. The gap differs
        between processes, so their scatter includes that effect.
        """
        if array.nbytes >= _PAGE_BYTES:
            pages = int(self.rng_of(f"gap before {name}").integers(1, _MOST_GAP_PAGES))
            self.once(("gap", name), lambda: self.xp.empty(pages * _PAGE_BYTES, np.uint8))
        if not self.shares_copies:
            return array.copy()
        # The original is kept too, so that its id stays its own.
        return self.latest(f"copy of {name}", id(array), lambda: (array.copy(), array))[0]

    def words(self, *shape: int) -> Array:
        """Random 32-bit words, on the host."""
        return host_noise(self.rng, shape, np.uint32)

    def gpu_words(self, *shape: int) -> Array:
        return self.noise(self.rng, shape, np.uint32)

    def gpu_floats(self, *shape: int) -> Array:
        """Random float32 in [0, 1), on the GPU."""
        return self.noise(self.rng, shape, np.float32)

    def on_host(self, array: Array) -> Array:
        return array if self.xp is np else array.get()

    def on_gpu(self, array: Array) -> Array:
        """A contiguous GPU array. For a small host array this takes half the time of `asarray`."""
        if self.xp is np or not isinstance(array, np.ndarray):
            return self.xp.ascontiguousarray(array)
        copy = self.xp.empty(array.shape, array.dtype)
        copy.set(array)
        return copy

    def row_products(self, a: Array, b: Array) -> Array:
        """The dot product of each row, in float64, on the host."""
        # CuPy takes seconds to compile a sum that changes the type, so the product does that.
        return self.on_host(self.xp.multiply(a, b, dtype=np.float64).sum(1))

    def output(self, expected: Array, rtol: float = 0.0) -> Output:
        """A new buffer that must come to equal `expected`."""
        return Output(self.xp.empty(expected.shape, expected.dtype), self.on_gpu(expected), rtol)


@dataclass(frozen=True)
class Layout:
    """A block's three dimensions, and the dynamic shared memory that it needs."""

    block: Shape
    shared_bytes: int


T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Finder = Callable[[Any, Sequence[Params]], Mapping[Params, Sequence[Launch]]]
"""Captures a function in each of some variants, and lists what it launches."""


Builder = Callable[[list[Source]], Mapping[Source, Binary | str]]


class Stager(Protocol[T_co]):
    """A GPU, as a workload sees it. Each method stages a cell, or raises `Unlaunchable`."""

    def stage_kernel(
        self,
        cell: Cell,
        kernel: "Kernel",
        binaries: Sequence[Binary],
        policies: Sequence[str],
        shared: Hashable = None,
    ) -> T_co:
        """Kernels that are staged with one value of `shared` get the very same buffers."""

    def stage_function(self, cell: Cell, target: Any, policies: Sequence[str]) -> T_co: ...


class Workload(ABC):
    """A built-in kernel, a user's kernel or a user's function. It is pickled for the workers."""

    name: str
    parameters: Mapping[str, AnyParameter]
    tunable: tuple[str, ...]
    """The parameters that are choices. The others set the problem."""

    needs_reference = True
    """Whether its result is only known to be right by comparing it with another launch's."""
    can_repeat_input = True
    """Whether it is sure to get the same input each time that it is set up."""
    own_baseline: str | None = None
    """What `tune` compares with, if not the preset's baseline."""

    @property
    def decided_axes(self) -> frozenset[str]:
        """The axes that the workload sets for itself, whatever the spec says."""
        return frozenset()

    @property
    def needs_exact_rounds(self) -> bool:
        """Whether other ranks must launch it exactly as often."""
        return False

    @abstractmethod
    def describe(self) -> AnyRecord: ...

    def with_launches(self, find: Finder, variants: Sequence[Params]) -> Self:
        """The workload with the launches that `find` discovers on a GPU."""
        return self

    def sizes_for(self, gpu: GpuInfo) -> Mapping[str, Value]:
        """The defaults that differ on that GPU."""
        return {}

    def for_tuning(self, tunable: Sequence[str]) -> Self:
        """The workload for `tune`, with those parameters tunable too. Raises `UsageError`."""
        raise UsageError(f"{self.name} cannot be tuned. Use sweep.")

    def present_values(self) -> Mapping[str, Value] | None:
        """Its parameters as they are now. None if the code does not say how it is launched."""
        return None

    @property
    def words(self) -> set[str]:
        """Holds every name that its definition uses."""
        return set(self.parameters)

    def with_parameters(self, names: Sequence[str]) -> Self:
        """With the parameters that a spec's sizes name, if it can take any."""
        return self

    @property
    def may_declare_shapes(self) -> bool:
        return False

    @property
    def build_names(self) -> set[str]:
        """Holds every parameter that its builds depend on."""
        return set(self.parameters)

    def with_declared_shapes(self, cells: Sequence[Cell], build: Builder) -> Self:
        """With the block and the cluster that each cell's kernel requires, if it may."""
        return self

    def as_launched(self, cell: Cell) -> Cell:
        """A cell that was listed before `with_launches`, updated with the shape that was found."""
        return cell

    def adapt(self, cell: Cell) -> list[Cell]:
        """The cells that stand for one point on the spec's axes."""
        return [cell]

    def sources(self, cell: Cell) -> tuple[Source, ...]:
        """The source of a cell's timed build, and then that of its traced build if it has one."""
        return ()

    def timed_sources(self, cell: Cell) -> tuple[Source, ...]:
        """One, or none if nothing is built for the cell."""
        return () if cell.impossible else self.sources(cell)[:1]

    def conditions(self) -> Iterable[str]:
        """Expressions that are true wherever a cell of it can exist."""
        return ()

    def block_size_text(self) -> str:
        """The threads of a block as an expression, if that is not simply its `block_size`."""
        return ""

    def launch_texts(self) -> tuple[str, str]:
        """For generated code: its entry with its macros, and the expression of its grid."""
        return "", ""

    @property
    def is_captured(self) -> bool:
        """Whether it has memory for only the sizes that a program launched."""
        return False

    def is_launched_like(self, other: "Workload") -> bool:
        """Whether cells with equal values get the same arguments and shape from both."""
        return self is other

    def plan_lines(self) -> Iterable[str]:
        """What a dry run has to say about it."""
        return ()

    def check_before_launch(self, cell: Cell, binary: Binary | None) -> None:  # noqa: B027
        """Raise `UsageError` for a mistake that shows without a GPU, or else `Impossible`."""

    @abstractmethod
    def stage(
        self, device: Stager[T], cell: Cell, binaries: Sequence[Binary], policies: Sequence[str]
    ) -> T: ...


class Kernel(Workload):
    """A workload that policybench launches itself."""

    @abstractmethod
    def layout(self, cell: Cell) -> Layout: ...

    @abstractmethod
    def grid(self, cell: Cell, sm_count: int, occupancy: int) -> Shape:
        """The grid's dimensions, in clusters."""

    @abstractmethod
    def bind(self, cell: Cell, geometry: Geometry, inputs: Inputs, binary: Binary) -> Binding: ...

    def build_warnings(self, binary: Binary) -> Iterable[str]:
        """Warnings about what could not be checked against the compiled kernel."""
        return ()

    def stage(
        self, device: Stager[T], cell: Cell, binaries: Sequence[Binary], policies: Sequence[str]
    ) -> T:
        return device.stage_kernel(cell, self, binaries, policies)
