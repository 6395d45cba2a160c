"""The language's rules, each on the evaluator and, compiled, on the simulator."""

import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ONE_THREAD = "1, threads=1"


@pytest.fixture(params=["evaluator", "sm_90a"])
def machine(request):
    return request.param


@pytest.mark.parametrize(
    "left, right, result",
    [
        ("float16", "float32", "float32"),
        ("bfloat16", "float16", "float16"),
        ("float8_e4m3fn", "bfloat16", "bfloat16"),
        ("float4_e2m1fn", "float8_e5m2", "float8_e5m2"),
        ("int64", "float16", "float16"),
        ("int8", "int32", "int32"),
        ("uint8", "int16", "int16"),
        ("int32", "uint32", "uint32"),
        ("bool", "int8", "int8"),
        ("bool", "bool", "int32"),
    ],
)
def test_promotion(left, right, result):
    build(f"assert (x + y).dtype == T.{result} and (y * x).dtype == T.{result}", f"x: T.{left}, y: T.{right}")


@pytest.mark.parametrize(
    "dtype, number, result",
    [
        ("float16", "2", "float16"),
        ("float16", "2.0", "float32"),
        ("uint8", "2", "int32"),
        ("uint32", "2", "uint32"),
        ("int32", "1 << 40", "int64"),
        ("int64", "0.5", "float32"),
    ],
)
def test_promotion_with_plain_numbers(dtype, number, result):
    build(f"assert (x * ({number})).dtype == T.{result}", f"x: T.{dtype}")


@pytest.mark.parametrize(
    "expression",
    "-7 // 2; -7 % 3; 7 % -3; 7 / 2; 2 ** 10; 2 ** -1; -7.5 // 2; -7.5 % 2; -9 >> 1; 3 << 4; ~5; True + True; 1 < 1.5; "
    "(1, 2, 3)[-1]; len((1, 2, 3, 4)[::-2]); len((1,) * 3 + (2,)); 2 in (1, 2); 'a' < 'b'; max(1, 2.5); 0 or 3".split(
        "; "
    ),
)
def test_plain_values_follow_python(expression):
    out = zeros(1, dtype="float64")
    run("evaluator", f"Out[0] = {expression}", ONE_THREAD, Out=out)
    assert out[0] == eval(expression)


def test_a_plain_float_is_rounded_once(machine):
    x = np.ones(1)
    run(machine, "X[0] = X[0] * 0.1", ONE_THREAD, X=x)
    assert x[0] == 0.1


def test_division_rounds_down_unless_asked(machine):
    a, out = np.array([-7, 7], np.int32), zeros(6)
    body = """
        a, b = A[0], A[1]
        for i, x in enumerate((a // 2, a % 2, b // -2, T.truncdiv(a, 2), T.truncmod(a, 2), T.ceildiv(a, 2))):
            Out[i] = x
    """
    run(machine, body, ONE_THREAD, A=a, Out=out)
    same(out, [-4, 1, -4, -3, -1, -3])


def test_a_name_keeps_what_it_read_and_a_variable_changes(machine):
    a = counting(6)
    body = """
        x = A[0]
        A[0] = 10
        A[1] = x
        v = T.alloc_var(T.int32)
        w = T.alloc_var(T.int32, init=7)
        for i in range(4):
            v += i
        kept = v
        v, w = w, v
        A[2], A[3], A[4] = v, w, kept
        A[5], A[0] = A[0], A[5]
    """
    run(machine, body, ONE_THREAD, A=a)
    same(a, [6, 1, 7, 6, 6, 10])


@pytest.mark.parametrize("bounds", [(5,), (2, 9), (1, 10, 4), (9, 0, -3), (9, 0, -2), (4, 4), (6, 2)])
def test_ranges_known_only_at_run_time(machine, bounds):
    out = zeros(12)
    body = f"""
        count = T.alloc_var(T.int32)
        for i in range({", ".join(f"B[{n}]" for n in range(len(bounds)))}):
            count += 1
            Out[i] = count
    """
    run(machine, body, ONE_THREAD, B=np.array(bounds, np.int32), Out=out)
    assert list(np.argsort(out)[12 - np.count_nonzero(out) :]) == list(range(*bounds))


