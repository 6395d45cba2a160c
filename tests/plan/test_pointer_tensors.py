"""The address of a tensor from a pointer, and its shape or a view's, may differ by iteration, thread or block."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import UNTOUCHED, blank, decisions, distinct, product, run, same, small
from tilecc.reference import evaluate

Square, Order = T.Tensor((64, 64), "float32"), T.Tensor((64,), "int32")
ORDER = np.random.default_rng(0).permutation(64).astype(np.int32)


def start_of(tensor):
    return T.cast(T.address_of(tensor[0, 0]), "uint64") // 16 * 16


def row_at(start, row, shape, dtype="float32"):
    return T.make_tensor(start + T.cast(row, "uint64") * (256 if dtype == "float32" else 128), shape, dtype)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("by", ["counter", "table", "length"])
def test_a_load_that_is_issued_early_reads_its_own_iteration_s_tensor(by, target):
    @T.prim_func
    def kernel(A: Square, Rows: Order, C: T.Tensor((16, 64), "float32")):
        with T.Kernel(1, threads=128):
            s, f = T.alloc_shared((16, 64), "float32"), T.alloc_fragment((16, 64), "float32")
            start = start_of(A)
            T.clear(f)
            for k in T.Pipelined(4, num_stages=3):
                first = Rows[k] % 48 if by == "table" else k * 16
                T.copy(row_at(start, first, (Rows[k] % 16 if by == "length" else 16, 64))[0, 0], s)
                for i, j in T.Parallel(16, 64):
                    f[i, j] = f[i, j] * 2 + s[i, 63 - j]
            T.copy(f, C)

    a, c, want = distinct(64, 64), blank(16, 64), 0
    assert "2 iterations ahead" in decisions(run(kernel, a, ORDER, c, target=target))
    for k in range(4):
        tile = a[ORDER[k] % 48 if by == "table" else k * 16 :][:16, ::-1]
        want = want * 2 + tile * (np.arange(16)[:, None] < (ORDER[k] % 16 if by == "length" else 16))
    same(c, want)


@pytest.mark.parametrize("skips", [False, True])
def test_a_late_stage_stores_through_its_own_iteration_s_pointer(skips):
    @T.prim_func
    def kernel(
        Q: T.Tensor((64, 64), "float16"),
        K: T.Tensor((320, 64), "float16"),
        Places: T.Tensor((5,), "int32"),
        C: T.Tensor((320, 64), "float32"),
    ):
        with T.Kernel(1, threads=128):
            q, k, v = (T.alloc_shared((64, 64), "float16") for _ in range(3))
            s, c = T.alloc_fragment((64, 64), "float32"), T.alloc_fragment((64, 64), "float32")
            p = T.alloc_fragment((64, 64), "float16")
            T.copy(Q, q)
            T.clear(c)
            for step in T.Pipelined(5, num_stages=2):
                out = T.make_tensor(T.address_of(C[Places[step] * 64, 0]), (64, 64), "float32")
                if not skips or Places[step] != 1:
                    T.copy(K[step * 64, 0], k)
                    T.gemm(q, k, s, transpose_B=True, clear_accum=True)
                    for i, j in T.Parallel(64, 64):
                        p[i, j] = T.exp2(T.floor(T.max(T.min(s[i, j], 3), 0)))
                    T.copy(K[step * 64, 0], v)
                    T.gemm(p, v, c)
                    T.copy(c, out)

    q, k, c = small(64, 64, dtype="float16"), small(5, 64, 64, dtype="float16"), blank(5, 64, 64)
    places, want, total = np.array([3, 0, 1, 4, 2], np.int32), blank(5, 64, 64), 0
    run(kernel, q, k.reshape(320, 64), places, c.reshape(320, 64))
    for keys, place in zip(k, places):
        if not skips or place != 1:
            want[place] = total = total + product(2 ** np.clip(product(q, keys.T), 0, 3), keys)
    same(c, want)


def test_an_unrolled_inner_loop_has_a_tensor_for_each_iteration():
    @T.prim_func
    def kernel(A: T.Tensor((128, 64), "float16"), B: T.Tensor((128, 64), "float16"), C: Square):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_fragment((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            start = start_of(A)
            T.clear(c)
            for k in T.Pipelined(2, num_stages=2):
                T.copy(B[k * 64, 0], b)
                for half in T.serial(2):
                    T.copy(row_at(start, half * 64, (64, 64), "float16"), a)
                    T.gemm(a, b, c)
            T.copy(c, C)

    a, b, c = small(128, 64, dtype="float16"), small(128, 64, dtype="float16"), blank(64, 64)
    run(kernel, a, b, c)
    same(c, product(a[:64] + a[64:], b[:64] + b[64:]))


@pytest.mark.parametrize("by_table", [False, True])
def test_a_pipelined_tile_takes_each_row_from_a_pointer(by_table):
    @T.prim_func
    def kernel(A: Square, Rows: Order, C: Square):
        with T.Kernel(1, threads=128):
            s, start = T.alloc_shared((16, 64), "float32"), start_of(A)
            for k in T.Pipelined(4, num_stages=2):
                for i, j in T.Parallel(16, 64):
                    s[i, j] = row_at(start, Rows[k * 16 + i] if by_table else 63 - k * 16 - i, (64,))[j]
                T.copy(s, C[k * 16, 0])

    a, c = distinct(64, 64), blank(64, 64)
    run(kernel, a, ORDER, c)
    same(c, a[ORDER] if by_table else a[::-1])


@pytest.mark.parametrize("kind", ["parallel", "vectorized"])
def test_iterations_with_different_tensors_form_no_vector(kind):
    @T.prim_func
    def kernel(A: Square, C: Square):
        with T.Kernel(1, threads=64):
            start, thread = start_of(A), T.get_thread_binding()
            if kind == "parallel":
                for i, j in T.Parallel(64, 64):
                    C[i, j] = row_at(start, j, (64,))[i]
            else:
                for j in T.vectorized(64):
                    C[thread, j] = row_at(start, j, (64,))[thread]

    a, c = distinct(64, 64), blank(64, 64)
    run(kernel, a, c)
    same(c, a.T)


def test_each_row_has_a_length_of_its_own():
    @T.prim_func
    def kernel(A: Square, C: Square):
        with T.Kernel(1, threads=128):
            start = start_of(C)
            for i, j in T.Parallel(64, 64):
                row_at(start, i, (i + 1,))[j] = A[i, j]

    a, c = distinct(64, 64), blank(64, 64)
    run(kernel, a, c)
    same(c, np.where(np.tri(64), a, UNTOUCHED))


@pytest.mark.parametrize("step, source, target", [(1, 0, 0), (125, 0, 128)])
def test_a_barrier_parts_iterations_whose_tensors_overlap(step, source, target):
    @T.prim_func
    def kernel(C: Square):
        with T.Kernel(1, threads=128):
            f, start = T.alloc_fragment((128,), "float32"), start_of(C)
            for k in T.serial(4):
                window = T.make_tensor(start + T.cast(k * step, "uint64") * 4, (256,), "float32")
                for j in T.Parallel(128):
                    f[j] = window[source + j] * 2 + j
                for j in T.Parallel(128):
                    window[target + j] = f[j]

    c = distinct(64, 64)
    want = c.flatten()
    run(kernel, c)
    for k in range(4):
        want[k * step + target :][:128] = want[k * step + source :][:128] * 2 + np.arange(128)
    same(c.ravel(), want)


def test_a_constant_tensor_is_loaded_only_once_its_pointer_is_known():
    @T.prim_func
    def kernel(Rows: Order, C: Square, start: T.uint64):
        with T.Kernel(1, threads=128):
            s, row = T.alloc_shared((64, 64), "float32"), Rows[0]
            weights = row_at(start, row, (64, 64))
            T.annotate_constant(weights)
            T.copy(weights, s)
            T.copy(s, C)

    ptx = tilecc.compile(kernel, target="sm_90a", pass_configs={"pdl": True}).get_kernel_source()
    assert ptx.index("griddepcontrol.wait") < ptx.index("ld.global")


def test_each_block_stores_replicated_data_through_its_own_pointer():
    mesh = T.Mesh(cluster={"part": 4}, thread={"lane": 64})

    @T.prim_func
    def kernel(A: T.Tensor((4, 64), "float32"), C: Square):
        with T.Kernel(mesh):
            f, total = T.alloc_fragment((4, 64), "float32"), T.alloc_fragment((64,), "float32")
            T.annotate_layout({f: T.shard(mesh.part, mesh.lane)})
            start = start_of(C)
            T.copy(A, f)
            T.reduce_sum(f, total, dim=0)
            T.copy(total, row_at(start, mesh.part, (64,)))

    a, c = distinct(4, 64), blank(64, 64)
    run(kernel, a, c)
    same(c, np.vstack([a.sum(axis=0)] * 4 + [blank(60, 64)]))


@pytest.mark.parametrize("execute", [run, evaluate])
@pytest.mark.parametrize("by", ["stride", "length", "branch"])
def test_a_shape_or_a_stride_may_differ_between_threads(by, execute):
    @T.prim_func
    def kernel(A: T.Tensor((1, 64), "float32"), C: Square):
        with T.Kernel(1, threads=128):
            f, warp = T.alloc_fragment((64,), "float32"), T.get_thread_binding() // 32
            T.copy(A[0, :], f)
            if by == "stride":
                T.copy(f, T.make_tensor(start_of(C), (2, 64), "float32", strides=(warp * 64, 1))[1, :])
            elif by == "length":
                T.copy(f, row_at(start_of(C), 0, (warp * 16 + 1,))[0])
            elif row_at(start_of(A), 0, (warp * 16,))[40] > 0:
                T.copy(f, C[0, :])

    a, c, want = distinct(1, 64), blank(64, 64), blank(64, 64)
    execute(kernel, a, c)
    rows, columns = {"stride": (4, 64), "length": (1, 49), "branch": (1, 64)}[by]
    want[:rows, :columns] = a[:, :columns]
    same(c, want)


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
@pytest.mark.parametrize("by_table", [False, True])
def test_a_view_takes_another_shape_in_each_iteration(by_table, target):
    @T.prim_func
    def kernel(A: Square, Rows: Order, C: Square):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((16, 64), "float32")
            for k in T.Pipelined(4, num_stages=2):
                width = 64 << (Rows[k] if by_table else k) % 2
                T.copy(T.reshape(A, (4096 // width, width))[k * 4, 0], s)
                T.copy(s, C[k * 16, 0])

    a, c = distinct(64, 64), blank(64, 64)
    run(kernel, a, ORDER, c, target=target)
    widths = 64 << (ORDER if by_table else np.arange(4)) % 2
    same(c, np.vstack([a.reshape(-1, widths[k])[k * 4 :][:16, :64] for k in range(4)]))


@pytest.mark.parametrize("target", ["sm_90a", "sm_80"])
def test_nothing_is_read_through_a_view_that_a_break_skips(target):
    @T.prim_func
    def kernel(A: Square, Heights: T.Tensor((4,), "int32"), C: Square):
        with T.Kernel(1, threads=128):
            s, done = T.alloc_shared((16, 64), "float32"), T.alloc_shared((1,), "int32")
            for k in T.Pipelined(4, num_stages=3):
                height = Heights[k]
                T.copy(T.reshape(A, (height, 64))[height - 16, 0], s)
                T.copy(s, C[k * 16, 0])
                done[0] = k
                if done[0] == 1:
                    break

    a, c = distinct(64, 64), blank(64, 64)
    run(kernel, a, np.array([64, 32, 1 << 20, 1 << 20], np.int32), c, target=target)
    same(c, np.vstack([a[48:], a[16:32], blank(32, 64)]))


@pytest.mark.parametrize("skips", ["branch", "loop", None])
def test_a_gather_reads_no_index_through_a_view_that_is_skipped(skips):
    Halves = T.Tensor((64, 64), "float16")

    @T.prim_func
    def kernel(A: Halves, Rows: Order, C: Square, height: T.int32, trips: T.int32):
        with T.Kernel(1, threads=128):
            a, b = T.alloc_shared((64, 64), "float16"), T.alloc_shared((64, 64), "float16")
            c = T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            last = height + T.cast(A[0, 0] > 99, "int32")
            for _ in T.Pipelined(trips, num_stages=2):
                if skips == "loop" or last <= 64:
                    rows = T.reshape(Rows, (last, 1))
                    for i, j in T.Parallel(64, 64):
                        a[i, j] = A[rows[last - 64 + i, 0], j]
                    T.copy(A, b)
                    T.gemm(a, b, c)
            T.copy(c, C)

    a, c = small(64, 64, dtype="float16"), blank(64, 64)
    run(kernel, a, ORDER, c, 1 << 20 if skips else 64, 0 if skips == "loop" else 3)
    same(c, product(a[ORDER], a) * (0 if skips else 3))
