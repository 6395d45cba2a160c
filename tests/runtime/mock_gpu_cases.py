"""The GPU's side of launching. test_driver.py runs these in a process whose driver is mock_cuda.c."""

import concurrent.futures
import ctypes
import gc
import itertools
import os
import re
import sys

import numpy as np
import pytest

import tilecc
import tilecc.compiling
import tilecc.language as T
from harness import blank, distinct, product, same, small
from launch_kernels import (
    add,
    aligned,
    assert_positive,
    cluster_ranks,
    gemm,
    print_and_assert,
    reverse_in_two_steps,
    rotate_across_the_grid,
    scale,
    uneven_products,
)
from tilecc.gpu import default_arch, gpus, synchronize

mock = ctypes.CDLL(os.environ["TILECC_LIBCUDA"])
mock.mock_take_trace.restype = ctypes.c_char_p
mock.mock_wrap_exchange.restype = ctypes.c_void_p
capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
new_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)(
    ("PyCapsule_New", ctypes.pythonapi)
)
EXCHANGE = b"dlpack_exchange_api"


class OnGpu:
    """An array of an unknown library, which speaks the oldest DLPack."""

    def __init__(self, array, device=0):
        self.host, self.device = aligned(array), device

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, stream):
        assert stream == 1
        capsule = self.host.__dlpack__()
        (ctypes.c_int32 * 2).from_address(capsule_pointer(capsule, b"dltensor") + 8)[:] = self.__dlpack_device__()
        return capsule

    def __array_namespace__(self):
        return Namespace


class Namespace:
    float32, int32, uint8 = np.float32, np.int32, np.uint8

    @staticmethod
    def zeros(shape, dtype, device):
        return OnGpu(np.full(shape, 0x55, dtype), device)


def calls(*kinds):
    return [line for line in mock.mock_take_trace().decode().splitlines() if line.split()[0] in kinds]


@pytest.fixture(autouse=True)
def clean_slate():
    calls()
    yield
    assert mock.mock_context_depth() == 0


@pytest.fixture
def stream():
    """Sets PyTorch's current stream, as far as the mock is concerned."""
    current, capturing = (ctypes.c_void_p.in_dll(mock, name) for name in ("mock_stream", "mock_capturing_stream"))

    def choose(number, is_capturing=False):
        current.value, capturing.value = number, number if is_capturing else None

    yield choose
    choose(None)


def taking_torch(kernel):
    """Has the kernel take PyTorch's host tensors for tensors on GPU 0."""
    torch = pytest.importorskip("torch")
    real = capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, EXCHANGE)
    wrapped = new_capsule(mock.mock_wrap_exchange(ctypes.c_void_p(real)), EXCHANGE, None)
    kernel._launcher.adopt(torch.Tensor, torch.nn.Parameter, wrapped)
    return torch, kernel


def test_the_gpu_decides_the_default_target(monkeypatch):
    monkeypatch.setenv("TILECC_ARCH", "sm_80")
    assert [gpu.name for gpu in gpus()] == ["Mock GPU 0", "Mock GPU 1"]
    assert default_arch() == tilecc.compile(add()).target == "sm_90a"


@pytest.fixture
def card():
    """Sets the mock's compute capability."""
    capability = ctypes.c_int.in_dll(mock, "mock_capability")

    def choose(number):
        capability.value = number
        gpus.cache_clear()
        tilecc.targets._warn_of_unknown_cards.cache_clear()

    yield choose
    choose(90)


@pytest.mark.filterwarnings("error")
def test_each_card_gets_its_own_target(card):
    for name in "80 86 87 88 89 90a 100a 101a 103a 110a 120a 121a".split():
        card(int(name.rstrip("a")))
        assert tilecc.targets.architecture() == gpus()[0].arch == f"sm_{name}"


@pytest.mark.parametrize("capability, target", [(107, "sm_103f"), (125, "sm_121f"), (130, "sm_120")])
def test_an_unknown_card_gets_a_warning_and_code_that_it_can_run(card, capability, target):
    card(capability)
    with pytest.warns(RuntimeWarning, match=rf"does not know .* {capability // 10}\.{capability % 10}\).* {target}"):
        kernel, a = tilecc.compile(add(), out_idx=2), small(8, 64)
    assert kernel.target == target
    same(kernel(OnGpu(a), OnGpu(a)).host, 2 * a)


