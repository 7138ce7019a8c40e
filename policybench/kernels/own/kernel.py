"""A user's CUDA kernel as a workload. `definition.py` builds it."""

import hashlib
import inspect
import math
import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from policybench.errors import UsageError
from policybench.kernels.own import arrays
from policybench.kernels.own.arguments import Argument, Scalar
from policybench.kernels.own.arrays import Held
from policybench.kernels.own.checking import Checking
from policybench.kernels.own.functions import FileFunction
from policybench.kernels.own.signature import check_against_source
from policybench.kernels.source import Source
from policybench.kernels.workload import Binding, Geometry, Inputs, Layout, Output
from policybench.plan import arithmetic, values
from policybench.plan.arithmetic import Names
from policybench.plan.cells import Cell
from policybench.plan.values import FreeParameter, Shape

AXIS_NAMES = ("cluster_size", "cluster_x", "cluster_y", "cluster_z", "block_size")
GPU_NAMES = ("sm_count", "blocks_per_sm")
GRID_NAMES = ("clusters", "blocks", "threads")


@dataclass(frozen=True, eq=False)
class OwnKernel:
    name: str
    source: Source
    """Its entry and defines may hold {arithmetic}."""
    parameters: Mapping[str, FreeParameter]
    arguments: Mapping[str, Argument]
    outputs: frozenset[str]
    """The arrays that are written and not read."""
    sizes: Mapping[str, Any]
    """Whichever of grid, block, shared_bytes and work were given."""
    unit: str | None
    reference: FileFunction | bytes | None
    """A function from Python is held pickled."""
    checking: Checking
    definition: dict[str, Any] | None
    """What a resumed run builds it from again. None if it holds Python objects."""

    def describe(self) -> dict[str, Any]:
        source = self.source
        parts: list[object] = [
            source.sha256(),
            source.entry,
            source.defines,
            self.arguments,
            self.sizes,
        ]
        if isinstance(self.reference, FileFunction):
            parts.append(self.reference.path.read_bytes())
        sha256 = hashlib.sha256(repr(parts).encode()).hexdigest()
        return {"sha256": sha256, "unit": self.unit, "definition": self.definition}

    def adapt(self, cell: Cell) -> list[Cell]:
        """A grid or a block that the kernel sets for itself is not an axis."""
        if "grid" in self.sizes:
            cell = replace(cell, waves=None, grid=None)
        return [replace(cell, block_size=math.prod(self.layout(cell).block))]

    def sources(self, cell: Cell) -> tuple[Source, ...]:
        names, source = self._names(cell), self.source
        entry = arithmetic.filled(f"{self.name}.entry", source.entry, names)
        defines = tuple(
            (macro, arithmetic.filled(f"{self.name}.defines.{macro}", text, names))
            for macro, text in source.defines
        )
        return (replace(source, entry=entry, defines=defines),)

    def layout(self, cell: Cell) -> Layout:
        names, needed = self._names(cell), self.sizes.get("shared_bytes", 0)
        shared_bytes = arithmetic.count(f"{self.name}.shared_bytes", needed, names, low=0)
        return Layout(
            self._shape("block", self.sizes.get("block", cell.block_size), names), shared_bytes
        )

    def grid(self, cell: Cell, sm_count: int, occupancy: int) -> Shape:
        names = {**self._names(cell), "sm_count": sm_count, "blocks_per_sm": occupancy}
        return self._shape(
            "grid", self.sizes.get("grid", cell.clusters(sm_count * occupancy)), names
        )

    def check_before_launch(self, cell: Cell, parameter_bytes: Sequence[int] | None) -> None:
        """Work out every size as for an H100, and hold the arguments against the kernel's own."""
        occupancy = cell.blocks_per_sm or 1
        clusters = math.prod(self.grid(cell, 132, occupancy))
        names = self._names(
            cell, Geometry(clusters, cell.cluster_size, cell.block_size, 132, occupancy)
        )
        self._work(names)
        for argument in self.arguments.values():
            argument.resolved(names)
        if parameter_bytes is None:
            return
        entry = self.sources(cell)[0].entry
        if len(parameter_bytes) != len(self.arguments):
            raise UsageError(
                f"{self.name}.args: {entry} takes {len(parameter_bytes)} arguments, and "
                f"{len(self.arguments)} are given. List them all, in the kernel's order."
            )
        for argument, size in zip(self.arguments.values(), parameter_bytes, strict=True):
            given = argument.element(names).itemsize if isinstance(argument, Scalar) else 8
            if given != size:
                raise UsageError(
                    f"{argument.key}: {entry} takes {size} bytes here, and this is {given}. "
                    "Check its dtype and the order of the arguments."
                )
        if not self.source.is_cubin:
            dtypes = {name: each.element(names) for name, each in self.arguments.items()}
            check_against_source(f"{self.name}.args", self.source.text(), entry, dtypes)

    def bind(self, cell: Cell, geometry: Geometry, inputs: Inputs) -> Binding:
        names = self._names(cell, geometry)
        made = {
            name: argument.resolved(names)
            if isinstance(argument, Scalar)
            else argument.make(names, inputs)
            for name, argument in self.arguments.items()
        }
        held = {name: value for name, value in made.items() if isinstance(value, Held)}
        expected = self._expected({**names, **made}, held, inputs)
        # Inputs are outputs too: so each check starts from the same data, and a stray write shows.
        outputs = {
            name: Output(
                buffer=start.array.copy(),
                expected=expected.get(name),
                rtol=self.checking.rtol,
                atol=self.checking.atol,
                start=None if name in self.outputs else start.array,
                name=name,
                bfloat16=start.bfloat16,
                checked=getattr(self.arguments[name], "check", True),
            )
            for name, start in held.items()
        }
        args = tuple(outputs[name].buffer if name in outputs else made[name] for name in made)
        return Binding(args, tuple(outputs.values()), self._work(names), self.checking.reset)

    def _expected(self, known: Names, held: Mapping[str, Held], inputs: Inputs) -> dict[str, Any]:
        if self.reference is None:
            return {}
        is_file = isinstance(self.reference, FileFunction)
        function = self.reference.load() if is_file else pickle.loads(self.reference)  # type: ignore[union-attr, arg-type]
        wanted = [name for name in inspect.signature(function).parameters if name in known]
        result = function(
            **{n: arrays.as_given(held[n]) if n in held else known[n] for n in wanted}
        )
        if not isinstance(result, Mapping):
            if len(only := self.outputs or held.keys()) != 1:
                raise UsageError("the reference must return a dict of arrays, by argument name")
            result = dict.fromkeys(only, result)
        expected = {}
        for name, value in result.items():
            shape = held[values.choice("reference", name, held)].array.shape
            answer = arrays.on_gpu(inputs.xp, value)
            array = arrays.from_bfloat16(answer.array) if answer.bfloat16 else answer.array
            expected[name] = array.reshape(shape)
        return expected

    def _work(self, names: Names) -> float | None:
        work = self.sizes.get("work")
        return (
            None
            if work is None
            else arithmetic.evaluate(f"{self.name}.bytes or flops", work, names)
        )

    def _shape(self, what: str, sizes: Any, names: Names) -> Shape:
        sides = arithmetic.counts(f"{self.name}.{what}", sizes, names)
        if not 1 <= len(sides) <= 3:
            raise values.rejected(f"{self.name}.{what}", sizes, "one to three sizes")
        x, y, z = [*sides, 1, 1][:3]
        return x, y, z

    def _names(self, cell: Cell, geometry: Geometry | None = None) -> dict[str, Any]:
        axes = (cell.cluster_size, *cell.cluster, cell.block_size)
        names = {**dict(cell.params), **dict(zip(AXIS_NAMES, axes, strict=True))}
        if geometry:
            names.update({name: getattr(geometry, name) for name in (*GPU_NAMES, *GRID_NAMES)})
        return names