def test_a_variable_is_zeroed_once_but_given_its_init_on_each_trip(machine):
    out = zeros(2, 3, 3)
    body = """
        for i in range(2):
            for j in range(3):
                kept = T.alloc_var(T.int32)
                reset = T.alloc_var(T.int32, init=0)
                kept += 1
                reset += 1
                Out[i, j, 0], Out[i, j, 1] = kept, reset
        for i in T.Parallel(2):
            for j in range(3):
                own = T.alloc_var(T.int32)
                own += 1
                Out[i, j, 2] = own
    """
    run(machine, body, ONE_THREAD, Out=out)
    assert out.tolist() == [[[3 * i + j + 1, 1, j + 1] for j in range(3)] for i in range(2)]


def test_while_break_and_continue(machine):
    out = zeros(10)
    body = """
        i = T.alloc_var(T.int32)
        while i < 9:
            i += 1
            if i % 2 == 0:
                continue
            if i > 6:
                break
            Out[i] = i
    """
    run(machine, body, ONE_THREAD, Out=out)
    same(out, [0, 1, 0, 3, 0, 5, 0, 0, 0, 0])


def test_continue_ends_one_parallel_iteration(machine):
    out = zeros(100)
    run(machine, "for i in T.Parallel(100):\n    if i % 3:\n        continue\n    Out[i] = 1", Out=out)
    same(out, np.arange(100) % 3 == 0)


def test_a_let_between_parallel_loops_is_read_before_the_inner_one_writes(machine):
    a = counting(8, 16)
    want = a - a[:, :1]
    run(machine, "for i in T.Parallel(8):\n    x = A[i, 0]\n    for j in T.Parallel(16):\n        A[i, j] -= x", A=a)
    same(a, want)


def test_directly_nested_parallel_loops_merge():
    body = "for i in T.Parallel(8):\n    x = B[i]\n    for j in T.Parallel(16):\n        A[i, j] = x"
    assert "T.Parallel(8, 16)" in build(body, "A: T.Tensor((8, 16), T.int32), B: T.Tensor((8,), T.int32)").script()


def test_locals_are_filled_and_copied_by_each_thread(machine):
    a, out = counting(32, 4), zeros(32, 4)
    body = """
        mine = T.alloc_local((4,), T.int32)
        extra = T.alloc_local((4,), T.int32)
        T.fill(extra, tx)
        T.copy(A[tx, 0], mine)
        for i in T.Parallel(4):
            mine[i] += extra[i] + A[0, i]
        Out[31 - tx, :] = mine[0:4]
    """
    run(machine, body, A=a, Out=out)
    same(out[::-1], a + a[0] + np.arange(32)[:, None])


def test_each_thread_reduces_its_own_locals(machine):
    a, out = counting(32, 2, 4) - 100, zeros(32, 3)
    body = """
        mine = T.alloc_local((2, 4), T.int32)
        peaks = T.alloc_local((2,), T.int32)
        total = T.alloc_var(T.int32, init=7)
        T.copy(A[tx, 0, 0], mine)
        T.reduce_absmax(mine, peaks)
        T.reduce_sum(mine[1, :], total, clear=False)
        T.copy(peaks, Out[tx, 0])
        Out[tx, 2] = total
    """
    run(machine, body, A=a, Out=out)
    same(out, np.column_stack([abs(a).max(2), a[:, 1].sum(1) + 7]))


def test_negative_indices_wrap_only_when_provable(machine):
    a, out = counting(4), zeros(3)
    run(machine, "Out[0] = A[-1]\nOut[1] = A[n]\nOut[2] = A[-1 - tx]", ONE_THREAD, A=a, Out=out, n=-1)
    same(out, [4, 0, 4])


def test_a_slice_whose_bounds_are_loaded_has_a_constant_extent(machine):
    a, out = counting(64), zeros(16)
    body = "f = T.alloc_fragment((16,), T.int32)\nT.copy(A[K[0] * 16 : (K[0] + 1) * 16], f)\nT.copy(f, Out)"
    run(machine, body, A=a, K=np.array([2], np.int32), Out=out)
    same(out, a[32:48])