def test_a_family_target_runs_on_its_family_alone(card):
    a = small(8, 64)
    card(103)
    same(tilecc.compile(add(), out_idx=2, target="sm_100f")(OnGpu(a), OnGpu(a)).host, 2 * a)
    for capability in (101, 110, 120):
        card(capability)
        with pytest.raises(ValueError, match=f"compiled for sm_100f.*compile it for sm_{capability}a"):
            tilecc.compile(add(), out_idx=2, target="sm_100f")(OnGpu(a), OnGpu(a))


def test_launches_load_nothing_after_precompiling():
    kernel = tilecc.compile(add(), out_idx=2).precompile()
    assert len(calls("load")) == len(kernel.variants) > 1
    for columns in (1, 2, 4, 8, 16, 32):
        a = small(3, columns)
        same(kernel(OnGpu(a), OnGpu(a)).host, 2 * a)
    assert not calls("load")


def test_host_arrays_draw_one_warning():
    kernel, a = tilecc.compile(add(), out_idx=2), small(2, 32)
    with pytest.warns(RuntimeWarning, match="simulating") as caught:
        kernel(a, a), kernel(a, a)
    assert [warning.filename for warning in caught] == [__file__]


def test_each_device_loads_the_kernel_once():
    kernel, a = tilecc.compile(add(), out_idx=2), small(9, 64)
    for device in (1, 0, 1):
        c = kernel(OnGpu(a, device), OnGpu(a, device))
        assert c.device == device
        same(c.host, 2 * a)
    assert [" ".join(line.split()[:2]) for line in calls("load", "launch")] == [
        "load device=1", "launch device=1", "load device=0", "launch device=0", "launch device=1",
    ]  # fmt: skip


def test_tensors_must_share_a_device_that_can_run_the_kernel():
    kernel, a = tilecc.compile(add(), out_idx=2), small(8, 64)
    with pytest.raises(ValueError, match="B is on GPU 1, but A is on GPU 0"):
        kernel(OnGpu(a), OnGpu(a, 1))
    with pytest.raises(ValueError, match="B is on the host, but A is on GPU 0"):
        kernel(OnGpu(a), a)
    with pytest.raises(ValueError, match="there is no GPU 2"):
        kernel(OnGpu(a, 2), OnGpu(a, 2))
    with pytest.raises(
        ValueError, match=r"compiled for sm_100a, which GPU 0 \(sm_90\) cannot run; compile it for sm_90a"
    ):
        tilecc.compile(add(), out_idx=2, target="sm_100a")(OnGpu(a), OnGpu(a))
    assert not calls("launch")
    same(tilecc.compile(add(), out_idx=2, target="sm_80")(OnGpu(a), OnGpu(a)).host, 2 * a)


def test_tensor_maps_are_encoded_only_when_they_change():
    kernel = tilecc.compile(gemm())
    a, b, c = OnGpu(small(128, 128, dtype="float16")), OnGpu(small(128, 128, dtype="float16")), OnGpu(blank(128, 128))
    kernel(a, b, c)
    assert len(calls("encode")) >= 2
    kernel(a, b, c)
    assert not calls("encode")
    same(c.host, product(a.host, b.host))
    other = OnGpu(small(128, 128, dtype="float16"))
    kernel(a, other, c)
    assert len(calls("encode")) == 1
    same(c.host, product(a.host, other.host))
    a.host, c.host = a.host[:50], c.host[:50]  # the same addresses, with fewer rows
    kernel(a, other, c)
    assert calls("encode")


@pytest.mark.parametrize(
    "columns, rows, launched",
    [
        (128, 1100, "blocks=5 cluster=1"),
        (128, 800, "blocks=4 cluster=1"),
        (128, 200, "blocks=2 cluster=1"),
        (256, 700, "blocks=4 cluster=2"),
    ],
)
def test_a_persistent_kernel_gets_the_whole_clusters_that_are_resident(columns, rows, launched):
    kernel = tilecc.compile(gemm(N=columns, K=512, stages=4), out_idx=2)
    a, b = small(rows, 512, dtype="float16"), small(512, columns, dtype="float16")
    same(kernel(OnGpu(a), OnGpu(b)).host, product(a, b))
    assert launched in calls("launch")[0]


