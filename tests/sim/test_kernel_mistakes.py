"""Mistakes that a GPU lets pass: an index that leaves its dimension, and use of an output that is not written."""

import numpy as np
import pytest

import tilecc
import tilecc.language as T

TILE = np.arange(128 * 64, dtype=np.float32).reshape(128, 64)


def tile_kernel(how, index_type="int32"):
    @T.prim_func
    def main(X: T.Tensor((128, 64), "float32"), At: T.Tensor((1,), index_type), Y: T.Tensor((8, 32), "float32")):
        with T.Kernel(1, threads=64):
            tile = T.alloc_shared((128, 64), "float32")
            T.copy(X, tile)
            at = At[0]
            if how == "copy":
                T.copy(tile[8:16, at : at + 32], Y)
            for i, j in T.Parallel(8, 32):
                if how == "read":
                    Y[i, j] = tile[8 + i, at + j]
                elif how == "guarded":
                    Y[i, j] = T.if_then_else(at + j < 64, tile[8 + i, at + j], -1)
                elif how == "write":
                    tile[8 + i, at + j] = 0
                elif how == "atomic":
                    T.atomic_add(tile[8 + i, at + j], 1)

    kernel = tilecc.compile(main)

    def call(at):
        y = np.zeros((8, 32), np.float32)
        kernel(TILE, np.array([at], index_type), y)
        return y

    return call


@pytest.mark.parametrize(
    "how, index_type", [("read", "int64"), *((how, "int32") for how in ("read", "write", "atomic", "copy"))]
)
def test_an_index_that_leaves_its_dimension_inside_the_buffer(how, index_type):
    call = tile_kernel(how, index_type)
    assert (call(32) == (TILE[8:16, 32:] if how in ("read", "copy") else 0)).all()
    for at, index in ((33, 64), (-1, -1)):
        with pytest.raises(tilecc.KernelError, match=f"index {index} of tile, in a dimension of size 64") as caught:
            call(at)
        assert caught.value.kind == "bounds"


def test_an_index_that_is_not_used_may_be_anything():
    assert (tile_kernel("guarded")(48) == np.pad(TILE[8:16, 48:], [(0, 0), (0, 16)], constant_values=-1)).all()


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("how", ["elements", "tiles", "atomic"])
def test_a_later_kernel_may_use_only_what_an_earlier_one_wrote(how, target):
    def kernel(rows):
        @T.prim_func
        def main(
            X: T.Tensor((128, 64), "float32"), W: T.Tensor((128, 64), "float32"), Y: T.Tensor((128, 64), "float32")
        ):
            with T.Kernel(rows // 32) as block:
                T.copy(X[block * 32 : block * 32 + 32, :], W[block * 32 : block * 32 + 32, :])
            with T.Kernel(1):
                tile = T.alloc_shared((32, 64), "float32")
                for step in T.Pipelined(4, num_stages=2 if how == "tiles" else 0):
                    if how == "tiles":
                        T.copy(W[step * 32, 0], tile)
                    for i, j in T.Parallel(32, 64):
                        if how == "atomic":
                            T.atomic_max(W[step * 32 + i, j], 0)
                        else:
                            Y[step * 32 + i, j] = 2 * (tile[i, j] if how == "tiles" else W[step * 32 + i, j])

        return tilecc.compile(main, out_idx=[1, 2], target=target)

    w, y = kernel(128)(TILE)
    assert (w == TILE).all() and (how == "atomic" or (y == 2 * TILE).all())
    with pytest.raises(
        tilecc.KernelError, match="tile" if how == "tiles" else "6144 of W, which nothing has written"
    ) as caught:
        kernel(96)(TILE)
    assert caught.value.kind == "uninitialized"
