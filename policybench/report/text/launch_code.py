"""The code of a whole launch, in each of three APIs."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from policybench.analysis.results import Results
from policybench.model.axes import NO_CLUSTER
from policybench.model.policies import UNSET, runtime_name
from policybench.model.values import Shape, shape_of
from policybench.report.text.blocks import Block

_SHARED_BYTES_WITHOUT_OPT_IN, _PORTABLE_CLUSTER_SIZE = 48 * 1024, 8
_SHAPE_NAME = re.compile(
    r"\b(cluster_(size|[xyz])|block_size|blocks_per_sm|clusters|blocks|threads)\b"
)
_WIDEST_LINE = 78
_FIELD = "clusterSchedulingPolicyPreference"


@dataclass(frozen=True)
class LaunchCode:
    """The code of one launch. It leaves `kernel`, `stream` and `args` for the user to define."""

    policy: str
    cluster: Shape | None
    blocks: Shape
    block: Shape
    dynamic_shared_bytes: int
    shared_bytes: int
    """Static and dynamic shared memory together."""
    is_cooperative: bool = False
    grid_counts_clusters: bool = False

    def forms(self) -> dict[str, list[str]]:
        """cuda.core always gives the driver a grid in blocks."""
        return {
            **({} if self.grid_counts_clusters else {"cuda.core": self._core()}),
            "CUDA runtime": _broken(self._runtime()),
            "Driver API": _broken(self._driver()),
        }

    def __str__(self) -> str:
        return "\n".join(f"{api}\n  " + "\n  ".join(lines) for api, lines in self.forms().items())

    @property
    def _clusters(self) -> tuple[int, ...]:
        sides = zip(self.blocks, self.cluster or (1, 1, 1), strict=True)
        return tuple(count // side for count, side in sides)

    @property
    def _grid(self) -> str:
        return _sides(self._clusters if self.grid_counts_clusters else self.blocks)

    @property
    def _attribute_count(self) -> int:
        return 2 * bool(self.cluster) + self.is_cooperative

    def _function_attributes(self) -> dict[str, int]:
        """The function attributes without which the launch fails."""
        wanted = {}
        if self.shared_bytes > _SHARED_BYTES_WITHOUT_OPT_IN:
            wanted["MAX_DYNAMIC_SHARED_SIZE_BYTES"] = self.dynamic_shared_bytes
        if math.prod(self.cluster or ()) > _PORTABLE_CLUSTER_SIZE:
            wanted["NON_PORTABLE_CLUSTER_SIZE_ALLOWED"] = 1
        return wanted

    def _core(self) -> list[str]:
        lines = ["from cuda.bindings import driver", "Attribute = driver.CUfunction_attribute"]
        lines = lines if self._function_attributes() else []
        for name, value in self._function_attributes().items():
            lines += [
                f"attribute = Attribute.CU_FUNC_ATTRIBUTE_{name}",
                f"driver.cuKernelSetAttribute(attribute, {value}, kernel.handle, int(Device()))",
            ]
        sizes = f"block={self.block}, shmem_size={self.dynamic_shared_bytes}"
        sizes += ", is_cooperative=True" * self.is_cooperative
        if not self.cluster:
            config = [f"config = LaunchConfig(grid={self.blocks},", f"{' ' * 22}{sizes})"]
            return [*lines, *config, "launch(stream, config, kernel, *args)"]
        return [
            *lines,
            f"config = LaunchConfig(grid={self._clusters},  # in clusters",
            f"                      cluster={self.cluster},",
            f"                      {sizes},",
            f'                      cluster_scheduling_policy_preference="{self.policy}")',
            "launch(stream, config, kernel, *args)",
        ]

    def _runtime(self) -> list[str]:
        names = {
            "MAX_DYNAMIC_SHARED_SIZE_BYTES": "MaxDynamicSharedMemorySize",
            "NON_PORTABLE_CLUSTER_SIZE_ALLOWED": "NonPortableClusterSizeAllowed",
        }
        lines = [
            f"cudaFuncSetAttribute(kernel, cudaFuncAttribute{names[name]}, {value});"
            for name, value in self._function_attributes().items()
        ]
        if self._attribute_count:
            lines.append(f"cudaLaunchAttribute attrs[{self._attribute_count}] = {{}};")
        if self.cluster:
            lines += [
                "attrs[0].id = cudaLaunchAttributeClusterDimension;",
                f"attrs[0].val.clusterDim = {{{_sides(self.cluster)}}};",
                "attrs[1].id = cudaLaunchAttributeClusterSchedulingPolicyPreference;",
                f"attrs[1].val.{_FIELD} = {runtime_name(self.policy)};",
            ]
        if self.is_cooperative:
            last = f"attrs[{self._attribute_count - 1}]"
            lines += [
                f"{last}.id = cudaLaunchAttributeCooperative;",
                f"{last}.val.cooperative = 1;",
            ]
        return [
            *lines,
            f"cudaLaunchConfig_t config = {{dim3({self._grid}), "
            f"dim3({_sides(self.block)}), {self._end_of_config()}}};",
            "cudaLaunchKernelEx(&config, kernel, args...);",
        ]

    def _driver(self) -> list[str]:
        lines = [
            f"cuFuncSetAttribute(kernel, CU_FUNC_ATTRIBUTE_{name}, {value});"
            for name, value in self._function_attributes().items()
        ]
        if self._attribute_count:
            lines.append(f"CUlaunchAttribute attrs[{self._attribute_count}] = {{}};")
        if self.cluster:
            lines += [
                "attrs[0].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;",
                f"attrs[0].value.clusterDim = {{{_sides(self.cluster)}}};",
                "attrs[1].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE;",
                f"attrs[1].value.{_FIELD} = CU_CLUSTER_SCHEDULING_POLICY_{self.policy};",
            ]
        if self.is_cooperative:
            last = f"attrs[{self._attribute_count - 1}]"
            lines += [
                f"{last}.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;",
                f"{last}.value.cooperative = 1;",
            ]
        return [
            *lines,
            f"CUlaunchConfig config = {{{self._grid}, {_sides(self.block)}, "
            f"{self._end_of_config()}}};",
            "cuLaunchKernelEx(&config, kernel, args, nullptr);",
        ]

    def _end_of_config(self) -> str:
        attributes = "attrs" if self._attribute_count else "nullptr"
        return f"{self.dynamic_shared_bytes}, stream, {attributes}, {self._attribute_count}"


def code_blocks(results: Results, row: Any, title: str) -> Iterator[Block]:
    """The launch code for the row's `cell` under its `policy`."""
    cell = results.tables.cells.set_index("cell").loc[row["cell"]]
    record = results.meta.kernels[cell["kernel"]]
    if not cell["grid_shape"]:
        yield Block("This run did not record the launch's grid. Measure again to get its code.")
        return
    code = LaunchCode(
        "DEFAULT" if row["policy"] == UNSET else row["policy"],
        cluster=None if cell["cluster_shape"] == NO_CLUSTER else shape_of(cell["cluster_shape"]),
        blocks=shape_of(cell["grid_shape"]),
        block=shape_of(cell["block_shape"]),
        dynamic_shared_bytes=int(cell["dynamic_shared_bytes"]),
        shared_bytes=int(cell["shared_bytes"]),
        is_cooperative=record.is_cooperative,
        grid_counts_clusters=record.grid_counts_clusters,
    )
    forms = {api: "\n".join(lines) for api, lines in code.forms().items()}
    one_form = Block(forms["CUDA runtime"], "code")
    yield Block(title)
    yield Block(str(code), "code", forms=forms, drop_priority=3, instead=[one_form])