def test_clusters():
    y = OnGpu(blank(4, dtype="int32"))
    tilecc.compile(cluster_ranks())(y)
    same(y.host, [0, 1, 0, 1])
    assert calls("launch") == ["launch device=0 stream=0 blocks=4 cluster=2 cooperative=0"]


def test_a_grid_barrier_needs_a_cooperative_launch_that_fits():
    same(tilecc.compile(rotate_across_the_grid(4), out_idx=1)(OnGpu(blank(4, dtype="int32"))).host, [11, 12, 13, 10])
    assert calls("clear", "launch") == ["clear stream=0", "launch device=0 stream=0 blocks=4 cluster=1 cooperative=1"]
    with pytest.raises(ValueError, match="all 6 blocks resident at once, but GPU 0 holds 5"):
        tilecc.compile(rotate_across_the_grid(6), out_idx=1)(OnGpu(blank(6, dtype="int32")))


def test_a_workspace_joins_two_launches():
    x = distinct(70)
    same(tilecc.compile(reverse_in_two_steps(), out_idx=1)(OnGpu(x)).host, 2 * x[::-1])
    assert len(calls("launch")) == 2


@pytest.mark.parametrize(
    "options, overlaps",
    [({}, 1), ({"pdl": True}, 2), ({"disable_pdl": True}, 0)],
)
def test_which_launches_may_overlap_the_one_before(options, overlaps):
    tilecc.compile(reverse_in_two_steps(), out_idx=1, pass_configs=options)(OnGpu(distinct(70)))
    kinds = [line.split()[0] for line in calls("launch", "overlap")]
    assert kinds.count("overlap") == overlaps and (kinds[-1] == "overlap") == (overlaps > 0)


def test_prints_and_assertions(capfd):
    kernel = tilecc.compile(print_and_assert())
    for value in (-42, 17):
        kernel(OnGpu(np.array([value, 1], np.int32)))
        assert re.fullmatch(f".*first.*{value}.*\n", capfd.readouterr().out)
    with pytest.raises(tilecc.KernelError, match=r"launch_kernels.py:\d+: .*must be positive"):
        kernel(OnGpu(np.array([0, 0], np.int32)))


def test_a_kernel_that_prints_is_followed_in_its_stream_and_not_waited_for(stream, capfd):
    torch, kernel = taking_torch(tilecc.compile(print_and_assert()))
    for number in (7, 8, 7):
        stream(number)
        kernel(torch.tensor([number, 1], dtype=torch.int32))
        assert calls("call", "synchronize") == [f"call stream={number}"]
        assert re.fullmatch(f".*first.*{number}.*\n", capfd.readouterr().out)


@pytest.mark.parametrize("finder", ["the same kernel", "another kernel", "a synchronisation"])
def test_a_failed_assertion_is_raised_by_the_next_call(in_context, finder):
    torch, kernel = taking_torch(tilecc.compile(assert_positive()))
    other, a = taking_torch(tilecc.compile(add()))[1], torch.zeros(8, 64)
    for value in (1, 1, 0):
        kernel(torch.full((1,), value, dtype=torch.int32))
    assert not calls("call", "synchronize")
    if finder != "the same kernel":
        del kernel
    with pytest.raises(tilecc.KernelError, match=r"launch_kernels.py:\d+: .*must be positive") as caught:
        if finder == "a synchronisation":
            synchronize()
        elif finder == "another kernel":
            other(a, a, a)
        else:
            kernel(torch.ones(1, dtype=torch.int32))
    assert caught.value.kind == "assert" and not calls("launch")
    mock.cuCtxSynchronize()  # the mock recovers from a trap, as no GPU does


def test_each_stream_clears_its_counters_once_and_a_graph_has_its_own(stream):
    torch, kernel = taking_torch(tilecc.compile(uneven_products(140)))
    a = small(64, 128, dtype="float16")
    want = [product(a[:, : block % 3 * 64], a.T[: block % 3 * 64]) for block in range(140)]
    for number, is_capturing, is_cleared in [(7, 0, True), (7, 0, False), (8, 0, True), (7, 1, True), (7, 0, False)]:
        stream(number, is_capturing)
        kernel(torch.from_numpy(a), c := torch.full((140, 64, 64), -1.0))
        assert calls("clear") == [f"clear stream={number}"] * is_cleared
        same(c, want)


