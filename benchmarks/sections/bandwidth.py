"""Kernels that only memory holds back, against a plain copy of the same bytes."""

import torch
from contest import Contest, normal
from entrants import Library, Triton, ours
from section import OURS, Headline, Section

SHORT_ROWS, LONG_ROWS = (32768, 5120), (1024, 131072)
FAST_MATH = {"fast_math": True}

# Our candidates: the function in examples/, and its keywords, with pass options under "options".
CANDIDATES = {
    ("transpose", SHORT_ROWS): (
        "transpose",
        [{"tile": (128, 64), "threads": 128}, {"tile": (128, 128), "threads": 256}],
    ),
    ("RMSNorm", SHORT_ROWS): ("rms_norm", [{"threads": 128}, {"threads": 160}, {"threads": 320}]),
    ("softmax", SHORT_ROWS): ("softmax", [{"threads": threads, "options": FAST_MATH} for threads in (128, 160, 320)]),
    ("RMSNorm", LONG_ROWS): (
        "rms_norm_on_mesh",
        [{"blocks_per_row": blocks, "threads": threads} for blocks, threads in [(8, 128), (8, 256)]],
    ),
    ("softmax", LONG_ROWS): (
        "softmax_on_mesh",
        [
            {"blocks_per_row": blocks, "threads": threads, "options": FAST_MATH}
            for blocks, threads in [(8, 128), (8, 256)]
        ],
    ),
}
TRITON_RMS_NORM = [{"threads": 256}]


def against_a_copy(name, shape, tensors, pytorch, entrants, tolerance=1e-2, **peers):
    """`pytorch` takes all of `tensors`, of which the first is the input and the last the output."""
    copy = Library(lambda *each: each[-1].view(shape).copy_(each[0]), reference=lambda *each: [each[0]])
    return Contest(
        f"{name}, {shape[0]} x {shape[1]}",
        tensors,
        reference=lambda *each: [pytorch(*each)],
        contenders={OURS: entrants, "copy": [copy], "PyTorch": [Library(pytorch)], **peers},
        amount=4 * shape[0] * shape[1],
        unit="GB/s",
        tolerance=tolerance,
        rounds=3,
    )


def transpose(shape, function, candidates):
    rows, columns = shape
    return against_a_copy(
        "transpose",
        shape,
        lambda: [normal(rows, columns), normal(columns, rows)],
        lambda x, y: x.T.contiguous(),
        ours("examples/transpose.py", function, {"M": rows, "N": columns}, candidates),
        tolerance=0,
    )


def rms_norm(shape, function, candidates):
    rows, columns = shape
    return against_a_copy(
        "RMSNorm",
        shape,
        lambda: [normal(rows, columns), normal(columns), normal(rows, columns)],
        lambda x, gain, y: torch.nn.functional.rms_norm(x, (columns,), gain, 1e-6),
        ours("examples/rms_norm.py", function, {"rows": rows, "columns": columns}, candidates),
        **({"Triton": [Triton("rms_norm", tuning) for tuning in TRITON_RMS_NORM]} if shape != LONG_ROWS else {}),
    )


def softmax(shape, function, candidates):
    rows, columns = shape
    return against_a_copy(
        "softmax",
        shape,
        lambda: [normal(rows, columns), normal(rows, columns)],
        lambda x, y: torch.softmax(x, -1),
        ours("examples/softmax.py", function, {"rows": rows, "columns": columns}, candidates),
    )


MAKERS = {"transpose": transpose, "RMSNorm": rms_norm, "softmax": softmax}
SECTION = Section(
    "bandwidth",
    "Transpose, RMSNorm and softmax",
    """The kernels of `examples/` run on bf16 matrices, and the rate counts one read and one write of the matrix.
    The copy is `Tensor.copy_` on
    the same tensors. A row of 131072 elements is
    spread over a cluster of blocks.""",
    lambda settings: [MAKERS[name](shape, *choices) for (name, shape), choices in CANDIDATES.items()],
    [
        Headline("copy", rows="transpose"),
        *(Headline("copy", rows=f"{name}, 32768 x 5120") for name in ("RMSNorm", "softmax")),
        *(Headline("copy", rows=f"{name}, 1024 x 131072") for name in ("RMSNorm", "softmax")),
    ],
)
