"""A user's kernel with probes added to its PTX, so that it is traced like a built-in one.

The kernel gains a last parameter, through which each block reports its SM, start and end. The
probes add no barrier, as threads may leave early, and hold no register while the kernel works.
"""

import re
from dataclasses import replace

from policybench.gpu.compile import assembler
from policybench.gpu.compile.build import Build, Capability
from policybench.gpu.compile.cubin import Cubin
from policybench.gpu.interface import CellFailure
from policybench.workloads.cuda_source import Source

_RECORDS, _LEAVE = "policybench_records", "$policybench_leave"
_REGISTER_GRANULE = 8
_STRING_OR_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
# Of a kernel or a function, up to the next. A declaration has a semicolon before any brace.
_DEFINITION = re.compile(
    r"\.(?:entry|func)\s*(?:\([^)]*\))?\s*([\w$]+)(?:\.pragma[^;]*;|[^;{])*\{"
    r".*?(?=\.(?:entry|func)\b|\Z)",
    re.DOTALL,
)

# The records go cluster by cluster, whatever the shapes of the grid and the cluster.
_PROBE = f"""
{{{{
.reg .pred %pb_acts;
.reg .b32 %pb_a, %pb_b;
.reg .b64 %pb_at, %pb_wide;
{{choose}}
mov.u32 %pb_a, %clusterid.z;  mov.u32 %pb_b, %nclusterid.y;  mul.lo.u32 %pb_a, %pb_a, %pb_b;
mov.u32 %pb_b, %clusterid.y;  add.u32 %pb_a, %pb_a, %pb_b;
mov.u32 %pb_b, %nclusterid.x;  mul.lo.u32 %pb_a, %pb_a, %pb_b;
mov.u32 %pb_b, %clusterid.x;  add.u32 %pb_a, %pb_a, %pb_b;
mov.u32 %pb_b, %cluster_nctarank;  mul.lo.u32 %pb_a, %pb_a, %pb_b;
mov.u32 %pb_b, %cluster_ctarank;  add.u32 %pb_a, %pb_a, %pb_b;
ld.param.u64 %pb_at, [{_RECORDS}];
cvta.to.global.u64 %pb_at, %pb_at;
mad.wide.u32 %pb_at, %pb_a, 24, %pb_at;
mov.u64 %pb_wide, %globaltimer;
{{write}}
}}}}
"""
_ON_ENTRY = _PROBE.format(
    choose="""mov.u32 %pb_a, %tid.x;  mov.u32 %pb_b, %tid.y;  or.b32 %pb_a, %pb_a, %pb_b;
mov.u32 %pb_b, %tid.z;  or.b32 %pb_a, %pb_a, %pb_b;  setp.eq.u32 %pb_acts, %pb_a, 0;""",
    write="""@%pb_acts st.global.u64 [%pb_at+8], %pb_wide;
@%pb_acts red.global.max.u64 [%pb_at+16], %pb_wide;
mov.u32 %pb_a, %smid;  cvt.u64.u32 %pb_wide, %pb_a;
@%pb_acts st.global.u64 [%pb_at], %pb_wide;""",
)
# The lowest active lane of a warp writes the end time, and the latest time is kept.
_ON_LEAVING = _PROBE.format(
    choose="""activemask.b32 %pb_a;  mov.u32 %pb_b, %lanemask_lt;  and.b32 %pb_a, %pb_a, %pb_b;
setp.eq.u32 %pb_acts, %pb_a, 0;""",
    write="@%pb_acts red.global.max.u64 [%pb_at+16], %pb_wide;",
)


def has_instruction(build: Build, text: str) -> bool:
    """Whether the kernel or a function that it calls has it. The rest of its PTX does not count."""
    if text not in build.ptx:
        return False
    bodies = {found[1]: found[0] for found in _DEFINITION.finditer(_without_comments(build.ptx))}
    reached = [build.symbol]
    for name in reached:
        words = set(re.findall(r"[\w$]+", bodies.get(name, "")))
        reached += (words & set(bodies)) - set(reached)
    return any(text in bodies.get(name, "") for name in reached)


