"""The rules of tcgen05, and the forms and number formats that neither Triton nor a Hopper GPU can vouch for."""

import ml_dtypes
import numpy as np
import pytest
from probes import fill_shared
from ptx_snippets import fails, init, needs, run, wait

from harness import product, same, small

BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
WAIT_LOAD, WAIT_STORE = "tcgen05.wait::ld.sync.aligned;", "tcgen05.wait::st.sync.aligned;"
PROXY = "fence.proxy.async;"
COMMIT = "@%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%bar];"
FREE = "@%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %r60, 32;"
LOAD = "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0}, [%r61];"
OUTPUT_8 = """tcgen05.ld.sync.aligned.32x32b.x8.b32 {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7}, [%r61+COLUMN];
    mad.wide.u32 %d0, %t, 32, %out; st.global.v8.b32 [%d0], {%r0, %r1, %r2, %r3, %r4, %r5, %r6, %r7};"""


def allocate(columns=32):
    return f"@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%bar+8], {columns};"


def kernel(body):
    """%r60 is the base of 32 columns, and %r61 that of the warp's own lanes."""
    return f"""{allocate()} {init(1)} ld.shared.u32 %r60, [%bar+8]; and.b32 %r61, %t, 96;
        mad.lo.u32 %r61, %r61, 65536, %r60;
        {body} {WAIT_LOAD} {BEFORE} bar.sync 0; {AFTER} {FREE}"""


def descriptor(register, offset):
    """Unswizzled: 8 rows of 16 bytes, then the next 16 bytes of those rows, then the next 8 rows."""
    return f"""add.u32 %r50, %shared, {offset}; shr.u32 %r50, %r50, 4; cvt.u64.u32 {register}, %r50;
        or.b64 {register}, {register}, 0x401000080000;"""


def in_core_matrices(matrix):
    return matrix.view(np.uint8).reshape(-1, 8, 2, 16).transpose(0, 2, 1, 3).reshape(-1)


def shape(m, n):
    return n >> 3 << 17 | m >> 4 << 24 | 1 << 4


def multiply(instruction, form="", tail="0", a="%d1", before=""):
    """A is at the start of the input and B 4096 bytes in. Writes out the first 8 columns of every lane."""
    return kernel(f"""{fill_shared(8192, 128).replace("%r15", "%r5").replace("%d30", "%d3")} {descriptor("%d1", 0)}
        {descriptor("%d2", 4096)} {before}
        @%first tcgen05.mma{form}.cta_group::1.kind::f16 [%r60], {a}, %d2, {instruction}, {tail};
        {COMMIT} {wait()} {AFTER} {OUTPUT_8.replace("COLUMN", "0")}""")


def operands():
    a, b = small(128, 16, dtype="float16"), small(128, 16, dtype="float16")
    return a, b, {"threads": 128, "source": np.concatenate([in_core_matrices(a), in_core_matrices(b)])}


def result(output):
    return output.view(np.float32).reshape(128, 8)


@pytest.mark.parametrize(
    "statement, kind, pattern",
    [
        (PROXY, "async", "async proxy"),
        (wait(), "async uninitialized", ""),
        (COMMIT, "deadlock", "lacks 1"),
        (AFTER, "async", "after_thread_sync"),
        (WAIT_LOAD, "async", "wait::ld"),
        (BEFORE, "async", "before_thread_sync"),
        ("bar.sync 0;", "race async tmem", ""),
        (FREE, "tmem", "without freeing 32 columns"),
    ],
)
def test_what_an_mma_needs(statement, kind, pattern):
    a, b, options = operands()
    same(result(needs(statement, kind, pattern, multiply(shape(128, 8)), **options)), product(a, b[:8].T))


def test_a_load_needs_a_fence_after_its_wait():
    fails("async", "after_thread_sync", multiply(shape(128, 8)).replace(AFTER, "", 1), **operands()[2])


def test_a_launch_that_is_not_strict_needs_no_fences():
    a, b, options = operands()
    body = multiply(shape(128, 8))
    for statement in (PROXY, BEFORE, AFTER, WAIT_LOAD):
        body = body.replace(statement, "")
    same(result(run(body, strict=False, **options)), product(a, b[:8].T))


def test_shared_operands_stay_busy_until_the_commit_is_seen():
    body = multiply(shape(128, 8)).replace(COMMIT, "@%first st.shared.u32 [%shared], 1;" + COMMIT)
    fails("async", "tcgen05.commit", body, **operands()[2])


def test_negation_a_scaled_accumulator_and_disabled_lanes():
    a, b, options = operands()
    first = f"@%first tcgen05.mma.cta_group::1.kind::f16 [%r60], %d1, %d2, {shape(128, 8)}, 0;"
    got = result(run(multiply(shape(128, 8) | 1 << 13, tail="{0, 5, 0, 0}, 1, 2", before=first), **options))
    same(got, product(a, b[:8].T) * np.where(np.isin(np.arange(128), [32, 34]), 1, -0.75)[:, None])


