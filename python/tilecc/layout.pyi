"""Layouts for `T.annotate_layout`. tools/describe_names.py writes this file from the table in src/language."""

import builtins as _builtins
import typing as _typing

from tilecc.staging import kinds as _kinds

def Layout(shape: _typing.Any, forward_fn: _kinds.Function) -> _kinds.Layout:
    """A layout in memory, as a function from indices to coordinates. It has `expand`, `repeat` and
    `map_forward_index`.
    """

def Fragment(shape: _typing.Any, forward_fn: _kinds.Function | None = None, forward_thread_fn: _kinds.Function | None = None, replicate: _builtins.int = 1, forward_index_fn: _kinds.Function | None = None) -> _kinds.Layout:
    """A fragment's layout, as functions from indices to a thread and a register. With `replicate`, the thread's
    function takes the replica last. It has `repeat`, `replicate` and `map_forward_thread`.
    """

def make_swizzled_layout(buffer: _typing.Any, k_major: _typing.Any = None, allow_pad: _typing.Any = None) -> _kinds.Layout:
    """The widest swizzle that divides a row of the buffer.

    - `k_major`: a hint to TileLang's own passes, which is ignored.
    - `allow_pad`: a hint to TileLang's own passes, which is ignored.
    """

def make_wgmma_swizzled_layout(buffer: _typing.Any, continuity: _typing.Any = None, k_major: _typing.Any = None) -> _kinds.Layout:
    """The widest swizzle that divides a row of the buffer.

    - `continuity`: a hint to TileLang's own passes, which is ignored.
    - `k_major`: a hint to TileLang's own passes, which is ignored.
    """

def make_tcgen05mma_swizzled_layout(buffer: _typing.Any, continuity: _typing.Any = None, k_major: _typing.Any = None) -> _kinds.Layout:
    """The widest swizzle that divides a row of the buffer.

    - `continuity`: a hint to TileLang's own passes, which is ignored.
    - `k_major`: a hint to TileLang's own passes, which is ignored.
    """

def make_full_bank_swizzled_layout(buffer: _typing.Any) -> _kinds.Layout:
    """The 128-byte swizzle."""

def make_half_bank_swizzled_layout(buffer: _typing.Any) -> _kinds.Layout:
    """The 64-byte swizzle."""

def make_quarter_bank_swizzled_layout(buffer: _typing.Any) -> _kinds.Layout:
    """The 32-byte swizzle."""

def make_linear_layout(buffer: _typing.Any) -> _kinds.Layout:
    """The row-major layout."""

def make_fully_replicated_layout_fragment(buffer: _typing.Any, threads: _typing.Any) -> _kinds.Layout:
    """The layout in which every thread holds every element.

    - `threads`: the number of threads in a block, or up to three sizes.
    """
