"""Inline PTX, compare-and-swap, prefetches, stochastic rounding, and the other operations near the hardware."""

import ml_dtypes
import numpy as np
import pytest
from snippets import build, counting, run, same, zeros

import tilecc
from tilecc import reference
from tilecc.compat import quantize

BOTH = pytest.mark.parametrize("machine", ["evaluator", "sm_90a"])


def words(*shape):
    return np.random.default_rng(shape).integers(0, 2**32, shape, np.uint32)


def test_pure_assembly_leaves_a_loop_its_vectors():
    body = """
        for i in T.Parallel(128):
            Y[i] = T.asm("uint32", "not.b32 $0, $1; // $9 {\\n lop3.b32 $0, $0, $1, $2, $3", X[i], 255, 0x96, pure=True)
    """
    y = zeros(128, dtype="uint32")
    assert "ld.global.nc.v4" in run("sm_90a", body, X=words(128), Y=y).get_kernel_source()
    same(y, [0xFFFFFF00] * 128)


def test_assembly_takes_addresses_and_gives_several_results():
    body = """
        s = T.alloc_shared((64,), T.float32)
        T.copy(X, s)
        text = "ld.shared.v2.f32 {$0, $1}, [$3]; setp.gt.f32 $2, $0, $4;"
        low, high, is_large = T.asm(("float32", "float32", "bool"), text, T.address_of(s[62 - 2 * tx]), 30.0)
        total = T.alloc_var(T.float32, init=low)
        T.asm(None, "@$2 add.f32 $0, $0, $1;", T.address_of(total), high, is_large)
        T.asm(None, "st.global.f32 [$0], $1;", T.address_of(Y[tx]), total)
    """
    x, y = counting(64, dtype="float32"), zeros(32, dtype="float32")
    run("sm_90a", body, X=x, Y=y)
    same(y[::-1], x[::2] + x[1::2] * (x[::2] > 30))


@BOTH
@pytest.mark.parametrize("dtype", ["int64", "float16"])
def test_a_swap_happens_only_where_the_bits_are_as_expected(machine, dtype):
    body = """
        for i in T.Parallel(10):
            Old[i] = T.atomic_cas(X[i], 2 * i - 2, -i, memory_order="acq_rel")
    """
    x, old = counting(8, dtype=dtype), zeros(10, dtype=dtype)
    run(machine, body, X=x, Old=old)
    same(old, [*range(1, 9), 0, 0])
    same(x, [1, 2, 3, -3, 5, 6, 7, 8])


@BOTH
def test_prefetches_change_nothing_and_stay_within_their_tensor(machine):
    body = """
        T.prefetch_l2(X[tx * 64], "evict_last")
        T.prefetch_l1(X[tx - 5])
        T.prefetchu_l1(X[0])
        Y[tx] = X[tx]
    """
    x, y = counting(32), zeros(32)
    x.flags.writeable = False
    kernel = run(machine, body, X=x, Y=y)
    same(y, x)
    for name in ("global.L2::evict_last", "global.L1", "prefetchu.L1") if kernel else ():
        assert name in kernel.get_kernel_source()


@BOTH
def test_the_nth_set_bit_upward_and_downward(machine):
    out = zeros(7, dtype="uint32")
    body = "if tx < 7:\n    Y[tx] = T.__fns(0b1011000110, Base[tx], Count[tx])"
    run(machine, body, Base=np.int32([0, 2, 3, 8, 2, 3, 7]), Count=np.int32([1, 1, 3, -3, 0, 0, 3]), Y=out)
    same(out, [1, 2, 9, 2, 2, 2**32 - 1, 2**32 - 1])


@BOTH
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_the_neighbouring_float(machine, dtype):
    special = np.array([0.0, -0.0, 1, -1, np.inf, -np.inf, np.nan, 3]).astype(getattr(ml_dtypes, dtype, dtype))
    x, toward, out = np.repeat(special, 8), np.tile(special, 8), zeros(64, dtype=dtype)
    run(machine, "for i in T.Parallel(64):\n    Z[i] = T.nextafter(X[i], Y[i])", X=x, Y=toward, Z=out)
    with np.errstate(all="ignore"):
        same(out, np.nextafter(x, toward))


@pytest.mark.parametrize(
    ("dtype", "dropped", "low", "high"),
    [
        ("bfloat16", 16, -3, -3 - 2**-6),
        ("float16", 13, 2**-24, 2**-23),
        ("float8_e4m3fn", 20, 0, -(2**-9)),
        ("float8_e5m2", 21, 7, 8),
        ("float4_e2m1fn", 22, 0.5, 1),
    ],
)
def test_stochastic_rounding_goes_up_as_often_as_the_fraction_says(dtype, dropped, low, high):
    body = f"""
        for i, j in T.Parallel(5, 64):
            Y[i, j] = T.cast(X[i], "{dtype}", round="rs", rbits=R[j])
    """
    x, y = np.float32([low + (high - low) * 5 / 16, low, high, np.inf, np.nan]), zeros(5, 64, dtype="float32")
    run("sm_90a", body, X=x, R=np.arange(64, dtype=np.uint32) << dropped - 6 | words(64) >> dropped << dropped, Y=y)
    same(y[:3], [[low] * 44 + [high] * 20, [low] * 64, [high] * 64])
    same(y[3], [ml_dtypes.finfo(dtype).max] * 64)
    assert np.isnan(y[4]).all() or dtype == "float4_e2m1fn"