@pytest.mark.parametrize(
    "source, want",
    [
        ("A[1, 2, 4]", np.s_[1, 2:4, 4:8]),
        ("A[0:2, 3, 2:6]", np.s_[0:2, 3, 2:6]),
        ("A[1, 2, 0:4]", np.s_[1, 2:4, 0:4]),
        ("A[1, 0:n, 0:4]", np.s_[1, 0:2, 0:4]),
    ],
)
def test_copy_extents(machine, source, want):
    a, out = counting(2, 4, 8), zeros(2, 4)
    run(machine, f"s = T.alloc_shared((2, 4), T.int32)\nT.copy({source}, s)\nT.copy(s, Out)", A=a, Out=out, n=2)
    same(out, a[want])


def test_transpose(machine):
    a, out = counting(8, 24), zeros(24, 8)
    run(machine, "s = T.alloc_shared((24, 8), T.int32)\nT.transpose(A, s)\nT.copy(s, Out)", A=a, Out=out)
    same(out, a.T)


@pytest.mark.parametrize("rows, columns, group", [(2, 9, 8), (3, 4, 2), (5, 3, 8)])
def test_persistent_workers_visit_every_tile_once(machine, rows, columns, group):
    out = zeros(rows + 1, columns + 8)
    body = f"for y, x in T.Persistent([{rows}, {columns}], 4, bx, {group}):\n    T.atomic_add(Out[y, x], 1)"
    run(machine, body, "4, threads=1", Out=out)
    same(out, np.pad(np.ones((rows, columns)), [(0, 1), (0, 8)]))


@pytest.mark.parametrize("column_major", [False, True])
def test_the_tile_scheduler_visits_every_tile_once(machine, column_major):
    out = zeros(6, 8)
    body = f"""
        walk = T.PersistentTileScheduler(5, 7, swizzle_size=3, column_major={column_major})
        walk.init(bx)
        while walk.valid():
            T.atomic_add(Out[walk.m_idx, walk.n_idx], 1)
            walk.next_tile()
    """
    run(machine, body, "4, threads=1", Out=out)
    same(out, np.pad(np.ones((5, 7)), [(0, 1), (0, 1)]))


def test_threads_have_three_indices_and_warpgroups(machine):
    out = zeros(4, 3, 32)
    body = "x, y, z = T.get_thread_bindings()\nwith T.ws(0, 2):\n    Out[z, y, x] = T.get_warp_idx() + 1"
    run(machine, body, "1, threads=(32, 3, 4)", Out=out)
    same(out.reshape(12, 32)[:, 5], [1, 2, 3, 4, 0, 0, 0, 0, 9, 10, 11, 12])


def test_a_ring_in_another_order_with_views_and_layouts(machine):
    out = zeros(3, 8)
    body = """
        a = T.alloc_shared((2, 4), T.int32)
        b = T.alloc_shared((2, 4), T.int32)
        T.annotate_layout({a: T.Layout((2, 4), lambda i, j: [j, i])})
        for k in range(2):
            for i, j in T.Parallel(2, 4):
                (a, b)[k][i, j] = 100 * k + 4 * i + j
        for k in range(2):
            T.copy(T.reshape((b, a)[k], (8,)), Out[k, :])
        T.copy(T.reshape(b, (8,)), Out[2, :])
    """
    run(machine, body, Out=out)
    same(out, np.arange(8) + np.array([[100], [0], [100]]))


def test_a_reduction_of_a_ring_member_keeps_its_dimension(machine):
    a, out = counting(4, 8), zeros(2, 8)
    body = """
        ring = (T.alloc_shared((4, 8), T.int32), T.alloc_shared((4, 8), T.int32))
        sums = T.alloc_fragment((8,), T.int32)
        T.copy(A, ring[n])
        T.reduce_sum(ring[1], sums, dim=0)
        T.copy(sums, Out[0, :])
        T.reduce_max(ring[n], sums, dim=0)
        T.copy(sums, Out[1, :])
    """
    run(machine, body, A=a, Out=out, n=1)
    same(out, [a.sum(0), a.max(0)])


