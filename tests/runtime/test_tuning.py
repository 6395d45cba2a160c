"""The profiler and the autotuner. Times are made up here, so that the winner is known."""

import numpy as np
import pytest

import tilecc
import tilecc.autotuner
import tilecc.language as T
from harness import distinct, same
from launch_kernels import add, scale
from tilecc.autotuner import AutoTuner, set_autotune_inputs
from tilecc.profiler import assert_close, do_bench

CONFIGS = [{"block": block} for block in (32, 64, 128, 256)]


@pytest.fixture
def timed(monkeypatch, tmp_path):
    """The kernels timed so far. One with more threads is faster."""
    kernels = []

    def made_up(call, *_, **__):
        if not isinstance(call.func, tilecc.Kernel):
            return 9.0
        kernels.append(call.func)
        return 1 / int(call.func.get_kernel_source().partition(".maxntid")[2].partition(",")[0])

    monkeypatch.setattr(tilecc.autotuner, "do_bench", made_up)
    monkeypatch.setenv("TILECC_CACHE_DIR", str(tmp_path))
    return kernels


def doubler(n, block=32, wrong=None, broken=None):
    @T.prim_func
    def main(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, block), threads=block) as x:
            staged = T.alloc_shared((1 << 20 if block == broken else block,), "float32")
            for i in T.Parallel(block):
                staged[i] = X[x * block + i]
            for i in T.Parallel(block):
                Y[x * block + i] = staged[i] * (3 if block == wrong else 2)

    return main


def tuned(**options):
    return tilecc.autotune(configs=CONFIGS, **options)(tilecc.jit(out_idx=[1])(doubler))


@pytest.mark.parametrize("reference", [lambda x: 2 * x, None], ids=["reference", "majority"])
def test_the_fastest_right_candidate_wins(timed, capsys, reference):
    kernel = tuned(ref_prog=reference)(300, wrong=256, broken=32)
    assert (kernel.config, kernel.latency, kernel.ref_latency) == ({"block": 128}, 1 / 128, reference and 9.0)
    assert len(timed) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "{'block': 32}: CompileError" in first and "{'block': 256}: AssertionError" in second
    same(kernel(distinct(300)), 2 * distinct(300))


def test_the_winner_is_remembered_for_each_shape(timed):
    function = tuned()
    assert function(300) is function(300) and len(timed) == 4
    assert tuned()(300).config == {"block": 256} and len(timed) == 4
    tuned()(301)
    assert len(timed) == 8


def test_naming_a_tuned_argument_skips_the_search(timed):
    assert ".maxntid 64" in tuned()(300, block=64).get_kernel_source() and not timed


def test_when_nothing_works_the_first_cause_is_given(timed):
    with pytest.raises(RuntimeError, match="none of the 4 configurations works.*differ from the reference"):
        tuned(ref_prog=lambda x: 5 * x)(300)


def test_an_eager_function_is_tuned_on_copies_of_what_it_writes(timed):
    @tilecc.autotune(configs=lambda X, Total: [{"block": 32}, {"block": 64, "pass_configs": {"fast_math": True}}])
    @tilecc.jit
    def accumulate(X, Total, block=32):
        n = T.const("n")
        X: T.Tensor((n,), "float32")
        Total: T.Tensor((n,), "float32")
        with T.Kernel(T.ceildiv(n, block), threads=block) as x:
            for i in T.Parallel(block):
                Total[x * block + i] += X[x * block + i]

    x, total = distinct(100), np.zeros(100, "float32")
    for calls in (1, 2):
        accumulate(x, total)
        same(total, calls * x)
    assert len(timed) == 2 and accumulate.compile(x, total).pass_configs == {"fast_math": True}


def test_the_tuner_as_an_object_with_given_inputs(timed):
    seen = []
    tuner = AutoTuner.from_kernel(lambda block: doubler(40, block), CONFIGS).set_compile_args(out_idx=[-1])
    with set_autotune_inputs(distinct(40)):
        result = tuner.set_profile_args(
            ref_prog=lambda x: 2 * x, manual_check_prog=lambda got, _: seen.extend(got)
        ).run(warmup=1, rep=1)
    assert result.config == {"block": 256} and result.kernel.get_tuner_result()["latency"] == result.latency
    same(seen, [2 * distinct(40)] * 4)


def test_the_profiler_makes_up_inputs_and_checks():
    profiler = tilecc.compile(add(16, 32, "bfloat16"), out_idx=2).get_profiler(tilecc.TensorSupplyType.Normal)
    profiler.assert_allclose(lambda a, b: a + b)
    profiler.assert_consistent(2)
    with pytest.raises(AssertionError, match="of 512 elements differ"):
        profiler.assert_allclose(lambda a, b: a - b)


def test_run_time_sizes_and_scalars_must_be_given():
    profiler, shapes = tilecc.compile(add(columns=32), out_idx=2).get_profiler(), set()
    profiler.do_bench(lambda a, b: shapes.add(tuple(a.shape)), n_repeat=2, dynamic_symbolic_constraints={"M": 5})
    assert shapes == {(5, 32)}
    with pytest.raises(ValueError, match="A depends on M"):
        profiler.run_once()
    with pytest.raises(ValueError, match="scalar factor"):
        tilecc.compile(scale()).get_profiler().run_once()


def test_do_bench_gives_the_quantiles_asked_for():
    low, middle, high = do_bench(lambda: None, _n_repeat=5, quantiles=[0, 0.5, 1])
    assert 0 <= low <= middle <= high


def test_what_counts_as_close():
    odd = np.array([np.nan, np.inf, -np.inf, 1.0])
    assert_close(odd, odd + 0.001)
    assert_close(odd, np.array([np.nan, np.inf, -np.inf, 2.0]), max_mismatched_ratio=0.25)
    for other in ([0, np.inf, -np.inf, 1], [np.nan, -np.inf, -np.inf, 1], [np.nan, np.inf, -np.inf, np.inf], [1.0]):
        with pytest.raises(AssertionError):
            assert_close(odd, np.array(other))
