"""`policybench sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.cli import options
from policybench.cli.options import Value, Values, option, pairs, switch, with_axis_flags
from policybench.errors import UsageError


@with_axis_flags(after="baseline")
def sweep(
    context: typer.Context,
    spec: Annotated[
        Path | None, typer.Argument(metavar="[SPEC.toml]", help="Settings; flags override them.")
    ] = None,
    preset: Annotated[
        Value, option("--preset", "NAME", "quick, default, full or contended.")
    ] = None,
    kernel: options.Kernels = None,
    target: Annotated[
        Value, option("--target", "FILE.py:FN", "Measure the function that FN returns.")
    ] = None,
    param: options.Params = None,
    sizes: options.Sizes = None,
    where: options.Where = None,
    policy: options.Policies = None,
    baseline: Annotated[
        Value, option("--baseline", "POLICY", "The policy to compare with. [default: DEFAULT]")
    ] = None,
    replicates: Annotated[
        Value, option("--replicates", "N", "How many processes measure each cell. [default: 5]")
    ] = None,
    extra_replicates: Annotated[
        Value,
        option(
            "--extra-replicates",
            "N",
            "More processes for unclear cells. [default: 0]",
        ),
    ] = None,
    rounds: Annotated[
        Value,
        option("--rounds", "N", "Rounds in each replicate. [default: from 4, or 32 for yours]"),
    ] = None,
    max_rounds: Annotated[
        Value,
        option(
            "--max-rounds", "N", "The most for an unclear cell. [default: 96, or 256 for yours]"
        ),
    ] = None,
    seed: options.Seed = None,
    threshold: options.Threshold = None,
    timeout: Annotated[
        Value,
        option(
            "--timeout", "SECONDS", "The time limit for one cell in one replicate. [default: 60]"
        ),
    ] = None,
    device: options.Devices = None,
    out: options.Out = None,
    resume: options.Resume = None,
    against: Annotated[
        Value,
        option("--against", "REF", "Compare with this git ref or folder, in the same rounds."),
    ] = None,
    slurm: Annotated[bool, switch("--slurm", "Measure in Slurm jobs, and wait for them.")] = False,
    partition: Annotated[
        Value, option("--partition", "NAME", "With --slurm: the partition to use.")
    ] = None,
    constraint: Annotated[
        Value, option("--constraint", "TEXT", "With --slurm: the node features to ask for.")
    ] = None,
    gpu_type: Annotated[
        Values, option("--gpu-type", "LIST", "With --slurm: a job for each, such as h100,h200.")
    ] = None,
    minutes: Annotated[
        Value, option("--time", "MINUTES", "With --slurm: a job's time limit. [default: 30]")
    ] = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "List the cells and compile the kernels. Needs no GPU.")
    ] = False,
    arch: Annotated[
        Value,
        option("--arch", "sm_NN", "With --dry-run: the GPU to compile for. [default: sm_90a]"),
    ] = None,
    profile: Annotated[
        bool, switch("--profile", "Launch one cell once per policy, for Nsight Compute.")
    ] = False,
    cell: Annotated[
        Value,
        option("--cell", "N", "With --profile: the cell, as --dry-run numbers it. [default: 0]"),
    ] = None,
    **axes: Values,
) -> None:
    """Measure and store a run, plot it, and print the verdicts.

    A LIST is values with commas between them, and may hold ranges: 1,2,4-8.
    """
    settings = spec_settings(context, param)
    job = {
        "partition": partition,
        "constraint": constraint,
        "gpu_type": gpu_type,
        "minutes": minutes,
    }
    job = {key: value for key, value in job.items() if value}
    if job and not slurm:
        raise UsageError("--partition, --constraint, --gpu-type and --time need --slurm.")
    if against is not None and (dry_run or profile):
        raise UsageError("--against cannot be used with --dry-run or --profile.")
    if cell and not profile:
        raise UsageError("--cell needs --profile.")
    if arch and not dry_run:
        raise UsageError("--arch needs --dry-run. A sweep compiles for the GPU that it runs on.")
    if dry_run + profile + bool(resume) > 1 or (profile and (slurm or out)):
        raise UsageError(
            "Use only one of --dry-run, --profile and --resume. --profile stores nothing, so it "
            "cannot be used with --out or --slurm."
        )
    if dry_run:
        from policybench.cli.dry_run import capability_of, print_plan
        from policybench.measuring.planning import plan, with_declared_shapes
        from policybench.measuring.request import make_request

        request = with_declared_shapes(make_request(spec, settings), capability_of(arch))
        raise typer.Exit(print_plan(request, plan, arch))
    if profile:
        return _profile(spec, settings, device or None, cell or 0)

    import policybench

    run = policybench.sweep(
        spec,
        out=out,
        device=device or None,
        resume=resume,
        slurm=slurm and job,
        against=against,
        **settings,
    )
    print_run(run)


def spec_settings(context: typer.Context, param: Values) -> dict[str, Any]:
    from policybench.model.spec import KEYS

    given = {k: v for k, v in context.params.items() if k in (*KEYS, "target") and v != ()}
    if param:
        given["params"] = pairs("--param", param, "fma.iterations=256,1024")
    return given


def print_run(run: Any) -> None:
    """Print the run's screen and exit, with status 1 if a cell failed.

    The imports are late, so that the first worker starts before pandas is imported.
    """
    from policybench.api.run import parts_of
    from policybench.report.presenters.base import presenter_of
    from policybench.report.screen import run_screen
    from policybench.report.text.blocks import print_blocks

    print_blocks(run_screen(parts_of(run)))
    for part in run.runs:
        typer.echo(f"Stored in {part.path}", err=True)
    raise typer.Exit(int(any(presenter_of(part).has_failed for part in parts_of(run))))


def _profile(spec: Path | None, settings: dict[str, Any], device: object, index: object) -> None:
    from policybench.measuring.in_process import profile
    from policybench.measuring.request import make_request
    from policybench.model.axes import SHOWN_COLUMNS
    from policybench.report.labels import phrase, without_default_axes

    cell, policies = profile(make_request(spec, settings), device, index)
    print(
        f"Cell {cell.index}: {phrase(cell.row(), without_default_axes(cell.row(), SHOWN_COLUMNS))}"
    )
    print(f"Launched once under each of {', '.join(policies)}, in that order.")
    hint = (
        "To profile only those launches, put this before the command: ncu --profile-from-start off"
    )
    typer.echo(hint, err=True)
