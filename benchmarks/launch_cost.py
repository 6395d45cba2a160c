"""Host time for one launch with three tensors, against torch.add(out=). Needs a GPU."""

import statistics
import time

import torch

import tilecc
import tilecc.language as T

CALLS, ROUNDS = 500, 41  # few enough calls that the stream's queue never fills


@T.prim_func
def add(A: T.Tensor((1024,), "float32"), B: T.Tensor((1024,), "float32"), C: T.Tensor((1024,), "float32")):
    with T.Kernel(1, threads=256):
        for i in T.Parallel(1024):
            C[i] = A[i] + B[i]


@tilecc.jit
def eager_add(A, B, C):
    N = T.const("N")
    A: T.Tensor((N,), "float32")
    B: T.Tensor((N,), "float32")
    C: T.Tensor((N,), "float32")
    with T.Kernel(1, threads=256):
        for i in T.Parallel(N):
            C[i] = A[i] + B[i]


def measure(is_eager):
    """The median microseconds of each, from interleaved rounds."""
    kernel, torch_add = eager_add if is_eager else tilecc.compile(add), torch.add
    a, b, c = (torch.randn(1024, device="cuda") for _ in range(3))
    kernel(a, b, c)
    assert torch.equal(c, a + b)

    def ours():
        for _ in range(CALLS):
            kernel(a, b, c)

    def theirs():
        for _ in range(CALLS):
            torch_add(a, b, out=c)

    times = {ours: [], theirs: []}
    for _ in range(ROUNDS):
        for loop, found in times.items():
            torch.cuda.synchronize()
            start = time.perf_counter()
            loop()
            found.append((time.perf_counter() - start) / CALLS * 1e6)
    return statistics.median(times[ours]), statistics.median(times[theirs])


if __name__ == "__main__":
    for form in ("compiled", "eager"):
        ours, theirs = measure(is_eager=form == "eager")
        print(f"{form}: tilecc {ours:.2f} us, torch.add(out=) {theirs:.2f} us: {ours / theirs:.2f} x")
