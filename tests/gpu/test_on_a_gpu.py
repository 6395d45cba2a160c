"""What only a real GPU and its driver can show."""

import concurrent.futures
import ctypes
import subprocess
import sys

import pytest

import tilecc
import tilecc.language as T
from launch_kernels import (
    add,
    assert_positive,
    cluster_ranks,
    gemm,
    handshake_across_kernels,
    print_and_assert,
    reverse_in_two_steps,
    rotate_across_the_grid,
    scale,
)

pytestmark = pytest.mark.gpu
torch = pytest.importorskip("torch")


def small(*shape, dtype=torch.float32, device="cuda"):
    return torch.randint(-3, 4, shape, device=device).to(dtype)


def operands(rows=300, device="cuda"):
    a, b = small(rows, 128, dtype=torch.float16, device=device), small(128, 128, dtype=torch.float16, device=device)
    return a, b, a.float() @ b.float()


@pytest.mark.parametrize("ptxas", ["found", "absent"])
def test_machine_code_from_ptxas_and_from_the_driver(monkeypatch, ptxas):
    if ptxas == "absent":
        monkeypatch.setenv("TILECC_PTXAS", "")
    kernel = tilecc.compile(gemm(), out_idx=2)
    for rows in (300, 1, 40000):
        a, b, want = operands(rows)
        assert torch.equal(kernel(a, b), want)
    (used,) = kernel.resources
    assert used.registers >= 64 and used.resident_blocks > 0 and used.notes == ""


def test_persistent_blocks_in_clusters():
    a, b = small(40000, 512, dtype=torch.float16), small(512, 256, dtype=torch.float16)
    assert torch.equal(tilecc.compile(gemm(N=256, K=512, stages=4), out_idx=2)(a, b), a.float() @ b.float())


def test_a_repeated_call_takes_the_direct_path(monkeypatch):
    kernel, a = tilecc.compile(add(), out_idx=2), small(8, 64)
    kernel(a, a)
    monkeypatch.setattr(kernel, "_launch", None)
    assert torch.equal(kernel(a, torch.nn.Parameter(a, requires_grad=False)), a + a)
    with torch.no_grad():
        assert torch.equal(kernel(a, torch.nn.Parameter(2 * a)), 3 * a)


def test_the_current_stream():
    kernel, x, stream = tilecc.compile(scale(), out_idx=2), torch.zeros(1000, device="cuda"), torch.cuda.Stream()
    for value in (1, 2):
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            torch.cuda._sleep(100_000_000)
            y = kernel(x.fill_(value), 2.0)
        stream.synchronize()
        assert torch.equal(y, 2 * x)


