"""Attention's forward pass: examples/attention.py against cuDNN, Triton and TileLang."""

import torch
from contest import Contest, normal
from entrants import Library, TileLang, Triton, label_of, ours
from programs import Program
from section import OURS, Headline, Section
from torch.nn.attention import SDPBackend, sdpa_kernel

SHAPE = (4, 16, 8192, 128)
FAST_MATH = {"fast_math": True}
CANDIDATES = {
    OURS: [{"tile": (128, 128), "stages": 2, "threads": 256, "options": FAST_MATH}],
    "Triton": [{"tile": (128, 128), "stages": 3, "threads": 256}, {"tile": (128, 64), "stages": 3, "threads": 256}],
    "TileLang": [{"tile": (128, 128), "stages": 2, "threads": 256}, {"tile": (128, 64), "stages": 2, "threads": 256}],
}


def attend(backend, q, k, v, causal):
    with sdpa_kernel(backend):
        return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=causal)


def attention(shape, causal):
    batch, heads, length, width = shape
    keywords = {"batch": batch, "heads": heads, "length": length, "width": width, "causal": causal}

    def tilelang(tuning):
        program = Program("examples/attention.py", "attention", {**keywords, **tuning}, {"tl.enable_fast_math": True})
        return TileLang(program, label_of(tuning))

    return Contest(
        f"{' x '.join(map(str, shape))}{', causal' if causal else ''}",
        tensors=lambda: [normal(*shape, dtype=torch.float16) for _ in range(4)],
        reference=lambda q, k, v, out: [attend(SDPBackend.FLASH_ATTENTION, q, k, v, causal)],
        contenders={
            OURS: ours("examples/attention.py", "attention", keywords, CANDIDATES[OURS]),
            "cuDNN": [Library(lambda q, k, v, out: attend(SDPBackend.CUDNN_ATTENTION, q, k, v, causal))],
            "Triton": [Triton("attention", tuning, {"causal": causal}) for tuning in CANDIDATES["Triton"]],
            "TileLang": [tilelang(tuning) for tuning in CANDIDATES["TileLang"]],
        },
        amount=(2 if causal else 4) * batch * heads * length * length * width,
        unit="TFLOP/s",
    )


SECTION = Section(
    "attention",
    "Attention forward",
    """The inputs are fp16, and a row gives batch x heads x sequence length x head size. A causal run counts half the
    operations. tilecc and TileLang both
    compile `examples/attention.py` with fast math. Triton's kernel uses tensor descriptors and masks only the
    diagonal.""",
    lambda settings: [attention(SHAPE, causal) for causal in (False, True)],
    [Headline("cuDNN")],
)
