"""`tilelang.intrinsics`: a block's matrix product, staged as each warp's loads, `T.mma_sync` steps and stores."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tilecc import language as T
from tilecc.staging.trace import refusal

_WARP = 32


def get_mma_micro_size(dtype: Any) -> tuple[int, int, int]:
    """The rows, columns and depth of one step."""
    return 16, 16, 32 if T.dtype(dtype).bits == 8 else 16


def mma_store_index_map(thread_id: Any, local_id: Any) -> tuple[Any, Any]:
    """The row and column, within a step's tile, of one of a lane's sums."""
    return thread_id // 4 + local_id // 2 % 2 * 8, local_id // 4 * 8 + thread_id % 4 * 2 + local_id % 2


def get_swizzle_layout(
    row_idx: Any, col_idx: Any, row_size: int, dtype: Any, swizzle_bytes: int = 0
) -> tuple[Any, Any]:
    """Where an element goes when the 16-byte pieces of a row are permuted by the row's number."""
    piece = 128 // T.dtype(dtype).bits
    pieces = swizzle_bytes // 16 or min(8, row_size // piece)
    return row_idx, (col_idx // piece ^ row_idx % pieces) * piece + col_idx % piece


@dataclass
class TensorCoreIntrinEmitter:
    """Each warp has `warp_row_tiles` by `warp_col_tiles` elements of the result, in a local buffer."""

    a_dtype: Any = "float16"
    b_dtype: Any = "float16"
    accum_dtype: Any = "float16"
    a_transposed: bool = False
    b_transposed: bool = False
    block_row_warps: int = 2
    block_col_warps: int = 2
    warp_row_tiles: int = 8
    warp_col_tiles: int = 8
    chunk: int = 16
    reduce_k: int = 1
    num_elems_per_byte: int = 1
    is_m_first: bool | None = False
    thread_var: Any = None

    def __post_init__(self) -> None:
        if self.warp_row_tiles % 16 or self.warp_col_tiles % 8:
            raise ValueError("a warp's part must be a multiple of 16 rows by a multiple of 8 columns")
        if self.num_elems_per_byte != 1 or T.dtype(self.a_dtype).bits not in (8, 16, 32):
            raise ValueError("tilecc's TensorCoreIntrinEmitter takes unpacked operands of 8, 16 or 32 bits")
        self.micro_size_x, self.micro_size_y = 16, 8 if self.warp_col_tiles % 16 else 16
        self.micro_size_k = 256 // T.dtype(self.a_dtype).bits
        self.warp_rows, self.warp_cols = self.warp_row_tiles // 16, self.warp_col_tiles // self.micro_size_y
        self.local_size_a = 16 * self.micro_size_k // _WARP
        self.local_size_b = self.micro_size_y * self.micro_size_k // _WARP
        self.local_size_out = 16 * self.micro_size_y // _WARP
        self.threads = _WARP * self.block_row_warps * self.block_col_warps * self.reduce_k

    def extract_thread_binding(self, thread_id: Any, is_m_first: bool | None = None) -> tuple[Any, Any, Any]:
        """The lane, and the warp's place along the columns and along the rows."""
        warp, rows, columns = thread_id // _WARP, self.block_row_warps, self.block_col_warps
        if self.is_m_first if is_m_first is None else is_m_first:
            return thread_id % _WARP, warp % columns, warp // columns % rows
        return thread_id % _WARP, warp // rows % columns, warp % rows

    def ldmatrix_a(self, A_local_buf: Any, A_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """Loads this thread's part of A for step `ki` of chunk `rk`."""
        lane, _, warp = self._place()
        for tile, word, part in self._words(self.warp_rows, 4):
            row = warp * self.warp_row_tiles + tile * 16 + word % 2 * 8 + lane // 4
            k = self._depth(rk, ki, word // 2, lane) + part
            place = (k, row) if self.a_transposed else (row, k)
            A_local_buf[(tile * 4 + word) * self._per_word + part] = A_shared_buf[place]

    def ldmatrix_b(self, B_local_buf: Any, B_shared_buf: Any, ki: Any, rk: Any = 0) -> None:
        """The same for B."""
        lane, warp, _ = self._place()
        for tile, word, part in self._words(self.warp_col_tiles // 8, 2):
            column = warp * self.warp_col_tiles + tile * 8 + lane // 4
            k = self._depth(rk, ki, word, lane) + part
            place = (column, k) if self.b_transposed else (k, column)
            B_local_buf[(tile * 2 + word) * self._per_word + part] = B_shared_buf[place]

    def mma(self, A_local_buf: Any, B_local_buf: Any, C_local_buf: Any, k_inner: Any = 0) -> None:
        """Adds the product of what was loaded. `k_inner` only matters for fragments, which are refused."""
        if T.dtype(A_local_buf.dtype).bits != T.dtype(self.a_dtype).bits:
            raise refusal(f"this emitter was made for {self.a_dtype}, but A holds {A_local_buf.dtype}")
        columns = self.warp_col_tiles // 8
        for row in T.unroll(self.warp_rows):
            for column in T.unroll(columns):
                a, b = A_local_buf[row * 4 * self._per_word], B_local_buf[column * 2 * self._per_word]
                T.mma_sync(a, b, C_local_buf[(row * columns + column) * 4])

    def stmatrix(self, C_local_buf: Any, C_buf: Any, pid_m: Any = None, pid_n: Any = None) -> None:
        """Stores the sums in a matrix, or in a matrix of steps' tiles. With a block's place, it is the whole result."""
        if len(C_buf.shape) not in (2, 4):
            raise refusal("stmatrix stores into a buffer of 2 or 4 dimensions")
        lane, warp_n, warp_m = self._place()
        if pid_m is not None and pid_n is not None:
            warp_m, warp_n = pid_m * self.block_row_warps + warp_m, pid_n * self.block_col_warps + warp_n
        for tile in T.unroll(self.warp_rows * self.warp_cols):
            down = warp_m * self.warp_rows + tile // self.warp_cols
            across = warp_n * self.warp_cols + tile % self.warp_cols
            for own in T.vectorized(self.local_size_out):
                row, column = mma_store_index_map(lane, own)
                flat = down * 16 + row, across * self.micro_size_y + column
                place = flat if len(C_buf.shape) == 2 else (down, across, row, column)
                C_buf[place] = C_local_buf[tile * self.local_size_out + own]

    @property
    def _per_word(self) -> int:
        return self.micro_size_k // 8

    def _place(self) -> tuple[Any, Any, Any]:
        return self.extract_thread_binding(T.get_thread_binding() if self.thread_var is None else self.thread_var)

    def _depth(self, chunk: Any, step: Any, half: Any, lane: Any) -> Any:
        return chunk * self.chunk + step * self.micro_size_k + (half * 4 + lane % 4) * self._per_word

    def _words(self, tiles: int, words: int) -> Any:
        """Opens loops over each tile, each of a thread's 32-bit words in it, and each element of the word."""
        for tile in T.unroll(tiles):
            for word in T.unroll(words):
                for part in T.vectorized(self._per_word):
                    yield tile, word, part