def test_torch_tensors_go_to_the_current_stream_with_no_wait(stream):
    torch, kernel = taking_torch(tilecc.compile(add(dtype="bfloat16")))
    a, c = torch.randint(-3, 4, (8, 64)).bfloat16(), torch.zeros(8, 64, dtype=torch.bfloat16)
    stream(1234)
    with torch.no_grad():
        kernel(a, torch.nn.Parameter(a), c)
    assert torch.equal(c, a + a)
    assert calls("launch", "synchronize") == ["launch device=0 stream=1234 blocks=1 cluster=1 cooperative=0"]
    with pytest.raises(ValueError, match=r"B must have strides \(N=64, 1\), but it has \(1, 8\)"):
        kernel(a, a.T.contiguous().T, c)
    with pytest.raises(TypeError, match="B must be bfloat16, but it is float8_e4m3fn"):
        kernel(a, a.to(torch.float8_e4m3fn), c)


@pytest.fixture
def in_context():
    """GPU 0's context is current, as it is under PyTorch. Only then can a launch repeat an earlier one."""
    context = ctypes.c_void_p()
    assert mock.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == mock.cuCtxPushCurrent_v2(context) == 0
    yield
    assert mock.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0


def test_launches_that_look_alike_follow_their_own_addresses(in_context):
    torch, kernel = taking_torch(tilecc.compile(add()))
    memory = torch.zeros(4096)
    starts = [(0, 1024, 2048), (512, 3072, 1536), (1, 1024, 2048), (0, 1024, 2050), (0, 1024, 0)]
    for rows in [8, 7, 8, *range(1, 8)]:  # more kinds than are remembered
        for start in 2 * starts:
            memory.copy_(torch.arange(4096.0))
            a, b, c = (memory[at : at + 64 * rows].view(rows, 64) for at in start)
            want = memory.clone()
            want[start[2] :][: 64 * rows] = (a + b).flatten()
            kernel(a, b, c)
            assert torch.equal(memory, want)
    assert len(kernel.variants) == 4


def test_a_launch_that_looks_like_an_earlier_one_is_still_checked(in_context):
    kernel = tilecc.compile(add())
    a, c = OnGpu(small(8, 64)), OnGpu(blank(8, 64))
    kernel(a, a, c)
    with pytest.raises(TypeError, match="B must be float32, but it is int32"):
        kernel(a, OnGpu(small(8, 64, dtype="int32")), c)
    with pytest.raises(ValueError, match="B must have shape"):
        kernel(a, OnGpu(small(7, 64)), c)
    with pytest.raises(ValueError, match="B is on GPU 1"):
        kernel(a, OnGpu(small(8, 64), 1), c)
    elsewhere = OnGpu(small(8, 64), 1), OnGpu(small(8, 64), 1), OnGpu(blank(8, 64), 1)
    for arguments in (elsewhere, elsewhere, (a, a, c)):
        kernel(*arguments)
    assert [line.split()[1] for line in calls("launch")] == ["device=0", "device=1", "device=1", "device=0"]


def test_a_repeated_launch_has_its_own_scalars_stream_and_tensor_maps(in_context, stream):
    torch, scaling = taking_torch(tilecc.compile(scale()))
    x, y = torch.arange(1.0, 9.0), torch.zeros(8)
    for number, factor in enumerate([2.0, 2.0, 3.0, 0.0, -0.0, 2.0]):
        stream(number)
        scaling(x, factor, y)
        assert y.numpy().tobytes() == (x * factor).numpy().tobytes()
        assert f"stream={number} " in calls("launch")[0]
    kernel = tilecc.compile(gemm())
    operands = [OnGpu(small(128, 128, dtype="float16")) for _ in range(3)]
    for a, b in itertools.permutations(operands, 2):
        c = OnGpu(blank(128, 128))
        kernel(a, b, c)
        same(c.host, product(a.host, b.host))


def test_torch_tensors_of_each_dtype_keep_their_names():
    torch, kernel = taking_torch(tilecc.compile(add()))
    a = torch.zeros(8, 64)
    for name in 2 * ["int32", "float16", "bfloat16", "uint8", "float64"]:
        with pytest.raises(TypeError, match=f"B must be float32, but it is {name}"):
            kernel(a, a.to(getattr(torch, name)), a)


