"""A language model's small steps: products with weights of a few bits, and the selections of examples/sampling.py."""

import torch
from contest import normal
from section import Headline, Section

import tilecc
from sections.workloads import BASELINE, Family, Trial, blank, copy_moving, example, launch, sizes


def quantized(m, n, k, widths):
    kernels = example("quantized_gemm")
    a, scales = normal(m, k, dtype=torch.float16), (torch.rand(k // kernels.GROUP, n) * 0.01 + 0.01).half()
    for bits in widths:
        codes, c = torch.randint(0, 2**bits, (n, k), dtype=torch.uint8), blank(m, n, dtype=torch.float16)
        weights = (codes.half() - 2 ** (bits - 1)) * scales.T.repeat_interleave(kernels.GROUP, 1)
        stored = tilecc.compile(kernels.repack(n, k, bits), out_idx=-1)(codes)
        yield Trial(
            f"weights of {bits} bits, {sizes(m, n, k)}",
            "a copy",
            copy_moving(sum(each.nbytes for each in (a, stored, scales, c))),
            lambda: launch(kernels.quantized_gemm(n, k, bits), a, stored, scales, c),
            lambda: [(c, a.float() @ weights.float().T)],
            tolerance=2e-3,
        )


def top_k(tokens, experts, k):
    scores = torch.rand(tokens, experts).argsort().float()  # with no ties, which PyTorch breaks in any order
    best, chosen = blank(tokens, k, dtype=torch.float32), torch.full((tokens, k), -1, dtype=torch.int32)
    yield Trial(
        f"top {k} of each row, {sizes(tokens, experts)}",
        "`torch.topk`",
        lambda: scores.topk(k),
        lambda: launch(example("sampling").top_experts(tokens, experts, k), scores, best, chosen),
        lambda: zip((best, chosen), scores.topk(k), strict=True),
        tolerance=1e-9,
    )


def argmax(batches, vocabulary):
    for rows in batches:
        logits, tokens = normal(rows, vocabulary, dtype=torch.float32), torch.full((rows,), -1, dtype=torch.int32)
        yield Trial(
            f"argmax of each row, {sizes(rows, vocabulary)}",
            "`torch.argmax`",
            lambda: logits.argmax(1),
            lambda: launch(example("sampling").greedy_token(rows, vocabulary), logits, tokens),
            lambda: [(tokens, logits.argmax(1))],
            tolerance=1e-9,
        )


FAMILIES = [
    Family(quantized, (16, 28672, 8192, [3, 4, 6, 8]), (5, 128, 256, [3])),
    Family(top_k, (16384, 256, 8), (6, 256, 8)),
    Family(argmax, ([8, 256], 131072), ([1], 16384)),
]
SECTION = Section(
    "inference",
    "Quantised weights and sampling",
    """The kernels of `examples/quantized_gemm.py` and `examples/sampling.py`, with their default settings. The copy
    moves as many bytes as the product must, half of them read and half written. The selections are on float32, and
    must match PyTorch's exactly. The rows are timed like those of the section before.""",
    lambda settings: FAMILIES,
    [Headline(BASELINE, rows=rows) for rows in ("weights", "top 8", "argmax")],
)