def test_a_tuple_of_numbers_takes_a_run_time_index(machine):
    out = zeros(5)
    run(machine, "Out[tx] = (3, 1, 4, 1, 5)[tx]", "1, threads=5", Out=out)
    same(out, [3, 1, 4, 1, 5])


@pytest.mark.parametrize("op, want", [("sum", 100 + 36), ("max", 100), ("min", 1), ("bitxor", 100 ^ 8)])
def test_a_reducers_starting_value_counts_once(machine, op, want):
    out = zeros(1)
    body = f"""
        pending = T.alloc_reducer((1,), T.int32, op="{op}")
        total = T.alloc_fragment((1,), T.int32)
        T.reducer_init(pending, 100)
        for i in T.Parallel(8):
            T.reducer_update(pending[0], A[i])
        T.finalize_reducer(pending, total)
        T.copy(total, Out)
    """
    run(machine, body, "1, threads=64", A=counting(8), Out=out)
    same(out, [want])


def test_a_reducer_in_the_old_spelling_can_be_filled_again(machine):
    a, out = counting(2, 40), zeros(2)
    body = """
        total = T.alloc_reducer((1,), T.int32, replication="all")
        for k in range(2):
            T.fill(total, 0)
            for i in T.Parallel(40):
                total[0] += A[k, i]
            T.finalize_reducer(total)
            Out[k] = total[0]
    """
    run(machine, body, "1, threads=64", A=a, Out=out)
    same(out, a.sum(1))


def test_a_layout_on_a_tensor_moves_its_elements(machine):
    a, out = counting(6, 8), zeros(6, 8)
    body = """
        T.annotate_layout({Out: T.Layout((6, 8), lambda i, j: [j // 4, i, j % 4])})
        f = T.alloc_fragment((4, 8), T.int32)
        T.copy(A[bx * 4, 0], f)
        T.atomic_add(Out[bx * 4, 0], f)
    """
    run(machine, body, "2, threads=32", A=a, Out=out)
    same(out.reshape(2, 6, 4), a.reshape(6, 2, 4).transpose(1, 0, 2))


