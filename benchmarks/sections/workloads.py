"""Kernels written as a user would write them, each against the best that PyTorch offers for its work.

Each family is a generator that makes its tensors on the default device, and yields a trial for each row.
"""

import dataclasses
from collections.abc import Callable

import torch
import torch.nn.functional as F
import workload_kernels as kernels
from contest import describe, gpu_is_usable, normal
from programs import ROOT, load
from race import race
from section import OURS, Headline, Section
from torch.nn.attention import SDPBackend, sdpa_kernel

import tilecc

BASELINE = "its baseline"
FP8, GROUP = torch.float8_e4m3fn, kernels.GROUP


@dataclasses.dataclass
class Trial:
    """`ours()` compiles, and gives the function to time. `outputs()` pairs each output with what it should be."""

    work: str
    against: str
    baseline: Callable
    ours: Callable
    outputs: Callable
    tolerance: float = 2e-2

    def checked(self):
        run = self.ours()
        run()
        errors = [float((got.float() - want.float()).norm() / want.float().norm()) for got, want in self.outputs()]
        if not all(error < self.tolerance for error in errors):
            raise AssertionError(f"wrong result, with relative errors of {errors}")
        return run

    def row(self):
        row = {"work": f"{self.work}; {self.against}", "unit": "µs", "figures": {}}
        try:
            times = race({OURS: self.checked(), BASELINE: self.baseline}, rounds=3, pause=0.05)
        except Exception as error:
            if not gpu_is_usable():
                raise
            return row | {"notes": [f"failed: {describe(error)}"]}
        return row | {"figures": {name: 1e3 * time for name, time in times.items()}}


def example(name):
    return load(ROOT / "examples" / f"{name}.py")


def launch(function, *arguments, fast_math=False):
    kernel = tilecc.compile(function, pass_configs={"fast_math": fast_math})
    return lambda: kernel(*arguments)


def blank(*shape, dtype=torch.bfloat16):
    return torch.full(shape, torch.nan).to(dtype)


def copy_moving(count):
    """A copy that reads and writes that many bytes in all."""
    source, target = torch.empty(2, count // 8, dtype=torch.int32)
    return lambda: target.copy_(source)


def by_cudnn(q, k, v, **options):
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.is_cuda else SDPBackend.MATH):
        return F.scaled_dot_product_attention(q, k, v, **options)


def sizes(*each):
    return " x ".join(map(str, each))


def gemm(even, uneven, shallow):
    spellings = {"grid": "", "pdl": ", after `T.pdl_sync`", "while": ", in a `while` loop", "gelu": ", with GELU"}
    cases = [(even, "grid"), (even, "pdl"), (even, "while"), *((shape, "grid") for shape in uneven), (shallow, "gelu")]
    for (m, n, k), how in cases:
        a, b, c = normal(m, k), normal(n, k) * k**-0.5, blank(m, n)
        tuning = {"tile": (128, 128, 64), "stages": 5} if how == "gelu" else {}
        yield Trial(
            f"GEMM {sizes(m, n, k)}{spellings[how]}",
            "cuBLAS",
            lambda: a @ b.T,
            lambda: launch(kernels.gemm(m, n, k, how, **tuning), a, b, c),
            lambda: [(c, F.gelu((a @ b.T).float()) if how == "gelu" else a @ b.T)],
        )