@pytest.mark.parametrize("m", [32, 64])
def test_weight_stationary_shapes_fold_n_into_the_lanes(m):
    a, b, options = operands()
    want = product(a[:m], b[:64].T).reshape(m, 128 // m, -1).transpose(1, 0, 2).reshape(128, -1)
    same(result(run(multiply(shape(m, 64), ".ws"), **options)), want[:, :8])


def test_64_rows_leave_half_of_each_quarter_unwritten():
    fails("uninitialized", r"lane \d+, column \d+ of tensor memory", multiply(shape(64, 8)), **operands()[2])


@pytest.mark.parametrize(
    "instruction, pattern",
    [
        (shape(96, 8), "M = 96 and N = 8"),
        (shape(128, 0), "N = 0"),
        (shape(128, 8) | 1 << 6, "reserved"),
        (shape(128, 8) | 2 << 7, "type code"),
        (shape(128, 8) | 1 << 7, "do not go together"),
        (shape(128, 40), "columns 0 to 39 of an allocation of 32"),
    ],
)
def test_a_bad_instruction_descriptor(instruction, pattern):
    fails("tmem", pattern, multiply(instruction), **operands()[2])


def test_a_hopper_descriptor_is_refused():
    fails("tmem", "bits 46 to 48", multiply(shape(128, 8), before="xor.b64 %d2, %d2, 0x400000000000;"), **operands()[2])


@pytest.mark.parametrize(
    "kind, pattern, body",
    [
        ("tmem", "not 96", allocate(96)),
        ("deadlock", "needs 256 columns .* holds 512", allocate(512) + allocate(256)),
        ("tmem", "relinquish", "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;" + allocate()),
        ("tmem", "which no tcgen05.alloc gave", kernel("").replace("%r60, 32", "%r60, 64")),
        ("tmem", "column 0 .* not allocated", kernel(f"and.b32 %r61, %r61, 0xFFFF0000; {LOAD}")),
        ("tmem", "different tensor-memory addresses", kernel(f"and.b32 %r1, %t, 1; add.u32 %r61, %r61, %r1; {LOAD}")),
        ("tmem", "even number of blocks", allocate().replace("::1", "::2")),
    ],
)
def test_allocation_rules(kind, pattern, body):
    fails(kind, pattern, body, threads=128)


def test_a_store_must_wait_for_the_load_of_its_cells():
    store = f"tcgen05.st.sync.aligned.32x32b.x1.b32 [%r61], {{%t}}; {WAIT_STORE}"
    run(kernel(f"{store} {LOAD} {WAIT_LOAD} {store}"), threads=128)
    fails("async", "wait::ld", kernel(f"{store} {LOAD} {store}"), threads=128)


@pytest.mark.parametrize(
    "name, kind", [("e2m1", "float4_e2m1fn"), ("e2m3", "float6_e2m3fn"), ("e3m2", "float6_e3m2fn")]
)
def test_narrow_floats_round_as_ml_dtypes_does(name, kind):
    values = ((np.arange(1024) - 512) / 16).astype(np.float32)
    pair = "%b0" if name == "e2m1" else "%h0"
    body = f"""mad.wide.u32 %d0, %t, 4, %in; ld.global.f32 %r1, [%d0];
        cvt.rn.satfinite.{name}x2.f32 {pair}, 0f3F800000, %r1;
        cvt.rn.f16x2.{name}x2 %r0, {pair}; st.global.u32 [%mine], %r0;"""
    got, kind = run(body, threads=1024, source=values).view(np.float16).reshape(-1, 2), getattr(ml_dtypes, kind)
    limit = float(ml_dtypes.finfo(kind).max)
    same(got, np.stack([values.clip(-limit, limit).astype(kind).astype(np.float32), np.ones(1024)], 1))


@pytest.mark.parametrize(
    "rounding, want",
    [("rz", [0, 0, 126, 127, 127, 128, 254, 254, 255]), ("rp", [0, 0, 126, 127, 128, 129, 254, 254, 255])],
)
def test_ue8m0(rounding, want):
    values = np.array([0, 2**-130, 0.5, 1, 1.001, 3, 3e38, np.inf, np.nan], np.float32)
    body = f"""mad.wide.u32 %d0, %t, 4, %in; ld.global.f32 %r1, [%d0];
        cvt.{rounding}.satfinite.ue8m0x2.f32 %h0, 0f00000000, %r1;
        st.global.u16 [%mine], %h0;"""
    same(run(body, threads=len(values), source=values)[: len(values)], want)
