"""Copies stay within their targets and read before they write, and T.vectorized keeps its order."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from snippets import build, counting, run, same, zeros

import tilecc
from tilecc import reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ONE_THREAD = "1, threads=1"


@pytest.fixture(params=["evaluator", "sm_90a"])
def machine(request):
    return request.param


def launch(machine, func, *arguments):
    if machine == "evaluator":
        return reference.evaluate(func, *arguments)
    return tilecc.compile(func, target=machine)(*arguments)


# ---- The target's bounds ----


@pytest.mark.parametrize("space", ["shared", "fragment", "local"])
@pytest.mark.parametrize(
    "target, rows, columns",
    [("Y[0:n, :]", 3, 32), ("Y[0:4, 0:n]", 4, 3), ("Y[0:2, 0:20]", 2, 20), ("Y[0 : n - 5, :]", 0, 0)],
)
def test_a_copy_stops_at_the_end_of_its_target(machine, space, target, rows, columns):
    x, y, want = counting(4, 32), zeros(6, 32), zeros(6, 32)
    body = f"tile = T.alloc_{space}((4, 32), T.int32)\nT.copy(X, tile)\nT.copy(tile, {target})"
    run(machine, body, ONE_THREAD if space == "local" else "1, threads=32", X=x, Y=y, n=3)
    want[:rows, :columns] = x[:rows, :columns]
    same(y, want)


@pytest.mark.parametrize(
    "body, count",
    [
        ("T.copy(X[0, 0:16], Y[0, 0:n])", 3),
        ("T.copy(X[0, 0 : n + 9], Y[0, 0:4])", 4),
        ("Y[0, 0:n] = X[0, 0:16]", 3),
        ("T.atomic_add(Y[0, 0:n], X[0, 0:16])", 3),
        ("T.copy(X[0:1, :], Y[0 : n - 3, :])", 0),
        ("T.copy(X[0:1, :], Y[0:n, :])", 32),
    ],
)
def test_so_does_one_between_tensors(machine, body, count):
    y = zeros(4, 32)
    run(machine, body, ONE_THREAD, X=counting(4, 32), Y=y, n=3)
    same(y.ravel(), np.r_[1 : count + 1, [0] * (128 - count)])


@pytest.mark.parametrize(
    "statement",
    [
        "part[0:8] = X",
        "T.copy(X, part[0])",
        "T.fill(part[0:8], 1); T.copy(X, part)",
        "for i in T.Parallel(8): part[i] = X[i]",
    ],
)
def test_nothing_is_written_outside_the_slice_that_a_target_was_taken_from(machine, statement):
    y = zeros(12)
    run(machine, f"part = Y[1 : n + 1]\n{statement}", ONE_THREAD, X=counting(8), Y=y, n=3)
    same(y, [0, 1, 2, 3] + [0] * 8)


@pytest.mark.parametrize(
    "statement, says",
    [
        ("Y[0:2][3] = 1", "outside dimension 0 of this slice"),
        ("Y[0:2][0:4] = 1", "reaches outside the slice"),
        ("T.stg128(Y[0:2], T.ldg128(Y[4:8]))", "it writes 4 elements"),
        ("T.atomic_addx4(Y[0:2], Y[4:8])", "it writes 4 elements"),
    ],
)
def test_a_write_that_is_sure_to_leave_its_slice_is_refused(statement, says):
    with pytest.raises(tilecc.CompileError, match=says):
        build(statement, "Y: T.Tensor((8,), T.float32)")


@pytest.mark.parametrize("space", ["shared", "fragment", "local"])
@pytest.mark.parametrize(
    "source, rows, columns", [("X[0:n, 0:32]", 3, 32), ("X[0:4, 0:n]", 4, 3), ("X[0:2, 0:20]", 2, 20)]
)
def test_a_source_that_is_too_short_is_padded_with_zeros(machine, space, source, rows, columns):
    x, y, want = counting(6, 40), zeros(4, 32), zeros(4, 32)
    body = f"tile = T.alloc_{space}((4, 32), T.int32)\nT.fill(tile, 9)\nT.copy({source}, tile)\nT.copy(tile, Y)"
    run(machine, body, ONE_THREAD if space == "local" else "1, threads=32", X=x, Y=y, n=3)
    want[:rows, :columns] = x[:rows, :columns]
    same(y, want)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_a_pipelined_loop_pads_its_last_tile(target):
    body = """
        T.annotate_safe_value({X: 2})
        tile, total = T.alloc_shared((32, 64), T.int32), T.alloc_fragment((32, 64), T.int32)
        T.clear(total)
        for k in T.Pipelined(T.ceildiv(n, 32), num_stages=2):
            T.copy(X[k * 32 : T.min(k * 32 + 32, n), :], tile)
            for i, j in T.Parallel(32, 64):
                total[i, j] += tile[i, j]
        T.copy(total, Y)
    """
    x, y = counting(128, 64), zeros(32, 64)
    run(target, body, "1, threads=128", X=x, Y=y, n=70)
    same(y, np.pad(x[:70], ((0, 26), (0, 0)), constant_values=2).reshape(3, 32, 64).sum(0))


@pytest.mark.parametrize("stop", ["T.min(bx * 64 + 64, M)", "bx * 64 + T.min(64, M - bx * 64)", "M"])
def test_a_slice_that_ends_with_its_tensor_still_takes_tma(stop):
    body = f"tile = T.alloc_shared((64, 64), T.float32)\nT.fill(tile, 1)\nT.tma_copy(tile, Y[bx * 64 : {stop}, :])"
    func = build("M = Y.shape[0]\n" + body, 'Y: T.Tensor((T.dynamic("M"), 64), T.float32)', "2, threads=128")
    assert "cp.async.bulk.tensor" in tilecc.compile(func, target="sm_90a").get_kernel_source()


# ---- Overlap ----


@pytest.mark.parametrize(
    "target, source",
    [
        ("A[0, 1 : n + 1]", "A[0, 0:n]"),
        ("A[0, 0:n]", "A[0, 2 : n + 2]"),
        ("A[1, 0:4]", "A[0:4, 0]"),
        ("A[0:4, 1]", "A[0, 0:4]"),
        ("A[1:4, 0:90]", "A[0:3, 1:91]"),
        ("V[101:105]", "A[1, 0:4]"),
        ("V[1 : n + 1]", "A[0, 0:n]"),
    ],
)
@pytest.mark.parametrize("space", ["global", "shared", "local"])
@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_thread_reads_a_slice_before_it_writes_it(machine, in_a_loop, space, target, source):
    x, want = counting(4, 100), counting(4, 100)
    statement = "for i in T.Parallel(1): " * in_a_loop + f"{target} = {source}"
    if space == "global":
        body = f"A = X\nV = T.reshape(A, (400,))\n{statement}"
    else:
        body = (
            f"A = T.alloc_{space}((4, 100), T.int32)\nV = T.reshape(A, (400,))\nT.copy(X, A)\n{statement}\nT.copy(A, X)"
        )
    run(machine, body, ONE_THREAD, X=x, n=70)
    exec(f"{target} = {source}.copy()", {"A": want, "V": want.ravel(), "n": 70})
    same(x, want)


@pytest.mark.parametrize("length", [4, 200])
def test_each_iteration_reads_its_row_first_when_two_tensors_overlap(machine, length):
    memory, want = counting(5, 256), counting(5, 256)
    rows = f"T.StridedTensor((5, {length}), (256, 1), T.int32)"
    func = build("for i in T.Parallel(5):\n    B[i, :] = A[i, :]", f"A: {rows}, B: {rows}")
    launch(machine, func, memory[:, :length], memory[:, 1 : length + 1])
    want[:, 1 : length + 1] = want[:, :length].copy()
    same(memory, want)


@pytest.mark.parametrize("space", ["global", "shared", "fragment", "local"])
def test_a_transposition_in_place(machine, space):
    x = counting(8, 8)
    body = f"A = T.alloc_{space}((8, 8), T.int32)\nT.copy(X, A)\nT.transpose(A, A)\nT.copy(A, X)"
    run(machine, "T.transpose(X, X)" if space == "global" else body, ONE_THREAD if space == "local" else "1", X=x)
    same(x, counting(8, 8).T)


def test_a_local_reduction_into_its_own_source(machine):
    x = counting(2, 4)
    body = "A = T.alloc_local((2, 4), T.int32)\nT.copy(X, A)\nT.reduce_sum(A, A[1, :], dim=0)\nT.copy(A, X)"
    run(machine, body, ONE_THREAD, X=x)
    same(x, [[1, 2, 3, 4], [6, 8, 10, 12]])


STRIDED = ", ".join(
    f'{name}: T.StridedTensor((T.dynamic("m"), T.dynamic("n")), T.dynamic("{name}0, {name}1"), T.int32)'
    for name in "AB"
)


@pytest.fixture(scope="module")
def strided_copy():
    return tilecc.compile(build("T.copy(A, B)", STRIDED), target="sm_90a")


def view(memory, start, shape, strides):
    return as_strided(memory[start:], shape, [stride * memory.itemsize for stride in strides])


@pytest.mark.parametrize(
    "shape, source, target",
    [
        ((1, 256), (0, (384, 1)), (128, (384, 1))),
        ((1, 3000), (0, (1, 2)), (1500, (1, 1))),
        ((1, 3000), (1500, (1, 1)), (0, (1, 2))),
        ((7, 1100), (0, (1500, 1)), (1300, (1100, 1))),
        ((7, 1100), (1300, (1100, 1)), (0, (1500, 1))),
        ((40, 50), (0, (1, 40)), (0, (1, 40))),
    ],
)
def test_a_copy_whose_sides_cross_reads_first(strided_copy, shape, source, target):
    memory, want = counting(11000), counting(11000)
    strided_copy(view(memory, source[0], shape, source[1]), view(memory, target[0], shape, target[1]))
    view(want, target[0], shape, target[1])[:] = view(want, source[0], shape, source[1]).copy()
    same(memory, want)


def test_a_long_transposition_in_place_is_an_error(strided_copy):
    square = counting(40, 40)
    with pytest.raises(tilecc.KernelError, match="overlap, run through memory in different orders"):
        strided_copy(square.T, square)
    same(square, counting(40, 40))


@pytest.fixture(scope="module")
def transposition():
    func = build("T.transpose(A, B)", "A: T.Tensor((2, 150, 220), T.int32), B: T.Tensor((2, 220, 150), T.int32)", "1")
    return reference.parse(func.script())


def test_a_long_transposition_between_tensors(machine, transposition):
    a, b = counting(2, 150, 220), zeros(2, 220, 150)
    launch(machine, transposition, a, b)
    same(b, a.swapaxes(1, 2))


def test_a_long_transposition_between_tensors_that_overlap_is_an_error(transposition):
    a = counting(2, 150, 220)
    with pytest.raises(tilecc.KernelError, match="overlap, run through memory in different orders"):
        launch("sm_90a", transposition, a, a.reshape(2, 220, 150))
    same(a, counting(2, 150, 220))


@pytest.mark.parametrize("target, source", [("A[:, 7]", "A[5, :]"), ("A[5, :]", "A[:, 7]")])
def test_a_long_row_and_column_of_one_tensor_cross(target, source):
    a, want = counting(700, 700), counting(700, 700)
    run("sm_90a", f"T.copy({source}, {target})", ONE_THREAD, A=a)
    exec(f"{target} = {source}.copy()", {"A": want})
    same(a, want)


def test_a_source_that_overhangs_its_tensor_still_gives_zeros():
    memory = counting(4200)
    source, target = view(memory, 0, (3, 700), (900, 1)), view(memory, 500, (5, 720), (720, 1))[:4]
    want = np.pad(source, ((1, 0), (0, 20)))
    parameters = "A: T.StridedTensor((3, 700), (900, 1), T.int32), B: T.Tensor((4, 720), T.int32)"
    launch("sm_90a", build("T.copy(A[bx - 1, 0], B)", parameters, ONE_THREAD), source, target)
    same(target, want)


# ---- T.vectorized ----


@pytest.mark.parametrize(
    "statement",
    [
        "A[i + n] = A[i] + 1",
        "A[i + 8] = A[i + 8 - n] + 1",
        "A[i + 2] = A[i] + 1",
        "A[2 * i] = A[i] + 1",
        "A[At[i]] += 1",
        "at = At[i]; A[at + 1] = A[at] + 1",
        "A[i + At[1]] = A[i] + 1",
        "V[0, i + 1] = A[i] + 1",
        "for j in range(n + 1): A[i + j] = A[i + j] * 2 + i",
    ],
)
@pytest.mark.parametrize("space", ["global", "shared", "local"])
def test_a_vectorized_loop_means_what_a_serial_one_does(space, statement):
    x, want, at = counting(32), counting(32), np.array([0, 1, 2, 2, 2, 3, 0, 0], np.int32)
    loop = f"V = T.reshape(A, (2, 16))\nfor i in T.vectorized(8):\n    {statement}\n"
    body = (
        f"A = X\n{loop}"
        if space == "global"
        else f"A = T.alloc_{space}((32,), T.int32)\nT.copy(X, A)\n{loop}T.copy(A, X)"
    )
    run("sm_90a", body, ONE_THREAD, X=x, At=at, n=1)
    exec(f"for i in range(8):\n    {statement}", {"A": want, "V": want.reshape(2, 16), "At": at, "n": 1})
    same(x, want)


@pytest.mark.parametrize("shift", [-4, 0, 4, 8])
def test_a_vectorized_loop_over_two_overlapping_tensors_keeps_both_order_and_vectors(shift):
    memory = np.zeros(64, np.int32)
    memory = memory[-memory.ctypes.data % 16 // 4 :][:32]
    memory[:] = want = counting(32)
    func = build(
        "for i in T.vectorized(8): B[i] = A[i] * 2",
        "A: T.Tensor((8,), T.int32), B: T.Tensor((8,), T.int32)",
        ONE_THREAD,
    )
    kernel = tilecc.compile(func, target="sm_90a")
    kernel(memory[8:16], memory[8 + shift : 16 + shift])
    for i in range(8):
        want[8 + shift + i] = want[8 + i] * 2
    same(memory, want)
    assert "st.global.v4" in kernel.variants[-1]