def test_every_device_from_threads_that_have_no_context():
    kernel = tilecc.compile(gemm(), out_idx=2)
    cases = [operands(device=f"cuda:{index % torch.cuda.device_count()}") for index in range(16)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        for got, (_, _, want) in zip(pool.map(lambda case: kernel(*case[:2]), cases), cases):
            assert got.device == want.device and torch.equal(got, want)


def test_graph_capture_from_the_first_launch_on():
    multiply, reverse = tilecc.compile(gemm(), out_idx=2), tilecc.compile(reverse_in_two_steps(), out_idx=1)
    (a, b, _), graph = operands(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = reverse(multiply(a, b).flatten())
    for _ in range(2):
        a.copy_(operands()[0])
        graph.replay()
        assert torch.equal(y, 2 * (a.float() @ b.float()).flatten().flip(0))


def test_clusters_and_grid_barriers():
    rotate = tilecc.compile(rotate_across_the_grid(40), out_idx=1)
    for _ in range(2):
        assert rotate(small(40, dtype=torch.int32)).tolist() == [*range(11, 50), 10]
    if tilecc.gpu.gpus()[0].capability >= (9, 0):
        assert tilecc.compile(cluster_ranks(), out_idx=0)().tolist() == [0, 1, 0, 1]


def test_tensors_past_two_to_the_31_elements():
    a = torch.ones(70000, 1 << 15, dtype=torch.int8, device="cuda")
    a[-1, -1] = 5
    c = tilecc.compile(add(dtype="int8", tile=1024), out_idx=2)(a, a)
    assert torch.equal(c, a + a)


@pytest.mark.parametrize("in_graph", [False, True])
def test_a_dependent_kernel_starts_while_the_one_before_is_running(in_graph):
    flags, counts = torch.zeros(1, dtype=torch.int32, device="cuda"), torch.zeros(2, dtype=torch.int32, device="cuda")
    kernel = tilecc.compile(handshake_across_kernels())
    if in_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            kernel(flags, counts)
        graph.replay()
    else:
        kernel(flags, counts)
    assert counts.tolist() == [1, 2]


def test_printing(capfd):
    kernel, x = tilecc.compile(print_and_assert()), torch.tensor([-42, 1], dtype=torch.int32, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        kernel(x)
    for run in (lambda: kernel(x), graph.replay, graph.replay):
        run()
        torch.cuda.synchronize()
        assert capfd.readouterr().out.count("-42") == 1


@pytest.mark.parametrize("maker", [print_and_assert, assert_positive])
def test_a_kernel_that_prints_or_asserts_is_not_waited_for(maker):
    kernel = tilecc.compile(maker())
    x = torch.ones(kernel.params[0].shape, dtype=torch.int32, device="cuda")
    kernel(x)
    torch.cuda._sleep(500_000_000)
    kernel(x)
    assert not torch.cuda.current_stream().query()


@pytest.mark.parametrize(
    "then, start",
    [
        ("tilecc.gpu.synchronize()", "tilecc.errors.KernelError: "),
        ("time.sleep(1); kernel(x)", "tilecc.errors.KernelError: "),
        ("torch.cuda.synchronize()", "tilecc: "),
        ("", "tilecc: "),
    ],
)
def test_a_failed_assertion_is_reported_though_it_ends_the_context(then, start):
    script = (
        "import time, torch, tilecc, launch_kernels as k; kernel = tilecc.compile(k.assert_positive());"
        f"x = torch.zeros(1).int().cuda(); kernel(x); {then}"
    )
    folder = sys.modules["launch_kernels"].__file__.rpartition("/")[0]
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True)
    assert any(line.startswith(start) and "must be positive" in line for line in done.stderr.splitlines()), done.stderr


def test_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(70, dtype="float32")
        y = tilecc.compile(reverse_in_two_steps(), out_idx=1)(x)
        assert isinstance(y, cupy.ndarray) and y.tolist() == (2 * x[::-1]).tolist()


def test_jax(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    x = jax.numpy.arange(70, dtype="float32")
    y = tilecc.compile(reverse_in_two_steps(), out_idx=1)(x)
    assert isinstance(y, jax.Array) and y.tolist() == (2 * x[::-1]).tolist()


def test_tuning_and_timing():
    tuned = tilecc.autotune(configs=[{"tile": 16}, {"tile": 512}], ref_prog=torch.add, warmup=1, rep=2)
    kernel = tuned(tilecc.jit(out_idx=2)(add))(512, 1024)
    assert kernel.latency > 0 and kernel.ref_latency > 0
    assert kernel.get_profiler().do_bench(warmup=1, rep=1, backend="cudagraph") > 0


def test_an_exported_gemm(tmp_path):
    tilecc.compile(gemm(K=T.dynamic("K"), stages=4)).export(tmp_path / "gemm.c")
    subprocess.run(["cc", "-shared", "-fPIC", tmp_path / "gemm.c", "-o", tmp_path / "gemm.so"], check=True)
    exported = ctypes.CDLL(str(tmp_path / "gemm.so")).gemm
    for rows, depth in [(40000, 256), (77, 33)]:
        a, b, c = small(rows, depth, dtype=torch.float16), small(depth, 128, dtype=torch.float16), small(rows, 128)
        assert exported(*(ctypes.c_void_p(each.data_ptr()) for each in (a, b, c)), rows, depth, None) == 0
        assert torch.equal(c, a.float() @ b.float())