@pytest.mark.parametrize(
    "call",
    [
        'T.ptx_ldmatrix(True, 2, T.access_ptr(s[tx % 16, 0], "r"), T.access_ptr(own[2], "w"))',
        'T.ptx_ldmatrix(True, 2, ".b16", own.data, 2, T.address_of(s[0, 0]), tx % 16 * 8, dtype="float16")',
    ],
)
def test_matrices_are_loaded_by_hand(call):
    body = f"""
        s, own = T.alloc_shared((16, 8), T.float16), T.alloc_local((6,), T.float16)
        T.copy(X, s)
        {call}
        for i in T.serial(4):
            Y[tx, i] = own[2 + i]
    """
    x, y = counting(16, 8, dtype="float16"), zeros(32, 4, dtype="float16")
    run("sm_80", body, X=x, Y=y)
    same(y, x.reshape(2, 4, 2, 8).transpose(3, 1, 0, 2).reshape(32, 4))


TENSOR_LOAD = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$1, {4, 3}], [$2];"
LOADER = r"""
template <class T> __device__ void load(T *tile, const CUtensorMap &map, uint64_t *barrier) {
    asm volatile("TEXT" :: "r"((unsigned)__cvta_generic_to_shared(tile)), "l"(&map),
                 "r"((unsigned)__cvta_generic_to_shared(barrier)) : "memory");
}""".replace("TEXT", TENSOR_LOAD.replace("$", "%"))


@pytest.mark.parametrize(
    "call",
    [
        f'T.asm(None, "{TENSOR_LOAD}", s, rows, full[0])',
        f'T.import_source({LOADER!r}); T.call_extern("handle", "load", s, rows, full)',
    ],
    ids=["asm", "extern"],
)
def test_a_tensor_map_made_by_hand(call):
    body = f"""
        s, full = T.alloc_shared((4, 8), T.float32), T.alloc_barrier(1)
        if tx == 0:
            rows = T.create_tma_descriptor(7, 2, X.data, 16, 6, 4, 64, 8, 4, 1, 1, 0, 0, 2, 0)
            T.mbarrier_arrive_expect_tx(full, 128)
            {call}
        T.barrier_wait(full, 0)
        T.copy(s, Y)
    """
    x, y = counting(6, 16, dtype="float32"), zeros(4, 8, dtype="float32")
    run("sm_90a", body, X=x, Y=y)
    same(y, np.vstack([x[3:, 4:12], np.zeros(8)]))


@pytest.mark.parametrize(
    ("dtype", "form", "bits", "scaled"),
    [("float16", "uint", 2, True), ("float16", "int", 4, False), ("int8", "int", 1, False)],
)
def test_the_decoders_of_interleaved_weights(dtype, form, bits, scaled):
    torch = pytest.importorskip("torch")
    group, count = (
        quantize.get_lop3_intrin_group(dtype, form, bits, "int8", scaled, scaled),
        8 if dtype == "float16" else 16,
    )
    body = f"""
        T.import_source({group["c_source"]!r})
        out = T.alloc_local(({count},), "{dtype}")
        T.call_extern("handle", "{group["func_name"]}", W[tx, :], out{", S[0:1], S[1:2]" * scaled})
        T.copy(out, Y[tx, :])
    """
    stored, out = words(count * bits).view(np.uint8), zeros(32, count, dtype=dtype)
    codes = (np.unpackbits(stored, bitorder="little").reshape(32, count, bits) << np.arange(bits)).sum(-1)
    interleaved = quantize.interleave_weight(torch.from_numpy(stored), bits, dtype).numpy().reshape(32, -1)
    run("sm_90a", body, W=interleaved, S=np.float16([0.5, 3]), Y=out)
    same(out, (codes - 3) * 0.5 if scaled else codes - 8 if bits == 4 else 2 * codes - 1)


def test_each_prints_as_it_is_written():
    lines = [
        'result = T.asm(T.int32, "mov.b32 $0, $1;", tx, pure=True)',
        'old = T.atomic_cas(X[0], result, 2, memory_order="relaxed")',
        'T.prefetch_l2(X[old], "evict_last")',
        "T.prefetchu_l1(X[1])",
        "map = T.create_tma_descriptor(3, 1, T.address_of(X[0]), 32, 4, 8, 1, 0, 0, 0, 0)",
    ]
    script = build("\n".join(lines), "X: T.Tensor((32,), T.int32)").script()
    assert [line.strip() for line in script.splitlines()[-4:]] == lines[1:]
    assert reference.parse(script).script() == script


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('T.asm("int32", "mov.b32 $0, $2;", tx)', r"names \$2, but there are only 2"),
        ('T.asm(None, "} exit; {")', "braces do not pair up"),
        ('T.asm("int8", "mov.b16 $0, 1;")', "registers have 16, 32 or 64 bits"),
        ('T.asm("int32", "ld.global.b32 $0, [$1];", X, pure=True)', "cannot reach memory"),
        ('X[0] = T.cast(1.5, "float16", round="rs")', "go together"),
        ('X[0] = T.cast(tx, "float16", round="rs", rbits=tx)', "from float32"),
        ("T.prefetch_l1(T.alloc_shared((4,), T.int32)[0])", "an element of a tensor"),
        ("T.create_tma_descriptor(3, 1, X.data, 32, 4, 300, 1, 0, 0, 0, 0)", "256"),
        ("T.create_tma_descriptor(3, 1, X.data, tx, 4, 8, 1, 0, 0, 0, 0)", "known at the launch"),
    ],
)
def test_refusals(line, message):
    with pytest.raises(tilecc.CompileError, match=message):
        build(line, "X: T.Tensor((32,), T.int32)")


def test_a_function_has_no_tvm_body_to_rewrite():
    import tilecc.language as T

    @T.prim_func
    def main(X: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            T.clear(X)

    with pytest.raises(NotImplementedError, match="no counterpart of TVM's IR"):
        main.with_body(None)
