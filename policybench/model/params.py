"""The kernels' own parameters: which kernel each setting belongs to, and its values."""

from collections.abc import Iterator, Mapping, Sequence

from policybench.errors import UsageError
from policybench.model import values
from policybench.model.values import AnyParameter, Value

KernelParameters = Mapping[str, Mapping[str, AnyParameter]]
ParamValues = dict[str, dict[str, tuple[Value, ...]]]


class Defaults(tuple[Value, ...]):
    """Values that no setting gave, and that a kernel may therefore fit to the GPU."""


def resolve_params(
    layers: Sequence[object], swept: Sequence[str], kernels: KernelParameters, swept_from: int
) -> ParamValues:
    """The values of every parameter of every swept kernel, defaults included.

    A setting is `kernel.name`, or a bare `name` for each swept kernel that has it. The layer at
    `swept_from` chose the kernels, so the layers before it may name other kernels.
    """
    resolved: ParamValues = {
        kernel: {name: Defaults(parameter.defaults) for name, parameter in own.items()}
        for kernel, own in kernels.items()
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
            for kernel in (owner for owner in owners if name in kernels[owner]):
                parse = kernels[kernel][name].parse
                resolved[kernel][name] = values.axis(f"params.{kernel}.{name}", value, parse)
    for kernel in swept:
        for name, parameter in kernels[kernel].items():
            if parameter.required and not resolved[kernel][name]:
                raise UsageError(
                    f"params.{kernel}.{name} has no default. Set it: --param {name}=..."
                )
    return {kernel: {n: each for n, each in resolved[kernel].items() if each} for kernel in swept}


def _flattened(layer: object) -> Iterator[tuple[str, object]]:
    if not isinstance(layer, Mapping):
        raise values.rejected("params", layer, "a table such as {fma = {iterations = [256, 512]}}")
    for key, value in layer.items():
        if isinstance(value, Mapping):
            yield from ((f"{key}.{name}", inner) for name, inner in value.items())
        else:
            yield str(key), value
