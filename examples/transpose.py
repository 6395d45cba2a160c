"""B = A transposed. A tile comes in by rows, is turned in shared memory, and leaves by rows."""

import numpy as np

import tilecc
import tilecc.language as T


def transpose(M, N, dtype="bfloat16", tile=(128, 128), threads=256):
    rows, columns = tile

    @T.prim_func
    def main(A: T.Tensor((M, N), dtype), B: T.Tensor((N, M), dtype)):
        # Neighbouring blocks write neighbouring tiles, which memory likes better than neighbouring reads.
        with T.Kernel(T.ceildiv(M, rows), T.ceildiv(N, columns), threads=threads) as (y, x):
            arriving = T.alloc_shared((rows, columns), dtype)
            leaving = T.alloc_shared((columns, rows), dtype)
            T.copy(A[y * rows, x * columns], arriving)
            for i, j in T.Parallel(rows, columns):
                leaving[j, i] = arriving[i, j]
            T.copy(leaving, B[x * columns, y * rows])

    return main


def main():
    a = np.arange(200 * 328, dtype=np.uint16).reshape(200, 328)
    np.testing.assert_array_equal(tilecc.compile(transpose(200, 328, "uint16"), out_idx=-1)(a), a.T)
    print("transpose matches NumPy")


if __name__ == "__main__":
    main()
