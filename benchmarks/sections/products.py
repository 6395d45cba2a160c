"""Matrix products: examples/gemm.py against cuBLAS, Triton and TileLang."""

import torch
from contest import Contest, normal
from entrants import Library, TileLang, Triton, label_of, ours
from programs import ROOT, Program, load
from section import OURS, Headline, Section


def tiling(rows, columns, depth, stages, threads, **more):
    return {"tile": (rows, columns, depth), "stages": stages, "threads": threads, **more}


ALONE = {"disable_multicast": True}

# The candidates of each compiler, by the kind of product.
LARGE = {
    OURS: [tiling(128, 256, 64, 4, 256), tiling(128, 256, 64, 4, 256, options=ALONE)],
    "Triton": [tiling(128, 256, 64, 3, 256), tiling(128, 128, 64, 5, 128)],
    "TileLang": [tiling(128, 256, 64, 3, 256), tiling(128, 256, 64, 4, 256)],
}
SMALL = {
    OURS: [
        tiling(64, 128, 128, 4, 128),
        tiling(64, 128, 128, 4, 128, options=ALONE),
        tiling(128, 64, 128, 4, 256),
        tiling(128, 64, 128, 4, 256, options=ALONE),
    ],
    "Triton": [tiling(64, 128, 128, 4, 128), tiling(128, 64, 128, 4, 128)],
    "TileLang": [tiling(64, 128, 128, 4, 128), tiling(128, 64, 128, 4, 256)],
}
EIGHT_BIT = {
    OURS: [tiling(128, 256, 128, 4, 256), tiling(128, 256, 128, 4, 256, options=ALONE)],
    "Triton": [tiling(128, 256, 128, 3, 256)],
    "TileLang": [tiling(128, 256, 128, 3, 256), tiling(128, 256, 128, 4, 256)],
}

SHAPES = {
    (4096, 4096, 4096): LARGE,
    (8192, 8192, 8192): LARGE,
    (8192, 8192, 1024): LARGE,
    (2048, 2048, 2048): LARGE,
    (4096, 14336, 4096): LARGE,
    (128, 8192, 8192): SMALL,
}
MORE_SHAPES = {(1024, 1024, 1024): SMALL, (16384, 2048, 5120): LARGE, (4000, 3000, 2000): LARGE}
UNEVEN_SHAPES = [(3072, 3072, 3072), (5120, 5120, 5120), (512, 4096, 14336), (4097, 4104, 4096), (4096, 4096, 4104)]
RUN_TIME_SHAPE = (6144, 4096, 3072)


def fitted(shape):
    """The tiling that the example works out. TileLang gets it too; Triton's tiles are powers of two."""
    choice = {**load(ROOT / "examples/gemm.py").tiling_for(*shape[:2]), "threads": 256}
    return {
        OURS: [choice, {**choice, "options": ALONE}],
        "Triton": LARGE["Triton"],
        "TileLang": [LARGE["TileLang"][0], choice],
    }


def cublas(a, b, c):
    torch.matmul(a, b.T, out=c)


def cublas_lt():
    scales = {}

    def run(a, b, c):
        if not scales:
            scales.update(scale_a=torch.ones((), device=a.device), scale_b=torch.ones((), device=a.device))
        return torch._scaled_mm(a, b.T, **scales, out_dtype=c.dtype, use_fast_accum=True)

    return run


def product(shape, candidates, dtype="bfloat16", at_run_time=False, **more):
    M, N, K = shape
    sizes = {"M": M, "N": N, "K": K}
    keywords = {"dtype": dtype, "out_dtype": "bfloat16", **({} if at_run_time else sizes)}
    sizes = sizes if at_run_time else {}
    element = getattr(torch, dtype)

    def tilelang(tuning):
        program = Program("benchmarks/tilelang_kernels.py", "gemm", {**keywords, **tuning}, sizes=sizes)
        return TileLang(program, label_of(tuning))

    vendor = {"cuBLAS": [Library(cublas)]} if dtype == "bfloat16" else {"cuBLASLt": [Library(cublas_lt())]}
    return Contest(
        f"{M} x {N} x {K}{', given at run time' if at_run_time else ''}",
        tensors=lambda: [normal(M, K, dtype=element), normal(N, K, dtype=element), normal(M, N)],
        reference=lambda a, b, c: [a.bfloat16() @ b.bfloat16().T],
        contenders={
            OURS: ours("examples/gemm.py", "gemm", {**keywords, "transpose_b": True}, candidates[OURS], sizes),
            **vendor,
            "Triton": [Triton("gemm", tuning) for tuning in candidates["Triton"]],
            "TileLang": [tilelang(tuning) for tuning in candidates["TileLang"]],
        },
        amount=2 * M * N * K,
        unit="TFLOP/s",
        **more,
    )


BF16 = Section(
    "gemm",
    "bf16 GEMM",
    """Each row computes C = A Bᵀ at the sizes M x N x K, and accumulates in float32. tilecc compiles the plain loop of
    `examples/gemm.py`. TileLang gets that loop with `T.use_swizzle` and a store through shared memory. Triton's kernel
    is persistent, uses tensor descriptors, and takes its sizes at run time.""",
    lambda settings: [product(shape, candidates) for shape, candidates in SHAPES.items()],
    [Headline("cuBLAS", mean=True), Headline("cuBLAS")],
)
OTHER_SHAPES = Section(
    "shapes",
    "bf16 GEMM at other shapes",
    """The first four rows run the same kernels on a small GEMM, a tall one, one that no tile divides, and one whose
    three sizes are `T.dynamic`. The last five use the tile size that `tiling_for` in the example chooses. With tiles of
    128 x 256, four of them would leave many SMs idle in the last wave; the fifth has rows whose length is not a
    multiple of 32 bytes.""",
    lambda settings: [
        *(product(shape, candidates, rounds=3) for shape, candidates in MORE_SHAPES.items()),
        product(RUN_TIME_SHAPE, LARGE, at_run_time=True, rounds=3),
        *(product(shape, fitted(shape), rounds=3) for shape in UNEVEN_SHAPES),
    ],
    [],
)
FP8 = Section(
    "fp8",
    "fp8 GEMM",
    """These are the same kernels with e4m3 inputs and a bf16 result. All four contenders keep the whole sum in the
    tensor cores' accumulator; cuBLASLt is called as `torch._scaled_mm(use_fast_accum=True)`.""",
    lambda settings: [product((8192, 8192, 8192), EIGHT_BIT, "float8_e4m3fn", tolerance=2e-2)],
    [Headline("cuBLASLt")],
)
