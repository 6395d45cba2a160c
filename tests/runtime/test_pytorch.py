"""Kernels among PyTorch's own operations, in the simulator and, where there is one, on a GPU."""

import dataclasses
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


# ---- Autograd ----


def test_a_write_is_seen_by_autograd(device):
    weight, x = torch.ones(4, device=device, requires_grad=True), torch.ones(4, device=device)
    kernel, other = tilecc.compile(scale()), x.clone()
    for _ in range(2):
        loss = (weight * x).sum()
        kernel(x, 2.0, other)
        loss.backward(retain_graph=True)
        kernel(other, 0.5, x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@pytest.mark.parametrize("how", ["eager", "compiled"])
def test_a_backward_pass_through_a_kernel_raises(device, how):
    returning, writing = tilecc.compile(scale(), out_idx=2), tilecc.compile(scale())

    def written(x):
        y = torch.zeros(2, 4, device=device)
        writing(x, 2.0, y[1])
        return y.sum(0) + x

    for model in (lambda x: returning(x, 2.0) + x, written):
        model = compiled(model, device) if how == "compiled" else model
        y = model(torch.ones(4, device=device, requires_grad=True))
        assert y.tolist() == [3] * 4
        with pytest.raises(RuntimeError, match="the kernel scale has no gradient"):
            y.sum().backward()


def test_a_tangent_is_not_lost_either(device):
    kernel, x = tilecc.compile(scale(), out_idx=2), torch.ones(4, device=device)
    with pytest.raises(RuntimeError, match="the kernel scale has no gradient"):
        torch.func.jvp(lambda x: kernel(x, 2.0) + x, (x,), (x,))


def test_a_kernel_may_update_a_parameter_and_may_be_given_a_gradient(device):
    weight = torch.nn.Parameter(torch.ones(4, device=device))
    tilecc.compile(scale())(weight, 3.0, weight)
    assert weight.is_leaf and weight.tolist() == [3] * 4
    operator = tilecc.compile(scale("float64"), out_idx=2).torch_op
    torch.library.register_autograd(operator, lambda _, gradient: (operator(gradient.contiguous(), 5.0), None))
    operator(weight, 5.0).sum().backward()
    assert weight.grad.tolist() == [5] * 4


def test_a_kernel_may_write_again_to_a_view_that_was_made_without_gradients(device):
    x, kernel = torch.ones(4, device=device, requires_grad=True), tilecc.compile(scale())
    whole = torch.zeros(8, device=device)
    with torch.no_grad():
        part = whole[:4]
    kernel(x, 2.0, whole[4:])
    for factor in (3.0, 5.0):
        kernel(x, factor, part)
    assert whole.tolist() == [5] * 4 + [2] * 4


@pytest.mark.parametrize("has_history", [False, True])
def test_no_gradient_is_lost_through_one_of_several_views(device, has_history):
    x, kernel = torch.ones(4, device=device, requires_grad=True), tilecc.compile(scale())
    whole = torch.cat([x, x]) if has_history else torch.zeros(8, device=device)
    for factor, part in zip((2.0, 3.0), whole.chunk(2)):
        kernel(x, factor, part)
    assert whole.tolist() == [2] * 4 + [3] * 4
    with pytest.raises(RuntimeError, match="has no gradient"):
        (whole.sum() + x.sum()).backward()


# ---- Tracers ----


@tilecc.jit
def pair_sums(X, amount: T.float32, block=32):
    rows, columns = T.dynamic("rows"), T.const("columns")
    X: T.Tensor((rows + 1, columns), T.float32)
    Y = T.empty((T.ceildiv(rows, 2), columns), T.float32)
    with T.Kernel(T.ceildiv(rows, 2), threads=block) as row:
        for j in T.Parallel(columns):
            Y[row, j] = X[2 * row, j] + X[2 * row + 1, j] + amount
    return Y


class PairSums(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x * 2, 1.0) + 1


def check_pair_sums(model, device, rows=(8, 9, 20)):
    for count in rows:
        x = torch.arange(count * 4.0, device=device).reshape(count, 4)
        assert torch.equal(model(x), 2 * (x[0 : count - 1 : 2] + x[1:count:2]) + 2)


def tuned_pair_sums():
    return tilecc.autotune(configs=[{"block": 32}, {"block": 64}], warmup=1, rep=1)(pair_sums)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_a_run_time_size_stays_one_under_torch_compile(device, is_tuned):
    from torch._dynamo.testing import CompileCounterWithBackend

    torch._dynamo.reset()
    counter, function = CompileCounterWithBackend("aot_eager"), tuned_pair_sums() if is_tuned else pair_sums
    check_pair_sums(torch.compile(PairSums(function), backend=counter, fullgraph=True, dynamic=True), device)
    assert counter.frame_count == 1 and (not is_tuned or len(function.results) == 2)


@pytest.mark.parametrize("is_tuned", [False, True])
def test_torch_export_keeps_the_launch_and_the_run_time_size(device, is_tuned):
    model, example = PairSums(tuned_pair_sums() if is_tuned else pair_sums), torch.ones(12, 4, device=device)
    exported = torch.export.export(model, (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    check_pair_sums(exported.module(), device, rows=(8, 7))


@pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
def test_other_tracers_keep_the_launch(device):
    from torch.fx.experimental.proxy_tensor import make_fx

    model, example = PairSums(pair_sums), torch.ones(8, 4, device=device)
    model(example)
    for options in ({}, {"tracing_mode": "fake"}, {"tracing_mode": "symbolic"}, {"pre_dispatch": True}):
        check_pair_sums(make_fx(model, **options)(example), device, rows=[8])
    if hasattr(torch.jit, "trace"):
        check_pair_sums(torch.jit.trace(model, example, check_trace=False), device, rows=[8])
    check_pair_sums(lambda x: torch.vmap(model)(x.expand(2, 8, 4))[1], device, rows=[8])


def test_meta_and_fake_tensors_give_the_shapes():
    for function in (pair_sums, tuned_pair_sums()):
        assert function(torch.empty(8, 4, device="meta"), 1.0).shape == (4, 4)
    with pytest.raises(TypeError, match="X must be float32"):
        pair_sums(torch.empty(8, 4, device="meta").half(), 1.0)
    with torch._subclasses.FakeTensorMode():
        y = pair_sums(torch.empty(8, 4, device="cuda"), 1.0)
    assert (y.shape, y.device.type) == ((4, 4), "cuda")


def test_a_compiled_graph_sees_a_closure_variable_change(device):
    rows, amount = 1, 1.0

    @tilecc.autotune(configs=[{"tile": 32}, {"tile": 64}], warmup=1, rep=1)
    @tilecc.jit(out_idx=2)
    def lazy(tile=32):
        return add(rows, 8, tile=tile)

    @tilecc.jit
    def offset(X):
        X: T.Tensor((2, 8), T.float32)
        with T.Kernel(8, threads=1) as j:
            X[0, j] += amount

    model = torch.compile(lambda x: lazy()(A=x[:rows], B=x[:rows]) * 1, fullgraph=True, backend="eager")
    x, shift = torch.zeros(2, 8, device=device), torch.compile(lambda x: offset(x), fullgraph=True, backend="eager")
    for rows, amount, total in [(1, 1.0, 1), (2, 5.0, 6)]:
        shift(x)
        assert model(x).shape == (rows, 8) and x[0, 0] == total


@dataclasses.dataclass
class Recipe:
    factors: list
    shift: object


@tilecc.jit
def cooked(X, recipe, shape):
    X: T.Tensor(shape, T.float32)
    with T.Kernel(shape[0], threads=1) as i:
        X[i] = recipe.factors[0] + recipe.shift()


def test_a_compiled_graph_sees_a_compile_time_argument_change():
    amount, recipe = 0, Recipe([1.0], lambda: amount)
    model = torch.compile(lambda x: cooked(x, recipe, x.shape), fullgraph=True, backend="eager")
    for recipe.factors[0], amount, size in [(1.0, 10, 2), (1.0, 20, 2), (2.0, 20, 3)]:
        model(x := torch.zeros(size))
        assert x.tolist() == [recipe.factors[0] + amount] * size


@T.prim_func
def copy_by_pointers(Source: T.ptr, Target: T.ptr):
    with T.Kernel(1, threads=32):
        T.copy(T.make_tensor(Source, (4,), "float32"), T.make_tensor(Target, (4,), "float32"))


@T.prim_func
def double_by_table(Table: T.Tensor((1,), T.ptr)):
    with T.Kernel(4, threads=1) as i:
        x = T.make_tensor(Table[0], (4,), "float32")
        x[i] = 2 * x[i]


def test_tensors_passed_for_pointers(device):
    kernel, x = tilecc.compile(copy_by_pointers), torch.arange(4.0, device=device)

    def model(x):
        y = torch.zeros_like(x)
        kernel(x + 1, y)
        return 2 * y

    assert [parameter.is_written for parameter in kernel.params] == [False, True]
    assert compiled(model, device)(x).tolist() == model(x).tolist() == [2, 4, 6, 8]


def test_a_kernel_that_writes_through_a_table_keeps_its_place_in_a_graph(device):
    kernel, x = tilecc.compile(double_by_table), torch.ones(4, device=device)
    kernel.reachable = [x]

    def model(table):
        x.add_(1)
        kernel(table + 0)
        return x + 1

    table = torch.tensor([x.data_ptr()], device=device)
    assert compiled(model, device)(table).tolist() == [5] * 4 and x.tolist() == [4] * 4
    kernel.reachable = [] if device == "cuda" else [x.numpy()]  # so that the graph knows nothing of x
    compiled(lambda table: kernel(table + 0), device)(table)
    assert x.tolist() == [8] * 4


@pytest.mark.gpu
def test_inductor_keeps_the_strides_that_a_kernel_had_eagerly():
    kernel = tilecc.compile(add(8, 128), out_idx=2)

    def model(x, w):
        a = x @ w
        return torch.cat([a, x @ w.t()], dim=1), kernel(a, a)

    x, w = torch.ones(8, 128, device="cuda"), torch.ones(128, 128, device="cuda")
    assert (compiled(model, "cuda")(x, w)[1] == 256).all()
