"""The predicted time, its bound, and the lines that the report blames."""

import inspect

import pytest

import tilecc
import tilecc.language as T

ROWS = 4096


def line_of(marker, maker):
    lines, first = inspect.getsourcelines(maker)
    return first + next(i for i, line in enumerate(lines) if line.rstrip().endswith(f"# {marker}"))


def kernel_plan(program, target="sm_90a"):
    return tilecc.compile(program, target=target).plan["kernels"][0]


def doubling(rows=ROWS, across=False):
    @T.prim_func
    def main(X: T.Tensor((rows, 1024), "float32"), Y: T.Tensor((rows, 1024), "float32")):
        with T.Kernel(rows) as row:
            for i in T.Parallel(1024):
                x = X[(i + row // 1024 * 1024), row % 1024] if across else X[row, i]  # load
                Y[row, i] = 2 * x

    return main


def row_sums(conflicts):
    @T.prim_func
    def main(X: T.Tensor((ROWS * 128, 32), "float32"), Y: T.Tensor((ROWS * 128,), "float32")):
        with T.Kernel(ROWS) as block:
            tile, total = T.alloc_shared((128, 32), "float32"), T.alloc_fragment((128,), "float32")
            T.annotate_layout({tile: T.Layout((128, 32), lambda i, j: [i * (32 if conflicts else 33) + j])})
            T.copy(X[block * 128, 0], tile)
            T.clear(total)
            for i in T.Parallel(128):
                for j in T.serial(32):
                    total[i] += tile[i, j * 5 % 32]  # read
            T.copy(total, Y[block * 128])

    return main


def walk_of_tiles(chased):
    @T.prim_func
    def main(X: T.Tensor((1 << 20, 128), "int32"), Y: T.Tensor((132, 128), "int32")):
        with T.Kernel(132) as block:
            tile, total = T.alloc_shared((16, 128), "int32"), T.alloc_fragment((128,), "int32")
            row = T.alloc_var("int32", init=block * 16)
            T.clear(total)
            for step in T.Pipelined(256, num_stages=4):
                T.copy(X[row if chased else (step * 132 + block) * 16, 0], tile)  # load
                for j in T.Parallel(128):
                    total[j] += tile[1, j]
                if chased:
                    row = tile[0, 0]
            T.copy(total, Y[block, :])

    return main


def column_sums(gathers):
    @T.prim_func
    def main(X: T.Tensor((ROWS * 64, 8), "float32"), Y: T.Tensor((8,), "float32")):
        with T.Kernel(ROWS // 4) as block:
            tile, total = T.alloc_fragment((256, 8), "float32"), T.alloc_fragment((8,), "float32")
            T.copy(X[block * 256, 0], tile)
            if gathers:
                T.reduce_sum(tile, total, dim=0)
            for i, j in T.Parallel(1 if gathers else 256, 8):  # atomic
                T.atomic_add(Y[j], total[j] if gathers else tile[i, j])

    return main


def scatter(copies, checked=False):
    @T.prim_func
    def main(
        X: T.Tensor((ROWS, 1024), "float32"),
        Places: T.Tensor((ROWS, copies), "int32"),
        Y: T.Tensor((ROWS, 1024), "float32"),
    ):
        with T.Kernel(ROWS) as row:
            for k in T.serial(copies):
                if checked:
                    T.device_assert(Places[row, k] < ROWS)
                if Places[row, k] >= 0:
                    for i in T.Parallel(1024):
                        Y[Places[row, k], i] = X[row, i]

    return main


def running_sums(count):
    @T.prim_func
    def main(X: T.Tensor((132, 256, 128), "float32"), Y: T.Tensor((132, count, 128), "float32")):
        with T.Kernel(132) as block:
            thread, sums = T.get_thread_binding(), T.alloc_fragment((count, 128), "float32")
            T.annotate_layout({sums: T.Fragment((count, 128), forward_fn=lambda i, j: [j, i])})
            T.copy(Y[block, :, :], sums)
            for step in T.serial(256):  # loop
                x = X[block, step, thread]
                for i, j in T.Parallel(count, 128):
                    sums[i, j] = sums[i, j] * x + 1
            T.copy(sums, Y[block, :, :])

    return main


def gemm(size, tile=128, stages=3, widening=2):
    width = widening * tile

    @T.prim_func
    def main(
        A: T.Tensor((size, size), "float16"), B: T.Tensor((size, size), "float16"), C: T.Tensor((size, size), "float16")
    ):
        with T.Kernel(size // width, size // tile, threads=2 * tile) as (x, y):
            a, b = T.alloc_shared((tile, 64), "float16"), T.alloc_shared((64, width), "float16")
            c = T.alloc_fragment((tile, width), "float32")
            T.clear(c)
            for k in T.Pipelined(size // 64, num_stages=stages):
                T.copy(A[y * tile, k * 64], a)
                T.copy(B[k * 64, x * width], b)
                T.gemm(a, b, c)  # product
            T.copy(c, C[y * tile, x * width])

    return main


@pytest.mark.parametrize(
    "maker, marker, cause",
    [
        (row_sums, "read", "32-way bank conflicts on `tile`"),
        (doubling, "load", "uncoalesced load from `X`: a warp touches 32 sectors of 32 bytes where 4 would do"),
        (walk_of_tiles, "load", "each iteration waits for this load"),
    ],
)
def test_the_first_finding_names_the_line_that_was_slowed(maker, marker, cause):
    fast, slow = (kernel_plan(maker(ROWS, slowed) if maker is doubling else maker(slowed)) for slowed in (False, True))
    assert slow["findings"][0]["line"] == line_of(marker, maker) and cause in slow["findings"][0]["cause"]
    assert not any(cause[:12] in finding["cause"] for finding in fast["findings"])
    assert slow["predicted_us"] > 1.2 * fast["predicted_us"]


def test_a_product_with_no_pipeline_is_told_to_add_stages():
    finding = kernel_plan(gemm(4096, stages=0))["findings"][0]
    assert "each iteration waits for this load" in finding["cause"] and "num_stages" in finding["remedy"]


def test_a_product_that_is_short_of_bandwidth_is_not_told_to_add_stages():
    assert "larger tiles" in kernel_plan(gemm(4096, tile=64, stages=0, widening=1))["findings"][0]["remedy"]


def test_atomics_on_a_few_addresses_are_told_to_add_up_first():
    slow, fast = (kernel_plan(column_sums(gathers)) for gathers in (False, True))
    assert (
        slow["findings"][0]["line"] == line_of("atomic", column_sums) and "take turns" in slow["findings"][0]["cause"]
    )
    assert slow["predicted_us"] > 10 * fast["predicted_us"]


@pytest.mark.assembler_notes
def test_a_loop_with_more_values_than_registers_is_said_to_spill():
    slow, fast = (kernel_plan(running_sums(count)) for count in (320, 200))
    assert slow["findings"][0]["line"] == line_of("loop", running_sums) and "spill" in slow["findings"][0]["cause"]
    assert not any("spill" in finding["cause"] for finding in fast["findings"])


def test_neither_an_assertion_nor_a_choice_of_places_adds_to_the_bytes_stored():
    plain, *others = (kernel_plan(program)["bounds_us"]["L2"] for program in (scatter(1), scatter(1, True), scatter(4)))
    assert others == pytest.approx([plain, plain], rel=0.05)


def test_a_copy_is_bound_by_the_bytes_that_it_moves():
    kernel = tilecc.compile(doubling(T.dynamic("rows")), target="sm_90a")
    (plan,) = kernel.plan_at({"rows": 100_000}, memory_gb_per_s=1000)["kernels"]
    assert plan["bound"] == "memory" and plan["bounds_us"]["memory"] == pytest.approx(100_000 * 1024 * 8 / 1e6, 0.02)
    assert plan["assumed_sizes"] == {} and sum(line["share"] for line in plan["lines"]) == pytest.approx(1, abs=0.01)
    assert "assuming rows = 4096" in kernel.explain() and "assuming" not in kernel.explain_at({"rows": 8})
    assert kernel.plan_at({"rows": 0})["kernels"][0]["blocks"] == 0
    with pytest.raises(ValueError, match="no size or scalar named columns"):
        kernel.plan_at({"columns": 1})


@pytest.mark.parametrize("target, terms_per_us", [("sm_80", 108 * 1024 * 1410), ("sm_90a", 132 * 2048 * 1750)])
def test_a_large_product_is_bound_by_the_tensor_cores(target, terms_per_us):
    plan = kernel_plan(gemm(8192), target)
    assert plan["bound"] == "tensor cores" and plan["findings"][0]["line"] == line_of("product", gemm)
    assert plan["bounds_us"]["tensor cores"] == pytest.approx(8192**3 / terms_per_us, rel=0.05)


def test_every_form_of_the_report_has_the_findings_and_the_accesses():
    kernel = tilecc.compile(doubling(across=True), target="sm_90a")
    for report in (kernel.explain(), kernel.explain_html()):
        assert (
            "an uncoalesced load from" in report and "ld.global" in report and "8.0 times the fewest sectors" in report
        )
    assert kernel.explain().splitlines()[2].startswith(f"predicted time {kernel.plan['predicted_us']:.1f} us, bound by")