def w4a16(prefill, n, k):
    packed = torch.randint(0, 256, (n, k // 2), dtype=torch.uint8)
    scales, zeros = (torch.rand(k // GROUP, n) * 0.02 + 0.01).half(), torch.randint(6, 10, (k // GROUP, n)).half()
    codes = torch.stack([packed & 15, packed >> 4], -1).view(n, k).half()
    weights = (codes - zeros.T.repeat_interleave(GROUP, 1)) * scales.T.repeat_interleave(GROUP, 1)
    for m, function, tuning in [
        (16, kernels.w4a16_in_registers, [(16, 64, 128), 4, 128]),
        (16, kernels.w4a16_through_shared_memory, [(16, 64, 128), 4, 128]),
        (prefill, kernels.w4a16_in_registers, [(256, 128, 64), 4, 256]),
        (prefill, kernels.w4a16_through_shared_memory, [(128, 128, 64), 3, 256]),
    ]:
        a, c = normal(m, k, dtype=torch.float16), blank(m, n, dtype=torch.float16)
        yield Trial(
            f"{function.__name__.replace('_', ' ')}, {sizes(m, n, k)}",
            "cuBLAS on fp16",
            lambda: a @ weights.T,
            lambda: launch(function(n, k, *tuning), a, packed, scales, zeros, c),
            lambda: [(c, a.float() @ weights.float().T)],
        )


def fp8(m, n, k):
    a, b, c = normal(m, k, dtype=FP8), normal(n, k, dtype=FP8), blank(m, n)
    by_row, by_block = torch.rand(k // GROUP, m) + 0.5, torch.rand(n // GROUP, k // GROUP) + 0.5
    left = a.float() * by_row.T.repeat_interleave(GROUP, 1)
    right = b.float() * by_block.repeat_interleave(GROUP, 0).repeat_interleave(GROUP, 1)
    yield Trial(
        f"fp8 with block scales, {sizes(m, n, k)}",
        "cuBLASLt",
        lambda: torch._scaled_mm(a, b.T, by_row.T, by_block.T, out_dtype=torch.bfloat16),
        lambda: launch(kernels.fp8_with_block_scales(n, k), a, b, by_row, by_block, c),
        lambda: [(c, left.bfloat16() @ right.bfloat16().T)],
    )


def skinny(m, n, k):
    a, b, c = normal(m, k), normal(n, k), blank(m, n)
    yield Trial(
        f"skinny GEMM {sizes(m, n, k)}",
        "cuBLAS",
        lambda: a @ b.T,
        lambda: launch(kernels.skinny_gemm(n, k), a, b, c),
        lambda: [(c, a.float() @ b.float().T)],
    )


def moe(count, chosen, experts, width, depth):
    x, weights = normal(count, depth), normal(experts, 2 * width, depth) * depth**-0.5
    owners, order = torch.rand(count, experts).topk(chosen).indices.flatten().sort()
    tokens, offsets = (order // chosen).int(), F.pad(torch.bincount(owners, minlength=experts).cumsum(0), (1, 0)).int()
    in_order, ends = x[tokens], offsets[1:].clone()
    groups = in_order.split(offsets.diff().tolist())
    gate, up = torch.cat([group @ own.T for group, own in zip(groups, weights)]).float().chunk(2, 1)
    for gathers in (True, False):
        out, function = blank(len(tokens), width), example("moe").moe(experts, width, depth, gathers)
        yield Trial(
            f"MoE with SwiGLU, {len(tokens)} rows, {'gathered' if gathers else 'sorted'}",
            "`torch._grouped_mm` alone",
            lambda: torch._grouped_mm(in_order, weights.mT, ends),
            lambda: launch(function, x if gathers else in_order, weights, tokens, offsets, out, fast_math=True),
            lambda: [(out, F.silu(gate) * up)],
        )


def decode(batch, heads, groups, length, width=128, splits=4):
    q, k, v = normal(batch, heads, width), normal(batch, length, groups, width), normal(batch, length, groups, width)
    lengths = torch.tensor([length // 3 + 5] + [length] * (batch - 1), dtype=torch.int32)
    mask = (torch.arange(length) < lengths[:, None])[:, None, None]
    want = F.scaled_dot_product_attention(q.view(batch, groups, -1, width), k.transpose(1, 2), v.transpose(1, 2), mask)
    for page, by_rows in [(64, False), (16, False), (16, True)]:
        table = torch.randperm(batch * length // page)
        caches = [each.view(-1, page, groups, width)[table.argsort()] for each in (k, v)]
        parts = [blank(batch, heads, splits, *last, dtype=torch.float32) for last in ([width], [])]
        out = blank(batch, heads, width)
        function = example("paged_decode").paged_decode(heads, groups, width, page, by_rows, splits=splits)
        yield Trial(
            f"paged decode {sizes(batch, length)}, pages of {page}{', by rows' if by_rows else ''}",
            "a copy",
            copy_moving(4 * int(lengths.sum()) * groups * width),
            lambda: launch(function, q, *caches, table.view(batch, -1).int(), lengths, *parts, out, fast_math=True),
            lambda: [(out, want.reshape(out.shape))],
        )


def varlen(heads, groups, batch, length, width=128):
    source, tokens = example("attention_backward"), batch * length
    starts = torch.arange(batch + 1, dtype=torch.int32) * length
    q, k, v, dout = (normal(tokens, count, width) for count in (heads, groups, groups, heads))
    out, dq, dk, dv = (blank(*each.shape) for each in (q, q, k, v))
    log_sums, dots, dq_sum = (blank(*shape, dtype=torch.float32) for shape in [(heads, tokens)] * 2 + [q.shape])
    leaves = [each.clone().requires_grad_() for each in (q, k, v)]

    def their_forward():
        batched = (each.view(batch, length, -1, width).transpose(1, 2) for each in leaves)
        return by_cudnn(*batched, is_causal=True, enable_gqa=True).transpose(1, 2)

    def their_backward():
        return torch.autograd.grad(want, leaves, dout.view(want.shape), retain_graph=True)

    def our_backward():
        first = launch(source.row_dots(heads, width), out, dout, dots)
        arguments = (q, k, v, dout, log_sums, dots, starts, length, dq_sum, dk, dv)
        second = launch(source.backward(heads, groups, width), *arguments, fast_math=True)
        return lambda: (first(), dq_sum.zero_(), second(), dq.copy_(dq_sum))

    want, name = their_forward(), f"causal attention {sizes(batch, length)}"
    yield Trial(
        f"{name}, forward",
        "cuDNN",
        their_forward,
        lambda: launch(source.forward(heads, groups, width), q, k, v, starts, length, out, log_sums, fast_math=True),
        lambda: [(out, want.detach().flatten(0, 1))],
    )
    yield Trial(f"{name}, backward", "cuDNN", their_backward, our_backward, lambda: zip((dq, dk, dv), their_backward()))


def attention(heads, length):
    for width, tuning in [(128, {}), (128, {"sums_last": True}), (64, {}), (256, {"tile": (128, 64)})]:
        q, k, v = (normal(1, heads, length, width, dtype=torch.float16) for _ in range(3))
        out = blank(heads, length, width, dtype=torch.float16)
        yield Trial(
            f"attention {sizes(heads, length, width)}{', summing last' if 'sums_last' in tuning else ''}",
            "cuDNN",
            lambda: by_cudnn(q, k, v),
            lambda: launch(kernels.attention(heads, length, width, **tuning), q[0], k[0], v[0], out, fast_math=True),
            lambda: [(out, by_cudnn(q, k, v)[0])],
        )


def cross_entropy(rows, *vocabularies):
    for classes in vocabularies:
        x, labels, loss = normal(rows, classes), torch.randint(0, classes, (rows,)), blank(rows, dtype=torch.float32)
        labels[1] = -100
        yield Trial(
            f"cross-entropy {sizes(rows, classes)}",
            "a copy",
            copy_moving(2 * rows * classes),
            lambda: launch(kernels.cross_entropy(classes), x, labels, loss, fast_math=True),
            lambda: [(loss, F.cross_entropy(x.float(), labels, reduction="none"))],
        )


def norm(rows, width):
    x, before, gain = normal(rows, width), normal(rows, width), normal(width)
    residual, out, scales = (
        before.clone(),
        blank(rows, width, dtype=FP8),
        blank(rows, width // GROUP, dtype=torch.float32),
    )
    want = F.rms_norm(x.float() + before.float(), (width,), gain.float(), 1e-6)
    yield Trial(
        f"add, RMSNorm and fp8, {sizes(rows, width)}",
        "a copy",
        copy_moving(7 * rows * width),
        lambda: launch(kernels.add_norm_quantize(width), x, residual, gain, out, scales),
        lambda: [(out.float() * scales.repeat_interleave(GROUP, 1), want), (residual, x + before)],
        tolerance=4e-2,
    )


@dataclasses.dataclass
class Family:
    trials: Callable
    arguments: tuple
    small_arguments: tuple  # for the simulator
    unit = "µs"
    seconds_allowed = 90

    @property
    def work(self):
        return self.trials.__name__

    def each(self, device, arguments, action):
        """Tensors are made on `device`, but nothing is timed with it as the default, which would slow every call."""
        torch.manual_seed(0)
        trials = self.trials(*arguments)
        while True:
            with torch.device(device):
                trial = next(trials, None)
            if trial is None:
                return
            yield action(trial)

    def measure(self):
        return list(self.each("cuda", self.arguments, Trial.row))

    def rehearse(self):
        """Checks each kernel's result in the simulator, and returns how many there are."""
        return len(list(self.each("cpu", self.small_arguments, Trial.checked)))


UNEVEN = [(3072, 3072, 3072), (4097, 4104, 4096), (512, 4096, 14336)]
FAMILIES = [
    Family(gemm, ((4096,) * 3, UNEVEN, (16384, 8192, 1024)), ((128, 512, 128), [(130, 264, 64)], (128, 128, 64))),
    Family(w4a16, (4096, 14336, 4096), (40, 128, 256)),
    Family(fp8, (4096, 7168, 4096), (96, 128, 256)),
    Family(skinny, (16, 4096, 14336), (16, 64, 512)),
    Family(moe, (4096, 8, 64, 1024, 4096), (40, 2, 3, 128, 128)),
    Family(decode, (32, 32, 8, 4096), (2, 4, 1, 192)),
    Family(varlen, (32, 8, 4, 4096), (2, 1, 2, 70)),
    Family(attention, (64, 4096), (1, 128)),
    Family(cross_entropy, (4096, 128256, 50257), (2, 9000, 9001)),
    Family(norm, (16384, 7168), (2, 7168)),
]
SECTION = Section(
    "workloads",
    "Kernels as a user writes them",
    """The kernels of `benchmarks/workload_kernels.py`, `examples/moe.py`, `examples/paged_decode.py` and
    `examples/attention_backward.py`, each with one fixed tile and no tuning. Each row names its baseline, which is the
    best that PyTorch offers for that work; a copy moves as many bytes as the work must. Results are checked first, to
    2% in norm (4% for an fp8 output). The two sides then take three turns each, with a pause of 0.05 s. Attention's
    backward pass includes its row sums, and the clearing and rounding of dQ.""",
    lambda settings: FAMILIES,
    [Headline(BASELINE, mean=True), Headline(BASELINE)],
)
