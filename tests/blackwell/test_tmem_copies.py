"""Copies to and from tensor memory."""

import re

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, run, same


def blackwell(func, *arrays):
    return run(func, *arrays, target="sm_100a")


# The thread that holds column j of row i, for 128 rows.
HOLDERS = {
    "32x32b": lambda i, j: i,
    "16x64b": lambda i, j: i // 32 * 32 + i % 8 * 4 + j % 2 * 2 + i // 8 % 2,
    "16x128b": lambda i, j: i // 32 * 32 + i % 8 * 4 + j % 4,
    "16x256b": lambda i, j: i // 32 * 32 + i % 8 * 4 + j // 2 % 4,
    "16x32bx2": lambda i, j: i // 32 * 32 + i % 16 + j // 12 % 2 * 16,
}


@pytest.mark.parametrize("dtype, step", [("float32", 1), ("bfloat16", 1), ("float16", 2), ("int8", 1)])
@pytest.mark.parametrize("direction", ["ld", "st"])
@pytest.mark.parametrize("shape", HOLDERS)
def test_a_fragments_layout_picks_the_shape(shape, direction, dtype, step):
    per_word = 4 // np.dtype(blank(1, dtype=dtype).dtype).itemsize
    size = (128, 24 * per_word)

    @T.prim_func
    def main(A: T.Tensor(size, dtype), B: T.Tensor(size, dtype)):
        with T.Kernel(1, threads=128):
            shaped, plain = T.alloc_fragment(size, dtype), T.alloc_fragment(size, dtype)
            held = T.alloc_tmem(size, dtype)
            T.annotate_layout(
                {
                    shaped: T.Fragment(size, forward_thread_fn=lambda i, j: HOLDERS[shape](i, j // per_word)),
                    held: T.Layout(size, lambda i, j: [i, step * j]),
                }
            )
            before, after = (shaped, plain) if direction == "st" else (plain, shaped)
            T.copy(A, before)
            T.copy(before, held)
            T.copy(held, after)
            T.copy(after, B)

    a, b = distinct(*size, dtype=dtype), blank(*size, dtype=dtype)
    kernel = blackwell(main, a, b)
    same(b, a)
    assert f"tcgen05.{direction}.sync.aligned.{shape}." in kernel.get_kernel_source()
    assert ("pack::16b" in kernel.get_kernel_source()) == (step == 2)
    assert "ld.shared.v" not in kernel.get_kernel_source()


LAYOUTS = {
    "transposed": ((32, 128), lambda i, j: [j, i]),
    "interleaved_halves": ((2, 64, 32), lambda b, i, j: [i % 16 + 32 * (i // 16) + 16 * b, j]),
    "upper_halves": ((64, 32), lambda i, j: [i % 16 + 32 * (i // 16) + 16, j]),
    "interleaved_columns": ((2, 128, 16), lambda b, i, j: [i, 2 * j + b]),
    "upper_quarters": ((64, 32), lambda i, j: [i + 64, j]),
    "three_quarters": ((96, 32), lambda i, j: [i, j]),
    "ragged": ((100, 7), lambda i, j: [i, j + 3]),
    "every_other_lane": ((64, 32), lambda i, j: [2 * i, j]),
    "skewed": ((128, 8), lambda i, j: [i, (i + j) % 8]),
}


@pytest.mark.parametrize("threads", [128, 256])
@pytest.mark.parametrize("name", LAYOUTS)
def test_elements_are_in_the_cells_that_the_layout_names(name, threads, edit_ptx):
    """Two buffers are made to share one allocation, so that a plain one shows and sets the other's cells."""
    shape, place = LAYOUTS[name]
    cells = (128, 32)

    @T.prim_func
    def main(A: T.Tensor(shape, T.float32), Cells: T.Tensor(cells, T.float32)):
        with T.Kernel(1, threads=threads):
            held, plain = T.alloc_tmem(shape, T.float32), T.alloc_tmem(cells, T.float32)
            old = T.alloc_fragment(shape, T.float32)
            T.annotate_layout({held: T.Layout(shape, place)})
            T.copy(Cells, plain)
            T.sync_threads()
            T.copy(held, old)
            T.copy(A, held)
            T.sync_threads()
            T.copy(plain, Cells)
            T.copy(old, A)

    def share(ptx):
        first, second = re.findall(r"tcgen05\.alloc\S+ (\S+), 32;", ptx)
        ptx = re.sub(rf"(ld\.shared\.b32 \S+) {re.escape(second)}", lambda found: f"{found[1]} {first}", ptx)
        return re.sub(r"tcgen05\.(de)?alloc\.[^;]*;(?!.*tcgen05\.(?(1)de)alloc\.)", "", ptx, flags=re.S)

    edit_ptx(main, "sm_100a", share)
    a, image = distinct(*shape), -distinct(*cells)
    where = tuple(place(*np.indices(shape)))
    want_a, want_image = image[where], image.copy()
    want_image[where] = a
    blackwell(main, a, image)
    same(a, want_a)
    same(image, want_image)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    "name, axis, size, start",
    [
        ("rows", 0, 32, 64),
        ("rows", 0, 16, 48),
        ("rows", 0, 5, 30),
        ("rows", 1, 8, 8),
        ("rows", 1, 3, 5),
        ("rows", 1, 1, 31),
        ("interleaved_halves", 0, 1, 1),
        ("interleaved_columns", 0, 1, 0),
        ("interleaved_columns", 0, 1, 1),
        ("transposed", 0, 8, 16),
    ],
)
@pytest.mark.parametrize("known", [True, False])
def test_a_slice_changes_and_shows_only_its_own_elements(name, axis, size, start, known, dtype):
    shape, place = LAYOUTS.get(name, ((128, 32), lambda i, j: [i, j]))
    part = tuple(size if d == axis else n for d, n in enumerate(shape))

    def cut(buffer, first):
        return buffer[tuple(slice(first, first + size) if d == axis else slice(None) for d in range(len(shape)))]

    @T.prim_func
    def main(A: T.Tensor(shape, dtype), New: T.Tensor(part, dtype), Old: T.Tensor(part, dtype), at: T.int32):
        with T.Kernel(1, threads=128):
            held = T.alloc_tmem(shape, dtype)
            T.annotate_layout({held: T.Layout(shape, place)})
            first = start if known else at * size if start % size == 0 else at
            T.copy(A, held)
            T.copy(cut(held, first), Old)
            T.copy(New, cut(held, first))
            T.copy(held, A)

    a, new, old = distinct(*shape, dtype=dtype), -distinct(*part, dtype=dtype), blank(*part, dtype=dtype)
    want = a.copy()
    blackwell(main, a, new, old, start // size if start % size == 0 else start)
    same(old, cut(want, start))
    cut(want, start)[...] = new
    same(a, want)


def test_copies_convert_and_go_between_buffers():
    @T.prim_func
    def main(A: T.Tensor((256, 16), T.int32), B: T.Tensor((256, 16), T.float64)):
        with T.Kernel(1, threads=256):
            s = T.alloc_shared((256, 16), T.int32)
            narrow, wide = T.alloc_tmem((256, 16), T.int16), T.alloc_tmem((256, 32), T.int64)
            T.copy(A, s)
            T.copy(s, narrow)
            T.fill(wide, 7)
            T.copy(narrow[:, 0:8], wide[:, 20:28])
            T.atomic_add(B, wide[:, 16:32])

    a, b, want = distinct(256, 16, dtype="int32"), np.ones((256, 16)), np.full((256, 16), 8.0)
    want[:, 4:12] = a[:, :8] + 1
    kernel = blackwell(main, a, b)
    same(b, want)
    assert "it does not convert" in kernel.explain()


def test_a_view_shows_the_same_cells():
    @T.prim_func
    def main(A: T.Tensor((128, 16), T.int32), B: T.Tensor((128, 32), T.int16), C: T.Tensor((4, 32, 16), T.int32)):
        with T.Kernel(1, threads=128):
            held = T.alloc_tmem((128, 16), T.int32)
            T.copy(A, held)
            T.copy(T.view(held, (128, 32), T.int16), B)
            T.copy(T.reshape(held, (4, 32, 16)), C)

    a, b, c = distinct(128, 16, dtype="int32") * 4099, blank(128, 32, dtype="int16"), blank(4, 32, 16, dtype="int32")
    blackwell(main, a, b, c)
    same(b, a.view(np.int16))
    same(c, a.reshape(4, 32, 16))


@pytest.mark.parametrize("dtype, columns", [("float32", 4), ("float16", 96), ("int8", 256)])
@pytest.mark.parametrize("rows, duplication", [(128, None), (32, None), (64, "warpx2_01_23"), (64, "warpx2_02_13")])
def test_a_copy_from_shared_memory_takes_its_multicast_from_the_buffer(rows, duplication, dtype, columns):
    @T.prim_func
    def main(A: T.Tensor((3, rows, columns), dtype), B: T.Tensor((rows, 3 * columns), dtype)):
        with T.Kernel(1, threads=128):
            s = T.alloc_shared((rows, columns), dtype)
            held = T.alloc_tmem((rows, 3 * columns), dtype, duplication=duplication)
            for n in T.Pipelined(3, num_stages=2):
                T.copy(A[n, :, :], s)
                T.copy(s, held[:, n * columns : (n + 1) * columns])
            T.copy(held, B)

    a = np.random.default_rng(0).integers(-100, 100, (3, rows, columns)).astype(dtype)
    b = blank(rows, 3 * columns, dtype=dtype)
    ptx = blackwell(main, a, b).get_kernel_source()
    same(b, np.concatenate(a, axis=1))
    assert f".{rows}x" in re.search(r"tcgen05\.cp\S+", ptx)[0] and "tcgen05.st" not in ptx


@pytest.mark.parametrize("threads", [128, 256])
def test_a_store_fills_every_replica(threads):
    @T.prim_func
    def main(A: T.Tensor((32, 8), T.int32), B: T.Tensor((4, 32, 8), T.int32)):
        with T.Kernel(1, threads=threads):
            held = T.alloc_tmem((32, 8), T.int32, duplication="warpx4")
            r = T.alloc_fragment((32, 8), T.int32)
            T.copy(A, held)
            T.copy(held, r)
            for q, i, j in T.Parallel(4, 32, 8, loop_layout=T.Fragment((4, 32, 8), lambda q, i, j: (32 * q + i, j))):
                B[q, i, j] = r[i, j]

    a, b = distinct(32, 8, dtype="int32"), blank(4, 32, 8, dtype="int32")
    blackwell(main, a, b)
    same(b, np.stack([a] * 4))


def test_each_warp_can_move_its_own_quarter():
    @T.prim_func
    def main(A: T.Tensor((128, 8), T.int32), B: T.Tensor((128, 8), T.int32)):
        with T.Kernel(1, threads=256):
            held = T.alloc_tmem((128, 8), T.int32)
            for quarter in (0, 1, 2, 3):
                if T.get_thread_binding() // 32 == 4 + quarter:
                    T.copy(A[32 * quarter, 0], held[32 * quarter : 32 * quarter + 32, :])
            T.copy(held, B)

    a, b = distinct(128, 8, dtype="int32"), blank(128, 8, dtype="int32")
    blackwell(main, a, b)
    same(b, a)


def two_buffers():
    @T.prim_func
    def main(A: T.Tensor((128, 128), T.float32), B: T.Tensor((128, 128), T.float32)):
        with T.Kernel(1, threads=128):
            wide, narrow = T.alloc_tmem((128, 96), T.float32), T.alloc_tmem((128, 32), T.float32)
            T.copy(A[0, 0], wide)
            T.sync_threads()  # orders the stores even if their columns come to overlap
            T.copy(A[0, 96], narrow)
            T.copy(wide, B[0, 0])
            T.copy(narrow, B[0, 96])

    return main


def test_dropping_a_column_offset_gives_a_wrong_result(edit_ptx):
    a, b = distinct(128, 128), blank(128, 128)
    blackwell(two_buffers(), a, b)
    same(b, a)
    edit_ptx(two_buffers(), "sm_100a", lambda ptx: re.sub(r"(tcgen05\.(?:ld|st)\.[^;]*\[\S+)\+96\]", r"\1]", ptx))
    blackwell(two_buffers(), a, b)
    same(b[:, :32], a[:, 96:])


def test_explain_shows_the_column_map():
    text = tilecc.compile(two_buffers(), target="sm_100a").explain()
    assert re.search(r"128 of 512 columns.*allocation 0, 128 columns.* 0 to +96 +wide.* 96 to 128 +narrow", text, re.S)


def test_a_block_that_returns_early_releases_its_columns():
    @T.prim_func
    def main(A: T.Tensor((2, 128, 8), T.int32)):
        with T.Kernel(2, threads=128) as x:
            held = T.alloc_tmem((128, 8), T.int32)
            if x == 0:
                T.thread_return()
            T.fill(held, 5)
            T.copy(held, A[x, :, :])

    a = np.zeros((2, 128, 8), np.int32)
    blackwell(main, a)
    assert not a[0].any() and (a[1] == 5).all()


@pytest.mark.parametrize(
    "case, says",
    [
        ("one warp", r"threads 0 to 31 cannot move.*lanes 0 to 127"),
        ("some return", "return together"),
        ("64 rows", "warpx2_02_13 or warpx2_01_23"),
        ("annotated", "duplicated as warpx4"),
        ("pointer", "held"),
        ("wide view", "side by side"),
    ],
)
def test_refusals(case, says):
    with pytest.raises(tilecc.CompileError, match=says):
        rows = {"64 rows": 64, "annotated": 32}.get(case, 128)

        @T.prim_func
        def main(A: T.Tensor((rows, 8), T.int32)):
            with T.Kernel(1, threads=32 if case == "one warp" else 128):
                s = T.alloc_shared((rows, 8), T.int32)
                held = T.alloc_tmem((rows, 8), T.int32, duplication="warpx4" if case == "annotated" else None)
                if case == "annotated":
                    T.annotate_layout({held: T.Layout((32, 8), lambda i, j: [i + 32, j])})
                if case == "some return" and T.get_thread_binding() >= 128 - 32:
                    T.thread_return()
                if case == "wide view":
                    T.annotate_layout({held: T.Layout((128, 8), lambda i, j: [i, 2 * j])})
                    T.fill(T.view(held, (128, 4), T.int64), 0)
                if case == "pointer":
                    T.call_extern("int32", "f", T.address_of(held[0, 0]))
                T.copy(A, s)
                T.copy(s, held)
                if case != "some return":
                    T.copy(held, A)

        tilecc.compile(main, target="sm_100a")
