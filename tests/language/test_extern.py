"""The user's C++, compiled by NVRTC and spliced into the kernel."""

import re

import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc

SOURCE = r"""
__device__ int collatz_steps(int n) {
    int steps = 0;
    while (n != 1) n = n % 2 ? 3 * n + 1 : n / 2, steps++;
    return steps;
}
template <typename From, typename To> __device__ void split_nibbles(From *packed, To *values, const int count = 8) {
    uint word = *reinterpret_cast<uint *>(packed);
    for (int i = 0; i < count; i++) values[i] = To(float(word >> 4 * i & 15));
}
__device__ void swap(int *x, int *y) { int kept = *x; *x = *y; *y = kept; }
__device__ unsigned upper(unsigned x) { return __umulhi(x, x); }
__device__ bool is_negative(signed char x) { return x < 0; }
__device__ int prime(int n) { static const int PRIMES[] = {2, 3, 5, 7, 11, 13, 17, 19}; return PRIMES[n % 8]; }
"""


def run_with_source(body, **arguments):
    return run("sm_90a", body, before=f"T.import_source({SOURCE!r})", **arguments)


def steps(n):
    return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)


def test_scalars_loops_and_two_calls_in_one_kernel():
    out = zeros(32)
    run_with_source(
        "Out[tx] = T.call_extern('int32', 'collatz_steps', T.call_extern('int32', 'collatz_steps', tx + 2))", Out=out
    )
    same(out, [steps(steps(n + 2)) for n in range(32)])


def test_narrow_arguments_and_results():
    a, out = counting(32, dtype="int8") - np.int8(9), zeros(32)
    run_with_source("Out[tx] = T.call_extern('bool', 'is_negative', A[tx])", A=a, Out=out)
    same(out, a < 0)


def test_a_table_comes_along():
    out = zeros(32)
    run_with_source("Out[tx] = T.call_extern('int32', 'prime', tx)", Out=out)
    same(out, [2, 3, 5, 7, 11, 13, 17, 19] * 4)


def test_a_table_that_only_another_table_names_comes_along():
    source = """
        __device__ int ODD[] = {1, 3}, EVEN[] = {2, 4}, UNUSED[] = {5, 6};
        __device__ int *ROWS[] = {ODD, EVEN};
        __device__ int look_up(int n) { return ROWS[n % 2][n / 2 % 2]; }
    """
    func = build(
        "Out[tx] = T.call_extern('int32', 'look_up', tx)",
        "Out: T.Tensor((32,), T.int32)",
        before=f"T.import_source({source!r})",
    )
    assert re.findall(r"\.global .* (\w+)\[", tilecc.compile(func).get_kernel_source()) == ["ODD", "EVEN", "ROWS"]


def test_local_buffers_stay_in_registers():
    a, out = counting(32, 4, dtype="uint8"), zeros(32, 8, dtype="float16")
    body = """
        packed = T.alloc_local((4,), T.uint8)
        values = T.alloc_local((8,), T.float16)
        T.copy(A[tx, 0], packed)
        T.call_extern("split_nibbles", T.access_ptr(packed, "r"), T.access_ptr(values, "w"), dtype=T.float16)
        T.copy(values, Out[tx, 0])
    """
    assert ".local" not in run_with_source(body, A=a, Out=out).get_kernel_source()
    same(out, np.stack([a & 15, a >> 4], -1).reshape(32, 8))


def test_pointers_into_each_memory():
    a, out = counting(32), zeros(3, 32)
    body = """
        s = T.alloc_shared((32,), T.int32)
        mine = T.alloc_local((2,), T.int32)
        s[tx], mine[0], mine[1] = 100 + tx, 7, 8
        T.call_extern("handle", "swap", T.address_of(A[tx]), T.address_of(s[tx]))
        T.call_extern("handle", "swap", T.address_of(mine[0]), T.address_of(mine[1]))
        Out[0, tx], Out[1, tx], Out[2, tx] = s[tx], mine[0], mine[1]
    """
    run_with_source(body, A=a, Out=out)
    same([a, *out], [np.arange(32) + 100, counting(32), np.full(32, 8), np.full(32, 7)])


def test_a_call_that_does_not_compile_gives_the_compilers_words_at_the_users_line():
    with pytest.raises(tilecc.CompileError, match=r'(?s)snippet\.tile:\d+.*"missing" is undefined'):
        run_with_source("Out[tx] = T.call_extern('int32', 'missing', tx)", Out=zeros(32))


def test_without_nvrtc_only_the_users_own_functions_are_refused(monkeypatch, tmp_path):
    monkeypatch.setenv("TILECC_NVRTC", str(tmp_path / "absent.so"))
    out = zeros(32)
    run_with_source("Out[tx] = T.call_extern('int32', '__clz', tx)", Out=out)
    same(out, [32 - n.bit_length() for n in range(32)])
    with pytest.raises(tilecc.CompileError, match=re.escape("calling the C++ function prime needs NVRTC")):
        run_with_source("Out[tx] = T.call_extern('int32', 'prime', tx)", Out=out)


@pytest.mark.parametrize(
    "flags, wanted",
    [
        (["-O3", "-DSCALE=3"], 3),
        ("-D SCALE=4 -Xcompiler -DSCALE=9", 4),
        (["--define-macro=HALF=3,SCALE='HALF + HALF'"], 6),
        (["-I", "{folder}", "-include", "scale.h", "-include", "tl_templates/cuda/gemm.h"], 7),
    ],
)
def test_the_preprocessors_flags_reach_the_source(tmp_path, flags, wanted):
    (tmp_path / "scale.h").write_text("#define SCALE 7\n")
    source = "#ifndef SCALE\n#define SCALE 1\n#endif\n__device__ int scale() { return SCALE; }"
    func = build(
        "Out[tx] = T.call_extern('int32', 'scale')",
        "Out: T.Tensor((32,), T.int32)",
        before=f"T.import_source({source!r})",
    )
    flags = flags if isinstance(flags, str) else [flag.format(folder=tmp_path) for flag in flags]
    same(tilecc.compile(func, out_idx=0, compile_flags=flags)(), wanted)


def test_an_upper_product_is_kept_from_the_fault_of_ptxas():
    x, y = counting(32, dtype="uint32") << 20, zeros(32, dtype="uint32")
    kernel = run_with_source("Y[tx] = T.call_extern('uint32', 'upper', X[tx])", X=x, Y=y)
    same(y, counting(32) ** 2 << 8)
    assert "mul.hi" not in kernel.get_kernel_source()


@pytest.mark.parametrize("fast_math, division", [(False, "div.rn.f32"), (True, "div.approx.ftz.f32")])
def test_fast_math_reaches_the_source(fast_math, division):
    func = build(
        "Out[tx] = T.call_extern('float32', 'third', tx + 1)",
        "Out: T.Tensor((32,), T.float32)",
        before="T.import_source('__device__ float third(int n) { return 3.0f / n; }')",
    )
    kernel = tilecc.compile(func, out_idx=0, pass_configs={"fast_math": fast_math})
    assert division in kernel.get_kernel_source()
    np.testing.assert_allclose(kernel(), 3 / np.arange(1, 33), rtol=1e-6)
