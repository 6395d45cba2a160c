"""Where the tcgen05 fences and waits go. The simulator checks that they suffice; these check which there are."""

import re

import pytest

import tilecc.language as T
from harness import blank, distinct, run, same

STEPS = re.compile(r"tcgen05\.(fence::(?:before|after)|wait::..|ld|st|dealloc)|(bar)\.sync")


def steps_of(kernel):
    return " ".join((a or b).replace("fence::", "") for a, b in STEPS.findall(kernel.get_kernel_source()))


@pytest.mark.parametrize("between", ["nothing", "barrier", "own fences"])
def test_fences_go_only_around_a_synchronisation(between):
    """The barrier between the stores and the loads is the user's, or else the compiler's."""

    @T.prim_func
    def main(A: T.Tensor((128, 32), T.int32), B: T.Tensor((128, 32), T.int32)):
        with T.Kernel(1, threads=128):
            left, right = T.alloc_tmem((128, 16), T.int32), T.alloc_tmem((128, 16), T.int32)
            x, y = T.alloc_fragment((128, 16), T.int32), T.alloc_fragment((128, 16), T.int32)
            T.copy(A[0, 0], x)
            T.copy(A[0, 16], y)
            T.copy(x, left)
            T.copy(y, right)
            if between == "own fences":
                T.tcgen05_before_thread_sync()
            if between != "nothing":
                T.sync_threads()
            if between == "own fences":
                T.tcgen05_after_thread_sync()
            T.copy(left, y)
            T.copy(right, x)
            for i, j in T.Parallel(128, 16, coalesced_width=4):  # stored as they are, with no barrier
                B[i, j] = x[i, j]
                B[i, 16 + j] = y[i, j]

    a, b = distinct(128, 32, dtype="int32"), blank(128, 32, dtype="int32")
    kernel = run(main, a, b, target="sm_100a")
    same(b[:, :16], a[:, 16:])
    same(b[:, 16:], a[:, :16])
    assert steps_of(kernel) == "bar st st wait::st before bar after ld wait::ld ld wait::ld before bar after dealloc"


@pytest.mark.parametrize("reduces", [False, True])
def test_a_hand_over_between_warps_across_trips(reduces):
    """Warps 0 to 3 store and warps 4 to 7 load. A reduction's own barriers have no fences, so they cannot serve."""

    @T.prim_func
    def main(A: T.Tensor((3, 128, 8), T.int32), B: T.Tensor((3, 128, 8), T.int32), S: T.Tensor((3, 1), T.int32)):
        with T.Kernel(1, threads=256):
            held = T.alloc_tmem((128, 8), T.int32)
            row, total = T.alloc_fragment((1, 256), T.int32), T.alloc_fragment((1,), T.int32)
            for trip in T.serial(3):
                if T.get_thread_binding() < 128:
                    T.copy(A[trip, :, :], held)
                if reduces:
                    T.fill(row, trip)
                    T.reduce_sum(row, total, dim=1)
                    T.copy(total, S[trip, :])
                if T.get_thread_binding() >= 128:
                    T.copy(held, B[trip, :, :])

    a, b = distinct(3, 128, 8, dtype="int32"), blank(3, 128, 8, dtype="int32")
    run(main, a, b, blank(3, 1, dtype="int32"), target="sm_100a")
    same(b, a)
