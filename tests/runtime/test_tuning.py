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


def test_every_timing_can_be_read_from_a_search_and_from_the_cache(timed):
    for function in (tuned(), tuned()):
        trials = function(300, broken=32).trials
        assert function.results[0].trials == trials and [trial.config for trial in trials] == CONFIGS
        assert [trial.latency for trial in trials] == [None, 1 / 64, 1 / 128, 1 / 256]
        assert trials[0].error.startswith("CompileError") and len(timed) == 3


def two_ways(slow, fast, size=400, **options):
    """Tunes between two formulas of (x, index). None stands for a copy that leaves out the last element."""

    def function(block):
        formula = fast if block == 64 else slow

        @T.prim_func
        def main(X: T.Tensor((size,), "float32"), Y: T.Tensor((size,), "float32")):
            with T.Kernel(1, threads=block):
                for i in T.Parallel(size if formula else size - 1):
                    Y[i] = (formula or plain)(X[i], i)

        return main

    tuner = AutoTuner(function, CONFIGS[:2]).set_compile_args(out_idx=1).set_profile_args(**options)
    with set_autotune_inputs(np.arange(size, dtype="float32")):
        return tuner.run().config["block"]


def plain(x, i):
    return x


def off_by(error):
    return lambda x, i: x + T.if_then_else(i == 0, error, 0.0)


def test_one_wrong_or_unwritten_element_loses(timed):
    assert two_ways(plain, plain, ref_prog=lambda x: x) == 64
    assert two_ways(plain, off_by(0.5), ref_prog=lambda x: x) == 32
    assert two_ways(plain, None, ref_prog=lambda x: x, atol=1000) == 32
    with pytest.raises(RuntimeError, match="1 of 400 elements differ"):
        two_ways(off_by(50.0), off_by(50.0), ref_prog=lambda x: x)


@pytest.mark.parametrize("dtype, right", [("int32", 1000), ("int64", 2**60)])
def test_an_integer_that_is_off_by_one_loses(timed, dtype, right):
    def function(block):
        @T.prim_func
        def main(Y: T.Tensor((1,), dtype)):
            with T.Kernel(1, threads=block):
                T.fill(Y, right + (block == 64))

        return main

    tuner = AutoTuner(function, CONFIGS[:2]).set_compile_args(out_idx=0)
    assert tuner.run(ref_prog=lambda: np.array([right], dtype)).config["block"] == 32


def test_rounding_in_a_few_elements_is_allowed_if_no_candidate_is_free_of_it(timed):
    assert two_ways(off_by(0.5), off_by(0.5), ref_prog=lambda x: x) == two_ways(plain, off_by(0.5)) == 64
    with pytest.raises(RuntimeError, match="none of the 2"):
        two_ways(off_by(0.5), off_by(0.5), ref_prog=lambda x: x, max_mismatched_ratio=0)


def test_candidates_that_disagree_need_a_majority(timed):
    with pytest.raises(RuntimeError, match="no majority agrees .1 of 400 elements differ"):
        two_ways(plain, off_by(50.0))
    assert two_ways(plain, off_by(50.0), skip_check=True) == 64


def test_a_remembered_winner_must_pass_the_reference_of_today(timed):
    for offset, winner in [(1, 64), (0, 32)]:
        assert two_ways(plain, lambda x, i: x + 1, ref_prog=lambda x: x + offset) == winner


def test_a_changed_closure_or_extra_argument_is_tuned_for_again(timed):
    wrong = 256

    @tilecc.autotune(configs=CONFIGS)
    @tilecc.jit(out_idx=[1])
    def function(*sizes, block=32):
        return doubler(sum(sizes), block, wrong)

    assert function(1, 2, 30).config == {"block": 128}
    wrong = None
    assert function(1, 2, 30).config == {"block": 256}
    assert function(1, 2, 4).params[0].shape == (7,) and len(function.results) == 3


@tilecc.jit
def add_to(X, Total, scale: T.float32 = 1.0, block=32):
    n = T.dynamic("n")
    X: T.Tensor((n + 1,), "float32")
    Total: T.Tensor((n,), "float32")
    with T.Kernel(T.ceildiv(n, block), threads=block) as x:
        for i in T.Parallel(block):
            Total[x * block + i] += X[x * block + i] * (scale + (block == 256))


@pytest.mark.parametrize(
    "key, searches", [(None, [1, 1, 1, 2, 3]), (["n"], [1, 2, 3, 4, 5]), (lambda X, *_: len(X) > 200, [1, 1, 1, 1, 2])]
)
def test_a_run_time_size_is_tuned_for_once_in_each_doubling_or_by_the_users_key(timed, key, searches):
    function = tilecc.autotune(configs=CONFIGS[:2], key=key)(add_to)
    for n, count in zip((65, 100, 128, 129, 300), searches):
        function(distinct(n + 1), total := np.zeros(n, "float32"), float(n))
        same(total, n * distinct(n + 1)[:n])
        assert len(function.results) == count and len(timed) == 2 * count


