"""Lazy and eager functions: what they compile, and when they compile again."""

import contextvars
import copy
import ctypes
import dataclasses
import functools
import multiprocessing
import operator
import os
import pickle
import sys
import threading
import types
import weakref

import numpy as np
import pytest

import tilecc
import tilecc.language as T


def floats(*values):
    return np.array(values, np.float32)


def test_a_lazy_function_compiles_once_for_each_set_of_values():
    staged = []

    @tilecc.jit(out_idx=[-1])
    def scale(length, factors):
        staged.append(factors)

        @T.prim_func
        def main(A: T.Tensor((length,)), B: T.Tensor((length,))):
            with T.Kernel(length, threads=1) as i:
                B[i] = A[i] * factors[0]

        return main

    assert scale(2, [3]) is scale(2, [3])
    assert scale(2, [3])(floats(1, 2)).tolist() == [3, 6]
    assert scale(2, (4,))(floats(1, 2)).tolist() == [4, 8]
    assert staged == [[3], (4,)]


def test_equal_values_of_different_types_are_different_kernels():
    @tilecc.jit
    def describe(A, value):
        A: T.Tensor((1,))
        with T.Kernel(1, threads=1):
            A[0] = {int: 1, float: 2, bool: 3}[type(value)]

    a = floats(0)
    seen = []
    for value in (1, 1.0, True, 1):
        describe(a, value)
        seen.append(a[0])
    assert seen == [1, 2, 3, 1]


@dataclasses.dataclass(frozen=True)
class Setting:
    value: object


TWINS = [
    ((1,), (1.0,)),
    (((2, True),), ((2, 1),)),
    (0.0, -0.0),
    (frozenset([1]), frozenset([1.0])),
    ({1}, {1.0}),
    (Setting(1), Setting(1.0)),
    (1, 1.0),
]


@pytest.mark.parametrize("twins", TWINS, ids=repr)
def test_equal_values_that_a_kernel_can_tell_apart_never_share_one(twins):
    def mark(value):
        return 1 + [repr(twin) for twin in twins].index(repr(value))

    @tilecc.jit
    def named(A, value):
        A: T.Tensor((1,))
        with T.Kernel(1, threads=1):
            A[0] = mark(value)

    @tilecc.jit
    def extra(A, *rest, **more):
        A: T.Tensor((1,))
        with T.Kernel(1, threads=1):
            A[0] = mark(rest[0] if rest else more["value"])

    @tilecc.jit
    def lazy(value):
        @T.prim_func
        def main(A: T.Tensor((1,))):
            with T.Kernel(1, threads=1):
                A[0] = mark(value)

        return main

    a = floats(0)
    for call in (named, extra, lambda a, value: extra(a, value=value), lambda a, value: lazy(value)(a)):
        for value in twins * 2:
            call(a, value)
            assert a[0] == mark(value)


def test_a_function_that_only_calls_a_factory_is_lazy():
    def factory(value):
        @T.prim_func
        def main(A: T.Tensor((1,))):
            with T.Kernel(1, threads=1):
                A[0] = value

        return main

    @tilecc.jit(out_idx=0)
    def wrapper(value):
        return factory(value + 1)

    assert wrapper(1)().tolist() == [2]


@tilecc.jit
def difference(A, B, offset: T.float32, twice: bool = False):
    N = T.const("N")
    B: T.Tensor[[N], T.float32]
    Sum = T.empty((N,))
    Difference = T.empty((N,))
    A: T.Tensor(B.shape, B.dtype)
    with T.Kernel(N, threads=1) as i:
        Sum[i] = A[i] + B[i]
        Difference[i] = (A[i] - B[i]) * (2 if twice else 1) + offset
    return Difference, Sum


def test_eager_arguments_follow_the_signature_and_outputs_the_return():
    a, b = floats(5, 7), floats(1, 2)
    assert [out.tolist() for out in difference(a, b, 0.5)] == [[4.5, 5.5], [6, 9]]
    assert difference(B=b, twice=True, A=a, offset=0)[0].tolist() == [8, 10]
    assert difference(a[:1], b[:1], 1.0)[0].tolist() == [5]
    assert difference.compile(N=2)(a, b, 0.0)[0].tolist() == [4, 5]


