"""`policybench tune`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from policybench.cli import options
from policybench.cli.options import Value, Values, option, pairs, switch, with_axis_flags
from policybench.cli.sweep import print_run, spec_settings
from policybench.errors import UsageError


@with_axis_flags(after="baseline")
def tune(
    context: typer.Context,
    spec: Annotated[
        Path | None, typer.Argument(metavar="[SPEC.toml]", help="As for sweep; flags override it.")
    ] = None,
    present: Annotated[
        Values,
        option("--present", "NAME=VALUE,...", "Your launch now, such as cluster_size=4,grid=66."),
    ] = None,
    tunable: Annotated[
        Values, option("--tunable", "LIST", "The kernel's parameters that tune may choose.")
    ] = None,
    budget: Annotated[
        Value, option("--budget", "SECONDS", "Shorten the search to finish in this time.")
    ] = None,
    worst_case: Annotated[
        bool, switch("--worst-case", "Also find one launch for all the conditions.")
    ] = False,
    most_leaves: Annotated[
        Value, option("--most-leaves", "N", "The most launches in a heuristic. [default: 12]")
    ] = None,
    preset: Annotated[
        Value, option("--preset", "NAME", "Search the axes of this sweep preset.")
    ] = None,
    kernel: options.Kernels = None,
    target: Annotated[
        Value, option("--target", "FILE.py:FN", "Tune the function that FN returns.")
    ] = None,
    param: options.Params = None,
    sizes: options.Sizes = None,
    where: options.Where = None,
    policy: options.Policies = None,
    baseline: Annotated[
        Value,
        option(
            "--baseline",
            "POLICY",
            "The policy to compare with. [default: DEFAULT; for a target, UNSET]",
        ),
    ] = None,
    replicates: Annotated[
        Value, option("--replicates", "N", "How many processes confirm the finalists. [default: 5]")
    ] = None,
    rounds: Annotated[
        Value, option("--rounds", "N", "Rounds in each replicate. [default: 32]")
    ] = None,
    max_rounds: Annotated[
        Value,
        option(
            "--max-rounds", "N", "The most rounds for noisy finalists. [default: 256, or --rounds]"
        ),
    ] = None,
    seed: options.Seed = None,
    threshold: options.Threshold = None,
    timeout: Annotated[
        Value,
        option("--timeout", "SECONDS", "The time limit for one turn of one launch. [default: 60]"),
    ] = None,
    device: options.Devices = None,
    out: options.Out = None,
    resume: options.Resume = None,
    dry_run: Annotated[
        bool, switch("--dry-run", "List the launches and compile the kernels. Needs no GPU.")
    ] = False,
    arch: Annotated[
        Value,
        option("--arch", "sm_NN", "With --dry-run: the GPU to compile for. [default: sm_90a]"),
    ] = None,
    **axes: Values,
) -> None:
    """Search for the best launch of a kernel or function, confirm it, and print its code.

    A LIST is values with commas between them, and may hold ranges: 1,2,4-8.
    """
    import policybench

    between_settings = re.compile(r"[,\s]+(?=[\w-]+=(?!=))")
    settings = [each for flag in present or () for each in between_settings.split(flag)]
    launch = {name: last for name, (*_, last) in pairs("--present", settings, "grid=66").items()}
    given = spec_settings(context, param)
    given |= {"present": launch or None, "tunable": tunable or None}
    given |= {"budget": budget, "worst_case": worst_case or None, "most_leaves": most_leaves}
    if (arch and not dry_run) or (dry_run and resume):
        raise UsageError("--arch needs --dry-run, which cannot be used with --resume.")
    if dry_run:
        from policybench.cli.dry_run import capability_of, print_plan
        from policybench.measuring.planning import with_declared_shapes
        from policybench.tuning import candidates
        from policybench.tuning.request import tuning_request
        from policybench.tuning.sampling import planner

        request = with_declared_shapes(tuning_request(spec, given), capability_of(arch))
        planned = planner.planned if request.tuning.samples_sizes else candidates.planned
        raise typer.Exit(print_plan(request, planned, arch, request.tuning.samples_sizes))
    print_run(policybench.tune(spec, out=out, device=device or None, resume=resume, **given))