def python_calls(function, *arguments, **keywords):
    """The names of the Python functions that the call runs."""
    entered = []
    gc.disable()  # a collection may run finalisers
    sys.setprofile(lambda frame, event, _: entered.append(frame.f_code.co_name) if event == "call" else None)
    try:
        function(*arguments, **keywords)
    finally:
        sys.setprofile(None)
        gc.enable()
    return entered


def test_a_repeated_call_of_a_kernel_runs_no_python():
    torch, kernel = taking_torch(tilecc.compile(add()))
    a, c = torch.arange(512.0).reshape(8, 64), torch.zeros(8, 64)
    assert python_calls(kernel, a, a, c) == []
    assert torch.equal(c, a + a)
    assert python_calls(kernel, a, C=c, B=c)[0] == "__call__"
    assert torch.equal(c, 3 * a)
    assert len(calls("launch")) == 2


@pytest.mark.parametrize(("requires_grad", "grad_enabled"), [(False, True), (True, False)])
def test_a_parameter_that_needs_no_gradient_runs_no_python(requires_grad, grad_enabled):
    torch, kernel = taking_torch(tilecc.compile(add()))
    a, c = torch.arange(512.0).reshape(8, 64), torch.zeros(8, 64)
    with torch.set_grad_enabled(grad_enabled):
        assert python_calls(kernel, a, torch.nn.Parameter(2 * a, requires_grad), c) == []
    assert torch.equal(c, 3 * a)


@pytest.fixture
def affine(monkeypatch):
    """An eager function whose kernels take PyTorch's host tensors for tensors on GPU 0."""
    compile = tilecc.compiling.compile
    monkeypatch.setattr(tilecc.compiling, "compile", lambda *given, **more: taking_torch(compile(*given, **more))[1])

    @tilecc.jit
    def affine(A, B, factor=2, shift: T.float32 = 0.5, *rest, terms=()):
        N, S = T.const("N, S")
        A: T.StridedTensor((N,), (S,))
        B: T.Tensor((N,))
        with T.Kernel(1, threads=32):
            for i in T.Parallel(N):
                B[i] = A[i] * factor + shift + sum(rest) + sum(terms) + 100 * N + 1000 * S

    return affine


def test_each_repeated_call_of_an_eager_function_finds_its_own_kernel_with_no_python(affine):
    torch = pytest.importorskip("torch")
    x = torch.arange(16.0)
    cases = [
        (x[:4], (), {}, 2, 0.5),
        (x[:8], (), {}, 2, 0.5),
        (x[:8:2], (), {}, 2, 0.5),
        (x[:4], (3,), {}, 3, 0.5),
        (x[:4], (300,), {}, 300, 0.5),
        (x[:4], (), {"factor": 5.0}, 5, 0.5),
        (x[:4], (), {"shift": 5.0}, 2, 5),
        (x[:4], (), {"shift": 7.0, "factor": 6}, 6, 7),
        (x[:4], (), {"factor": 7, "shift": 6.0}, 7, 6),
        (x[:4], (3, 1.0, 10, 20), {}, 3, 31),
        (x[:4], (3, 2.0, 10, 30), {}, 3, 42),
        (x[:4], (), {"terms": (1, 2)}, 2, 3.5),
    ]
    for is_repeat in (False, True):
        for a, more, keywords, factor, shift in cases:
            b = torch.zeros(len(a))
            assert (python_calls(affine, a, b, *more, **keywords) == []) == is_repeat
            assert torch.equal(b, a * factor + shift + 100 * len(a) + 1000 * a.stride(0))


def test_a_repeated_call_sees_a_list_change_and_checks_its_tensors(affine):
    torch = pytest.importorskip("torch")
    a, b, terms = torch.zeros(4), torch.zeros(4), [1]
    for value in (1, 2):
        terms[0] = value
        affine(a, b, terms=terms)
        assert b.tolist() == [1400.5 + value] * 4
    affine(a, b)
    with pytest.raises(ValueError, match=r"B must have shape \(4,\)"):
        affine(a, torch.zeros(5))
    with pytest.raises(TypeError, match="'A' must be a tensor"):
        affine(1.0, b)