def test_a_constant_compiles_per_value_and_a_dynamic_size_does_not():
    staged = []

    @tilecc.jit
    def first_column(A):
        rows, (columns, pitch) = T.dynamic("rows"), T.const("columns pitch")
        A: T.StridedTensor((rows, columns), (pitch, 1), T.float32)
        staged.append((columns, pitch))
        Out = T.empty((rows,))
        with T.Kernel(rows, threads=1) as row:
            Out[row] = A[row, 0]
        return Out

    whole = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert first_column(whole).tolist() == [0, 4, 8]
    assert first_column(whole[:2]).tolist() == [0, 4]
    assert first_column(whole[:, 1:3]).tolist() == [1, 5, 9]
    assert staged == [(4, 4), (2, 4)]


def test_a_packed_tensor_counts_its_elements():
    seen = []

    @tilecc.jit
    def packed(A):
        M, N = T.const("M, N")
        A: T.Tensor((M, N), T.int4)
        seen.append((M, N))
        with T.Kernel(1):
            pass

    packed.get_tir(np.zeros((3, 8), np.int8))
    assert seen == [(3, 16)]


def test_eager_mistakes_are_named():
    a = floats(1, 2)
    difference(a, a, 0.0)
    with pytest.raises(TypeError, match="'offset'"):
        difference(a, a, twice=False)
    with pytest.raises(TypeError, match="'B' must be a tensor, not list"):
        difference(a, [1, 2], 0.0)
    with pytest.raises(TypeError, match="the keyword 'N'"):
        difference.compile()
    with pytest.raises(ValueError, match="out_idx is for lazy"):
        tilecc.jit(out_idx=[0])(difference.func).compile(N=2)
    with pytest.raises(TypeError, match="no option 'outidx'"):
        tilecc.jit(outidx=[0])


def test_a_constant_must_be_a_whole_dimension():
    @tilecc.jit
    def doubled(A):
        N = T.const("N")
        A: T.Tensor((2 * N,))
        with T.Kernel(1):
            pass

    with pytest.raises(tilecc.CompileError, match=r"(?s)'N' is no whole dimension.*N = T.const"):
        doubled(floats(1, 2))


def test_several_functions_compile_at_once():
    kernels = difference.par_compile([{"N": 1}, {"N": 2}])
    assert kernels[1](floats(5, 7), floats(1, 2), 0.0)[1].tolist() == [6, 9]


def test_a_jit_function_is_copied_and_pickled_as_a_function_is():
    difference(floats(1), floats(2), 0.0)
    assert copy.deepcopy({"kernel": difference})["kernel"] is difference
    assert pickle.loads(pickle.dumps((difference, T.float16))) == (difference, "float16")


# ---- Never a kernel that was built for something else ----


def make_scaled():
    @tilecc.jit
    def scaled(X, source, read=lambda source: source()):
        N = T.const("N")
        X: T.Tensor((N,))
        Y = T.empty((N,))
        with T.Kernel(N, threads=1) as i:
            Y[i] = X[i] * read(source)
        return Y

    return scaled


def make_lazy(source):
    @tilecc.jit(out_idx=0)
    def lazy():
        @T.prim_func
        def main(A: T.Tensor((1,))):
            with T.Kernel(1, threads=1):
                A[0] = source()

        return main

    return lazy


FACTOR = 2


class Holder:
    shared = 2

    def __init__(self):
        self.factor, self.steps = 2, 0

    def __eq__(self, other):
        return True

    def __hash__(self):
        return 0

    def get(self):
        return self.factor

    __call__ = get
    current = property(get)


@dataclasses.dataclass(slots=True)
class Slotted:
    factor: int = dataclasses.field(default=2, compare=False)

    def __call__(self):
        return self.factor


@T.macro
def global_factor():
    return FACTOR


