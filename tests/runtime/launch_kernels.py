"""Small kernels for the tests of launching."""

import numpy as np

import tilecc.language as T


def aligned(array, offset=0):
    """A copy that starts `offset` elements past a multiple of 256 bytes."""
    room = np.zeros(array.nbytes + 256 + offset * array.itemsize, np.uint8)
    start = -room.ctypes.data % 256 + offset * array.itemsize
    copy = room[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def add(rows=None, columns=None, dtype="float32", tile=64):
    M, N = T.dynamic("M") if rows is None else rows, T.dynamic("N") if columns is None else columns

    @T.prim_func
    def add(A: T.Tensor((M, N), dtype), B: T.Tensor((M, N), dtype), C: T.Tensor((M, N), dtype)):
        with T.Kernel(T.ceildiv(N, tile), T.ceildiv(M, 8), threads=128) as (x, y):
            for i, j in T.Parallel(8, tile):
                C[y * 8 + i, x * tile + j] = A[y * 8 + i, x * tile + j] + B[y * 8 + i, x * tile + j]

    return add


def scale(dtype="float32"):
    n = T.dynamic("n")

    @T.prim_func
    def scale(X: T.Tensor((n,), "float32"), factor: T.dtype(dtype), Y: T.Tensor((n,), "float32")):
        with T.Kernel(T.ceildiv(n, 128), threads=128) as x:
            for i in T.Parallel(128):
                Y[x * 128 + i] = X[x * 128 + i] * T.cast(factor, "float32")

    return scale


def gemm(M=None, N=128, K=128, stages=2):
    """With 4 stages a block fills a multiprocessor, and so persists."""
    M = T.dynamic("M") if M is None else M

    @T.prim_func
    def gemm(A: T.Tensor((M, K), "float16"), B: T.Tensor((K, N), "float16"), C: T.Tensor((M, N), "float32")):
        with T.Kernel(T.ceildiv(N, 128), T.ceildiv(M, 128), threads=128) as (x, y):
            a = T.alloc_shared((128, 64), "float16")
            b = T.alloc_shared((64, 128), "float16")
            c = T.alloc_fragment((128, 128), "float32")
            T.clear(c)
            for k in T.Pipelined(T.ceildiv(K, 64), num_stages=stages):
                T.copy(A[y * 128, k * 64], a)
                T.copy(B[k * 64, x * 128], b)
                T.gemm(a, b, c)
            T.copy(c, C[y * 128, x * 128])

    return gemm


def uneven_products(blocks):
    """Its blocks persist, and draw tickets from a counter."""

    @T.prim_func
    def uneven(A: T.Tensor((64, 128), "float16"), C: T.Tensor((blocks, 64, 64), "float32")):
        with T.Kernel(blocks, threads=128) as block:
            a, c = T.alloc_shared((64, 64), "float16"), T.alloc_fragment((64, 64), "float32")
            T.clear(c)
            for k in T.Pipelined(block % 3, num_stages=16):
                T.copy(A[0, k * 64], a)
                T.gemm(a, a, c, transpose_B=True)
            T.copy(c, C[block, :, :])

    return uneven


def reverse_in_two_steps():
    n = T.dynamic("n")

    @T.prim_func
    def reverse(X: T.Tensor((n,), "float32"), Y: T.Tensor((n,), "float32")):
        doubled = T.alloc_global((n,), "float32")
        with T.Kernel(T.ceildiv(n, 32), threads=32) as x:
            for i in T.Parallel(32):
                doubled[x * 32 + i] = 2 * X[x * 32 + i]
        with T.Kernel(T.ceildiv(n, 32), threads=32) as x:
            for i in T.Parallel(32):
                Y[x * 32 + i] = doubled[n - 1 - x * 32 - i]

    return reverse


def rotate_across_the_grid(blocks):
    @T.prim_func
    def rotate(X: T.Tensor((blocks,), "int32"), Y: T.Tensor((blocks,), "int32")):
        with T.Kernel(blocks, threads=32) as x:
            if T.get_thread_binding() == 0:
                X[x] = 10 + x
            T.sync_grid()
            if T.get_thread_binding() == 0:
                Y[x] = X[(x + 1) % blocks]

    return rotate


def cluster_ranks():
    @T.prim_func
    def ranks(Y: T.Tensor((4,), "int32")):
        with T.ClusterKernel(4, threads=32, cluster_dims=2) as x:
            if T.get_thread_binding() == 0:
                Y[x] = T.block_rank_in_cluster()

    return ranks


def print_and_assert():
    @T.prim_func
    def noisy(X: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=32):
            if T.get_thread_binding() == 0:
                T.print(X[0], msg="first")
                T.device_assert(X[1] > 0, "must be positive")

    return noisy


def assert_positive():
    @T.prim_func
    def checked(X: T.Tensor((1,), "int32")):
        with T.Kernel(1, threads=32):
            T.device_assert(X[0] > 0, "must be positive")

    return checked


def handshake_across_kernels():
    """The first kernel sees the flag only if the second starts before it ends. Only a GPU can run this."""

    @T.prim_func
    def handshake(Flag: T.Tensor((1,), "int32"), Seen: T.Tensor((2,), "int32")):
        with T.Kernel(1, threads=1):
            T.pdl_trigger()
            for _ in T.serial(10_000_000):
                if T.atomic_load(Flag[0]) == 1:
                    Seen[0] = 1
                    break
        with T.Kernel(1, threads=1):
            T.atomic_store(Flag[0], 1)
            T.pdl_sync()
            Seen[1] = Seen[0] + 1

    return handshake
