"""Products whose operands are swapped, computed in registers, or dequantised."""

import re

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, product, run, same, small


def dequantizing(m, n, threads, dtype="float16", k_first=False, read_again=False):
    """A on the left, and weights that are written to shared memory, with scales read in place."""

    @T.prim_func
    def main(
        A: T.Tensor((m, 128), dtype),
        W: T.Tensor((n, 64), "uint8"),
        S: T.Tensor((2, n), dtype),
        C: T.Tensor((m, n), "float32"),
    ):
        with T.Kernel(1, threads=threads):
            a, w = T.alloc_shared((m, 64), dtype), T.alloc_shared((n, 32), "uint8")
            d, c = T.alloc_shared((64, n) if k_first else (n, 64), dtype), T.alloc_fragment((m, n), "float32")
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(A[0, k * 64], a)
                T.copy(W[0, k * 32], w)
                for i, j in T.Parallel(n, 64):
                    d[(j, i) if k_first else (i, j)] = (T.cast(w[i, j // 2] >> j % 2 * 4 & 15, dtype) - 8) * S[k, i]
                T.gemm(a, d, c, transpose_B=not k_first)
                if read_again:
                    T.gemm(a, d, c, transpose_B=not k_first)
            T.copy(c, C)

    return main


def check_dequantizing(m, n, threads, target, dtype="float16", **how):
    a, scales, c = small(m, 128, dtype=dtype), small(2, n, dtype=dtype), blank(m, n)
    w = np.random.default_rng(0).integers(0, 256, (n, 64), np.uint8)
    kernel = run(dequantizing(m, n, threads, dtype, **how), a, w, scales, c, target=target)
    weights = (np.stack([w & 15, w >> 4], -1).reshape(n, 128) - 8.0) * scales.T.repeat(64, 1).astype(np.float64)
    same(c, product(a, weights.T) * (2 if how.get("read_again") else 1))
    return kernel


@pytest.mark.parametrize(
    ("m", "n", "threads", "target", "dtype", "k_first"),
    [
        (16, 64, 128, "sm_90a", "float16", False),
        (64, 128, 256, "sm_90a", "bfloat16", True),
        (5, 64, 128, "sm_80", "float16", False),
    ],
)
def test_weights_that_are_only_multiplied_stay_in_registers(m, n, threads, target, dtype, k_first):
    kernel = check_dequantizing(m, n, threads, target, dtype, k_first=k_first)
    assert "`d` is computed only for this product" in kernel.explain()
    assert "operands are swapped" in kernel.explain()
    ptx = kernel.get_kernel_source()
    assert "ld.global" not in ptx
    assert not re.search(r"cvt\.rn\.b?f16(x2)?\.|bfe\.", ptx)


def test_an_operand_is_refilled_as_a_pass_begins_without_serialising_the_products():
    """`run` fails on that remark of ptxas."""

    @T.prim_func
    def main(A: T.Tensor((16, 128), "float16"), W: T.Tensor((64, 1024), "uint8"), C: T.Tensor((64, 16), "float32")):
        with T.Kernel(1):
            a, w = T.alloc_shared((16, 128), "float16"), T.alloc_shared((64, 64), "uint8")
            d, c = T.alloc_fragment((64, 128), "float16"), T.alloc_fragment((64, 16), "float32")
            T.clear(c)
            T.copy(A, a)
            for k in T.Pipelined(16, num_stages=8):
                T.copy(W[0, k * 64], w)
                for i, j in T.Parallel(64, 128):
                    d[i, j] = T.cast(w[i, j // 2] >> j % 2 * 4 & 15, "float16")
                T.gemm(d, a, c, transpose_B=True)
            T.copy(c, C)

    a, w, c = small(16, 128), np.random.default_rng(0).integers(0, 256, (64, 1024), np.uint8), blank(64, 16)
    assert "wgmma.wait_group.sync.aligned 1" in run(main, a.astype(np.float16), w, c).get_kernel_source()
    same(c, product(np.stack([w & 15, w >> 4], -1).reshape(64, -1), np.tile(a, 16).T))


def test_a_tile_with_another_reader_stays_in_shared_memory():
    assert "stays in registers" not in check_dequantizing(64, 64, 128, "sm_90a", read_again=True).explain()


def test_few_rows_become_the_columns_of_a_wgmma_in_all_the_products_of_an_expression():
    @T.prim_func
    def main(X: T.Tensor((8, 32), "float16"), W: T.Tensor((2, 32, 64), "float16"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(1):
            x, w = T.alloc_shared((8, 32), "float16"), T.alloc_shared((2, 32, 64), "float16")
            gate, up = T.alloc_fragment((8, 64), "float32"), T.alloc_fragment((8, 64), "float32")
            total = T.alloc_fragment((8,), "float32")
            T.copy(X, x)
            T.copy(W, w)
            T.gemm(x, w[0, :, :], gate, clear_accum=True)
            T.gemm(x, w[1, :, :], up, clear_accum=True)
            for i, j in T.Parallel(8, 64):
                up[i, j] *= gate[i, j]
            T.reduce_sum(up, total, dim=1)
            T.copy(total, Y)

    x, w, y = small(8, 32, dtype="float16"), small(2, 32, 64, dtype="float16"), blank(8)
    report = run(main, x, w, y).explain()
    same(y, (product(x, w[0]) * product(x, w[1])).sum(1))
    assert report.count("wgmma m64n8k16") == 2
    assert "goes through shared memory" not in report


@pytest.mark.parametrize(("rows", "transposed"), [(64, False), (64, True), (16, False)])
def test_one_products_result_feeds_the_next(rows, transposed):
    """It skips shared memory if its rows stay rows, and is never swapped away from the layout that the next wants."""

    @T.prim_func
    def main(Q: T.Tensor((rows, 64), "float16"), K: T.Tensor((64, 64), "float16"), Y: T.Tensor((rows, 64), "float32")):
        with T.Kernel(1):
            q, k = T.alloc_shared((rows, 64), "float16"), T.alloc_shared((64, 64), "float16")
            p = (T.alloc_shared if rows == 64 else T.alloc_fragment)((rows, 64), "float16")
            s, y = T.alloc_fragment((rows, 64), "float32"), T.alloc_fragment((rows, 64), "float32")
            T.copy(Q, q)
            T.copy(K, k)
            T.gemm(q, k, s, clear_accum=True)
            T.copy(s, p)
            T.gemm(p, k, y, transpose_A=transposed, clear_accum=True)
            T.copy(y, Y)

    q, k, y = small(rows, 64, dtype="float16"), small(64, 64, dtype="float16"), blank(rows, 64)
    report = run(main, q, k, y).explain()
    same(y, product(product(q, k).T if transposed else product(q, k), k))
    assert ("stays in registers" in report) == (rows == 64 and not transposed)
    assert "swapped" not in report


@pytest.mark.parametrize(("target", "adds"), [("sm_90a", False), ("sm_90a", True), ("sm_80", False)])
def test_a_result_that_is_stored_transposed_leaves_in_whole_rows(target, adds):
    @T.prim_func
    def main(W: T.Tensor((64, 32), "float16"), X: T.Tensor((96, 32), "float16"), Y: T.Tensor((90, 72), "float16")):
        with T.Kernel(1):
            w, x = T.alloc_shared((64, 32), "float16"), T.alloc_shared((96, 32), "float16")
            y = T.alloc_fragment((64, 96), "float32")
            T.copy(W, w)
            T.copy(X, x)
            T.gemm(w, x, y, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(64, 96):
                if not adds:
                    Y[j, 8 + i] = y[i, j] + i
                else:
                    T.atomic_add(Y[j, 8 + i], y[i, j] + i)

    w, x, y = small(64, 32, dtype="float16"), small(96, 32, dtype="float16"), np.zeros((90, 72), np.float16)
    assert "leaves through shared memory" in run(main, w, x, y, target=target).explain()
    same(y, np.pad(product(x[:90], w.T) + np.arange(64), ((0, 0), (8, 0))))


def test_a_tensor_that_the_loop_writes_is_not_loaded_ahead():
    @T.prim_func
    def main(X: T.Tensor((96, 32), "float32"), S: T.Tensor((4, 32), "float32")):
        with T.Kernel(1):
            x, y = T.alloc_shared((32, 32), "float32"), T.alloc_fragment((32, 32), "float32")
            total = T.alloc_fragment((32,), "float32")
            for k in T.Pipelined(3, num_stages=2):
                T.copy(X[k * 32, 0], x)
                for i, j in T.Parallel(32, 32):
                    y[i, j] = x[i, j] + S[k, j]
                T.reduce_max(y, total, dim=0)
                T.copy(total, S[k + 1, :])
                T.sync_threads()

    x, s = small(96, 32), small(4, 32)
    want = s[0] + x.reshape(3, 32, 32).max(1).cumsum(0)
    assert "loaded ahead" not in run(main, x, s).explain()
    same(s[1:], want)


def test_repacked_weights_load_as_whole_vectors(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    from quantized_gemm import quantized_gemm

    ptx = tilecc.compile(
        quantized_gemm(128, 256, 4), target="sm_90a", pass_configs={"disable_overlap": True}
    ).get_kernel_source()
    assert sorted(re.findall(r"ld\.shared\.(\S+)|ldmatrix", ptx)) == ["u16"] * 4 + ["v4.b32"] * 6  # two for the result
    assert ptx.count("lop3") == 64
    assert "prmt" not in ptx


def streaming(rows, k):
    m = T.dynamic("m")

    @T.prim_func
    def main(A: T.Tensor((m, k), "float16"), W: T.Tensor((8192, k // 2), "uint8"), C: T.Tensor((m, 8192), "float32")):
        with T.Kernel(64, T.ceildiv(m, rows), threads=256) as (x, y):
            a, w = T.alloc_shared((rows, 128), "float16"), T.alloc_shared((128, 64), "uint8")
            d, c = T.alloc_fragment((128, 128), "float16"), T.alloc_fragment((rows, 128), "float32")
            T.clear(c)
            for step in T.Pipelined(k // 128, num_stages=3):
                T.copy(A[y * rows, step * 128], a)
                T.copy(W[x * 128, step * 64], w)
                for i, j in T.Parallel(128, 128):
                    d[i, j] = (T.cast(w[i, j // 2] >> j % 2 * 4 & 15, "float16") - 8) * T.float16(0.3)
                T.gemm(a, d, c, transpose_B=True)
            T.copy(c, C[y * rows, x * 128])

    return tilecc.compile(main, target="sm_90a").explain()


def test_a_product_of_few_rows_gets_more_stages_and_one_barrier_for_each():
    report = streaming(16, 4096)
    assert "stages instead of 3" in report and report.count("_full:") == 1
    assert "multicasting" not in report


def test_panels_are_low_where_the_columns_tiles_are_small():
    assert "panels 4 rows high" in streaming(256, 4096)
