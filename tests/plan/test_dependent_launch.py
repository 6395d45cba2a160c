"""Programmatic dependent launch. The simulator reports any access on the wrong side of a wait, so a run checks it."""

import re

import pytest

import tilecc
import tilecc.language as T
from harness import blank, distinct, product, same, small

WAIT, TRIGGER = "griddepcontrol.wait", "griddepcontrol.launch_dependents"
Row = T.Tensor((256,), "float32")


def compiled(function, target="sm_90a", **options):
    return tilecc.compile(function, out_idx=-1, target=target, pass_configs=options)


def events(kernel):
    """For each entry, its triggers, waits and global accesses in the order of the text, with runs merged."""
    kinds = {TRIGGER: "trigger", WAIT: "wait", "ld.global.nc": "nc", "ld.global": "load", "st.global": "store"}
    kinds |= {"prefetch.global": "prefetch", "cp.async.bulk.tensor": "tma", "cp.async.cg": "async"}
    entries = kernel.get_kernel_source().split(".entry")[1:]
    found = [" ".join(kinds[name] for name in re.findall("|".join(kinds), entry)) for entry in entries]
    return [re.sub(r"\b(\w+)( \1\b)+", r"\1", text) for text in found]


def scale(constant=True):
    @T.prim_func
    def scale(X: Row, W: Row, Y: Row):
        if constant:
            T.annotate_constant(W)
        with T.Kernel(2, threads=32) as block:
            x, w = T.alloc_fragment((128,), "float32"), T.alloc_fragment((128,), "float32")
            T.copy(X[block * 128], x)
            T.copy(W[block * 128], w)
            for i in T.Parallel(128):
                Y[block * 128 + i] = x[i] * w[i]

    return scale


@pytest.mark.parametrize(
    "constant, options, target, order",
    [
        (True, {"pdl": True}, "sm_90a", "trigger load wait load store"),
        (False, {"pdl": True}, "sm_120", "trigger wait load store"),
        (True, {}, "sm_90a", "nc store"),
        (True, {"pdl": True}, "sm_80", "nc store"),
    ],
)
def test_only_constants_are_loaded_before_the_wait(constant, options, target, order):
    kernel, x, w = compiled(scale(constant), target, **options), distinct(256), small(256)
    assert events(kernel) == [order]
    same(kernel(x, w), x * w)


def test_the_mark_survives_as_text():
    assert "T.annotate_constant(W)" in str(scale().script())


def test_a_constant_that_is_found_through_another_tensor_waits():
    @T.prim_func
    def gather(Index: T.Tensor((1,), "int32"), W: T.Tensor((4, 256), "float32"), Y: Row):
        T.annotate_constant(W)
        with T.Kernel(1, threads=64):
            w = T.alloc_fragment((256,), "float32")
            T.copy(W[Index[0], :], w)
            T.copy(w, Y)

    kernel, w = compiled(gather, pdl=True), distinct(4, 256)
    assert events(kernel) == ["trigger wait load nc store"]
    same(kernel(blank(1, dtype="int32") * 0 + 2, w), w[2])


def test_a_constant_is_not_moved_past_a_use_of_its_tile():
    @T.prim_func
    def reuse(X: Row, W: Row, Y: Row):
        T.annotate_constant(W)
        with T.Kernel(1, threads=64):
            tile, total = T.alloc_shared((256,), "float32"), T.alloc_fragment((256,), "float32")
            T.copy(X, tile)
            T.copy(tile, total)
            T.copy(W, tile)
            for i in T.Parallel(256):
                Y[i] = total[i] - tile[i]

    kernel, x, w = compiled(reuse, pdl=True), distinct(256), small(256)
    assert events(kernel)[0].startswith("trigger prefetch wait")
    same(kernel(x, w), x - w)


