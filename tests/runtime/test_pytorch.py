"""Kernels among PyTorch's own operations, in the simulator and, where there is one, on a GPU."""

import subprocess
import sys

import pytest

import tilecc
import tilecc.language as T
from launch_kernels import add, scale

torch = pytest.importorskip("torch")


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


def compiled(function, device):
    return torch.compile(function, fullgraph=True, backend="inductor" if device == "cuda" else "aot_eager")


@tilecc.jit
def shifted(X, amount: T.float32, block: int = 64, dtype=T.float32):
    n = T.const("n")
    X: T.Tensor((n,), T.float32)
    Y = T.empty((n,), dtype)
    with T.Kernel(T.ceildiv(n, block), threads=block) as x:
        for i in T.Parallel(block):
            Y[x * block + i] = X[x * block + i] + amount
    return Y


def test_nothing_imports_torch_unless_the_user_did():
    script = (
        "import sys, tilecc, tilecc.kernel, tilecc.profiler; tilecc.jit, tilecc.autotune; print('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


def test_outputs_are_tensors_on_the_inputs_device(device):
    kernel, a = tilecc.compile(add(dtype="bfloat16"), out_idx=2), torch.randn(9, 70, device=device).bfloat16()
    for _ in range(2):  # the second call takes the direct path
        c = kernel(a, a)
        assert (c.device, c.dtype) == (a.device, a.dtype) and torch.equal(c, a + a)
    with pytest.raises(ValueError, match="argument B: it is on the device meta"):
        kernel(a, a.to("meta"))
    with pytest.raises(ValueError, match="argument B: it is sparse"):
        kernel(a, a.to_sparse())


def test_inside_an_autograd_function(device):
    kernel = tilecc.compile(scale(), out_idx=2)

    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(_, x):
            return kernel(x, 3.0)

        @staticmethod
        def backward(_, gradient):
            return kernel(gradient.contiguous(), 3.0)

    x = torch.arange(40.0, device=device, requires_grad=True)
    (Triple.apply(x) * x).sum().backward()
    assert torch.equal(x.grad, 6 * x)


def test_torch_compile_takes_a_kernel_into_its_graph(device):
    returning, writing = tilecc.compile(scale(), out_idx=2), tilecc.compile(scale())

    def model(x):
        y = torch.empty_like(x)
        writing(returning(x + 1, 2.0), 0.5, y)
        return y - 1

    function = compiled(model, device)
    for n in (40, 50, 60):
        x = torch.arange(float(n), device=device)
        assert torch.equal(function(x), x)


def test_torch_compile_takes_jit_functions_too(device):
    lazy = tilecc.jit(out_idx=2)(add)

    def model(x):
        y = shifted(x, 1.0, dtype=T.float16).float() + shifted(amount=2.0, X=x, block=32)
        return lazy(1, x.shape[0])(y[None], y[None])[0]

    function = compiled(model, device)
    for n in (40, 50):
        x = torch.arange(float(n), device=device)
        assert torch.equal(function(x), 4 * x + 6)


def test_the_operator_meets_pytorchs_own_checks(device):
    x = torch.arange(40.0, device=device)
    checks = "test_schema", "test_faketensor"
    results = torch.library.opcheck(tilecc.compile(scale(), out_idx=2).torch_op, (x, 2.0), test_utils=checks)
    results |= torch.library.opcheck(tilecc.compile(scale()).torch_op, (x, 2.0, x.clone()), test_utils=checks)
    assert set(results.values()) == {"SUCCESS"}