def changing(kind, monkeypatch):
    """A function that gives 2, and one that makes it give something else."""
    holder, slotted, table, array, number = Holder(), Slotted(), {"a": [2]}, np.array([2]), 2
    module, space = types.ModuleType("settings"), types.SimpleNamespace(factor=2)
    module.factor = 2
    variable, local, weak, view = (
        contextvars.ContextVar("factor"),
        threading.local(),
        weakref.ref(holder),
        table.values(),
    )
    methods = {2: lambda *_: 2, 3: lambda *_: 3}
    monkeypatch.setitem(sys.modules, "settings", module)

    def rebind(value):
        nonlocal number
        number = value

    def imported():
        from settings import factor

        return factor

    def setter(owner, name):
        return lambda value: monkeypatch.setattr(owner, name, value)

    return {
        "closure": (lambda: number, rebind),
        "global": (lambda: FACTOR, setter(sys.modules[__name__], "FACTOR")),
        "macro": (global_factor, setter(sys.modules[__name__], "FACTOR")),
        "container": (lambda: table["a"][0], functools.partial(table["a"].__setitem__, 0)),
        "partial": (functools.partial(operator.getitem, table["a"], 0), functools.partial(table["a"].__setitem__, 0)),
        "array": (lambda: int(array[0]), array.fill),
        "attribute": (lambda: holder.factor, setter(holder, "factor")),
        "method": (holder.get, setter(holder, "factor")),
        "property": (lambda: holder.current, setter(holder, "factor")),
        "object": (holder, setter(holder, "factor")),
        "slot": (slotted, setter(slotted, "factor")),
        "class": (lambda: holder.shared, setter(Holder, "shared")),
        "module": (lambda: module.factor, setter(module, "factor")),
        "import": (imported, setter(module, "factor")),
        "namespace": (lambda: vars(space)["factor"], setter(space, "factor")),
        "new_method": (lambda: holder.get(), lambda value: setter(Holder, "get")(methods[value])),
        "own_method": (lambda: holder.get(), lambda value: setter(holder, "get")(methods[value])),
        "environment": (lambda: int(os.getenv("FACTOR")), lambda value: monkeypatch.setenv("FACTOR", str(value))),
        "context": (lambda: variable.get(), variable.set),
        "thread": (lambda: local.factor, functools.partial(setattr, local, "factor")),
        "weak": (lambda: weak().factor, setter(holder, "factor")),
        "view": (lambda: max(view)[0], functools.partial(table["a"].__setitem__, 0)),
    }[kind]


KINDS = (
    "closure global macro container partial array attribute method property object slot class module import namespace"
    " new_method own_method environment context thread weak view"
)


@pytest.mark.parametrize("kind", KINDS.split())
def test_a_change_to_what_a_function_reads_gives_another_kernel(kind, monkeypatch):
    source, change = changing(kind, monkeypatch)
    lazy, scaled = make_lazy(source), make_scaled()
    change(2)
    first = lazy()
    for value in (2, 3, 3, 2):
        change(value)
        assert lazy()().tolist() == scaled(floats(1), source).tolist() == [value]
    assert lazy() is first


class Scales(ctypes.Structure):
    _fields_ = (("factor", ctypes.c_double),)


def hidden(kind):
    """Like `changing`, for what a function or the standard library holds. It gives 2 before any change."""

    def helper(first=2, *, second=0):
        return first + second

    helper.itself = helper
    macro, cached = T.macro(helper), functools.cache(lambda: 0)
    bound = functools.partial(helper)
    number, row, scales = ctypes.c_int(2), (ctypes.c_int * 2)(0, 2), Scales(2)
    pointer, shared, cell = ctypes.pointer(number), multiprocessing.RawValue("i", 2), types.CellType(2)

    def setter(owner, name, form=int):
        return lambda value: setattr(owner, name, form(value))

    return {
        "defaults": (lambda: helper(), setter(helper, "__defaults__", lambda value: (value,))),
        "macro_defaults": (lambda: macro(), setter(helper, "__defaults__", lambda value: (value,))),
        "keywords": (lambda: helper(), setter(helper, "__kwdefaults__", lambda value: {"second": value - 2})),
        "one_keyword": (lambda: helper(), lambda value: helper.__kwdefaults__.update(second=value - 2)),
        "function": (lambda: getattr(helper, "factor", 2), setter(helper, "factor")),
        "macro": (lambda: macro.factor if hasattr(macro, "factor") else 2, setter(macro, "factor")),
        "cache": (lambda: vars(cached).get("factor", 2), setter(cached, "factor")),
        "partial": (lambda: getattr(bound, "factor", 2), setter(bound, "factor")),
        "c_int": (lambda: number.value, setter(number, "value")),
        "c_array": (lambda: row[1], functools.partial(row.__setitem__, 1)),
        "c_structure": (lambda: scales.factor, setter(scales, "factor")),
        "c_pointer": (lambda: pointer[0], setter(number, "value")),
        "shared": (lambda: shared.value, setter(shared, "value")),
        "cell": (lambda: cell.cell_contents, setter(cell, "cell_contents")),
    }[kind]


HIDDEN = (
    "defaults macro_defaults keywords one_keyword function macro cache partial c_int c_array c_structure c_pointer"
    " shared cell"
)


@pytest.mark.parametrize("kind", HIDDEN.split())
def test_defaults_added_attributes_and_c_values_count_too(kind):
    source, change = hidden(kind)
    lazy, scaled = make_lazy(source), make_scaled()
    assert lazy()().tolist() == scaled(floats(1), source).tolist() == [2]
    for value in (3, 4, 2):
        change(value)
        assert lazy()().tolist() == scaled(floats(1), source).tolist() == [value]


