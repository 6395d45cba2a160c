"""Places of extremes, top-k, sorting and general scans."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T
from harness import blank, dtype_of, run, same
from tilecc import reference


def awkward(shape, dtype):
    """Many ties, and the values that a key might get wrong."""
    random = np.random.default_rng(shape)
    if "int" in dtype:
        limits = np.iinfo(dtype)
        return random.choice(np.array([limits.min, limits.max, 0, 1, 5, 77], dtype), shape)
    return random.choice([-np.inf, np.inf, np.nan, -np.nan, 0.0, -0.0, 1.5, -2, -0.25, 3], shape).astype(
        dtype_of(dtype)
    )


def stable_order(x, dim, descending):
    """NaN is the greatest value, and ties go to the lower place."""
    ranks = np.unique(x if x.dtype.kind in "iu" else x.astype(np.float64), return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis=dim, kind="stable")


def identical(got, want):
    same(got, want)
    same(np.signbit(np.nan_to_num(got.astype(np.float64))), np.signbit(np.nan_to_num(want.astype(np.float64))))


def with_results(shape, result, dtype, operation, threads=128, space=T.alloc_fragment):
    @T.prim_func
    def main(X: T.Tensor(shape, dtype), Values: T.Tensor(result, dtype), Places: T.Tensor(result, "int32")):
        with T.Kernel(1, threads=threads):
            x, values, places = space(shape, dtype), T.alloc_fragment(result, dtype), T.alloc_fragment(result, "int32")
            T.copy(X, x)
            operation(x, values, places)
            T.copy(values, Values)
            T.copy(places, Places)

    return main


@pytest.mark.parametrize(
    ("shape", "dim", "dtype", "largest", "nan"),
    [((6, 300), 1, "float32", True, False), ((40, 9), 0, "bfloat16", False, True), ((2, 70), 1, "int64", False, False)],
)
def test_the_place_of_the_first_extreme(shape, dim, dtype, largest, nan):
    find, kept = T.reduce_argmax if largest else T.reduce_argmin, (shape[1 - dim],)
    func = with_results(shape, kept, dtype, lambda x, values, places: find(x, places, dim, nan, values))
    x, values, places = awkward(shape, dtype), blank(*kept, dtype=dtype), blank(*kept, dtype="int32")
    run(func, x, values, places)
    finder = getattr(np, ("arg" if nan else "nanarg") + ("max" if largest else "min"))
    want = finder(x.astype(np.float64), dim)
    same(places, want)
    same(values, np.take_along_axis(x, np.expand_dims(want, dim), dim).ravel())


@pytest.mark.parametrize("dtype", ["int16", "int8"])
def test_narrow_maxima_are_taken_in_32_bits(dtype):
    """ptxas would pair 16-bit maxima, and mistake which operand is then compared with them."""
    func = with_results((2, 256), (256,), dtype, lambda x, values, places: T.reduce_argmax(x, places, 0, values=values))
    x, places = awkward((2, 256), dtype), blank(256, dtype="int32")
    ptx = run(func, x, blank(256, dtype=dtype), places).get_kernel_source()
    same(places, x.argmax(0))
    assert "max.s16" not in ptx


def test_a_line_of_nan_gives_a_place_within_it():
    places = blank(2, dtype="int32")
    func = with_results((2, 8), (2,), "float32", lambda x, values, places: T.reduce_argmax(x, places, values=values))
    run(func, np.float32([[np.nan] * 8, [np.nan] * 3 + [-np.inf] * 5]), blank(2), places)
    same(places, [0, 3])


def test_the_maximum_of_a_row_that_is_spread_over_a_cluster():
    mesh = T.Mesh(cta={"row": 2}, cluster={"part": 2}, thread={"t": 64})

    @T.prim_func
    def main(X: T.Tensor((2, 512), "float32"), Places: T.Tensor((2,), "int32")):
        with T.Kernel(mesh):
            x, places = T.alloc_fragment((2, 512), "float32"), T.alloc_fragment((2,), "int32")
            T.annotate_layout({x: T.shard(mesh.row, (mesh.part, mesh.t, 4))})
            T.copy(X, x)
            T.reduce_argmax(x, places)
            T.copy(places, Places)

    x, places = np.zeros((2, 512), np.float32), blank(2, dtype="int32")
    x[0, [300, 301, 500]] = x[1, [77, 400]] = 1
    run(main, x, places)
    same(places, [300, 77])


@pytest.mark.parametrize(
    ("shape", "count", "dim", "dtype", "largest"),
    [
        ((4, 256), 8, 1, "float32", True),
        ((7, 5), 7, 0, "float16", False),
        ((3, 100), 1, 1, "int8", True),
        ((2, 48), 40, 1, "int32", True),
        ((2, 12), 3, 1, "float64", True),
    ],
)
def test_the_k_largest(shape, count, dim, dtype, largest):
    result = tuple(count if d == dim else size for d, size in enumerate(shape))
    func = with_results(shape, result, dtype, lambda x, values, places: T.topk(x, values, places, dim, largest))
    x = awkward(shape, dtype)
    want = stable_order(x, dim, largest).take(range(count), dim)
    for machine in run, reference.evaluate:
        values, places = blank(*result, dtype=dtype), blank(*result, dtype="int32")
        machine(func, x, values, places)
        same(places, want)
        identical(values, np.take_along_axis(x, want, dim))


@pytest.mark.parametrize(
    ("shape", "dim", "dtype", "descending", "threads", "space"),
    [
        ((1, 256), 1, "bfloat16", True, 64, T.alloc_fragment),
        ((13, 6), 0, "uint64", False, 32, T.alloc_shared),
        ((2, 20), 1, "float32", False, 96, T.alloc_fragment),
    ],
)
def test_a_sort_is_stable(shape, dim, dtype, descending, threads, space):
    def sort(x, values, places):
        T.sort(x, dim, descending, indices=places)
        T.copy(x, values)

    x, values, places = awkward(shape, dtype), np.zeros(shape, dtype_of(dtype)), blank(*shape, dtype="int32")
    run(with_results(shape, shape, dtype, sort, threads, space), x, values, places)
    same(places, stable_order(x, dim, descending))
    identical(values, np.take_along_axis(x, places, dim))


def test_results_in_a_few_threads_leave_the_sort_to_all():
    def least(x, values, places):
        T.annotate_layout({values: T.Fragment((12, 1), lambda i, j: (i // 3, i % 3))})
        T.topk(x, values, places, largest=False)

    x, values, places = awkward((12, 64), "int64"), blank(12, 1, dtype="int64"), blank(12, 1, dtype="int32")
    ptx = run(with_results((12, 64), (12, 1), "int64", least), x, values, places).get_kernel_source()
    same(places.ravel(), x.argmin(1))
    same(values.ravel(), x.min(1))
    assert ptx.count("\n") < 10_000


def test_a_row_in_a_warp_is_sorted_by_shuffles_alone():
    @T.prim_func
    def main(X: T.Tensor((4, 128), "float32"), Y: T.Tensor((4, 128), "float32")):
        with T.Kernel(1):
            x = T.alloc_fragment((4, 128), "float32")
            T.copy(X, x)
            T.sort(x)
            T.copy(x, Y)

    x, y = np.random.default_rng(0).standard_normal((4, 128), np.float32), blank(4, 128)
    ptx = run(main, x, y).get_kernel_source()
    same(y, np.sort(x))
    assert ptx.count("shfl") == 4 * 15
    assert "st.shared" not in ptx


@pytest.mark.parametrize(
    ("shape", "dim", "reverse", "threads"),
    [((4, 128), 1, False, 128), ((1, 300), 1, True, 64), ((11, 6), 0, True, 32), ((3, 21), 1, False, 96)],
)
def test_a_scan_keeps_the_order_of_a_function_that_does_not_commute(shape, dim, reverse, threads):
    """h[t] = a[t] * h[t - 1] + b[t], in fragments of two types."""

    @T.prim_func
    def main(A: T.Tensor(shape, "int8"), H: T.Tensor(shape, "float32")):
        with T.Kernel(1, threads=threads):
            a, h = T.alloc_fragment(shape, "int8"), T.alloc_fragment(shape, "float32")
            T.copy(A, a)
            T.copy(H, h)
            T.scan((a, h), lambda early, late: (early[0] * late[0], early[1] * late[0] + late[1]), dim, reverse)
            T.copy(h, H)

    random = np.random.default_rng(0)
    a, h = random.choice(np.int8([-1, 1]), shape), random.integers(-9, 9, shape).astype(np.float32)
    want = h.copy()
    factors, sums = (np.moveaxis(each, dim, 0)[:: -1 if reverse else 1] for each in (a, want))
    for t in range(1, shape[dim]):
        sums[t] += factors[t] * sums[t - 1]
    ptx = run(main, a, h).get_kernel_source()
    same(h, want)
    assert shape != (4, 128) or "st.shared" not in ptx


@pytest.mark.parametrize(
    ("operation", "message"),
    [
        (lambda x, values, places: T.topk(values, x), "values has room for 16 elements of each line, and a line has 4"),
        (lambda x, values, places: T.topk(x, places, values), "indices must hold places up to 15"),
        (lambda x, values, places: T.reduce_argmax(x, places), "the target must be 2 x 1, but is 2 x 4"),
        (lambda x, values, places: T.scan((x, values), lambda a, b: a), "each fragment must be 2 x 16"),
        (
            lambda x, values, places: T.scan(x, lambda a, b: (a, b)),
            "one for each fragment, but gives 2",
        ),
        (lambda x, values, places: T.sort(x[:, 0 : T.get_thread_binding()]), "must have a constant size"),
    ],
)
def test_refusals(operation, message):
    with pytest.raises(tilecc.CompileError, match=message):
        tilecc.compile(with_results((2, 16), (2, 4), "float32", operation), target="sm_90a")
