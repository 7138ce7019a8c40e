"""The words that a report uses, for a reader who has nothing else."""

TERMS = {
    "policy": "How the GPU places a launch's thread-block clusters on its SMs: DEFAULT, SPREAD or "
    "LOAD_BALANCING. It is one launch attribute, and does not change the kernel's results.",
    "cell": "One kernel at one launch shape, under one set of conditions, on one GPU.",
    "shape": "A launch's grid, block, cluster and shared memory.",
    "wave": "As many blocks as fit on the GPU at once. A grid that is given in waves has that many "
    "times SMs x blocks per SM. It can need one more wave, if clusters leave some SMs unused.",
    "ratio": "One time over another, so that under 1 is faster.",
    "verdict": "Faster or slower if the ratio's whole 95% interval is beyond the threshold, "
    "same if it is all within it, and otherwise unclear.",
    "baseline": "The policy that the others are compared with. UNSET is a launch that names none.",
    "control": "The baseline, timed again as if it were another policy. It should be the same.",
    "neighbour": "Another kernel that holds some SMs. With idle:16 it holds 16 and waits, and with "
    "memory:16 it also streams memory.",
    "partition": "A part of the GPU, such as 64 SMs, in which a kernel is made to run.",
    "candidate": "One launch shape under one policy. The best few, the finalists, are retimed.",
    "present launch": "The launch as the code makes it now.",
    "policy table": "A file of rules, each of which gives some launches of one kernel a policy.",
    "working time": "The time for which the GPU runs the program, without its waits for the host.",
    "version": "The code as it was, which is the base, or as it is now.",
    "series": "One problem size under one policy, launched as each version launches it.",
    "heuristic": "A function from the problem size to the launch.",
    "band": "Neighbouring grids of one kernel, which are judged together.",
}
