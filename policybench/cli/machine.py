"""`policybench kernels` and `policybench doctor`: what this installation can do."""

import typer

from policybench.errors import NoGpuError


def kernels() -> None:
    """List the built-in kernels and their parameters."""
    from policybench.workloads.builtin import BUILT_IN

    width = max(map(len, BUILT_IN))
    for name, workload in BUILT_IN.items():
        print(f"{name:{width}}  {workload.summary}")
        for key, p in workload.parameters.items():
            print(f"{'':{width}}    {key}={p.default}: {p.meaning} ({p.low} to {p.high})")


def doctor() -> None:
    """Check the driver, the packages and the GPUs, and try a launch on each."""
    from policybench.api.doctor import try_gpu
    from policybench.gpu.environment import WITHOUT_A_GPU, examine
    from policybench.programs.doctor import watch_findings

    findings, gpus = examine()
    if all(finding.ok for finding in findings):
        findings += [try_gpu(gpu) for gpu in gpus if gpu.has_clusters]
    for finding in findings:
        print(f"{'ok' if finding.ok else 'PROBLEM':8} {finding.subject}: {finding.detail}")
    for finding in watch_findings(gpus):  # a sweep works without these
        print(f"{'ok' if finding.ok else 'MISSING':8} {finding.subject}: {finding.detail}")
    if not all(finding.ok for finding in findings):
        typer.echo(WITHOUT_A_GPU, err=True)
        raise typer.Exit(NoGpuError.exit_status)