def why_untraceable(build: Build) -> str:
    if not has_instruction(build, "clusterlaunchcontrol.try_cancel"):
        return ""
    return "Its blocks cancel others, which leave no trace. So it is timed, but not traced."


def traced(timed: Build, source: Source, capability: Capability) -> Build:
    """The traced build. It gets no more registers than the timed one, so as many blocks fit."""
    if not timed.ptx:
        raise CellFailure("compile", f"{source.path.name} holds no PTX to add probes to")
    if why_untraceable(timed):
        raise CellFailure("compile", why_untraceable(timed))
    used = Cubin(timed.cubin).registers(timed.symbol)
    most = max(24, used + -used % _REGISTER_GRANULE) if used else None
    # With setmaxnreg, warps wait for ever if the block starts with too few. A limit would also
    # put a setmaxnreg into force that the timed build ignores.
    uses_setmaxnreg = _uses_setmaxnreg(timed.ptx, timed.symbol)
    ptx = with_probes(timed.ptx, timed.symbol)
    build = assembler.assemble(source, ptx, capability, None if uses_setmaxnreg else most)
    if uses_setmaxnreg and (
        build.compiler == assembler.LINKER or Cubin(build.cubin).registers(timed.symbol) != used
    ):
        raise CellFailure("compile", f"with probes, {source.entry} would not keep its registers")
    return replace(timed, cubin=build.cubin, ptx="", warnings="")


def with_probes(ptx: str, symbol: str) -> str:
    text = _for_clusters(_without_comments(ptx))

    def with_records(head: re.Match[str]) -> str:
        template_head = (head[1] or "").strip()
        comma = "," if template_head else ""
        return f".entry {symbol}({template_head}{comma} .param .u64 {_RECORDS})"

    text = re.sub(rf"\.entry\s+{re.escape(symbol)}(?![\w$])\s*(?:\(([^)]*)\))?", with_records, text)
    # A declaration ends in a semicolon, and the definition goes on to a brace.
    head = re.search(rf'{_RECORDS}\)(?:\.pragma\s*"[^"]*"\s*;|[^;{{])*\{{', text)
    if not head:
        raise CellFailure("compile", f"the PTX does not define {symbol}")
    end = _closing_brace(text, head.end())
    body = re.sub(
        r"(?<![\w$%.])(?:ret|exit)(?:\.uni)?\s*;", f"bra {_LEAVE};", text[head.end() : end]
    )
    return f"{text[: head.end()]}{_ON_ENTRY}{body}\n{_LEAVE}:{_ON_LEAVING}ret;\n{text[end:]}"


def _uses_setmaxnreg(ptx: str, symbol: str) -> bool:
    """Whether there is a setmaxnreg in the kernel, or in a function that it might call."""
    other_kernel = re.compile(rf"\.entry\s+(?!{re.escape(symbol)}(?![\w$]))[\w$]")
    parts = re.split(r"(?=\.(?:entry|func)\b)", _without_comments(ptx))
    return any("setmaxnreg." in part and not other_kernel.match(part) for part in parts)


def _without_comments(ptx: str) -> str:
    return _STRING_OR_COMMENT.sub(lambda found: found[1] or " ", ptx)


def _for_clusters(ptx: str) -> str:
    """Raise old PTX to version 7.8 and sm_90, which have the registers that the probes read."""
    ptx = re.sub(r"(\.version\s+)(?:[1-6]\.\d|7\.[0-7])\b", r"\g<1>7.8", ptx, count=1)
    return re.sub(r"(\.target\s+sm_)[1-8]\d\b", r"\g<1>90", ptx, count=1)


def _closing_brace(text: str, start: int) -> int:
    depth = 1
    for mark in re.compile(r'"[^"\n]*"|[{}]').finditer(text, start):
        depth += (mark[0] == "{") - (mark[0] == "}")
        if not depth:
            return mark.start()
    raise CellFailure("compile", "the PTX is cut short")
