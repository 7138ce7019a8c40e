"""Ask the compiler how it lays a struct out.

A table is added after the user's source. It has a row for each probe, and is read from the cubin.
"""

import struct
from typing import Any

from policybench.gpu.compile.cubin import Cubin
from policybench.workloads.arrays import dtype_of_c_type
from policybench.workloads.cuda_source import Place, Slot, Source

PREFIX = "policybench_"
_TABLE = f"{PREFIX}layout"
_KINDS: tuple[Any, ...] = ("other", "pointer", "float", "integer", "empty")
_C_TYPES = (
    *("bool", "signed char", "float", "double", "__half", "__nv_bfloat16"),
    *(
        s + name
        for s in ("", "unsigned ")
        for name in ("char", "short", "int", "long", "long long")
    ),
)
_DTYPES = None, *map(dtype_of_c_type, _C_TYPES)

# Without <type_traits>, which NVRTC lacks.
_HELPERS = """
#line 1 "<constants and structs>"
#ifdef __CUDACC_RTC__
#define POLICYBENCH_OFFSET(T, member) (long long)__INTADDR__(&((T*)0)->member)
#else
#define POLICYBENCH_OFFSET __builtin_offsetof
#endif
struct __half;
struct __nv_bfloat16;
namespace policybench_probe {
struct Row { long long offset, size, alignment, kind, dtype; };
template <class T> struct Whole { T whole; };

template <int N, class F> struct Parameter { using Type = char; };
template <class A, class... R> struct Parameter<0, void (*)(A, R...)> { using Type = A; };
template <int N, class A, class... R>
struct Parameter<N, void (*)(A, R...)> : Parameter<N - 1, void (*)(R...)> {};

template <class T> struct Kind { static constexpr int value = __is_empty(T) ? 4 : 0; };
template <class T> struct Kind<const T> : Kind<T> {};
template <class T, decltype(sizeof 0) N> struct Kind<T[N]> : Kind<T> {};
template <class T, decltype(sizeof 0) N> struct Kind<const T[N]> : Kind<T> {};
template <class T> struct Kind<T&> : Kind<T> {};
template <class T> struct Kind<T*> { static constexpr int value = 1; };
template <class T> struct Kind<T* __restrict__> : Kind<T*> {};
template <> struct Kind<float> { static constexpr int value = 2; };
template <> struct Kind<double> : Kind<float> {};
template <> struct Kind<int> { static constexpr int value = 3; };
template <> struct Kind<unsigned> : Kind<int> {};
template <> struct Kind<long> : Kind<int> {};
template <> struct Kind<unsigned long> : Kind<int> {};
template <> struct Kind<long long> : Kind<int> {};
template <> struct Kind<unsigned long long> : Kind<int> {};

template <class T> struct Type { static constexpr int value = 0; };
template <class T> struct Type<const T> : Type<T> {};
template <class T, decltype(sizeof 0) N> struct Type<T[N]> : Type<T> {};
template <class T, decltype(sizeof 0) N> struct Type<const T[N]> : Type<T> {};
template <class T> struct Type<T&> : Type<T> {};
template <class T> struct Type<T*> : Type<T> {};
template <class T> struct Type<T* __restrict__> : Type<T> {};
""" + "".join(
    f"template <> struct Type<{name}> {{ static constexpr int value = {number}; }};\n"
    for number, name in enumerate(_C_TYPES, 1)
)
# The first form of a pair drops out if the member does not exist.
_PROBE = """
template <class T, class M = decltype(((T*)0)->whole{path}),
          class = decltype(&((T*)0)->whole{path})>
__host__ __device__ constexpr Row row{number}(int) {{
  return {{POLICYBENCH_OFFSET(T, whole{path}), sizeof(M),
          __alignof__(((T*)0)->whole{path}), Kind<M>::value, Type<M>::value}};
}}
template <class T> __host__ __device__ constexpr Row row{number}(long) {{ return {{-1}}; }}
"""


def code(source: Source) -> str:
    if not source.probes:
        return ""
    functions = []
    rows = []
    for number, (owner, path) in enumerate(source.probes):
        whole = (
            f"decltype({owner})"
            if isinstance(owner, str)
            else f"policybench_probe::Parameter<{owner}, decltype(&{source.entry})>::Type"
        )
        functions.append(_PROBE.format(number=number, path=path))
        rows.append(f"policybench_probe::row{number}<policybench_probe::Whole<{whole}>>(0),\n")
    table = f"__device__ policybench_probe::Row {_TABLE}[] = {{\n{''.join(rows)}}};\n"
    return f"\n{_HELPERS}{''.join(functions)}}}\n{table}"


def answers(source: Source, cubin: Cubin) -> dict[Place, Slot]:
    if source.is_prebuilt or not source.probes:
        return {}
    rows = struct.iter_unpack("<5q", cubin.initial_value(_TABLE))
    return {
        place: Slot(offset, size, alignment, _KINDS[kind], _DTYPES[dtype])
        for place, (offset, size, alignment, kind, dtype) in zip(source.probes, rows, strict=True)
        if offset >= 0
    }
