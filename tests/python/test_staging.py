"""What Python's statements mean inside a kernel, checked by running it."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T

INPUT = [5, -3, 8, 0, 2, 7, -1, 4]


def run(body):
    """Runs the macro `body(A, Out)` on one thread, and returns Out, which starts as eight times -77."""

    @T.prim_func
    def main(A: T.Tensor((8,), T.int32), Out: T.Tensor((8,), T.int32)):
        with T.Kernel(1, threads=1):
            body(A, Out)

    out = np.full(8, -77, np.int32)
    tilecc.compile(main)(np.array(INPUT, np.int32), out)
    return [int(value) for value in out if value != -77]


def test_a_name_keeps_the_value_that_it_was_given():
    @T.macro
    def body(A, Out):
        first = A[0]
        A[0] = 100
        Out[0] = first
        Out[1] = A[0]

    assert run(body) == [5, 100]


def test_a_variable_is_stored_to_and_carried_round_a_loop():
    @T.macro
    def body(A, Out):
        total = T.alloc_var(T.int32)
        for i in range(8):
            before = total
            total += A[i]
            Out[i] = before

    assert run(body) == [0, 5, 2, 10, 10, 12, 19, 18]


def test_tuple_assignment_swaps_variables_and_elements():
    @T.macro
    def body(A, Out):
        a, b = T.alloc_var(T.int32), T.alloc_var(T.int32)
        a, b = 1, 2
        a, b = b, a
        A[0], A[1] = A[1], A[0]
        Out[0], (Out[1], Out[2]), Out[3] = a, (b, A[0]), A[1]

    assert run(body) == [2, 1, -3, 5]


def test_chained_assignment_reads_once():
    @T.macro
    def body(A, Out):
        A[0] = Out[0] = A[0] + 1
        Out[1] = A[0]

    assert run(body) == [6, 6]


def test_branches_on_run_time_values():
    @T.macro
    def body(A, Out):
        for i in T.serial(8):
            if A[i] < 0:
                Out[i] = 0
            elif 2 <= A[i] < 7 and not A[i] == 4:  # noqa: SIM201
                Out[i] = 1
            else:
                Out[i] = 2 if A[i] == 0 or A[i] > 7 else 3

    assert run(body) == [1, 0, 2, 2, 1, 3, 0, 3]


def test_a_branch_on_a_python_value_runs_one_arm():
    missing = None

    @T.macro
    def body(A, Out):
        if missing is not None and missing.size > 0:
            Out[0] = missing.size
        else:
            Out[0] = (missing or 3) if not missing else missing.size

    assert run(body) == [3]


def test_while_break_and_continue():
    @T.macro
    def body(A, Out):
        i = T.alloc_var(T.int32, init=-1)
        while True:
            i += 1
            if A[i] < 0:
                continue
            if A[i] == 7:
                break
            Out[i] = A[i]
        while i < 7:
            i += 1
        Out[7] = i

    assert run(body) == [5, 8, 0, 2, 7]


def test_a_while_condition_with_an_effect_has_it_once_a_trip():
    @T.macro
    def body(A, Out):
        while T.atomic_add(A[3], 1, return_prev=True) < 3:
            Out[1] = 1
        Out[0] = A[3]

    assert run(body) == [4, 1]


def test_python_loops_unroll_and_keep_pythons_jumps():
    @T.macro
    def body(A, Out):
        for place, (index, scale) in enumerate(zip([2, 1, 0, 4], [10, 0, 100, 1], strict=True)):
            if scale == 0:
                continue
            if index == 4:
                break
            Out[place] = A[index] * scale
        step = 4
        while step > 1:
            Out[3 + step] = step
            step //= 2

    assert run(body) == [80, 500, 2, 4]


def test_stepped_ranges():
    @T.macro
    def body(A, Out):
        for i in range(7, 0, -3):
            Out[i] = i
        for i in range(0, A[0], 3):
            Out[i] = 10 + i

    assert run(body) == [10, 1, 13, 4, 7]


def test_range_in_a_comprehension_is_pythons():
    @T.macro
    def body(A, Out):
        Out[0] = sum([A[i] * weight for i, weight in zip(range(3), (1, 10, 100), strict=True)])

    assert run(body) == [775]


def test_min_and_max_take_run_time_values():
    @T.macro
    def body(A, Out):
        Out[0] = min(A[0], A[1], 0)
        Out[1] = max(A[0], max([1, 6]))  # noqa: PLW3301

    assert run(body) == [-3, 6]


def test_a_macro_takes_scalars_by_value_and_references_by_name():
    @T.macro
    def bump(copied, aliased: T.Ref, step=1):
        copied += step
        aliased += step
        return copied, aliased

    @T.macro
    def body(A, Out):
        x = T.alloc_var(T.int32, init=10)
        y = T.alloc_var(T.int32, init=20)
        Out[0], Out[1] = bump(x, y)
        Out[2], Out[3] = x, y
        bump(0, aliased=A[x - 9], step=5)
        Out[4] = A[1]

    assert run(body) == [11, 21, 10, 21, 2]


def test_a_nested_macro_assigns_a_nonlocal_variable():
    @T.macro
    def body(A, Out):
        count = T.alloc_var(T.int32)

        @T.macro
        def note(value):
            nonlocal count
            if value > 0:
                count += 1

        for i in range(8):
            note(A[i])
        Out[0] = count

    assert run(body) == [5]


def test_a_macro_can_be_a_method():
    class Scaler:
        factor = 3

        @T.macro
        def apply(self, value):
            return value * self.factor

    @T.macro
    def body(A, Out):
        Out[0] = Scaler().apply(A[0])

    assert run(body) == [15]


def test_a_plain_helper_may_loop_and_store():
    def body(A, Out):
        for i in T.serial(2):
            Out[i] = A[i] * 2

    assert run(body) == [10, -6]


def test_a_list_of_buffers_takes_a_run_time_index():
    @T.macro
    def body(A, Out):
        stages = [T.alloc_shared((1,), T.int32) for _ in range(2)]
        for i in range(2):
            stages[i][0] = A[i]
        Out[0], Out[1] = stages[1][0], stages[0][0]

    assert run(body) == [-3, 5]


def test_a_bare_return_under_a_run_time_condition_ends_the_thread():
    @T.prim_func
    def main(Out: T.Tensor((4,), T.int32)):
        with T.Kernel(4, threads=1) as block:
            if block >= 2:
                return
            Out[block] = 1

    out = np.zeros(4, np.int32)
    tilecc.compile(main)(out)
    assert out.tolist() == [1, 1, 0, 0]


def test_numpy_scalars_are_numbers():
    @T.macro
    def body(A, Out):
        Out[np.int64(0)] = np.int32(2) * A[0] + np.int8(1)

    assert run(body) == [11]


def test_a_failed_python_assert_fires_while_staging():
    @T.macro
    def body(A, Out):
        assert A.shape[0] == 9, f"got {A.shape[0]}"

    with pytest.raises(AssertionError, match="got 8"):
        run(body)


def test_values_made_outside_serve_several_functions():
    rows = T.dynamic("rows")
    halves = T.ceildiv(rows, 2)

    def make(scale):
        @T.prim_func
        def main(A: T.Tensor((rows,), T.int32), B: T.Tensor((halves,), T.int32)):
            with T.Kernel(halves, threads=1) as block:
                B[block] = A[2 * block] * scale

        return tilecc.compile(main, out_idx=[-1])

    a = np.arange(5, dtype=np.int32)
    assert make(1)(a).tolist() == [0, 2, 4]
    assert make(3)(a).tolist() == [0, 6, 12]
    assert rows == T.dynamic("rows") and rows != T.dynamic("columns") and rows != 1
    assert T.ceildiv(7, 2) == 4


def test_dtypes_are_strings_made_from_any_spelling():
    assert T.float16 == "float16" and T.float is T.float32 and T.half is T.dtype("float16")
    assert T.dtype(np.int64) is T.int64 and T.dtype(np.dtype("uint8")) is T.uint8 and T.dtype(float) is T.float32
    assert (T.bfloat16.bits, T.float8_e4m3fn.bytes, T.float4_e2m1fn.bits, T.dtype("float16x2").lanes) == (16, 1, 4, 2)
    with pytest.raises(TypeError, match="'real' is not a dtype"):
        T.dtype("real")


def test_a_name_outlives_a_label():
    @T.macro
    def body(A, Out):
        with T.ws_op("load"):
            value = T.__ldg(A[2])
        Out[0], Out[1] = value, T.__ffs(value)

    assert run(body) == [8, 4]
