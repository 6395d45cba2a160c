"""Sums of the upper halves of products, from which ptxas drops terms if they are written with mul.hi."""

import numpy as np
import pytest

import tilecc.language as T
from harness import blank, run, same

GUARDED = "mov.b32 $0, $1; // no mul.hi.u32 yet\nhere: @!$2 mad.hi.?32 $0, $0,\n$1, 7;"


def letter(x):
    return "u" if x.dtype == T.uint32 else "s"


TERMS = {
    "quotient": (lambda x: (x & 0xFFFF) // 3, lambda x: (x & 0xFFFF) // 3),
    "mulhi": (lambda x: T.mulhi(x, x ^ 0x7654321), lambda x: x * (x ^ 0x7654321) >> 32),
    "asm": (lambda x: T.asm(x.dtype, f"mul.hi.{letter(x)}32 $0, $1, 1234567", x), lambda x: x * 1234567 >> 32),
    "guarded asm": (
        lambda x: T.asm(x.dtype, GUARDED.replace("?", letter(x)), x, x % 2 == 0, pure=True),
        lambda x: (x * x >> 32) + 7 if x % 2 else x,
    ),
}


@pytest.mark.parametrize("term", TERMS)
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_a_loop_adds_the_same_upper_half_every_time(term, dtype):
    staged, exact = TERMS[term]

    @T.prim_func
    def main(A: T.Tensor((32,), dtype), Out: T.Tensor((32,), T.uint32), trips: T.int32):
        with T.Kernel(1, threads=32):
            thread = T.get_thread_binding()
            x, total = A[thread], T.alloc_var(T.uint32)
            total = T.uint32(thread)
            for _ in T.unroll(5):
                total += T.uint32(staged(x))
            for _ in T.serial(trips):
                total += T.uint32(staged(x))
            Out[thread] = total

    a, out = (np.arange(32) * 0x9E3779B9).astype(dtype), blank(32, dtype="uint32")
    ptx = run(main, a, out, 23).get_kernel_source()
    same(out, np.array([(i + 28 * exact(int(x))) % 2**32 for i, x in enumerate(a)], np.uint32))
    assert "mul.hi" not in ptx and "mad.hi" not in ptx