def test_a_reference_may_work_in_place_and_has_its_own_inputs(timed):
    def reference(x, total, scale):
        total += x[:-1]
        x[:] = 0

    function, x, total = tilecc.autotune(configs=CONFIGS[2:], ref_prog=reference)(add_to), distinct(9), distinct(8)
    function(x, total)
    same(x, distinct(9))
    same(total, distinct(8) + x[:8])
    assert function.results[0].config == {"block": 128}


def test_predicted_times_order_and_cut_the_list(timed, monkeypatch):
    def predicted(kernel, *_):
        return {32: 3.0, 64: 1.0, 128: 4.0, 256: 2.0}[kernel.plan["kernels"][0]["threads"]]

    monkeypatch.setattr(tilecc.tuning.search, "_predicted_us", predicted)
    assert [trial.latency for trial in tuned(max_candidates=2)(300).trials] == [None, 1 / 64, None, 1 / 256]
    assert [predicted(kernel) for kernel in timed] == [1, 2]
    assert tuned(max_candidates=1, ref_prog=lambda x: 2 * x)(300, wrong=64).config == {"block": 256}


def test_the_prediction_is_for_the_sizes_of_the_call(timed):
    function = tilecc.autotune(configs=CONFIGS[:1], skip_check=True)(add_to)
    for n in (100, 10_000_000):
        function.compile(np.zeros(n + 1, "float32"), np.zeros(n, "float32"))
    small, large = (result.trials[0].predicted_us for result in function.results)
    assert large > 5 * small > 0


def troubled(kind):
    """Adds one, and then hangs, faults or wastes time if it is of that kind."""

    @T.prim_func
    def main(X: T.StridedTensor((64,), (2,), "int32"), Y: T.Tensor((64,), "int32")):
        with T.Kernel(1, threads=64):
            i = T.get_thread_binding()
            Y[i] = X[i] + 1
            if kind == "hangs":
                while X[i] >= 0:
                    T.atomic_add(Y[i], 1)
            if kind == "faults":
                T.device_assert(X[i] < 0, "out of luck")
            for _ in T.serial(2000 if kind == "slow" else 0):
                T.atomic_max(Y[i], 0)

    return main


def check_troubled_search(x, **options):
    kinds = ["slow", "hangs", "faults", "fine"]
    tuner = AutoTuner(troubled, [{"kind": kind} for kind in kinds]).set_compile_args(out_idx=1)
    with set_autotune_inputs(x[::2]):
        result = tuner.set_profile_args(ref_prog=lambda x: x + 1, **options).run(warmup=1, rep=1)
    errors = [trial.error and trial.error.partition(":")[0] for trial in result.trials]
    assert errors == [None, "TimeoutError", "KernelError", None]
    assert result.latency == min(result.trials[0].latency, result.trials[3].latency)
    assert result.kernel(x[::2]).tolist() == list(range(1, 129, 2))
    return result


@pytest.mark.parametrize("workers", ["none", "process"])
def test_a_candidate_that_hangs_or_faults_costs_only_itself(workers):
    check_troubled_search(np.arange(128, dtype="int32"), workers=workers, timeout=1)


@pytest.mark.gpu
def test_a_candidate_that_hangs_or_faults_on_a_gpu_costs_only_itself():
    x = pytest.importorskip("torch").arange(128, device="cuda").int()
    assert check_troubled_search(x, timeout=2).config == {"kind": "fine"}


def test_a_search_spreads_over_a_ray_cluster(monkeypatch):
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # which keeps every part of it on 127.0.0.1
    ray = pytest.importorskip("ray")
    assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER
    # That server asks the clouds' metadata addresses where it is running, even with usage statistics off.
    monkeypatch.setattr("ray._private.node.Node.start_api_server", lambda *_, **__: None)
    ray.init("local", num_cpus=2, num_gpus=0, include_dashboard=False, object_store_memory=100 << 20)
    try:
        check_troubled_search(np.arange(128, dtype="int32"), workers="ray", timeout=2)
    finally:
        ray.shutdown()


def test_the_tuner_refuses_options_that_it_does_not_have():
    with pytest.raises(TypeError, match="timeot"):
        AutoTuner(doubler, CONFIGS).run(timeot=3)
    with pytest.raises(ValueError, match="workers must be one of"):
        tuned(workers="threads")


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