def also_to_change(kernel: object) -> Iterator[Block]:
    """List the parts of a kernel's spec that depend on its launch shape and must change too."""
    spec = kernel if isinstance(kernel, dict) else {}
    parts = [
        key
        for key in ("entry", "defines", "flags")
        if _mentions_shape([re.findall(r"\{.*?\}", text) for text in _texts(spec.get(key))])
    ]
    for key, kind in (("args", "argument"), ("constants", "constant")):
        parts += [f"{kind} {n}" for n, form in spec.get(key, {}).items() if _mentions_shape(form)]
    if parts:
        yield Block(f"These depend on the launch's shape, so change them too: {', '.join(parts)}.")


def _mentions_shape(value: object) -> bool:
    return any(map(_SHAPE_NAME.search, _texts(value)))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _broken(lines: list[str]) -> list[str]:
    """C++ lines, each broken after an = or a comma if it is too long for a narrow terminal."""
    broken = []
    for line in lines:
        while len(line) > _WIDEST_LINE:
            at = max(line.rfind(mark, 0, _WIDEST_LINE) for mark in ("= ", ", ")) + 1
            broken.append(line[:at])
            line = f"   {line[at:]}"
        broken.append(line)
    return broken


def _sides(shape: Sequence[int]) -> str:
    return ", ".join(map(str, shape))