def test_a_repeated_call_sees_a_closure_variable_change(affine):
    torch, factors = pytest.importorskip("torch"), [2]

    @tilecc.jit
    def scaled(A, B):
        A: T.Tensor((4,))
        B: T.Tensor((4,))
        with T.Kernel(4, threads=1) as i:
            B[i] = A[i] * factors[0]

    a, b = torch.ones(4), torch.zeros(4)
    for factors[0], is_repeat in [(2, False), (2, True), (3, False), (3, True)]:
        assert (python_calls(scaled, a, b) == []) == is_repeat
        assert b.tolist() == factors * 4


def test_a_repeated_call_keeps_pytorch_informed():
    torch, kernel = taking_torch(tilecc.compile(scale()))
    x, y = torch.ones(4), torch.zeros(4)
    assert python_calls(kernel, x, 2.0, y) == [] and (x._version, y._version) == (0, 1)
    with torch.inference_mode():
        unversioned = torch.zeros(4)
    assert python_calls(kernel, x, 2.0, unversioned) == [] and unversioned.tolist() == [2] * 4
    with pytest.raises(ValueError, match="negated view"):
        kernel(x._neg_view(), 2.0, y)
    for key in ("Python", "PreDispatch", "Tracer"):
        with torch._C._IncludeDispatchKeyGuard(torch._C._parse_dispatch_key(key)):
            assert kernel._take_route(x, 2.0, y) is NotImplemented
    with torch.autograd.forward_ad.dual_level():
        assert kernel._take_route(x, 2.0, y) is NotImplemented
    kernel(x.requires_grad_(), 2.0, y)
    with pytest.raises(RuntimeError, match="has no gradient"):
        y.sum().backward()


def test_a_profile_is_fetched_from_the_gpu_and_drawn_beside_the_prediction(in_context):
    kernel = tilecc.compile(gemm(K=512, stages=4))
    a, b = OnGpu(small(128, 512, dtype="float16")), OnGpu(small(512, 128, dtype="float16"))
    for _ in range(2):
        profile = kernel.profile(a, b, c := OnGpu(blank(128, 128)))
        same(c.host, product(a.host, b.host))
        assert [line.times for line in profile.lines if line.what.startswith("MMA")] == [8]
    assert not profile.data["is_simulated"] and "predicted: tensor cores" in profile.html()


def test_a_first_launch_may_be_captured(stream):
    torch, kernel = taking_torch(tilecc.compile(print_and_assert()))
    stream(99, is_capturing=True)
    kernel(torch.ones(2, dtype=torch.int32))
    assert [line.split()[0] for line in calls("load", "launch", "synchronize")] == ["load", "launch"]


def test_threads_load_a_kernel_once_between_them():
    kernel, a = tilecc.compile(gemm(), out_idx=2), small(128, 128, dtype="float16")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        for c in pool.map(lambda index: kernel(OnGpu(a, index % 2), OnGpu(a, index % 2)), range(8)):
            same(c.host, product(a, a))
    assert sorted(calls("load")) == ["load device=0 by=driver", "load device=1 by=driver"]


def test_the_drivers_figures_and_notes_are_shown(monkeypatch):
    note = "(C7510) Potential Performance Loss: wgmma.mma_async instructions are serialized"
    monkeypatch.setenv("MOCK_JIT_LOG", f"ptxas info    : 0 bytes gmem\nptxas info    : {note}\n")
    kernel = tilecc.compile(add())
    assert kernel.resources[0][3:] == (77, 8, 1, note + "\n")
    assert note in kernel.explain()


@pytest.mark.parametrize(
    "script, loader", [('cp "$5" "$7"', "image"), ("exit 1", "driver"), (r"printf '\177ELF' >$7", "driver")]
)
def test_the_driver_compiles_what_ptxas_cannot(monkeypatch, tmp_path, script, loader):
    ptxas, a = tmp_path / "ptxas", small(8, 64)
    ptxas.write_text(f"#!/bin/sh\n{script}\n")
    ptxas.chmod(0o755)
    monkeypatch.setenv("TILECC_PTXAS", str(ptxas))
    same(tilecc.compile(add(), out_idx=2)(OnGpu(a), OnGpu(a)).host, 2 * a)
    assert calls("load") == [f"load device=0 by={loader}"]
