"""The kernels' own parameters: which kernel each setting belongs to, and its values."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.values import AnyParameter, Value

KernelParameters = Mapping[str, Mapping[str, AnyParameter]]
ParamValues = dict[str, dict[str, Sequence[Value]]]


class Defaults(tuple[Value, ...]):
    """Values that no setting gave, and that a kernel may therefore fit to the GPU."""


def resolve_params(
    layers: Sequence[object],
    swept: Sequence[str],
    kernels: KernelParameters,
    swept_from: int,
    in_sizes: Collection[str] = (),
    sizes_from: int = 0,
) -> ParamValues:
    """The values of every parameter of every swept kernel, defaults included.

    A setting is `kernel.name`, or a bare `name` for each swept kernel that has it. The layer at
    `swept_from` chose the kernels, so the layers before it may name other kernels.
    A parameter that is `in_sizes` has values only if a layer after `sizes_from` gives it some.
    """
    resolved: ParamValues = {
        kernel: {n: () if n in in_sizes else _defaults(each) for n, each in parameters.items()}
        for kernel, parameters in kernels.items()
    }
    for depth, layer in enumerate(layers):
        in_scope = swept if depth >= swept_from else list(kernels)
        # Bare names go first, so that a setting for one kernel overrides them.
        for path, value in sorted(_flattened(layer), key=lambda setting: "." in setting[0]):
            prefix, _, spelling = path.rpartition(".")
            owners = [values.choice("params", prefix, kernels)] if prefix else in_scope
            if owners[0] not in in_scope:
                raise UsageError(f"params.{path}: {owners[0]} is not swept. Add it to kernel.")
            names = sorted({name for kernel in owners for name in kernels[kernel]})
            name = values.choice(f"params.{prefix}" if prefix else "params", spelling, names)
            if name in in_sizes and depth == sizes_from:
                raise UsageError(f"params.{path}: sizes has {name} too. Leave one of them out.")
            if name in in_sizes and depth < sizes_from:
                continue
            for kernel in (owner for owner in owners if name in kernels[owner]):
                key, parameter = f"params.{kernel}.{name}", kernels[kernel][name]
                resolved[kernel][name] = values.parameter_values(key, value, parameter)
    for kernel in swept:
        for name, parameter in kernels[kernel].items():
            if parameter.required and not resolved[kernel][name] and name not in in_sizes:
                raise UsageError(
                    f"params.{kernel}.{name} has no default. Set it: --param {name}=..."
                )
    return {
        kernel: {n: each for n, each in resolved[kernel].items() if each or n in in_sizes}
        for kernel in swept
    }


def _defaults(parameter: AnyParameter) -> Sequence[Value]:
    given = parameter.defaults
    return given if isinstance(given, range) else Defaults(given)


def _flattened(layer: object) -> Iterator[tuple[str, object]]:
    if not isinstance(layer, Mapping):
        raise values.rejected("params", layer, "a table such as {fma = {iterations = [256, 512]}}")
    for key, value in layer.items():
        if isinstance(value, Mapping) and not {"from", "to"} <= {*map(values.normal, value)}:
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield str(key), value
