"""`policybench sweep`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from policybench.cli.options import option, switch
from policybench.errors import UsageError

Axis = list[str] | None
Value = str | None


def sweep(
    context: typer.Context,
    spec: Annotated[
        Path | None, typer.Argument(metavar="[SPEC.toml]", help="Settings; flags override them.")
    ] = None,
    preset: Annotated[Value, option("--preset", "NAME", "quick, default or full.")] = None,
    kernel: Annotated[Axis, option("--kernel", "LIST", "See `policybench kernels`.")] = None,
    param: Annotated[
        Axis, option("--param", "[KERNEL.]NAME=LIST", "A kernel's own parameter. Repeatable.")
    ] = None,
    policy: Annotated[
        Axis, option("--policy", "LIST", "default, spread, load_balancing or unset.")
    ] = None,
    baseline: Annotated[Value, option("--baseline", "POLICY", "[default: DEFAULT]")] = None,
    cluster_size: Annotated[
        Axis, option("--cluster-size", "LIST", "1 to 16 blocks, or shapes such as 2x2x2.")
    ] = None,
    blocks_per_sm: Annotated[
        Axis, option("--blocks-per-sm", "LIST", "Occupancy caps, or max for none.")
    ] = None,
    block_size: Annotated[Axis, option("--block-size", "LIST", "Threads in a block.")] = None,
    waves: Annotated[
        Axis, option("--waves", "LIST", "The grid, as a multiple of SMs x blocks per SM.")
    ] = None,
    grid: Annotated[Axis, option("--grid", "LIST", "The grid, as a count of clusters.")] = None,
    launch: Annotated[Axis, option("--launch", "LIST", "stream or graph.")] = None,
    l2: Annotated[Axis, option("--l2", "LIST", "warm or flushed.")] = None,
    replicates: Annotated[Value, option("--replicates", "N", "Processes. [default: 5]")] = None,
    rounds: Annotated[Value, option("--rounds", "N", "Rounds in each. [default: 32]")] = None,
    seed: Annotated[Value, option("--seed", "N", "For order and input. [default: random]")] = None,
    threshold: Annotated[
        Value, option("--threshold", "X", "The least difference that counts. [default: 0.02]")
    ] = None,
    timeout: Annotated[
        Value, option("--timeout", "SECONDS", "For one cell in one replicate. [default: 60]")
    ] = None,
    device: Annotated[Axis, option("--device", "LIST", "GPU indexes or UUIDs, or all.")] = None,
    out: Annotated[Path | None, option("--out", "DIR", "[default: new, under results/]")] = None,
    resume: Annotated[Path | None, option("--resume", "RUN", "Finish an interrupted run.")] = None,
    slurm: Annotated[bool, switch("--slurm", "Measure in Slurm jobs, and wait for them.")] = False,
    partition: Annotated[Value, option("--partition", "NAME", "With --slurm.")] = None,
    constraint: Annotated[Value, option("--constraint", "TEXT", "With --slurm.")] = None,
    gpu_type: Annotated[
        Axis, option("--gpu-type", "LIST", "With --slurm: a job for each, such as h100,h200.")
    ] = None,
    minutes: Annotated[
        Value, option("--time", "MINUTES", "With --slurm: a job's time limit. [default: 30]")
    ] = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "List the cells and compile the kernels. Needs no GPU.")
    ] = False,
) -> None:
    """Measure and store a run, plot it, and print the verdicts.

    A LIST is values with commas between them, and may hold ranges: 1,2,4-8.
    """
    from policybench.plan.spec import KEYS

    settings = {key: value for key, value in context.params.items() if key in KEYS and value != ()}
    if param:
        settings["params"] = _params(param)
    job = {
        "partition": partition,
        "constraint": constraint,
        "gpu_type": gpu_type,
        "minutes": minutes,
    }
    job = {key: value for key, value in job.items() if value}
    if job and not slurm:
        raise UsageError("--partition, --constraint, --gpu-type and --time need --slurm.")
    if dry_run:
        if resume:
            raise UsageError(
                "--dry-run does not go with --resume. `show RUN` says what is missing."
            )
        raise typer.Exit(_dry_run(spec, settings))

    import policybench
    from policybench.report.console import make_console
    from policybench.report.terminal import print_run

    run = policybench.sweep(
        spec, out=out, device=device or None, resume=resume, slurm=slurm and job, **settings
    )
    print_run(make_console(), run)
    for part in run.runs:
        typer.echo(f"Stored in {part.path}", err=True)
    raise typer.Exit(int((run.cells["status"] == "failed").any()))


def _params(flags: list[str]) -> dict[str, list[str]]:
    params: dict[str, list[str]] = {}
    for flag in flags:
        name, equals, values = flag.partition("=")
        if not equals:
            raise UsageError(f"--param: {flag!r} has no '='. Write, say, fma.iterations=256,1024.")
        params.setdefault(name, []).append(values)
    return params


def _dry_run(spec: Path | None, settings: dict[str, Any]) -> int:
    import pandas as pd

    from policybench.engine.job import compile_all
    from policybench.gpu.interface import MIN_COMPUTE_CAPABILITY
    from policybench.plan.cells import expand
    from policybench.report.labels import SHOWN_AXES
    from policybench.report.views import cell_view
    from policybench.sweeping.request import make_request

    request = make_request(spec, settings)
    plan = request.spec
    cells = pd.DataFrame([cell.row() for cell in expand(plan)])
    view = cell_view(cells, SHOWN_AXES)
    print(view.loc[:, (view != "").any()].to_string(index=False))
    print(
        f"\n{len(cells):,} cells, each under {', '.join(plan.policy)} and a control, "
        f"{plan.replicates} x {plan.rounds} rounds."
    )
    compiled = compile_all(request.backend, request.workloads, expand(plan), MIN_COMPUTE_CAPABILITY)
    errors = dict.fromkeys(outcome for outcome in compiled.values() if isinstance(outcome, str))
    built = sum(not isinstance(outcome, str) for outcome in compiled.values())
    print(f"Compiled {built} of {len(compiled)} builds of {len(plan.kernel)} kernels for sm_90a.")
    for error in errors:
        typer.echo(error, err=True)
    return int(bool(errors))
