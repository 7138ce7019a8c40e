"""Assemble PTX into a cubin.

ptxas makes the machine code that nvcc would. nvJitLink needs no toolkit, but treats the PTX as one
unit of many: it then ignores setmaxnreg, and may use twice the registers. So it serves only for
traced builds.
"""

import subprocess
import tempfile
from pathlib import Path

from cuda.core import Program, ProgramOptions

from policybench.gpu.compile import nvcc
from policybench.gpu.compile.build import Build, Capability, architecture, plain
from policybench.gpu.interface import CellFailure
from policybench.workloads.cuda_source import Source

LINKER = "nvJitLink"
_PTXAS = "ptxas"


def identity() -> list[str]:
    return [f"{program} {nvcc.release_of(program)}" for program in nvcc.installed(_PTXAS)]


def assemble(
    source: Source, ptx: str, capability: Capability, most_registers: int | None = None
) -> Build:
    """Assemble with the first ptxas that accepts the PTX, or else with nvJitLink.

    The build's `symbol` is left empty.
    """
    target = architecture(capability)
    flags = [f"-arch={target}"]
    if most_registers:  # without the override, a kernel that states its block size has no limit
        flags += [f"-maxrregcount={most_registers}", "--override-directive-values"]
    for program in nvcc.installed(_PTXAS):
        cubin = _by_ptxas(program, ptx, flags)
        if cubin:
            return Build(cubin, "", f"{_PTXAS} {nvcc.release_of(program)}", ptx=ptx)

    options = ProgramOptions(name=source.path.name, arch=target, max_register_count=most_registers)
    try:
        cubin = bytes(Program(ptx, "ptx", options).compile("cubin").code)
    except Exception as error:  # cuda.core does not export the class of the linker's errors
        why = plain(str(error))
        raise CellFailure("compile", f"{source.path.name} does not assemble: {why}") from None
    return Build(cubin, "", LINKER, ptx=ptx)


def _by_ptxas(program: str, ptx: str, flags: list[str]) -> bytes | None:
    with tempfile.TemporaryDirectory() as folder:
        given = Path(folder, "unit.ptx")
        made = Path(folder, "unit.cubin")
        given.write_text(ptx, "utf-8")
        command = [program, *flags, str(given), "-o", str(made)]
        try:
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            return made.read_bytes()
        except (OSError, subprocess.CalledProcessError):
            return None
