"""A user's CUDA kernel as a workload. `definition.py` builds it."""

import hashlib
import itertools
import math
import pickle
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

from policybench.errors import UsageError
from policybench.model import arithmetic, values
from policybench.model.arithmetic import Names
from policybench.model.axes import GRID_AXES
from policybench.model.cells import Cell
from policybench.model.records import SourceRecord
from policybench.model.values import FreeParameter, Shape
from policybench.workloads import arrays
from policybench.workloads.cuda_source import Binary, Slot, Source
from policybench.workloads.source import tensor_map
from policybench.workloads.source.arguments import (
    Alias,
    Argument,
    Declared,
    File,
    Given,
    Mapped,
    Pointer,
    Scalar,
    Stored,
    Struct,
    walk,
)
from policybench.workloads.source.declared import typed
from policybench.workloads.source.memory import bind_memory, pieces
from policybench.workloads.source.packing import ArrayFacts, Packed, Packer, is_probed
from policybench.workloads.source.reference import Reference, spellings
from policybench.workloads.source.signature import check_against_source
from policybench.workloads.user_code import Checking, FileFunction, Work
from policybench.workloads.workload import (
    Binding,
    Builder,
    Geometry,
    Inputs,
    Kernel,
    Layout,
    Output,
    Workload,
)

AXIS_NAMES = ("cluster_size", "cluster_x", "cluster_y", "cluster_z", "block_size")
GPU_NAMES = ("sm_count", "blocks_per_sm")
GRID_NAMES = ("clusters", "blocks", "threads")
_MOST_SHARED_BYTES = 227 * 1024  # on any GPU with clusters
TAKEN_NAMES = (*AXIS_NAMES, *GPU_NAMES, *GRID_NAMES)
_MOST_THREADS, _LARGEST_BLOCK, _LARGEST_GRID = 1024, (1024, 1024, 64), (2**31 - 1, 65_535, 65_535)