def test_an_eager_functions_own_defaults_count_too():
    @tilecc.jit
    def affine(X, factor=2, *, offset=0):
        X: T.Tensor((1,), T.float32)
        Y = T.empty((1,), T.float32)
        with T.Kernel(1, threads=1):
            Y[0] = X[0] * factor + offset
        return Y

    for factor, offset in ((2, 0), (2, 0), (3, 0), (3, 10), (2, 0)):
        if affine.func.__defaults__ != (factor,):
            affine.func.__defaults__ = (factor,)
        affine.func.__kwdefaults__["offset"] = offset
        assert affine(floats(1)).tolist() == [factor + offset]


def test_a_tensor_that_changes_its_form_in_place_gives_another_kernel():
    tensor = floats(1, 2, 3, 4)
    lazy = make_lazy(lambda: tensor.shape[0])
    assert lazy()().tolist() == [4]
    tensor.resize((2, 2), refcheck=False)
    assert lazy()().tolist() == [2]


def test_an_option_that_is_set_later_applies():
    lazy = make_lazy(lambda: 1)
    for lazy.target in ("sm_80", "sm_90a"):
        assert lazy().target == lazy.target


def test_a_c_value_may_be_a_compile_time_argument():
    scaled, number = make_scaled(), ctypes.c_float()
    for number.value in (2, 3):
        assert scaled(floats(1), number, operator.attrgetter("value")).tolist() == [number.value]


def test_a_change_that_the_function_does_not_read_builds_nothing():
    holder, builds, tensor = Holder(), [], floats(1, 2)
    lazy = make_lazy(lambda: builds.append(1) or holder.get() + tensor.shape[0])
    for holder.steps in range(3):
        tensor = tensor + 1
        assert lazy()().tolist() == [4]
    assert builds == [1]


def test_a_name_that_only_an_annotation_reads_counts_too(monkeypatch):
    @tilecc.jit
    def first(X):
        X: T.Tensor((FACTOR,))
        with T.Kernel(1, threads=1):
            X[0] = X.shape[0]

    for size in (2, 3):
        monkeypatch.setattr(sys.modules[__name__], "FACTOR", size)
        first(x := np.zeros(size, np.float32))
        assert x[0] == size


def test_a_list_that_has_changed_does_not_build_the_kernels_of_its_old_value():
    scaled, factors, read = make_scaled(), [2], operator.itemgetter(0)
    scaled(floats(1), factors, read)
    factors[0] = 3
    assert scaled(floats(1, 2), [2], read).tolist() == [2, 4]


def test_the_order_and_the_keys_of_a_dict_count():
    scaled, read = make_scaled(), lambda table: next(iter(table.values())) + isinstance(next(iter(table)), float)
    tables = [{1: 10, 2: 20}, {2: 20, 1: 10}, {1.0: 10, 2: 20}]
    assert [scaled(floats(1), table, read)[0] for table in tables] == [10, 20, 11]


def test_no_keyword_is_ignored_and_no_tensor_is_frozen():
    for keyword in ("twise", "M"):
        with pytest.raises(TypeError, match=f"difference.. got the keyword '{keyword}'"):
            difference(floats(1), floats(2), 0.0, **{keyword: True})
    with pytest.raises(TypeError, match="pass_configs"):
        tilecc.compiling.lower(difference.get_tir(N=1), pass_configs={})
    with pytest.raises(TypeError, match="needs an annotation"):
        make_scaled()(floats(1), [floats(2)])


def test_a_kernel_is_pickled_with_its_outputs_and_options():
    kernel = tilecc.compile(
        difference.get_tir(N=2), target="sm_80", pass_configs={tilecc.PassConfigKey.TL_ENABLE_FAST_MATH: True}
    )
    kernel.config = {"block": 1}
    again = pickle.loads(pickle.dumps(kernel))
    assert (again.name, again.target, again.config) == ("difference", "sm_80", {"block": 1})
    assert [out.tolist() for out in again(floats(5, 7), floats(1, 2), 0.5)] == [[4.5, 5.5], [6, 9]]
    assert again.params == kernel.params and again.pass_configs == {"tl.enable_fast_math": "True"}


def test_a_setting_may_have_the_name_of_a_method_of_another_container():
    class Settings(dict):
        __getattr__ = dict.get

    settings = Settings()

    def chosen():
        return settings.add

    @tilecc.jit
    def shift(A):
        A: T.Tensor((1,))
        with T.Kernel(1, threads=1):
            A[0] += chosen()

    for amount in (2, 3):
        settings["add"], a = amount, floats(1)
        shift(a)
        assert a[0] == 1 + amount
