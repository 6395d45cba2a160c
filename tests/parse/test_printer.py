"""A function prints as text that parses back to it."""

import pathlib

import numpy as np
import pytest

import tilecc
from tilecc import reference

HERE = pathlib.Path(__file__).parent
FILES = [*sorted(HERE.glob("*.tile")), *sorted(HERE.parents[1].glob("examples/*.tile"))]


def kernel(*lines):
    heading = "@T.prim_func\ndef main(A: T.Tensor((64,), T.float32)):\n    with T.Kernel(2, threads=32) as b:\n"
    return heading + "".join(f"        {line}\n" for line in lines)


@pytest.mark.parametrize("path", FILES, ids=lambda path: path.name)
def test_the_text_parses_back_to_the_same_text(path):
    text = reference.parse(path.read_bytes()).script()
    assert reference.parse(text).script() == text


def test_nothing_is_left_out():
    text = reference.parse((HERE / "operations.tile").read_bytes()).script()
    details = [
        '"fast_math": True', "return 2 * x;", "T.float16(-1.5)", "per_sm(2)", 'order="col"', "replicate=2",
        "evict_last", "coalesced_width=4", "read=False", "rz",
        "inc_max_nreg(240)", "FullRow", "nan_propagate=True", "reverse=True",
        "2.5e-09", "acq_rel", "1099511627776", "strides=(8, 1)", 'duplication="warpx4"', "sf_b_granularity_k=128",
        "arrive_2cta=True", "cluster_arrive_relaxed", "ctaid_y", "mesh.part, mesh.warp, mesh.lane, 4", "return Out",
    ]  # fmt: skip
    assert [detail for detail in details if detail not in text] == []


def test_a_name_for_what_is_shared_ends_with_its_block():
    long = "T.sin(T.float32(b) * 1.5) + T.cos(T.float32(b) * 2.5) + T.exp(T.float32(b) * 3.5)"
    text = reference.parse(kernel("if A[0] > 0:", f"    A[1] = {long}", f"A[2] = {long}")).script()
    assert reference.parse(text).script() == text


def test_a_loop_that_starts_part_of_a_reducer_stays_a_loop():
    lines = "r = T.alloc_reducer((4,), T.float32, op='max')", "for i in T.Parallel(4): r[i] = A[i]"
    text = reference.parse(kernel(*lines)).script()
    assert "reducer_init" not in text and reference.parse(text).script() == text


def test_what_is_shared_is_written_once():
    def size(steps):
        doubling = "lambda x, n: x if n == 0 else double(T.exp(x) * T.sin(x), n - 1)"
        return len(reference.parse(kernel(f"double = {doubling}", f"A[b] = double(A[0], {steps})")).script())

    assert size(40) < 2.2 * size(20)


def test_names_stay_apart():
    lines = ["for T_ in T.serial(2):", "    for tx in T.serial(3):", "        A[T_ * 3 + tx] = T.get_thread_binding()"]
    assert "A[T_ * 3 + tx_1] = T.cast(tx, T.float32)" in reference.parse(kernel(*lines)).script()


def test_a_long_tuple_stays_one_table():
    squares = [n * n % 1000 for n in range(64)]
    function = reference.parse(
        kernel(f"A[b * 32 + T.get_thread_binding()] = {squares}[63 - b * 32 - T.get_thread_binding()]")
    )
    assert "if_then_else" not in function.script()
    out = np.zeros(64, np.float32)
    tilecc.compile(reference.parse(function.script()))(out)
    assert out.tolist() == squares[::-1]


def test_a_tensor_that_scalars_size_parses_back():
    lines = ["@T.prim_func", "def main(p: T.ptr, m: T.int32, n: T.int32):", "    A = T.make_tensor(p, (m, n), T.int8)"]
    text = reference.parse("\n".join([*lines, "    with T.Kernel(m) as b:", "        A[b, 0] = n", ""])).script()
    assert "T.make_tensor(p, (m, n)" in text and reference.parse(text).script() == text