@dataclass(frozen=True, eq=False)
class SourceKernel(Kernel):
    name: str
    source: Source
    """Its entry, defines and flags may hold {arithmetic}."""
    parameters: Mapping[str, FreeParameter]
    tunable: tuple[str, ...]
    arguments: Mapping[str, Argument]
    constants: Mapping[str, Argument]
    named_outputs: tuple[str, ...]
    sizes: Mapping[str, Any]
    """Whichever of grid, block, shared_bytes and work were given."""
    work: Work
    reference: Reference | None
    checking: Checking
    definition: dict[str, Any] | None
    """What a resumed run builds it from again. None if it holds Python objects."""
    results: File | None = None
    """For a captured launch, the folder with what it left in the memory that it changed."""
    declared: Mapping[Source, tuple[Shape | None, Shape | None]] = field(default_factory=dict)
    """The block and the cluster that each build requires."""

    @cached_property
    def members(self) -> dict[str, Argument]:
        """Each argument, constant and field, by a name such as job.x.

        A tensor map is replaced by its array.
        """
        return {
            name: member.array if isinstance(member, Mapped) else member
            for group in (self.constants, self.arguments)
            for owner, argument in group.items()
            for name, member in walk(argument, owner)
        }

    @cached_property
    def arrays(self) -> dict[str, Declared | Given | Stored]:
        members = self.members.items()
        return {n: each for n, each in members if isinstance(each, Declared | Given | Stored)}

    @cached_property
    def pointers(self) -> dict[str, Pointer]:
        return {n: each for n, each in self.members.items() if isinstance(each, Pointer)}

    @cached_property
    def _needs_types(self) -> bool:
        scalars = (each for each in self.members.values() if isinstance(each, Scalar))
        return bool(self.pointers) or not all(each.dtype for each in scalars)

    def with_types(self, binary: Binary) -> Self:
        """With the compiler's types for the arguments that the spec gives none."""
        if not self._needs_types:
            return self
        numbered = enumerate(self.arguments.items())
        return replace(
            self,
            arguments={name: typed(each, _slots(binary, at)) for at, (name, each) in numbered},
            constants={
                name: typed(each, _slots(binary, name)) for name, each in self.constants.items()
            },
        )

    @cached_property
    def outputs(self) -> frozenset[str]:
        """The arrays that are written and not read."""
        unfilled = (n for n, a in self.arrays.items() if isinstance(a, Declared) and a.fill is None)
        named = (self._array_called(f"{self.name}.outputs", name) for name in self.named_outputs)
        return frozenset([*unfilled, *named])

    @property
    def decided_axes(self) -> frozenset[str]:
        sets_block = "block" in self.sizes and "block_size" not in str(self.sizes["block"])
        return frozenset([*GRID_AXES * ("grid" in self.sizes), *["block_size"] * sets_block])

    @property
    def is_captured(self) -> bool:
        return bool(self.results or self.pointers)

    def is_launched_like(self, other: Workload) -> bool:
        return isinstance(other, SourceKernel) and self._launch == other._launch

    @property
    def _launch(self) -> list[object]:
        return [[*self.arguments.items()], self.constants, self.sizes, self.checking.reset]

    def launch_texts(self) -> tuple[str, str]:
        macros = (f"-D{name}={text}" for name, text in self.source.defines if "{" in str(text))
        sides = _listed(self.sizes.get("grid", []))
        return " ".join([self.source.entry, *macros]), " x ".join(map(str, sides))

    def block_size_text(self) -> str:
        text = " * ".join(f"({side})" for side in _listed(self.sizes.get("block", [])))
        return text if text and arithmetic.names_in(text) & self.parameters.keys() else ""

    def conditions(self) -> Iterator[str]:
        grid, block = (_listed(self.sizes.get(key, [])) for key in ("grid", "block"))
        shapes = [
            _listed(each.shape) for each in self.arrays.values() if isinstance(each, Declared)
        ]
        for side in (*grid, *block, *itertools.chain(*shapes)):
            yield from arithmetic.conditions_of_count(side, low=1)
        scalars = (each for each in self.members.values() if isinstance(each, Scalar))
        for scalar in (each for each in scalars if "int" in str(each.dtype)):
            yield from arithmetic.conditions_of_count(scalar.value, low=None)
        yield from (
            f"({side}) <= {most}" for side, most in zip(grid[1:], _LARGEST_GRID[1:], strict=False)
        )
        if block:
            yield " * ".join(f"({side})" for side in block) + f" <= {_MOST_THREADS}"
        if "shared_bytes" in self.sizes:
            yield f"({self.sizes['shared_bytes']}) <= {_MOST_SHARED_BYTES}"

    def for_tuning(self, tunable: Sequence[str]) -> Self:
        if not self.arrays and not self.pointers:
            raise UsageError(
                f"{self.name} has no array, so a launch that does less work could win. Use sweep."
            )
        return replace(self, tunable=tuple(dict.fromkeys([*self.tunable, *tunable])))

    def describe(self) -> SourceRecord:
        source = self.source
        parts: list[object] = [
            source.sha256(),
            source.entry,
            source.defines,
            self.arguments,
            self.sizes,
        ]
        if self.reference and isinstance(self.reference.function, FileFunction):
            parts.append(self.reference.function.path.read_bytes())
        parts += filter(None, (source.flags, source.compiler, self.constants))
        parts += [
            each.low for each in self.arrays.values() if isinstance(each, Declared) and each.low
        ]
        stored = (each for each in self.arrays.values() if isinstance(each, Stored))
        parts += filter(None, (each.file.digest() for each in stored))
        sha256 = hashlib.sha256(repr(parts).encode()).hexdigest()
        return SourceRecord(sha256, self.work.unit, self.tunable, definition=self.definition)

    @property
    def words(self) -> set[str]:
        texts = repr([self.source, self.sizes, self.members, self.work])
        return {*re.findall(r"\w+", texts), *self.parameters}

    def with_parameters(self, names: Sequence[str]) -> Self:
        known = {*map(values.normal, self.parameters)}
        added = [name for name in names if values.normal(name) not in known]
        for name in added:
            if values.normal(name) in TAKEN_NAMES:
                raise values.rejected("sizes", name, f"a name other than {', '.join(TAKEN_NAMES)}")
        # A spreadsheet's Batch is the spec's batch.
        added = [name if name in self.words else values.normal(name) for name in added]
        return replace(
            self, parameters={**dict.fromkeys(added, FreeParameter()), **self.parameters}
        )

    @property
    def may_declare_shapes(self) -> bool:
        texts = self.source.named_files().values()
        may_declare = any(re.search("__block_size__|__cluster_dims__", text) for text in texts)
        return may_declare or self.source.is_prebuilt

    @property
    def build_names(self) -> set[str]:
        fields = re.findall(r"\{[^{}]*\}", repr(replace(self.source, code=None)))
        used = set(re.findall(r"\w+", " ".join(fields).lower()))
        return {name for name in self.parameters if name.lower() in used}

    def with_declared_shapes(self, cells: Sequence[Cell], build: Builder) -> Self:
        sources: dict[Source, None] = {}
        for cell in cells:
            with suppress(arithmetic.Impossible):  # which its own planning will report
                sources[self.sources(cell)[0]] = None
        declared = {
            source: (binary.required_block, binary.required_cluster)
            for source, binary in build(list(sources)).items()
            if isinstance(binary, Binary)
        }
        return replace(self, declared=declared)

    def adapt(self, cell: Cell) -> list[Cell]:
        """A grid, a block or a cluster's direction that the kernel sets for itself is no axis."""
        if "grid" in self.sizes:
            cell = cell.at(waves=None, grid=None)
        _, cluster = self.declared.get(self.sources(cell)[0], (None, None))
        if cluster and cell["cluster_size"] == (math.prod(cluster), 1, 1):
            cell = cell.at(cluster_size=cluster)
        cell = cell.at(block_size=math.prod(self.layout(cell).block))
        self.sources(cell)  # which raises if the cell cannot exist
        return [cell]

    def sources(self, cell: Cell) -> tuple[Source, ...]:
        key = (cell.params, cell.cluster, cell["block_size"])
        if key not in self._known_sources:
            self._known_sources[key] = self._sources(cell)
        return self._known_sources[key]

    @cached_property
    def _known_sources(self) -> dict[object, tuple[Source, ...]]:
        return {}

    def _sources(self, cell: Cell) -> tuple[Source, ...]:
        source = self.source
        names = self._names(cell)

        def filled(key: str, text: str) -> str:
            return arithmetic.filled(f"{self.name}.{key}", text, names)

        numbered = enumerate(self.arguments.values())
        asked = {i: a for i, a in numbered if self._needs_types or isinstance(a, Struct)}
        probed: dict[Any, Argument] = {**asked, **self.constants}
        include_dirs = tuple(Path(filled("include", str(each))) for each in source.include_dirs)
        for folder in set(include_dirs) - set(source.include_dirs):
            if not folder.is_dir():
                raise UsageError(f"{self.name}.include: there is no folder {folder}.")
        timed = replace(
            source,
            include_dirs=include_dirs,
            entry=filled("entry", source.entry),
            defines=tuple((m, filled(f"defines.{m}", text)) for m, text in source.defines),
            flags=tuple(filled("flags", flag) for flag in source.flags),
            probes=tuple((owner, path) for owner, a in probed.items() for path in _paths(a)),
        )
        return timed, replace(timed, traced=True)

    def layout(self, cell: Cell) -> Layout:
        names = self._names(cell)
        needed = self.sizes.get("shared_bytes", 0)
        shared_bytes = arithmetic.count(f"{self.name}.shared_bytes", needed, names, low=0)
        required, _ = self.declared.get(self.sources(cell)[0], (None, None))
        sides = self.sizes.get("block", required or cell["block_size"])
        block = self._shape("block", sides, names)
        if math.prod(block) > _MOST_THREADS or _exceeds(block, _LARGEST_BLOCK):
            allowed = f"at most {_MOST_THREADS} threads in all, and {_LARGEST_BLOCK[2]} along z"
            raise arithmetic.Impossible(values.rejected(f"{self.name}.block", sides, allowed))
        return Layout(block, shared_bytes)

    def grid(self, cell: Cell, sm_count: int, occupancy: int) -> Shape:
        names = {**self._names(cell), "sm_count": sm_count, "blocks_per_sm": occupancy}
        sides = self.sizes.get("grid", cell.clusters(sm_count * occupancy))
        grid = self._shape("grid", sides, names)
        if _exceeds(tuple(map(math.prod, zip(grid, cell.cluster, strict=True))), _LARGEST_GRID):
            allowed = "at most {:,} blocks along x, and {:,} along y and z".format(*_LARGEST_GRID)
            raise arithmetic.Impossible(values.rejected(f"{self.name}.grid", sides, allowed))
        return grid

    def check_before_launch(self, cell: Cell, binary: Binary | None) -> None:
        """Work out every size as for an H100, and check the arguments against the kernel."""
        (self.with_types(binary) if binary else self)._check(cell, binary)

    def _check(self, cell: Cell, binary: Binary | None) -> None:
        occupancy = cell["blocks_per_sm"] or 1
        clusters = math.prod(self.grid(cell, 132, occupancy))
        names = self._names(
            cell, Geometry(clusters, cell.cluster_size, cell["block_size"], 132, occupancy)
        )
        self.work.of(self.name, names)
        for member in self.members.values():
            if isinstance(member, Scalar) and member.dtype:
                member.resolved(names)
            elif isinstance(member, Declared | Stored):
                member.recipe(names)
        pieces(self.pointers, names)
        self._results(names)
        if binary is None or binary.parameter_bytes is None:
            return
        self._packed(cell, names, binary)
        if not self.source.is_prebuilt:
            dtypes = {name: _plain_dtype(each, names) for name, each in self.arguments.items()}
            entry = self.sources(cell)[0].entry
            check_against_source(f"{self.name}.args", self.source.text(), entry, dtypes)

    def bind(self, cell: Cell, geometry: Geometry, inputs: Inputs, binary: Binary) -> Binding:
        return self.with_types(binary)._bind(cell, geometry, inputs, binary)

    def _results(self, names: Names) -> Path | None:
        results = self.results
        if not results:
            return None
        path = results.folder / arithmetic.filled(results.key, results.name, names)
        if not path.is_dir():
            raise UsageError(f"{results.key}: there is no folder {path}. Copy the whole capture.")
        return path

    def _bind(self, cell: Cell, geometry: Geometry, inputs: Inputs, binary: Binary) -> Binding:
        names = self._names(cell, geometry)
        held = {name: array.make(names, inputs) for name, array in self.arrays.items()}
        expected = {}
        is_absolute = False
        if self.reference:
            scalars = {
                name: arrays.decoded(each.resolved(names), each.element(names).encoding)
                for name, each in self.members.items()
                if isinstance(each, Scalar)
            }
            known = {**names, **scalars, **held}
            # An array is known by its recipe, as one that is made again has the same content.
            recipes = {
                n: a.recipe(names) for n, a in self.arrays.items() if not isinstance(a, Given)
            }
            taken = self.reference.taken({**names, **scalars, **dict.fromkeys(held), **recipes})
            is_absolute = taken.keys().isdisjoint(
                [*self.tunable, *AXIS_NAMES, *GRID_NAMES, "blocks_per_sm"]
            )
            compute = partial(self.reference.expected, inputs.xp, known, self.outputs)
            expected = inputs.latest("reference", pickle.dumps((taken, recipes)), compute)
        # Inputs are outputs too: so each check starts from the same data, and a stray write shows.
        outputs = tuple(
            Output(
                buffer=inputs.copy_of(name, start.array),
                expected=expected.get(name),
                rtol=self.checking.rtol,
                atol=self.checking.atol,
                start=None if name in self.outputs else start.array,
                name=name,
                encoding=start.encoding,
                checked=self.arrays[name].check,
                is_absolute=is_absolute and name in expected,
                comparison=self.arrays[name].comparison,
            )
            for name, start in held.items()
        )
        args, variables = self._packed(cell, names, binary)
        addresses, in_memory = bind_memory(
            self.pointers, names, inputs, self._results(names), self.checking
        )
        work = self.work.of(self.name, names)
        reset = self.checking.reset
        return Binding(args, (*outputs, *in_memory), work, reset, variables, addresses)

    def plan_lines(self) -> Iterator[str]:
        for name, argument in self.arguments.items():
            key = argument.key.rpartition(".")[2]
            if key != name:
                fields = argument.known_fields if isinstance(argument, Struct) else ()
                inside = f", with {', '.join(each[1:] for each in fields)}" if fields else ""
                yield f"{key} is {name}{inside}."

    def build_warnings(self, binary: Binary) -> Iterator[str]:
        for position, argument in enumerate(self.arguments.values()):
            if not isinstance(argument, Struct) or argument.content:
                continue
            if not is_probed(argument, _slots(binary, position)):
                yield (
                    f"{argument.key}: the compiler could not say where these fields lie, so only "
                    "their total size was checked. Check that they are in the kernel's order."
                )

    def _packed(
        self, cell: Cell, names: Names, binary: Binary
    ) -> tuple[tuple[Packed, ...], dict[str, Packed]]:
        """The parameters in order, and the variables by symbol."""
        entry = self.sources(cell)[0].entry
        sizes = binary.parameter_bytes or ()
        given = [
            argument
            for at, argument in enumerate(self.arguments.values())
            if not getattr(argument, "is_omitted", False)
            or binary.slots.get((at, ""), Slot(0, 0)).kind == "empty"
        ]
        if len(sizes) != len(given):
            raise UsageError(
                f"{self.name}.args: {entry} takes {len(sizes)} arguments, and "
                f"{len(given)} are given. List them all, in the kernel's order."
            )
        pack = Packer(names, partial(self._array_facts, names)).pack
        args = tuple(
            pack(argument, entry, sizes[position], _slots(binary, position), variable=False)
            for position, argument in enumerate(self.arguments.values())
        )
        variables = {}
        for name, constant in self.constants.items():
            known = spellings(binary.variables)
            symbol, size = binary.variables[known[values.choice(constant.key, name, known)]]
            variables[symbol] = pack(constant, name, size, _slots(binary, name), variable=True)
        return args, variables

    def _array_facts(self, names: Names, argument: Argument) -> ArrayFacts:
        if isinstance(argument, Pointer):
            return ArrayFacts(next(n for n, p in self.pointers.items() if p is argument), 0, False)
        plain = argument.array if isinstance(argument, Mapped) else argument
        if isinstance(plain, Alias):
            name = self._array_called(f"{plain.key}.array", plain.name)
        else:
            name = next(name for name, each in self.arrays.items() if each is plain)
        element = self.arrays[name].element(names)
        shape = self.arrays[name].sizes(names)
        facts = ArrayFacts(name, math.prod(shape) * element.dtype.itemsize, element.is_float)
        if not isinstance(argument, Mapped):
            return facts
        key = f"{argument.key}.tensor_map"
        resolved = tensor_map.resolve(key, argument.settings, names, element, shape)
        return replace(facts, tensor_map=resolved)

    def _array_called(self, key: str, spelling: str) -> str:
        known = spellings(self.arrays)
        return known[values.choice(key, spelling, known)]

    def _shape(self, what: str, sizes: Any, names: Names) -> Shape:
        sides = arithmetic.counts(f"{self.name}.{what}", sizes, names)
        if not 1 <= len(sides) <= 3:
            raise values.rejected(f"{self.name}.{what}", sizes, "one to three sizes")
        x, y, z = [*sides, 1, 1][:3]
        return x, y, z

    def _names(self, cell: Cell, geometry: Geometry | None = None) -> dict[str, Any]:
        axes = (cell.cluster_size, *cell.cluster, cell["block_size"])
        names = {**dict(cell.params), **dict(zip(AXIS_NAMES, axes, strict=True))}
        if geometry:
            names.update({name: getattr(geometry, name) for name in (*GPU_NAMES, *GRID_NAMES)})
        return names


def _listed(sides: Any) -> list[Any]:
    return list(sides) if isinstance(sides, list | tuple) else [sides]


def _paths(argument: Argument) -> Iterator[str]:
    fields = argument.known_fields if isinstance(argument, Struct) else ()
    yield from dict.fromkeys([*(path for path, _ in walk(argument)), *fields])


def _plain_dtype(argument: Argument, names: Names) -> Any:
    if not isinstance(argument, Scalar | Declared | Given | Stored):
        return None
    dtype = argument.element(names).dtype
    may_be_null = isinstance(argument, Scalar) and dtype == "uint64" and argument.value == 0
    return None if may_be_null else dtype


def _slots(binary: Binary, owner: int | str) -> dict[str, Slot]:
    return {path: slot for (its_owner, path), slot in binary.slots.items() if its_owner == owner}


def _exceeds(sides: tuple[int, ...], limits: Shape) -> bool:
    return any(side > limit for side, limit in zip(sides, limits, strict=True))
