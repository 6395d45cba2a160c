"""A kernel assumes only what its code uses, and its variants can be made ahead."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, same
from launch_kernels import add, aligned


def last_to_last():
    m, n = T.dynamic("m, n")

    @T.prim_func
    def copy_last(X: T.Tensor((m,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(1, threads=1):
            Y[n - 1] = X[m - 1]

    return copy_last


def test_sizes_and_addresses_that_change_no_instruction_make_no_variant():
    kernel = tilecc.compile(last_to_last())
    for size in range(1, 40):
        x, y = distinct(size + 3)[size % 4 :][:size], blank(size * 3 % 37 + 1)
        kernel(x, y)
        assert y[-1] == x[-1]
    assert len(kernel.variants) == 1


def test_a_grid_is_not_simplified_by_an_assumption_that_was_dropped():
    n = T.dynamic("n")

    @T.prim_func
    def count_blocks(X: T.Tensor((n,), "float32"), Count: T.Tensor((1,), "int32")):
        with T.Kernel(T.ceildiv(n, 32), threads=1):
            T.atomic_add(Count[0], T.cast(X[0], "int32"))

    kernel = tilecc.compile(count_blocks, out_idx=1)
    assert [kernel(np.ones(size, np.float32))[0] for size in (64, 65, 80, 32)] == [2, 3, 3, 1]
    assert len(kernel.variants) == 1


def test_precompiling_covers_the_launches_that_it_is_asked_to(monkeypatch, tmp_path):
    monkeypatch.setenv("TILECC_PTXAS", "")
    kernel = tilecc.compile(add()).precompile().precompile(sizes={"N": 64}, alignments={"A": 4}, overlapping=True)
    made = kernel.variants
    assert len(made) == len(set(made)) > 2
    monkeypatch.setenv("TILECC_KEEP_PTX", str(tmp_path))  # it receives whatever is compiled
    for columns in (1, 2, 4, 8, 16, 32):
        a, c = aligned(distinct(3, columns)), aligned(blank(3, columns))
        kernel(a, a, c)
        same(c, 2 * a)
    a, b = aligned(distinct(129))[1:].reshape(2, 64), aligned(distinct(2, 64))
    want = a + b
    kernel(a, b, b)
    same(b, want)
    assert kernel.variants == made and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "request_, says",
    [
        ({"sizes": {"K": 3}}, "no run-time size named K"),
        ({"alignments": {"N": 4}}, "no tensor named N"),
        ({"alignments": {"A": 2}}, "the alignment in bytes of A cannot be 2"),
        ({"sizes": {"N": -1}}, "the value of N cannot be -1"),
    ],
)
def test_precompiling_refuses_what_no_launch_could_have(request_, says):
    with pytest.raises(ValueError, match=says):
        tilecc.compile(add()).precompile(**request_)


def test_the_report_covers_each_variant(monkeypatch):
    monkeypatch.setenv("TILECC_PTXAS", "")
    kernel = tilecc.compile(add())
    alone = kernel.explain()
    kernel.precompile(sizes={"N": 7})
    assert kernel.explain() == alone + kernel.explain(1)
    assert kernel.explain(1).startswith("\nvariant 1, for launches in which\n  N is no multiple of 2\n")
    assert kernel.plan_of(0) == kernel.plan
    for report in (kernel.explain, kernel.explain_html, kernel.plan_of):
        assert report(1)
        with pytest.raises(ValueError, match="has no variant 2"):
            report(2)