def linear(rows, by_hand=False):
    K = T.dynamic("K")

    @T.prim_func
    def linear(
        A: T.Tensor((rows, K), "float16"), W: T.Tensor((K, 128), "float16"), C: T.Tensor((rows, 128), "float32")
    ):
        T.annotate_constant(W)
        with T.Kernel(rows // 128) as block:
            a, w = T.alloc_shared((128, 64), "float16"), T.alloc_shared((64, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            if by_hand:
                T.pdl_sync()
            for k in T.Pipelined(K // 64, num_stages=4):
                T.copy(A[block * 128, k * 64], a)
                T.copy(W[k * 64, 0], w)
                T.gemm(a, w, c)
            T.copy(c, C[block * 128, 0])

    return linear


@pytest.mark.parametrize("by_hand", [False, True])
@pytest.mark.parametrize(
    "target, option",
    [("sm_90a", "pdl"), ("sm_90a", "disable_warp_specialization"), ("sm_90a", "disable_tma"), ("sm_100a", "pdl")],
)
def test_every_role_of_a_pipeline_waits(target, option, by_hand):
    kernel = compiled(linear(512, by_hand), target, **{"pdl": True, option: True})
    a, w = small(512, 128, dtype="float16"), small(128, 128, dtype="float16")
    same(kernel(a, w), product(a, w))
    assert ("prefetch" in events(kernel)[0]) == (not by_hand)


def test_a_producer_loads_its_first_weights_before_it_waits():
    assert "prefetch tma wait tma" in events(compiled(linear(512), pdl=True, disable_stream_k=True))[0]
    # The branches that take over another block's sums, before and after the loop, have waits of their own.
    assert events(compiled(linear(512), pdl=True))[0].endswith("prefetch wait tma wait tma wait")


def test_tensor_memory_is_allocated_before_the_next_kernel_may_take_it():
    ptx = compiled(linear(128), "sm_100a", pdl=True).get_kernel_source()
    assert ptx.index("tcgen05.alloc") < ptx.index(TRIGGER)


def test_a_block_that_has_nothing_to_do_still_waits():
    @T.prim_func
    def sometimes(count: T.int32, W: Row, Y: Row):
        T.annotate_constant(W)
        with T.Kernel(1, threads=32):
            if count > 0:
                T.copy(W, Y)

    assert events(compiled(sometimes, pdl=True))[0].endswith("store wait")


def two_steps(second="plain", constant=False):
    @T.prim_func
    def two_steps(X: Row, W: Row, Y: Row):
        Doubled = T.alloc_global((256,), "float32")
        if constant:
            T.annotate_constant(W)
        with T.Kernel(2, threads=32) as block:
            for i in T.Parallel(128):
                Doubled[block * 128 + i] = X[block * 128 + i] * 2
        with T.Kernel(1, threads=64):
            d, w = T.alloc_fragment((256,), "float32"), T.alloc_fragment((256,), "float32")
            T.copy(W, w)
            if second == "reads early":
                T.copy(Doubled, d)
            elif second == "reads the input early":
                T.copy(X, d)
            elif second == "writes early":
                T.copy(w, Y)
            if second != "plain":
                T.pdl_sync()
            for i in T.Parallel(256):
                Y[i] = Doubled[255 - i] + w[i] + (d[i] if "reads" in second else 0)

    return two_steps


@pytest.mark.parametrize(
    "function, options, order",
    [
        (two_steps(), {}, ["nc store trigger", "wait load store"]),
        (two_steps(constant=True), {}, ["trigger nc store", "load wait load store"]),
        (two_steps("by hand"), {}, ["nc store trigger", "load wait load store"]),
        (two_steps(), {"disable_pdl": True}, ["nc store", "nc store"]),
    ],
)
def test_the_kernels_of_one_function_overlap_unasked(function, options, order):
    kernel, x, w = compiled(function, **options), distinct(256), small(256)
    assert events(kernel) == order
    same(kernel(x, w), 2 * x[::-1] + w)


@pytest.mark.parametrize(
    "second, constant, tensor",
    [("reads early", False, "Doubled"), ("writes early", False, "Y"), ("reads the input early", True, "X")],
)
def test_an_access_on_the_wrong_side_of_the_wait_is_reported(second, constant, tensor):
    with pytest.raises(tilecc.KernelError, match=rf"\b{tensor}\b") as caught:
        compiled(two_steps(second, constant))(distinct(256), small(256))
    assert caught.value.kind == "race"


def test_each_kernel_of_a_function_has_its_own_read_only_tensors():
    @T.prim_func
    def update_then_copy(X: Row, Y: Row):
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                X[i] += 1
            for i in T.Parallel(256):
                Y[i] = X[255 - i]
        with T.Kernel(1, threads=64):
            for i in T.Parallel(256):
                Y[i] = X[i] * 2

    kernel, x = compiled(update_then_copy, disable_pdl=True), distinct(256)
    assert events(kernel) == ["load store load store", "nc store"]
    same(kernel(x.copy()), 2 * (x + 1))


def test_what_cannot_be_constant():
    @T.prim_func
    def overwrite(W: Row):
        T.annotate_constant(W)
        with T.Kernel(1):
            T.clear(W)

    with pytest.raises(tilecc.CompileError, match="`W` is marked as constant, but this writes it"):
        tilecc.compile(overwrite)
    with pytest.raises(tilecc.CompileError, match="only a tensor can be constant"):

        @T.prim_func
        def on_chip(W: Row):
            with T.Kernel(1):
                T.annotate_constant(T.alloc_shared((4,), "float32"))
