"""Loads and stores that are named after their width, and the vectors that they move."""

import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc
from tilecc import reference


@pytest.fixture(params=["evaluator", "sm_90a"])
def machine(request):
    return request.param


@pytest.mark.parametrize("bits", [32, 64, 128, 256])
@pytest.mark.parametrize("dtype", ["float16", "uint8"])
def test_bits_move_between_types(machine, bits, dtype):
    words = bits // 32
    source, out = counting(32, bits // 8 // np.dtype(dtype).itemsize, dtype=dtype), counting(32 * words)
    want = np.where(np.arange(32)[:, None] < 20, source.view(np.int32), 0).ravel()
    want[30 * words :] = out[30 * words :]
    run(
        machine, f"T.stg{bits}(Out[tx * {words}], T.ldg{bits}(A[tx, :], pred=tx < 20), pred=tx < 30)", A=source, Out=out
    )
    same(out, want)


def test_an_aligned_vector_is_one_instruction():
    kernel = run("sm_90a", "T.stg128(B[tx, 0], T.ldg128(A[tx, 0]))", A=counting(32, 8, dtype="int16"), B=zeros(32, 4))
    moves = [line.split()[0] for line in kernel.get_kernel_source().splitlines() if ".global" in line and "[" in line]
    assert len(moves) == 2 and all(".v4" in move for move in moves)


def test_a_vector_runs_on_into_the_next_row(machine):
    out = zeros(32, 4)
    run(machine, "Out[tx, :] = T.ldg128(A[2 * tx, 0])", A=counting(64, 2), Out=out)
    same(out, counting(32, 4))


def test_vectors_pass_through_shared_memory_and_keep_their_values(machine):
    body = """
        s = T.alloc_shared((128,), T.float32)
        T.sts128(s[4 * tx], T.reinterpret(A[tx, :], T.uint32x4))
        T.sync_threads()
        mirrored = T.reinterpret(T.lds128(s[124 - 4 * tx]), "float32x4")
        last = T.reinterpret(T.lds64(s[126 - 4 * tx]), T.float32x2)
        T.sync_threads()
        T.clear(s)
        Out[tx, 0:4] = mirrored
        Out[tx, 4:6] = T.add2(last, last)
        Out[tx, 6] = T.extract_lane(mirrored, 1)
    """
    values, out = counting(32, 4, dtype="float32"), zeros(32, 7, dtype="float32")
    run(machine, body, A=values, Out=out)
    same(out, np.hstack([values, 2 * values[:, 2:], values[:, 1:2]])[::-1])
    text = build(body, "A: T.Tensor((32, 4), T.float32), Out: T.Tensor((32, 7), T.float32)").script()
    out[:] = 0
    reference.evaluate(reference.parse(text), values, out)
    same(out[:, :4], values[::-1])


def test_vectors_within_a_parallel_loop(machine):
    values, out = counting(50, 8, dtype="float16"), zeros(50, 8, dtype="float16")
    run(machine, "for i in T.Parallel(50):\n    T.stg128(Out[49 - i, :], T.ldg128(A[i, :]))", A=values, Out=out)
    same(out, values[::-1])


def test_a_vector_atomic_gives_the_old_values(machine):
    sums, old = counting(32, 4, dtype="float32"), zeros(32, 4, dtype="float32")
    body = "Old[tx, :] = T.atomic_addx4(Sums[tx, 0], A[tx, 0], return_prev=True)"
    run(machine, body, A=2 * sums, Sums=sums, Old=old)
    same([old, sums], [counting(32, 4), 3 * counting(32, 4)])


def test_a_named_slice_keeps_its_values(machine):
    values = counting(32, 12)
    body = """
        first = A[tx, 0:4]
        A[tx, 0:4] = A[tx, 4:8]
        for k in T.serial(2):
            A[tx, 4:8] = first
        A[tx, 8:10], A[tx, 10:12] = A[tx, 10:12], A[tx, 8:10]
    """
    run(machine, body, A=values)
    same(values, counting(32, 12)[:, [4, 5, 6, 7, 0, 1, 2, 3, 10, 11, 8, 9]])


def test_slices_serve_as_vectors(machine):
    values, out = counting(32, 4, dtype="float32") / 2, zeros(32, 10, dtype="float32")
    body = """
        Out[tx, 0:4] = T.cast(A[tx, T.Ramp(0, 1, 4)], "int32x4")
        Out[tx, 4:8] = T.Broadcast(A[tx, 1], 4)
        Out[tx, 8:10] = T.fma2(A[tx, 0:2], T.Broadcast(3.0, 2), A[tx, 2:4])
    """
    run(machine, body, A=values, Out=out)
    same(out, np.hstack([np.trunc(values), values[:, [1] * 4], 3 * values[:, :2] + values[:, 2:]]))


@pytest.mark.parametrize(
    "statement, says",
    [
        ("T.stg128(A[0], T.ldg64(A[4]))", "it stores 128 bits, but the value has 64"),
        ("T.lds32(A[0])", "32 bits of shared memory, and this is the tensor 'A'"),
        ("T.reinterpret(A[0:2], T.float16x8)", "the value has 64 bits, but float16x8 has 128"),
        ("T.reinterpret(A, T.float32x4)", "a vector is one row of up to 256 bits"),
        ("T.alloc_local((2,), 'float32x4')", "dtype cannot be float32x4"),
        ("T.float32x4(1)", "cannot be float32x4"),
    ],
)
def test_refusals(statement, says):
    with pytest.raises(tilecc.CompileError, match=says):
        build(statement, "A: T.Tensor((64,), T.float32)")