@pytest.mark.parametrize(
    "layout, owner",
    [
        ("T.Fragment((4, 8), lambda i, j: (4 * j + i, 0))", lambda i, j: 4 * j + i),
        ("T.Fragment((8,), forward_thread_fn=lambda j: 7 - j)", lambda i, j: 7 - j),
        ("T.Fragment((4, 2), lambda i, j: (i, j)).repeat([1, 4], True)", lambda i, j: i + j // 2 * 4),
    ],
)
def test_a_loop_layout_says_which_thread_runs_each_iteration(layout, owner):
    out = zeros(4, 8)
    run("sm_90a", f"for i, j in T.Parallel(4, 8, loop_layout={layout}):\n    Out[i, j] = tx", Out=out)
    same(out, np.fromfunction(owner, (4, 8)))


def test_a_layout_of_lower_rank_repeats_over_the_leading_dimensions():
    body = "s = T.alloc_shared((3, 4, 8), T.int32)\nT.annotate_layout({s: T.Layout((4, 8), lambda i, j: [j, i])})\n"
    assert "lambda i0, i1, i2: [i0 * 32 + i1 + i2 * 4]" in build(body + "T.clear(s)").script()


def test_a_tensor_at_an_address_in_a_table(machine):
    rows, out = counting(2, 8), zeros(8)
    table = np.array([rows.ctypes.data + 32], np.int64)
    run(machine, "T.copy(T.make_tensor(Table[0], (8,), T.int32), Out)", Rows=rows, Table=table, Out=out)
    same(out, rows[1])


@pytest.mark.parametrize("alloc", ["shared", "local"])
@pytest.mark.parametrize(
    "lines",
    [
        "p = T.address_of(s[4])",
        "p = T.address_of(s[0]) + 16",
        "p = T.alloc_var(T.uint64)\np = T.address_of(s[4])",
        "p = T.alloc_var(T.uint64)\np = T.address_of(Out[0])\nif Out[1] > 0:\n    p = T.address_of(s[4])",
    ],
)
def test_a_tensor_cannot_lie_in_an_on_chip_buffer(alloc, lines):
    body = f"s = T.alloc_{alloc}((8,), T.int32)\n{lines}\nOut[0] = T.make_tensor(p, (4,), T.int32)[0]"
    with pytest.raises(tilecc.CompileError, match=r"T\.make_tensor needs an address in global memory.*'s'"):
        build(body, "Out: T.Tensor((2,), T.int32)")


def test_a_safe_value_holds_in_its_own_kernel_only(machine):
    out = zeros(2, 4)
    second = "with T.Kernel(1):\n    T.copy(A[0], Out[1, :])"
    run(machine, "T.annotate_safe_value({A: -9})\nT.copy(A[0], Out[0, :])", after=second, A=counting(2), Out=out)
    same(out, [[1, 2, -9, -9], [1, 2, 0, 0]])


def test_limits(machine):
    out = zeros(6, dtype="float64")
    values = "T.max_value('float16'), T.min_value('float32'), T.max_value('float8_e4m3fn'), T.min_value('int8'), "
    values += "T.max_value('uint32'), -T.infinity('bfloat16')"
    run(machine, f"for i, x in enumerate(({values})):\n    Out[i] = x", ONE_THREAD, Out=out)
    same(out, [65504, np.finfo(np.float32).min, 448, -128, 2**32 - 1, -np.inf])


@pytest.mark.parametrize(
    "statement",
    [
        "B[0] = B[0] + A[k]",
        "B[k + 1] = B[k] + A[k]",
        "B[k // 2] += A[k]",
        "B[A[k] % 3] += A[k]",
        "place = A[k] % 3\n    B[place] += A[k]",
        "B[k] = B[7 - k]",
        "B[k] = A[k]\n    A[k] = B[k + 1]",
    ],
)
@pytest.mark.parametrize("space", ["shared", "local", None])
def test_a_vectorized_loop_carries_values(machine, statement, space):
    got, want = ({"A": counting(8), "B": 10 * counting(9)} for _ in range(2))
    loop = f"for k in T.vectorized(8):\n    {statement}\n"
    body = f"b = T.alloc_{space}((9,), T.int32)\nb[:] = B[:]\n{loop.replace('B[', 'b[')}B[:] = b[:]" if space else loop
    run(machine, body, ONE_THREAD, **got)
    exec(loop.replace("T.vectorized", "range"), None, want)
    same(np.concatenate([got["A"], got["B"]]), np.concatenate([want["A"], want["B"]]))


@pytest.mark.parametrize("count, shift", [(4, 1), (5, 2), (64, 3), (5, -2)])
def test_a_slice_is_read_before_it_is_assigned(machine, count, shift):
    got, want = counting(2, 80), counting(2, 80)
    body = f"A[0, 4 + {shift} : {4 + shift + count}] = A[0, 4 : {4 + count}]\n"
    run(machine, body + f"A[1, to : to + {count}] = A[1, 4 : {4 + count}]", ONE_THREAD, A=got, to=4 + shift)
    want[:, 4 + shift : 4 + shift + count] = want[:, 4 : 4 + count]
    same(got, want)


@pytest.mark.parametrize("size", [1, 5])
def test_an_atomic_from_a_local_buffer_is_made_once_for_each_target(machine, size):
    common, own, rows = zeros(size), zeros(32, size), counting(32)[::-1] - 1
    body = f"""
        x = T.alloc_local(({size},), T.int32)
        T.copy(A, x)
        T.atomic_add(Common, x)
        T.atomic_add(Common, x, memory_order="release")
        T.atomic_add(Own[tx, :], x)
        T.atomic_add(Own[Rows[tx], :], x)
    """
    run(machine, body, A=counting(size), Common=common, Own=own, Rows=rows)
    same(common, 2 * counting(size))
    same(own, np.tile(2 * counting(size), (32, 1)))


@pytest.mark.parametrize(
    "statement, want",
    [
        ("r[i] += f[i, j]", lambda a: a.sum(1)),
        ("r[j] = T.max(r[j], A[i, j])", lambda a: a.max(0)),
        ("r[0] += f[i, j]", lambda a: [a.sum()] + [0] * 15),
        (
            "f[i, j] *= 2\n    old = r[i]\n    if j % 2 == 0:\n        r[i] = old + f[i, j]",
            lambda a: 2 * a[:, ::2].sum(1),
        ),
        ("if f[i, j] > 9:\n        r[i] = j", lambda a: 15 - (a[:, ::-1] > 9).argmax(1)),
        ("r[j // 4] += f[i, j]", lambda a: [*a.reshape(16, 4, 4).sum((0, 2))] + [0] * 12),
        ("r[i] = A[i, 0]\n    f[i, j] += r[i]", lambda a: a[:, 0]),
        ("r[j % 4] += f[i, j]", lambda a: [*a.reshape(16, 4, 4).sum((0, 1))] + [0] * 12),
        ("r[j // 3] += f[i, j]", lambda a: [*np.add.reduceat(a.sum(0), range(0, 16, 3))] + [0] * 10),
        ("if i == j:\n        r[i] += f[i, j]", np.diag),
        ("r[i] += 1\n    T.atomic_add(Out[i], 1)", lambda a: [32] * 16),
    ],
)
def test_iterations_gather_into_a_fragment(machine, statement, want):
    values, out = counting(16, 16) * 7 % 31, zeros(16)
    body = "f = T.alloc_fragment((16, 16), T.int32)\nr = T.alloc_fragment((16,), T.int32)\nT.copy(A, f)\nT.clear(r)\n"
    body += f"for i, j in T.Parallel(16, 16):\n    {statement}\n"
    body += "for i in T.Parallel(16):\n    T.atomic_add(Out[i], r[i])"
    run(machine, body, "1, threads=128", A=values, Out=out)
    same(out, want(values))


@pytest.mark.parametrize("count", [8, 200])
def test_a_variable_gathers_its_threads_iterations(machine, count):
    out = zeros(1)
    body = f"v = T.alloc_var(T.int32)\nfor i in T.Parallel({count}):\n    v += A[i]\nT.atomic_add(Out[0], v)"
    run(machine, body, "1, threads=64", A=counting(count), Out=out)
    same(out, [counting(count).sum()])
    assert "local.var" in build(body, f"A: T.Tensor(({count},), T.int32), Out: T.Tensor((1,), T.int32)").script()


def test_a_hash_wraps_round(machine):
    out = zeros(3, 32)
    body = """
        x = tx * 1103515245 + 12345
        Out[0, tx] = x >> 16 & 32767
        Out[1, tx] = (x & 0x7FFFFFFF) % 1000
        Out[2, tx] = x
    """
    run(machine, body, Out=out)
    x = np.arange(32, dtype=np.int32) * np.int32(1103515245) + 12345
    same(out, [x >> 16 & 32767, (x & 0x7FFFFFFF) % 1000, x])


def test_narrow_arithmetic_does_not_wrap_on_its_way_to_a_wider_type(machine):
    small, out = np.array([3, 200], np.uint8), zeros(6, dtype="float32")
    body = """
        Out[0] = A[0] - A[1]
        Out[1] = T.cast((A[1] + A[1]) * A[1], T.int32)
        Out[2] = 1 + A[1] * A[0]
        Out[3] = T.cast(A[1] * A[0], T.uint8)
        named = A[0] - A[1]
        Out[4] = named
        Out[5] = T.cast(A[0] - A[1], T.int8)
    """
    run(machine, body, ONE_THREAD, A=small, Out=out)
    same(out, [-197, 80000, 601, 600 % 256, 59, 59])


def test_a_single_iteration_sets_every_threads_variable(machine):
    out = zeros(32)
    body = """
        f, v = T.alloc_fragment((1,), T.int32), T.alloc_var(T.int32)
        T.fill(f, 7)
        for i in T.Parallel(1):
            v = f[i]
        Out[tx] = v
    """
    run(machine, body, Out=out)
    same(out, [7] * 32)


def test_sums_that_a_formula_keeps_in_each_thread_stay_parallel():
    body = """
        f, r = T.alloc_fragment((8, 64), T.int32), T.alloc_fragment((32,), T.int32)
        for i, j in T.Parallel(8, 64):
            r[i * 4 + j // 2 % 4] += f[i, j]
    """
    assert "T.Parallel(8, 64)" in build(body).script()
