"""The tile language. tools/describe_names.py writes this file from the table in src/language."""

import builtins as _builtins
import typing as _typing

from tilecc.staging import kinds as _kinds
from tilecc.staging.function import PrimFunc as PrimFunc
from tilecc.staging.function import Ref as Ref
from tilecc.staging.symbols import Var as Var
from tilecc.staging.symbols import annotate_compile_flags as annotate_compile_flags
from tilecc.staging.symbols import annotate_pass_configs as annotate_pass_configs
from tilecc.staging.eager import const as const
from tilecc.staging.dtypes import dtype as dtype
from tilecc.staging.symbols import dynamic as dynamic
from tilecc.staging.function import macro as macro
from tilecc.staging.eager import match_buffer as match_buffer
from tilecc.staging.function import prim_func as prim_func
from tilecc.staging.dtypes import dtype as _DataType
DataType = _DataType
from tilecc.staging.values import Operand as _PrimExpr
PrimExpr = _PrimExpr
from tilecc.staging.function import macro as _inline
inline = _inline
from tilecc.staging.symbols import dynamic as _symbolic
symbolic = _symbolic

float32: dtype
"""A 32-bit float."""

float: dtype
"""A 32-bit float."""

float16: dtype
"""A 16-bit float with a 10-bit fraction."""

half: dtype
"""A 16-bit float with a 10-bit fraction."""

bfloat16: dtype
"""A 16-bit float with the range of float32."""

float64: dtype
"""A 64-bit float."""

double: dtype
"""A 64-bit float."""

tfloat32: dtype
"""Stored as float32, and multiplied by the tensor cores with a 10-bit fraction."""

float8_e4m3fn: dtype
"""An 8-bit float with 4 bits of exponent and no infinity."""

float8_e4m3: dtype
"""An 8-bit float with 4 bits of exponent and no infinity."""

float8_e5m2: dtype
"""An 8-bit float with 5 bits of exponent."""

float8_e8m0fnu: dtype
"""A power of two in 8 bits, used as a scale factor."""

float6_e2m3fn: dtype
"""A 6-bit float with 2 bits of exponent, stored four to three bytes."""

float6_e3m2fn: dtype
"""A 6-bit float with 3 bits of exponent, stored four to three bytes."""

float4_e2m1fn: dtype
"""A 4-bit float, stored two to a byte."""

float4_e2m1_unpacked: dtype
"""A 4-bit float that takes a whole byte of shared memory."""

bool: dtype
"""True or false, in one byte."""

int1: dtype
"""A signed 1-bit integer, packed with no gaps."""

int2: dtype
"""A signed 2-bit integer, packed with no gaps."""

int3: dtype
"""A signed 3-bit integer, packed with no gaps."""

int4: dtype
"""A signed 4-bit integer, stored two to a byte."""

int5: dtype
"""A signed 5-bit integer, packed with no gaps."""

int6: dtype
"""A signed 6-bit integer, packed with no gaps."""

int7: dtype
"""A signed 7-bit integer, packed with no gaps."""

int8: dtype
"""A signed 8-bit integer."""

int16: dtype
"""A signed 16-bit integer."""

short: dtype
"""A signed 16-bit integer."""

int32: dtype
"""A signed 32-bit integer."""

int: dtype
"""A signed 32-bit integer."""

int64: dtype
"""A signed 64-bit integer."""

long: dtype
"""A signed 64-bit integer."""

uint1: dtype
"""An unsigned 1-bit integer, packed with no gaps."""

uint2: dtype
"""An unsigned 2-bit integer, packed with no gaps."""

uint3: dtype
"""An unsigned 3-bit integer, packed with no gaps."""

uint4: dtype
"""An unsigned 4-bit integer, stored two to a byte."""

uint5: dtype
"""An unsigned 5-bit integer, packed with no gaps."""

uint6: dtype
"""An unsigned 6-bit integer, packed with no gaps."""

uint7: dtype
"""An unsigned 7-bit integer, packed with no gaps."""

uint8: dtype
"""An unsigned 8-bit integer."""

uint16: dtype
"""An unsigned 16-bit integer."""

uint32: dtype
"""An unsigned 32-bit integer."""

uint: dtype
"""An unsigned 32-bit integer."""

uint64: dtype
"""An unsigned 64-bit integer."""

float16x2: dtype
"""A pair of float16, for variables, on-chip buffers and views. Calling it makes a pair."""

bfloat16x2: dtype
"""A pair of bfloat16, for variables, on-chip buffers and views. Calling it makes a pair."""

float32x2: dtype
"""A pair of float32, for variables, on-chip buffers and views. Calling it makes a pair."""

ptr: dtype
"""Annotates a parameter that is a pointer. As a tensor's dtype it is int64."""

handle: dtype
"""Annotates a parameter that is a pointer. As a tensor's dtype it is int64."""

class _Tensor:
    def __call__(self, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', data: _typing.Any = None, strides: _typing.Any = None, elem_offset: _builtins.int | None = None, scope: str | None = None, align: _typing.Any = None, offset_factor: _typing.Any = None, buffer_type: _typing.Any = None) -> _typing.Any:
        """Annotates a parameter that is a row-major tensor. The arguments may also stand in square brackets.

        - `elem_offset`: must be 0.
        - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
        - `align`: a hint to TileLang's own passes, which is ignored.
        - `offset_factor`: a hint to TileLang's own passes, which is ignored.
        - `buffer_type`: a hint to TileLang's own passes, which is ignored.
        """
    def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...

Tensor: _Tensor
"""Annotates a parameter that is a row-major tensor. The arguments may also stand in square brackets."""

class _Buffer:
    def __call__(self, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', data: _typing.Any = None, strides: _typing.Any = None, elem_offset: _builtins.int | None = None, scope: str | None = None, align: _typing.Any = None, offset_factor: _typing.Any = None, buffer_type: _typing.Any = None) -> _typing.Any:
        """Annotates a parameter that is a row-major tensor. The arguments may also stand in square brackets.

        - `elem_offset`: must be 0.
        - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
        - `align`: a hint to TileLang's own passes, which is ignored.
        - `offset_factor`: a hint to TileLang's own passes, which is ignored.
        - `buffer_type`: a hint to TileLang's own passes, which is ignored.
        """
    def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...

Buffer: _Buffer
"""Annotates a parameter that is a row-major tensor. The arguments may also stand in square brackets."""

class _StridedTensor:
    def __call__(self, shape: _typing.Any, strides: _typing.Any, dtype: _kinds.DtypeLike = 'float32', scope: str | None = None) -> _typing.Any:
        """Annotates a parameter that is a tensor with those strides, counted in elements.

        - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
        """
    def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...

StridedTensor: _StridedTensor
"""Annotates a parameter that is a tensor with those strides, counted in elements."""

class _SharedBuffer:
    def __call__(self, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', data: _typing.Any = None, strides: _typing.Any = None, elem_offset: _builtins.int | None = None, scope: str | None = None, align: _typing.Any = None, offset_factor: _typing.Any = None, buffer_type: _typing.Any = None) -> _typing.Any:
        """Annotates a macro's parameter that is a shared buffer.

        - `elem_offset`: must be 0.
        - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
        - `align`: a hint to TileLang's own passes, which is ignored.
        - `offset_factor`: a hint to TileLang's own passes, which is ignored.
        - `buffer_type`: a hint to TileLang's own passes, which is ignored.
        """
    def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...

SharedBuffer: _SharedBuffer
"""Annotates a macro's parameter that is a shared buffer."""

class _FragmentBuffer:
    def __call__(self, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', data: _typing.Any = None, strides: _typing.Any = None, elem_offset: _builtins.int | None = None, scope: str | None = None, align: _typing.Any = None, offset_factor: _typing.Any = None, buffer_type: _typing.Any = None) -> _typing.Any:
        """Annotates a macro's parameter that is a fragment.

        - `elem_offset`: must be 0.
        - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
        - `align`: a hint to TileLang's own passes, which is ignored.
        - `offset_factor`: a hint to TileLang's own passes, which is ignored.
        - `buffer_type`: a hint to TileLang's own passes, which is ignored.
        """
    def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...

FragmentBuffer: _FragmentBuffer
"""Annotates a macro's parameter that is a fragment."""

class _LocalBuffer:
    def __call__(self, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', data: _typing.Any = None, strides: _typing.Any = None, elem_offset: _builtins.int | None = None, scope: str | None = None, align: _typing.Any = None, offset_factor: _typing.Any = None, buffer_type: _typing.Any = None) -> _typing.Any:
        """Annotates a macro's parameter that is a local buffer.

        - `elem_offset`: must be 0.
        - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
        - `align`: a hint to TileLang's own passes, which is ignored.
        - `offset_factor`: a hint to TileLang's own passes, which is ignored.
        - `buffer_type`: a hint to TileLang's own passes, which is ignored.
        """
    def __getitem__(self, arguments: _typing.Any) -> _typing.Any: ...

LocalBuffer: _LocalBuffer
"""Annotates a macro's parameter that is a local buffer."""

def empty(*sizes: _typing.Any, shape: _typing.Any = None, dtype: _kinds.DtypeLike = 'float32') -> _kinds.Buffer:
    """Adds an output tensor, which the function must return."""

def alloc_global(shape: _typing.Any, dtype: _kinds.DtypeLike, scope: str | None = None) -> _kinds.Buffer:
    """Adds a workspace in global memory, which the launcher provides.

    - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
    """

def make_tensor(ptr: _kinds.Number, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', strides: _typing.Any = None) -> _kinds.Buffer:
    """The global tensor that lies at an address."""

def make_tensor_from_addr(addr: _kinds.Number, shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', strides: _typing.Any = None) -> _kinds.Buffer:
    """The global tensor that lies at an address."""

def Kernel(*blocks: _typing.Any, threads: _typing.Any = 128, cluster_dims: _typing.Any = None, prelude: str | None = None) -> _kinds.Frame:
    """`with`: launches a grid of blocks, and gives this block's coordinates. `blocks` is up to three sizes, or one
    mesh.

    - `threads`: the number of threads in a block, or up to three sizes.
    - `cluster_dims`: the number of blocks in a cluster, or up to three sizes.
    - `prelude`: C++ that defines functions for `call_extern`.
    """

def ClusterKernel(*blocks: _typing.Any, threads: _typing.Any = 128, cluster_dims: _typing.Any = None, prelude: str | None = None) -> _kinds.Frame:
    """`with`: launches a grid of blocks, and gives this block's coordinates. `blocks` is up to three sizes, or one
    mesh.

    - `threads`: the number of threads in a block, or up to three sizes.
    - `cluster_dims`: the number of blocks in a cluster, or up to three sizes.
    - `prelude`: C++ that defines functions for `call_extern`.
    """

def get_thread_binding(dim: _builtins.int = 0) -> _kinds.Scalar:
    """This thread's coordinate within its block.

    - `dim`: the dimension.
    """

def get_thread_bindings() -> _typing.Any:
    """All three of this thread's coordinates."""

def get_thread_extent(dim: _builtins.int = 0) -> _builtins.int:
    """The number of threads along one dimension of the block.

    - `dim`: the dimension.
    """

def get_thread_extents() -> _typing.Any:
    """The numbers of threads along all three dimensions."""

def get_block_binding(dim: _builtins.int = 0) -> _kinds.Scalar:
    """This block's coordinate within the grid.

    - `dim`: the dimension.
    """

def get_block_bindings() -> _typing.Any:
    """All three of this block's coordinates."""

def get_block_extent(dim: _builtins.int = 0) -> _typing.Any:
    """The number of blocks along one dimension of the grid.

    - `dim`: the dimension.
    """

def get_block_extents() -> _typing.Any:
    """The numbers of blocks along all three dimensions."""

def get_cluster_id(dim: _builtins.int = 0) -> _kinds.Scalar:
    """This cluster's coordinate within the grid.

    - `dim`: the dimension.
    """

def get_cluster_extent(dim: _builtins.int = 0) -> _typing.Any:
    """The number of clusters along one dimension of the grid.

    - `dim`: the dimension.
    """

def get_cluster_extents() -> _typing.Any:
    """The numbers of clusters along all three dimensions."""

def get_cluster_dims() -> _typing.Any:
    """The three sizes of one cluster, in blocks."""

def get_cluster_size() -> _builtins.int:
    """The number of blocks in one cluster."""

def thread_binding(start: _kinds.Number, stop: _kinds.Number | None = None, thread: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """The index that `thread` names, such as `"threadIdx.x"`, as a value or as a loop. The range must be its whole
    extent.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def launch_thread(thread: _typing.Any, extent: _kinds.Number) -> _typing.Any:
    """The index that `thread` names, such as `"threadIdx.x"`. `extent` must be its whole extent."""

def get_lane_idx(warp_size: _builtins.int = 32) -> _kinds.Scalar:
    """This thread's number within its warp."""

def get_warp_idx(warp_size: _builtins.int = 32) -> _kinds.Scalar:
    """The number of this thread's warp within the block."""

def get_warp_idx_sync(warp_size: _builtins.int = 32) -> _kinds.Scalar:
    """The number of this thread's warp within the block."""

def get_warp_group_idx(warp_size: _builtins.int = 32, warps_per_group: _builtins.int | None = None) -> _kinds.Scalar:
    """The number of this thread's warpgroup within the block."""

def block_rank_in_cluster() -> _kinds.Scalar:
    """This block's number within its cluster."""

def shuffle_elect(thread_extent: _builtins.int) -> _kinds.Scalar:
    """True in the first of every `thread_extent` threads, or in the first of the block for 0."""

def ws(*groups: _builtins.int) -> _kinds.Frame:
    """`with`: runs its body only on these warpgroups of 128 threads."""

def WarpSpecialize(*groups: _builtins.int) -> _kinds.Frame:
    """`with`: runs its body only on these warpgroups of 128 threads."""

def use_swizzle(panel_size: _builtins.int, order: _typing.Any = 'row', enable: _builtins.bool = True) -> None:
    """Sets the order in which blocks run (rasterisation): in panels of `panel_size`, by `"row"` or by `"column"`."""

def annotate_min_blocks_per_sm(n: _builtins.int) -> None:
    """Limits the kernel's registers so that `n` blocks fit on one SM."""

def Mesh(cta: _typing.Any = None, cluster: _typing.Any = None, thread: _typing.Any = None) -> _typing.Any:
    """Names axes over the grid, the cluster and the block. Each argument is a dict from names to extents, slowest
    first.
    """

def shard(*dimensions: _typing.Any) -> _kinds.Layout:
    """A fragment's layout, given as each dimension's factors, slowest first. A mesh axis splits the data, and an
    integer stays in the thread.
    """

def serial(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None) -> _kinds.Loop:
    """A loop like `range`, which every thread runs in order.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def Serial(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None) -> _kinds.Loop:
    """A loop like `range`, which every thread runs in order.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def unroll(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None, explicit: _typing.Any = None, unroll_factor: _typing.Any = None) -> _kinds.Loop:
    """A serial loop that is unrolled.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    - `explicit`: a hint to TileLang's own passes, which is ignored.
    - `unroll_factor`: a hint to TileLang's own passes, which is ignored.
    """

def Unroll(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None, explicit: _typing.Any = None, unroll_factor: _typing.Any = None) -> _kinds.Loop:
    """A serial loop that is unrolled.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    - `explicit`: a hint to TileLang's own passes, which is ignored.
    - `unroll_factor`: a hint to TileLang's own passes, which is ignored.
    """

def vectorized(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None) -> _kinds.Loop:
    """A serial loop whose iterations become one vector instruction where that changes no result.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def Vectorized(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None) -> _kinds.Loop:
    """A serial loop whose iterations become one vector instruction where that changes no result.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def Pipelined(start: _kinds.Number, stop: _kinds.Number | None = None, num_stages: _builtins.int = 0, order: _typing.Any = None, stage: _typing.Any = None, sync: _typing.Any = None, group: _typing.Any = None, annotations: _typing.Any = None) -> _kinds.Loop:
    """A serial loop that is software-pipelined: its loads run ahead, into `num_stages` buffers or more.

    - `num_stages`: how many copies of each loaded tile to ask for; `Persistent` ignores it.
    - `stage`: a hint to TileLang's own passes, which is ignored.
    - `sync`: a hint to TileLang's own passes, which is ignored.
    - `group`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def Parallel(*extents: _typing.Any, coalesced_width: _builtins.int | None = None, loop_layout: _kinds.Layout | None = None, prefer_async: _typing.Any = None, annotations: _typing.Any = None) -> _kinds.Loop:
    """A loop whose iterations are shared out among the threads, in no order. It gives one index for each extent.

    - `coalesced_width`: how many neighbouring elements each thread takes.
    - `loop_layout`: a `Fragment` that says which thread runs each iteration.
    - `prefer_async`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def parallel(start: _kinds.Number, stop: _kinds.Number | None = None, step: _kinds.Number = 1, annotations: _typing.Any = None) -> _kinds.Loop:
    """`Parallel` over one range, which may have a start and a step.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def grid(*extents: _typing.Any) -> _kinds.Loop:
    """Nested serial loops, with one index for each extent."""

def Persistent(domain: _typing.Any, wave_size: _kinds.Number, index: _kinds.Number, group_size: _kinds.Number = 8, num_stages: _builtins.int | None = None, annotations: _typing.Any = None) -> _kinds.Loop:
    """A serial loop over the tiles of `domain` that fall to worker `index` of `wave_size`, in groups along the last
    dimension.

    - `num_stages`: how many copies of each loaded tile to ask for; `Persistent` ignores it.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def PersistentTileScheduler(num_m_tiles: _kinds.Number, num_n_tiles: _kinds.Number, num_workers: _kinds.Number | None = None, swizzle_size: _kinds.Number = 1, column_major: _builtins.bool = True, cluster_size: _builtins.int = 1, stateful: _builtins.bool = True, name: str | None = None) -> _typing.Any:
    """Deals out tiles to persistent blocks. It has `init`, `valid`, `next_tile`, `coord`, `m_idx`, `n_idx`,
    `linear_idx` and `current_iter`. `num_workers` defaults to the grid's clusters.
    """

def If(condition: _kinds.Number) -> _kinds.Frame:
    """`with`: a run-time branch, for a function that is not decorated. It holds a `Then`, and perhaps an `Else`."""

def Then() -> _kinds.Frame:
    """`with`: the first arm of an `If`."""

def Else() -> _kinds.Frame:
    """`with`: the second arm of an `If`."""

def While(condition: _kinds.Number) -> _kinds.Frame:
    """`with`: a loop that works out its condition before each iteration, for a function that is not decorated."""

def loop_break() -> None:
    """Leaves the innermost loop, as `break` does."""

def break_loop() -> None:
    """Leaves the innermost loop, as `break` does."""

def continue_loop() -> None:
    """Starts the next iteration, as `continue` does."""

def thread_return() -> None:
    """Ends this thread."""

def print(obj: _typing.Any = None, msg: str | None = None, warp_group_id: _builtins.int = 0, warp_id: _builtins.int = 0) -> None:
    """Prints a scalar, a message, or each element of a buffer."""

def print_format(text: str, *values: _typing.Any) -> None:
    """Prints one line, in which each `{}` stands for the next value."""

def fail_format(text: str, *values: _typing.Any) -> None:
    """Ends the launch with an error, in whose text each `{}` stands for the next value."""

def device_assert(condition: _kinds.Number, msg: str | None = None, no_stack_info: _builtins.bool | None = None) -> None:
    """Ends the launch with an error if the condition is false."""

def assume(cond: _kinds.Number) -> None:
    """Promises a range or a divisor, which the compiler uses. The promise is still checked."""

def asm(dtype: _kinds.DtypeLike = None, text: str | None = None, *operands: _typing.Any, pure: _builtins.bool = False) -> _typing.Any:
    """Inline PTX, in which `$0`, `$1` and so on are the results and then the operands. `dtype` is a tuple for several
    results, and None for none.

    - `pure`: it only computes its results from its operands, so loops around it may be pipelined and vectorised.
    """

def create_tma_descriptor(*arguments: _typing.Any) -> _kinds.Scalar:
    """A tensor map for `asm` or `call_extern`, from `cuTensorMapEncodeTiled`'s arguments: the type, the rank, the
    tensor, its sizes, its strides, the box, the element strides, the interleave, swizzle, L2 promotion and fill.
    The tensor counts as written.
    """

def call_extern(*arguments: _typing.Any, dtype: _kinds.DtypeLike = None) -> _typing.Any:
    """Calls a C++ function. The arguments are the result's dtype, the function's name, and then its own."""

def call_pure_extern(*arguments: _typing.Any, dtype: _kinds.DtypeLike = None) -> _typing.Any:
    """Calls a C++ function. The arguments are the result's dtype, the function's name, and then its own."""

def import_source(source: str | None = None) -> None:
    """Adds C++ that defines functions for `call_extern`, as the `prelude` of `Kernel` does."""

def evaluate(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """Does nothing more than working out its argument."""

def func_attr(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """Sets attributes of a TVM function. It is ignored."""

def attr(node: _typing.Any = None, attr_key: _typing.Any = None, value: _typing.Any = None) -> _kinds.Frame:
    """`with`: labels its body. Only a label made by `comm_reducer` has a meaning."""

def annotate_l2_hit_ratio(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """A hint about the L2 cache. It is ignored."""

def annotate_restrict_buffers(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """A hint about aliasing. It is ignored, since each launch looks at the addresses itself."""

def annotate_producer_reg_dealloc(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """A hint about the registers of warp roles. It is ignored."""

def annotate_consumer_reg_alloc(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """A hint about the registers of warp roles. It is ignored."""

def no_set_max_nreg(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """A hint about the registers of warp roles. It is ignored."""

def disable_warp_group_reg_alloc(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """A hint about the registers of warp roles. It is ignored."""

def warpgroup_fence_operand(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """Keeps a C++ compiler from moving an accumulator. It is ignored."""

def annotate_ws_schedule(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

def annotate_ws_pipeline_depth(*arguments: _typing.Any, **hints: _typing.Any) -> None:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

def ws_op(op_id: _typing.Any) -> _kinds.Frame:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

WSID: str
"""Part of a hand-written schedule for warp specialisation. It is ignored."""

def WSRole(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

def WSPipeline(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

def WSOpRef(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

class _WSScope:
    def __call__(self, *arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
        """Part of a hand-written schedule for warp specialisation. It is ignored."""
    ROOT: str
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

WSScope: _WSScope
"""Part of a hand-written schedule for warp specialisation. It is ignored."""

def WSSchedule(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
    """Part of a hand-written schedule for warp specialisation. It is ignored."""

class _WSSync:
    @staticmethod
    def producer_acquire(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
        """Part of a hand-written schedule for warp specialisation. It is ignored."""
    @staticmethod
    def producer_commit(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
        """Part of a hand-written schedule for warp specialisation. It is ignored."""
    @staticmethod
    def consumer_wait(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
        """Part of a hand-written schedule for warp specialisation. It is ignored."""
    @staticmethod
    def consumer_release(*arguments: _typing.Any, **hints: _typing.Any) -> _typing.Any:
        """Part of a hand-written schedule for warp specialisation. It is ignored."""

WSSync: _WSSync

def alloc_shared(shape: _typing.Any, dtype: _kinds.DtypeLike, scope: str | None = None) -> _kinds.Buffer:
    """A buffer in shared memory, which all the threads of a block can reach.

    - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
    """

def alloc_fragment(shape: _typing.Any, dtype: _kinds.DtypeLike, scope: str | None = None) -> _kinds.Buffer:
    """A buffer that is spread over the registers of a block's threads.

    - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
    """

def alloc_local(shape: _typing.Any, dtype: _kinds.DtypeLike, scope: str | None = None) -> _kinds.Buffer:
    """A buffer of which each thread has its own.

    - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
    """

def alloc_tmem(shape: _typing.Any, dtype: _kinds.DtypeLike, duplication: str | None = None) -> _kinds.Buffer:
    """A buffer in tensor memory, on sm_100a.

    - `duplication`: how tensor memory repeats the rows: `"warpx4"`, `"warpx2_02_13"` or `"warpx2_01_23"`.
    """

def deallocate_tmem(tmem: _kinds.Buffer) -> None:
    """Frees a buffer in tensor memory."""

def alloc_var(dtype: _kinds.DtypeLike, init: _typing.Any = None, scope: str | None = None) -> _typing.Any:
    """A scalar variable of each thread. Assigning to its name stores, and reading the name loads.

    - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
    """

def alloc_buffer(shape: _typing.Any, dtype: _kinds.DtypeLike = 'float32', scope: str | None = None) -> _kinds.Buffer:
    """A workspace, or the on-chip buffer that `scope` names.

    - `scope`: the kind of memory, in TVM's words, such as `"shared"` or `"local.fragment"`.
    """

def reshape(src: _typing.Any, shape: _typing.Any) -> _kinds.Buffer:
    """The same elements under another shape."""

def view(src: _typing.Any, shape: _typing.Any = None, dtype: _kinds.DtypeLike = None) -> _kinds.Buffer:
    """The same bytes under another shape or dtype. The size in bits must not change."""

def fill(buffer: _typing.Any, value: _typing.Any, annotations: _typing.Any = None) -> None:
    """Sets every element of a buffer or a region to one value.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def clear(buffer: _typing.Any, annotations: _typing.Any = None) -> None:
    """Sets every element of a buffer or a region to zero.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def annotate_safe_value(safe_value_map: _typing.Any) -> None:
    """Says what a read outside a tensor gives in this kernel. It takes a dict from tensors to values."""

def address_of(base: _typing.Any) -> _kinds.Scalar:
    """The address of an element, for `ptx_cp_async` and `call_extern`."""

def access_ptr(base: _typing.Any, access_type: _typing.Any = None, *extents: _typing.Any, offset: _kinds.Number | None = None, extent: _kinds.Number | None = None) -> _kinds.Scalar:
    """The address of an element, or of the one `offset` elements further on."""

def tvm_access_ptr(ptype: _kinds.DtypeLike, base: _typing.Any, offset: _kinds.Number, extent: _kinds.Number, rw_mask: _typing.Any) -> _kinds.Scalar:
    """The address of the element `offset` elements into `buffer.data`."""

def type_annotation(value: _typing.Any) -> _typing.Any:
    """A dtype, as `tvm_access_ptr` takes it."""

def annotate_layout(layout_map: _typing.Any) -> None:
    """Fixes layouts that the compiler would otherwise choose. It takes a dict from buffers to layouts."""

def Layout(shape: _typing.Any, forward_fn: _kinds.Function) -> _kinds.Layout:
    """A layout in memory, as a function from indices to coordinates. It has `expand`, `repeat` and
    `map_forward_index`.
    """

class _layout:
    @staticmethod
    def Layout(shape: _typing.Any, forward_fn: _kinds.Function) -> _kinds.Layout:
        """A layout in memory, as a function from indices to coordinates. It has `expand`, `repeat` and
        `map_forward_index`.
        """
    @staticmethod
    def Fragment(shape: _typing.Any, forward_fn: _kinds.Function | None = None, forward_thread_fn: _kinds.Function | None = None, replicate: _builtins.int = 1, forward_index_fn: _kinds.Function | None = None) -> _kinds.Layout:
        """A fragment's layout, as functions from indices to a thread and a register. With `replicate`, the thread's
        function takes the replica last. It has `repeat`, `replicate` and `map_forward_thread`.
        """
    @staticmethod
    def make_swizzled_layout(buffer: _typing.Any, k_major: _typing.Any = None, allow_pad: _typing.Any = None) -> _kinds.Layout:
        """The widest swizzle that divides a row of the buffer.

        - `k_major`: a hint to TileLang's own passes, which is ignored.
        - `allow_pad`: a hint to TileLang's own passes, which is ignored.
        """
    @staticmethod
    def make_wgmma_swizzled_layout(buffer: _typing.Any, continuity: _typing.Any = None, k_major: _typing.Any = None) -> _kinds.Layout:
        """The widest swizzle that divides a row of the buffer.

        - `continuity`: a hint to TileLang's own passes, which is ignored.
        - `k_major`: a hint to TileLang's own passes, which is ignored.
        """
    @staticmethod
    def make_tcgen05mma_swizzled_layout(buffer: _typing.Any, continuity: _typing.Any = None, k_major: _typing.Any = None) -> _kinds.Layout:
        """The widest swizzle that divides a row of the buffer.

        - `continuity`: a hint to TileLang's own passes, which is ignored.
        - `k_major`: a hint to TileLang's own passes, which is ignored.
        """
    @staticmethod
    def make_full_bank_swizzled_layout(buffer: _typing.Any) -> _kinds.Layout:
        """The 128-byte swizzle."""
    @staticmethod
    def make_half_bank_swizzled_layout(buffer: _typing.Any) -> _kinds.Layout:
        """The 64-byte swizzle."""
    @staticmethod
    def make_quarter_bank_swizzled_layout(buffer: _typing.Any) -> _kinds.Layout:
        """The 32-byte swizzle."""
    @staticmethod
    def make_linear_layout(buffer: _typing.Any) -> _kinds.Layout:
        """The row-major layout."""
    @staticmethod
    def make_fully_replicated_layout_fragment(buffer: _typing.Any, threads: _typing.Any) -> _kinds.Layout:
        """The layout in which every thread holds every element.

        - `threads`: the number of threads in a block, or up to three sizes.
        """

layout: _layout

def Fragment(shape: _typing.Any, forward_fn: _kinds.Function | None = None, forward_thread_fn: _kinds.Function | None = None, replicate: _builtins.int = 1, forward_index_fn: _kinds.Function | None = None) -> _kinds.Layout:
    """A fragment's layout, as functions from indices to a thread and a register. With `replicate`, the thread's
    function takes the replica last. It has `repeat`, `replicate` and `map_forward_thread`.
    """

def make_mma_swizzle_layout(shared_buf: _kinds.Buffer, is_smooth: _builtins.bool | None = None) -> _kinds.Layout:
    """The widest swizzle that divides a row of the buffer.

    - `is_smooth`: leave the rows unswizzled.
    """

def copy(src: _typing.Any, dst: _typing.Any, disable_tma: _builtins.bool = False, prefer_instruction: str | None = None, multicast: str | None = None, eviction_policy: str = 'evict_normal', coalesced_width: _builtins.int | None = None, loop_layout: _kinds.Layout | None = None, annotations: _typing.Any = None) -> None:
    """Copies a buffer or a region to another, and converts its dtype. An element stands for the corner of a region as
    large as the other side. The copy is complete when it returns.

    - `disable_tma`: never use TMA for this copy.
    - `prefer_instruction`: `"tma"`, `"cp_async"` or `"sync"`; the report says if it cannot be met.
    - `multicast`: how tensor memory repeats the rows: `"warpx4"`, `"warpx2_02_13"` or `"warpx2_01_23"`.
    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `coalesced_width`: how many neighbouring elements each thread takes.
    - `loop_layout`: a `Fragment` that says which thread runs each iteration.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def async_copy(src: _typing.Any, dst: _typing.Any, eviction_policy: str = 'evict_normal', coalesced_width: _builtins.int | None = None, loop_layout: _kinds.Layout | None = None, annotations: _typing.Any = None) -> None:
    """Starts a copy by `cp.async`, and commits it. Wait for it with `ptx_wait_group`.

    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `coalesced_width`: how many neighbouring elements each thread takes.
    - `loop_layout`: a `Fragment` that says which thread runs each iteration.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def tma_copy(src: _typing.Any, dst: _typing.Any, barrier: _typing.Any = None, cluster_mask: _builtins.int | None = None, leader_scope_threads: _builtins.int | None = None, eviction_policy: str = 'evict_normal', coalesced_width: _builtins.int | None = None, loop_layout: _kinds.Layout | None = None, annotations: _typing.Any = None) -> None:
    """Starts a copy by TMA. A load tells `barrier` its bytes without arriving. Wait for a store with `tma_store_wait`.

    - `cluster_mask`: a bit for each block of the cluster that receives the load.
    - `leader_scope_threads`: one thread in each group of this many issues the copy.
    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `coalesced_width`: how many neighbouring elements each thread takes.
    - `loop_layout`: a `Fragment` that says which thread runs each iteration.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def copy_cluster(src: _typing.Any, dst: _typing.Any, dst_block: _kinds.Number | None = None, cluster_mask: _builtins.int | None = None, remote_barrier: _typing.Any = None, eviction_policy: str = 'evict_normal', coalesced_width: _builtins.int | None = None, loop_layout: _kinds.Layout | None = None, annotations: _typing.Any = None) -> None:
    """Copies into the shared memory of block `dst_block`, or loads for all the blocks in `cluster_mask`.

    - `cluster_mask`: a bit for each block of the cluster that receives the load.
    - `remote_barrier`: the mbarrier of the receiving block, which is told when the bytes have landed.
    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `coalesced_width`: how many neighbouring elements each thread takes.
    - `loop_layout`: a `Fragment` that says which thread runs each iteration.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def im2col(img: _kinds.Buffer, col: _typing.Any, nhw_step: _kinds.Number, c_step: _kinds.Number, kernel: _builtins.int, stride: _builtins.int, dilation: _builtins.int, pad: _builtins.int, eviction_policy: str = 'evict_normal', annotations: _typing.Any = None) -> None:
    """Loads a tile of a convolution's input matrix from an NHWC tensor.

    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def c2d_im2col(img: _kinds.Buffer, col: _typing.Any, nhw_step: _kinds.Number, c_step: _kinds.Number, kernel: _builtins.int, stride: _builtins.int, dilation: _builtins.int, pad: _builtins.int, eviction_policy: str = 'evict_normal', annotations: _typing.Any = None) -> None:
    """Loads a tile of a convolution's input matrix from an NHWC tensor.

    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def tma_gather4(src: _typing.Any, dst: _typing.Any, col: _typing.Any, rows: _typing.Any, barrier: _typing.Any, swizzle: _typing.Any = None, eviction_policy: str = 'evict_normal', annotations: _typing.Any = None) -> None:
    """Loads four chosen rows by TMA, on sm_100a.

    - `swizzle`: a hint to TileLang's own passes, which is ignored.
    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def tma_scatter4(src: _typing.Any, dst: _typing.Any, col: _typing.Any, rows: _typing.Any, swizzle: _typing.Any = None, eviction_policy: str = 'evict_normal', annotations: _typing.Any = None) -> None:
    """Stores four chosen rows by TMA, on sm_100a.

    - `swizzle`: a hint to TileLang's own passes, which is ignored.
    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def tma_gather4_bytes(K_box: _builtins.int, dtype: _kinds.DtypeLike) -> _builtins.int:
    """The bytes that a `tma_gather4` of `K_box` columns brings."""

def transpose(src: _typing.Any, dst: _typing.Any, annotations: _typing.Any = None) -> None:
    """Copies a tile, and swaps its last two dimensions.

    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def prefetch_l2(addr: _kinds.Number, eviction_policy: str | None = None) -> None:
    """Brings the line that holds a tensor's element into the L2 cache. Outside the tensor it does nothing.

    - `eviction_policy`: for the L2 cache: `"evict_normal"`, `"evict_first"` or `"evict_last"`.
    """

def prefetch_l1(addr: _kinds.Number) -> None:
    """The same for the L1 cache."""

def prefetchu_l1(addr: _kinds.Number) -> None:
    """The same for the uniform cache."""

def ptx_cp_async(dst_access_ptr: _typing.Any, src_access_ptr: _typing.Any, num_elems: _kinds.Number | None = None, predicate: _kinds.Number | None = None, bytes: _builtins.int | None = None) -> None:
    """Starts one thread's copy of up to 16 bytes into shared memory. It writes zeros where the predicate is false."""

def ptx_commit_group() -> None:
    """Closes a group of this thread's `cp.async` copies."""

def ptx_wait_group(num: _builtins.int) -> None:
    """Waits until at most `num` groups of `cp.async` copies are in flight."""

def Broadcast(value: _typing.Any, lanes: _builtins.int) -> _typing.Any:
    """A vector with the same value in every element."""

def Ramp(base: _typing.Any, stride: _builtins.int, lanes: _builtins.int) -> _typing.Any:
    """As an index, the slice of `lanes` elements from `base` on. The stride must be 1."""

def ldg32(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 32 bits of a tensor, as a uint32. It gives zero where `pred` is false."""

def ldg64(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 64 bits of a tensor, as a vector of uint32. It gives zeros where `pred` is false."""

def ldg128(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 128 bits of a tensor, as a vector of uint32. It gives zeros where `pred` is false."""

def ldg256(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 256 bits of a tensor, as a vector of uint32. It gives zeros where `pred` is false."""

def stg32(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 32 bits to a tensor, from a scalar, a pair, a vector or a slice."""

def stg64(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 64 bits to a tensor, from a scalar, a pair, a vector or a slice."""

def stg128(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 128 bits to a tensor, from a vector or a slice."""

def stg256(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 256 bits to a tensor, from a vector or a slice."""

def lds32(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 32 bits of shared memory, as a uint32."""

def lds64(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 64 bits of shared memory, as a vector of uint32."""

def lds128(src: _typing.Any, pred: _kinds.Number | None = None) -> _typing.Any:
    """Loads 128 bits of shared memory, as a vector of uint32."""

def sts32(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 32 bits to shared memory."""

def sts64(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 64 bits to shared memory."""

def sts128(dst: _typing.Any, value: _typing.Any, pred: _kinds.Number | None = None) -> None:
    """Stores 128 bits to shared memory."""

def gemm(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, k_pack: _typing.Any = None, mbar: _typing.Any = None, wg_wait: _builtins.int | None = None, use_2cta: _builtins.bool = False, annotations: _typing.Any = None, precision: str = 'tf32') -> None:
    """Adds the matrix product `A @ B` to `C`, on the tensor cores where it can. The product is complete when it
    returns.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `k_pack`: a hint to TileLang's own passes, which is ignored.
    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    - `wg_wait`: -1 starts the product without waiting for it.
    - `use_2cta`: a pair of blocks shares the operation.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    - `precision`: for float32 operands: `"tf32"`, or `"float32"`, which takes three products.
    """

def gemm_v1(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, k_pack: _typing.Any = None, wg_wait: _builtins.int | None = None, mbar: _typing.Any = None) -> None:
    """Adds the matrix product `A @ B` to `C`, on the tensor cores where it can. The product is complete when it
    returns.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `k_pack`: a hint to TileLang's own passes, which is ignored.
    - `wg_wait`: -1 starts the product without waiting for it.
    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    """

def gemm_v2(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, k_pack: _typing.Any = None, wg_wait: _builtins.int | None = None, mbar: _typing.Any = None) -> None:
    """Adds the matrix product `A @ B` to `C`, on the tensor cores where it can. The product is complete when it
    returns.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `k_pack`: a hint to TileLang's own passes, which is ignored.
    - `wg_wait`: -1 starts the product without waiting for it.
    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    """

class _GemmWarpPolicy:
    Square: str
    """Splits the result among the warps along both of its dimensions."""
    FullRow: str
    """Gives each warp whole rows of the result."""
    FullCol: str
    """Gives each warp whole columns of the result."""
    @staticmethod
    def from_warp_partition(m_warp: _builtins.int, n_warp: _builtins.int) -> _typing.Any:
        """The policy for that many warps along the rows and along the columns."""

GemmWarpPolicy: _GemmWarpPolicy

def wgmma_gemm(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, annotations: _typing.Any = None) -> None:
    """Starts a product by `wgmma`, and commits it. Wait for it with `wait_wgmma`.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def wait_wgmma(id: _builtins.int) -> None:
    """Waits until at most that many groups of `wgmma` are in flight."""

def warpgroup_wait(num_mma: _builtins.int) -> None:
    """Waits until at most that many groups of `wgmma` are in flight."""

def warpgroup_arrive() -> None:
    """Orders this warpgroup's register accesses before its next `wgmma`."""

def warpgroup_commit_batch() -> None:
    """Closes a group of `wgmma`."""

def tcgen05_gemm(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, mbar: _typing.Any = None, use_2cta: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Starts a product into tensor memory, which arrives on `mbar` when it is complete.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    - `use_2cta`: a pair of blocks shares the operation.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def gemm_sp(A: _kinds.Buffer, E: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_E: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, wg_wait: _builtins.int | None = None, k_pack: _typing.Any = None, annotations: _typing.Any = None) -> None:
    """Adds `A @ B` to `C`, where `A` has the two of each four columns that `E` names. `tilecc.sparse.compress` makes
    both.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_E`: `E` is stored with K first.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `wg_wait`: -1 starts the product without waiting for it.
    - `k_pack`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def wgmma_gemm_sp(A: _kinds.Buffer, E: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_E: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, annotations: _typing.Any = None) -> None:
    """Starts a sparse product as wgmma, and does not wait for it.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_E`: `E` is stored with K first.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def gemm_blockscaled(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, SFA: _kinds.Buffer, SFB: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, *, k_start: _kinds.Number, sf_a_granularity_k: _builtins.int, sf_b_granularity_k: _builtins.int, sf_layout: str = 'rowmajor', mbar: _typing.Any = None, use_2cta: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Adds the product of narrow floats, each times its block's factor, to `C`. The factors are in tensor memory if
    `C` is, and else in shared memory or fragments.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `sf_layout`: `"rowmajor"`, or CUTLASS's order of words, `"blockscaled_chunk_kmajor"`.
    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    - `use_2cta`: a pair of blocks shares the operation.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def mma_gemm_blockscaled(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, SFA: _kinds.Buffer, SFB: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, policy: _typing.Any = None, clear_accum: _kinds.Number = False, *, k_start: _kinds.Number, sf_a_granularity_k: _builtins.int, sf_b_granularity_k: _builtins.int, sf_layout: str = 'rowmajor') -> None:
    """Adds the product of narrow floats, each times its block's factor, to `C`. The factors are in tensor memory if
    `C` is, and else in shared memory or fragments.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `policy`: a `GemmWarpPolicy`, which says how the result is split among the warps.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `sf_layout`: `"rowmajor"`, or CUTLASS's order of words, `"blockscaled_chunk_kmajor"`.
    """

def tcgen05_gemm_blockscaled(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer, SFA_tmem: _kinds.Buffer, SFB_tmem: _kinds.Buffer, transpose_A: _builtins.bool = False, transpose_B: _builtins.bool = False, clear_accum: _kinds.Number = False, wg_wait: _builtins.int | None = None, mbar: _typing.Any = None, *, k_start: _kinds.Number, sf_a_granularity_k: _builtins.int, sf_b_granularity_k: _builtins.int, use_2cta: _builtins.bool = False) -> None:
    """Starts a product into tensor memory whose operands have a scale factor for each run along K.

    - `transpose_A`: `A` is stored as K x M.
    - `transpose_B`: `B` is stored as N x K.
    - `clear_accum`: overwrite `C` instead of adding to it; it may be a run-time value.
    - `wg_wait`: -1 starts the product without waiting for it.
    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    - `use_2cta`: a pair of blocks shares the operation.
    """

def tcgen05_mma_arrive(mbar: _typing.Any, arrive_2cta: _builtins.bool = False) -> None:
    """Arrives on `mbar` when this thread's earlier `tcgen05` products are complete.

    - `mbar`: the mbarrier that is told when a product in tensor memory is complete.
    """

def tcgen05_before_thread_sync() -> None:
    """Orders earlier `tcgen05` operations before a barrier."""

def tcgen05_after_thread_sync() -> None:
    """Orders later `tcgen05` operations after a barrier."""

def tcgen05_sf_warp_transpose(smem_src: _kinds.Buffer) -> None:
    """Rearranges scale factors in shared memory for `tcgen05_cp_warpx4`."""

def tcgen05_cp_warpx4(smem_src: _kinds.Buffer, tmem_dst: _kinds.Buffer, tmem_col_offset: _kinds.Number = 0, use_2cta: _builtins.bool = False) -> None:
    """Copies scale factors from shared memory to tensor memory.

    - `use_2cta`: a pair of blocks shares the operation.
    """

def ptx_ldmatrix(trans: _builtins.bool, num: _builtins.int, *operands: _typing.Any, dtype: _kinds.DtypeLike = None) -> None:
    """One warp's `ldmatrix`. The operands are each thread's row of shared memory, and an element of a local buffer.
    The reference evaluator does not model it.
    """

def mma_sync(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer) -> None:
    """One warp's `mma.sync` of 16 x 8 x 256 bits, from these elements of local buffers on. The reference evaluator
    does not model it.
    """

def ptx_mma(dtype: _kinds.DtypeLike, shape: _typing.Any, A_layout: str, B_layout: str, A_dtype: _kinds.DtypeLike, B_dtype: _kinds.DtypeLike, C_dtype: _kinds.DtypeLike, multiplicand_a: _typing.Any, a_index: _kinds.Number, multiplicand_b: _typing.Any, b_index: _kinds.Number, accumulator: _typing.Any, c_index: _kinds.Number, saturate: _builtins.bool | None = None) -> None:
    """`mma_sync`, with its shape, layouts and dtypes spelled out.

    - `saturate`: must be false.
    """

def dp4a(A: _kinds.Buffer, B: _kinds.Buffer, C: _kinds.Buffer) -> None:
    """Adds four products of int8 to an int32."""

def reduce_sum(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Sums a tile along `dim` into `out`, in the dtype of `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_max(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the maximum along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_min(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the minimum along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_abssum(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the sum of the absolute values along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_absmax(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the largest absolute value along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_bitand(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the bitwise and along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_bitor(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the bitwise or along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_bitxor(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """Puts the bitwise exclusive or along `dim` in `out`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce(buffer: _typing.Any, out: _kinds.Buffer, reduce_type: str, dim: _builtins.int = -1, clear: _builtins.bool = True, batch: _typing.Any = None, nan_propagate: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """The reduction that `reduce_type` names, such as `"sum"`.

    - `dim`: the dimension.
    - `clear`: overwrite the result; if false, its old value counts once.
    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def reduce_argmax(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, nan_propagate: _builtins.bool = False, values: _typing.Any = None) -> None:
    """Puts the place of the first maximum along `dim` in `out`, and the maximum itself in `values`.

    - `dim`: the dimension.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    """

def reduce_argmin(buffer: _typing.Any, out: _kinds.Buffer, dim: _builtins.int = -1, nan_propagate: _builtins.bool = False, values: _typing.Any = None) -> None:
    """Puts the place of the first minimum along `dim` in `out`, and the minimum itself in `values`.

    - `dim`: the dimension.
    - `nan_propagate`: a NaN among the elements wins, instead of being ignored.
    """

def topk(buffer: _typing.Any, values: _typing.Any, indices: _kinds.Buffer | None = None, dim: _builtins.int = -1, largest: _builtins.bool = True) -> None:
    """Puts the k largest elements along `dim` in `values`, and their places in `indices`. k is the extent of `values`
    along `dim`.

    - `dim`: the dimension.
    """

def sort(buffer: _typing.Any, dim: _builtins.int = -1, descending: _builtins.bool = False, indices: _kinds.Buffer | None = None) -> None:
    """Sorts a tile along `dim`, in place and stably.

    - `dim`: the dimension.
    """

def scan(buffers: _typing.Any, function: _kinds.Function, dim: _builtins.int = -1, reverse: _builtins.bool = False) -> None:
    """An inclusive scan by `function`, in place, of one fragment or a tuple of them.

    - `dim`: the dimension.
    """

def cumsum(src: _typing.Any, dst: _typing.Any = None, dim: _builtins.int = 0, reverse: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """The running sum along `dim`. Without `dst` it works in place.

    - `dim`: the dimension.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def cummax(src: _typing.Any, dst: _typing.Any = None, dim: _builtins.int = 0, reverse: _builtins.bool = False, annotations: _typing.Any = None) -> None:
    """The running maximum along `dim`. Without `dst` it works in place.

    - `dim`: the dimension.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def alloc_reducer(shape: _typing.Any, dtype: _kinds.DtypeLike, op: str = 'sum', replication: _typing.Any = None) -> _kinds.Buffer:
    """A buffer that gathers contributions from the iterations of parallel loops.

    - `op`: `"sum"`, `"max"`, `"min"`, `"bitand"`, `"bitor"` or `"bitxor"`.
    - `replication`: a hint to TileLang's own passes, which is ignored.
    """

def reducer_init(reducer: _kinds.Buffer, init: _typing.Any = None) -> None:
    """Starts a reducer, from `init` or else from the identity of its operation."""

def reducer_update(target: _typing.Any, value: _typing.Any) -> None:
    """Contributes a value to one element of a reducer."""

def finalize_reducer(reducer: _kinds.Buffer, dst: _typing.Any = None, batch: _typing.Any = None, annotations: _typing.Any = None, clear: _builtins.bool = True) -> None:
    """Merges a reducer's contributions into `dst`. Without `dst`, the reducer's own name then reads the result.

    - `batch`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    - `clear`: overwrite the result; if false, its old value counts once.
    """

def any_of(buffer: _typing.Any) -> _kinds.Scalar:
    """Whether any element of a region is true. Each thread reads all of it."""

def all_of(buffer: _typing.Any) -> _kinds.Scalar:
    """Whether every element of a region is true. Each thread reads all of it."""

def atomic_add(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Adds atomically to an element, or to a tile with the extents of a copy.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_max(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Takes the maximum atomically, in an element or a tile.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_min(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Takes the minimum atomically, in an element or a tile.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_and(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Takes the bitwise and atomically, in an element or a tile.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_or(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Takes the bitwise or atomically, in an element or a tile.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_xor(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Takes the bitwise exclusive or atomically, in an element or a tile.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_exch(dst: _typing.Any, value: _typing.Any, memory_order: str = 'relaxed', return_prev: _builtins.bool | None = None, use_tma: _typing.Any = None, annotations: _typing.Any = None) -> _typing.Any:
    """Replaces an element atomically, and gives its old value.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    - `return_prev`: give the old value.
    - `use_tma`: a hint to TileLang's own passes, which is ignored.
    - `annotations`: a dict: an entry that is named after a keyword sets it, and the others are ignored.
    """

def atomic_addx2(dst: _typing.Any, value: _typing.Any, return_prev: _builtins.bool | None = None) -> _typing.Any:
    """Adds atomically to each of two neighbouring elements. The old values are a vector.

    - `return_prev`: give the old value.
    """

def atomic_addx4(dst: _typing.Any, value: _typing.Any, return_prev: _builtins.bool | None = None) -> _typing.Any:
    """Adds atomically to each of four neighbouring elements. The old values are a vector.

    - `return_prev`: give the old value.
    """

def atomic_cas(dst: _typing.Any, expected: _kinds.Number, value: _typing.Any, memory_order: str = 'relaxed') -> _kinds.Scalar:
    """Stores `value` only if the element has the bits of `expected`, and gives the old value. It needs 16 bits or
    more.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    """

def atomic_load(src: _typing.Any, memory_order: str = 'seq_cst') -> _kinds.Scalar:
    """Reads an element atomically.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    """

def atomic_store(dst: _typing.Any, src: _typing.Any, memory_order: str = 'seq_cst') -> None:
    """Writes an element atomically.

    - `memory_order`: `"relaxed"`, `"acquire"`, `"release"`, `"acq_rel"` or `"seq_cst"`.
    """

def if_then_else(condition: _kinds.Number, true_value: _kinds.Number, false_value: _kinds.Number) -> _typing.Any:
    """One of two values. Memory is read only for the one that is chosen."""

def Select(condition: _kinds.Number, true_value: _kinds.Number, false_value: _kinds.Number) -> _typing.Any:
    """One of two values. Memory is read only for the one that is chosen."""

def cast(value: _typing.Any, dtype: _kinds.DtypeLike, round: str | None = None, sat: _builtins.bool | None = None, rbits: _kinds.Number | None = None) -> _typing.Any:
    """Converts a value to another dtype, as `value.astype(dtype)` does.

    - `round`: `"rn"` to nearest, or `"rs"` for stochastic rounding of a float32.
    - `sat`: must be true, unless stochastic rounding to 16 bits is to overflow to infinity.
    - `rbits`: the random bits for stochastic rounding, as a uint32.
    """

def Cast(dtype: _kinds.DtypeLike, value: _typing.Any) -> _typing.Any:
    """Converts a value to another dtype, which comes first."""

def IntImm(dtype: _kinds.DtypeLike, value: _typing.Any) -> _typing.Any:
    """Converts a value to another dtype, which comes first."""

def FloatImm(dtype: _kinds.DtypeLike, value: _typing.Any) -> _typing.Any:
    """Converts a value to another dtype, which comes first."""

def reinterpret(value: _typing.Any, dtype: _kinds.DtypeLike) -> _typing.Any:
    """The same bits as another dtype, of a scalar, a vector or a short slice. The arguments may come in either order."""

def infinity(dtype: _kinds.DtypeLike) -> _typing.Any:
    """The infinity of a float dtype."""

def max_value(dtype: _kinds.DtypeLike) -> _typing.Any:
    """The greatest finite value of a dtype."""

def min_value(dtype: _kinds.DtypeLike) -> _typing.Any:
    """The least finite value of a dtype."""

def max(*values: _typing.Any) -> _typing.Any:
    """The greatest of its arguments. It ignores NaN."""

def Max(*values: _typing.Any) -> _typing.Any:
    """The greatest of its arguments. It ignores NaN."""

def min(*values: _typing.Any) -> _typing.Any:
    """The least of its arguments. It ignores NaN."""

def Min(*values: _typing.Any) -> _typing.Any:
    """The least of its arguments. It ignores NaN."""

def max_nan(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """The greater of two floats, or NaN if either is."""

def min_nan(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """The lesser of two floats, or NaN if either is."""

def clamp(dst: _typing.Any, min_val: _kinds.Number, max_val: _kinds.Number) -> _typing.Any:
    """A value, kept between two others."""

def ceildiv(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The quotient, rounded up."""

def cdiv(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The quotient, rounded up."""

def align_up(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The least multiple of `b` that is not below `a`."""

def truncdiv(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The quotient of integers, rounded toward zero as in C."""

def truncmod(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The remainder of `truncdiv`, which has the sign of `a`."""

def Mod(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The remainder of `truncdiv`, which has the sign of `a`."""

def Div(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """C's `/`: it rounds toward zero between integers."""

def floordiv(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a // b`."""

def FloorDiv(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a // b`."""

def floormod(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a % b`."""

def FloorMod(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a % b`."""

def pow(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a ** b`."""

def shift_left(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a << b`."""

def shift_right(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a >> b`."""

def bitwise_and(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a & b`."""

def bitwise_or(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """The bitwise or."""

def bitwise_xor(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a ^ b`."""

def bitwise_not(x: _kinds.Number) -> _typing.Any:
    """`~x`."""

def Add(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a + b`."""

def Sub(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a - b`."""

def Mul(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a * b`."""

def EQ(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a == b`."""

def NE(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a != b`."""

def LT(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a < b`."""

def LE(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a <= b`."""

def GT(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a > b`."""

def GE(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a >= b`."""

def And(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a and b`, for a function that is not decorated."""

def Or(a: _kinds.Number, b: _kinds.Number) -> _typing.Any:
    """`a or b`, for a function that is not decorated."""

def Not(x: _kinds.Number) -> _typing.Any:
    """`not x`, for a function that is not decorated."""

def index_to_coordinates(index: _kinds.Number, shape: _typing.Any) -> _typing.Any:
    """The row-major coordinates of a flat index within a shape."""

def __ldg(load: _typing.Any, index: _kinds.Number | None = None) -> _typing.Any:
    """Reads an element. The compiler uses the read-only cache by itself wherever that is safe."""

def likely(value: _typing.Any) -> _typing.Any:
    """Its argument, unchanged."""

def meta_var(value: _typing.Any) -> _typing.Any:
    """Its argument, unchanged."""

def popcount(x: _kinds.Number) -> _typing.Any:
    """The number of bits that are set."""

def clz(x: _kinds.Number) -> _typing.Any:
    """The number of leading zero bits."""

def ffs(x: _kinds.Number) -> _typing.Any:
    """The place of the lowest set bit, counted from 1, or 0 if there is none."""

def __ffs(x: _kinds.Number) -> _typing.Any:
    """The place of the lowest set bit, counted from 1, or 0 if there is none."""

def brev(x: _kinds.Number) -> _typing.Any:
    """An integer with its bits reversed."""

def __fns(mask: _kinds.Number, base: _typing.Any, offset: _kinds.Number) -> _typing.Any:
    """The place of the `offset`-th set bit from `base` on, downward if that is negative; 0xFFFFFFFF if there is none.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def mulhi(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """The upper half of a product of integers."""

def pack(low: _kinds.Number, high: _kinds.Number) -> _typing.Any:
    """Joins the bits of two values into an unsigned integer twice as wide."""

def extract(value: _typing.Any, field: _builtins.int, dtype: _kinds.DtypeLike) -> _typing.Any:
    """One field of an integer's bits, as a value of `dtype`. Field 0 is the lowest."""

def add2(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """Adds two pairs, half by half."""

def sub2(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """Subtracts two pairs, half by half."""

def mul2(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """Multiplies two pairs, half by half."""

def fma2(x: _kinds.Number, y: _kinds.Number, z: _kinds.Number) -> _typing.Any:
    """`x * y + z` on pairs, rounded once."""

def max2(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """The greater of two pairs, half by half."""

def min2(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """The lesser of two pairs, half by half."""

def abs2(x: _kinds.Number) -> _typing.Any:
    """The absolute value of each half of a pair."""

def extract_lane(vector: _typing.Any, lane: _kinds.Number) -> _typing.Any:
    """One element of a pair or a vector."""

def exp(x: _kinds.Number) -> _typing.Any:
    """e to the power `x`."""

def exp2(x: _kinds.Number) -> _typing.Any:
    """2 to the power `x`."""

def exp10(x: _kinds.Number) -> _typing.Any:
    """10 to the power `x`."""

def expm1(x: _kinds.Number) -> _typing.Any:
    """`exp(x) - 1`, accurate near zero."""

def log(x: _kinds.Number) -> _typing.Any:
    """The natural logarithm."""

def log2(x: _kinds.Number) -> _typing.Any:
    """The logarithm to base 2."""

def log10(x: _kinds.Number) -> _typing.Any:
    """The logarithm to base 10."""

def log1p(x: _kinds.Number) -> _typing.Any:
    """`log(1 + x)`, accurate near zero."""

def sqrt(x: _kinds.Number) -> _typing.Any:
    """The square root."""

def rsqrt(x: _kinds.Number) -> _typing.Any:
    """The reciprocal of the square root."""

def abs(x: _kinds.Number) -> _typing.Any:
    """The absolute value."""

def fabs(x: _kinds.Number) -> _typing.Any:
    """The absolute value."""

def floor(x: _kinds.Number) -> _typing.Any:
    """Rounds down to a whole number."""

def ceil(x: _kinds.Number) -> _typing.Any:
    """Rounds up to a whole number."""

def trunc(x: _kinds.Number) -> _typing.Any:
    """Rounds toward zero to a whole number."""

def nearbyint(x: _kinds.Number) -> _typing.Any:
    """Rounds to the nearest whole number, and ties to the even one."""

def round(x: _kinds.Number, rounding_mode: str = 'ties-to-even') -> _typing.Any:
    """Rounds to the nearest whole number. `rounding_mode` is `"ties-to-even"` or `"ties-away-from-zero"`."""

def sin(x: _kinds.Number) -> _typing.Any:
    """The sine."""

def cos(x: _kinds.Number) -> _typing.Any:
    """The cosine."""

def tan(x: _kinds.Number) -> _typing.Any:
    """The tangent."""

def asin(x: _kinds.Number) -> _typing.Any:
    """The inverse sine."""

def acos(x: _kinds.Number) -> _typing.Any:
    """The inverse cosine."""

def atan(x: _kinds.Number) -> _typing.Any:
    """The inverse tangent."""

def atan2(x1: _kinds.Number, x2: _kinds.Number) -> _typing.Any:
    """The angle of the point `(x2, x1)`."""

def sinh(x: _kinds.Number) -> _typing.Any:
    """The hyperbolic sine."""

def cosh(x: _kinds.Number) -> _typing.Any:
    """The hyperbolic cosine."""

def tanh(x: _kinds.Number) -> _typing.Any:
    """The hyperbolic tangent."""

def asinh(x: _kinds.Number) -> _typing.Any:
    """The inverse hyperbolic sine, within a few units in the last place."""

def acosh(x: _kinds.Number) -> _typing.Any:
    """The inverse hyperbolic cosine, within a few units in the last place."""

def atanh(x: _kinds.Number) -> _typing.Any:
    """The inverse hyperbolic tangent, within a few units in the last place."""

def hypot(x1: _kinds.Number, x2: _kinds.Number) -> _typing.Any:
    """The length of the vector `(x1, x2)`, within a few units in the last place."""

def sigmoid(x: _kinds.Number) -> _typing.Any:
    """`1 / (1 + exp(-x))`."""

def erf(x: _kinds.Number) -> _typing.Any:
    """The error function."""

def nextafter(x1: _kinds.Number, x2: _kinds.Number) -> _typing.Any:
    """The float next to `x1` toward `x2`, of 16 bits or more."""

def fmod(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """The exact remainder of floats, which has the sign of `x`."""

def copysign(x1: _kinds.Number, x2: _kinds.Number) -> _typing.Any:
    """`x1` with the sign of `x2`."""

def fma(x: _kinds.Number, y: _kinds.Number, z: _kinds.Number) -> _typing.Any:
    """`x * y + z`, rounded once."""

def isnan(x: _kinds.Number) -> _typing.Any:
    """Whether a float is NaN."""

def isinf(x: _kinds.Number) -> _typing.Any:
    """Whether a float is infinite."""

def isfinite(x: _kinds.Number) -> _typing.Any:
    """Whether a float is neither infinite nor NaN."""

def __exp(x: _kinds.Number) -> _typing.Any:
    """`exp` by the hardware's approximation, even without fast math."""

def __exp2(x: _kinds.Number) -> _typing.Any:
    """`exp2` by the hardware's approximation, even without fast math."""

def __exp10(x: _kinds.Number) -> _typing.Any:
    """`exp10` by the hardware's approximation, even without fast math."""

def __log(x: _kinds.Number) -> _typing.Any:
    """`log` by the hardware's approximation, even without fast math."""

def __log2(x: _kinds.Number) -> _typing.Any:
    """`log2` by the hardware's approximation, even without fast math."""

def __log10(x: _kinds.Number) -> _typing.Any:
    """`log10` by the hardware's approximation, even without fast math."""

def __sin(x: _kinds.Number) -> _typing.Any:
    """`sin` by the hardware's approximation, even without fast math."""

def __cos(x: _kinds.Number) -> _typing.Any:
    """`cos` by the hardware's approximation, even without fast math."""

def __tan(x: _kinds.Number) -> _typing.Any:
    """`tan` by the hardware's approximation, even without fast math."""

def fast_rcp(x: _kinds.Number) -> _typing.Any:
    """`1 / x` by the hardware's approximation, even without fast math."""

def ieee_add(x: _kinds.Number, y: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """`x + y`, correctly rounded in that mode."""

def ieee_sub(x: _kinds.Number, y: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """`x - y`, correctly rounded in that mode."""

def ieee_mul(x: _kinds.Number, y: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """`x * y`, correctly rounded in that mode."""

def fmul(x: _kinds.Number, y: _kinds.Number) -> _typing.Any:
    """`x * y`, rounded to nearest and never fused with an addition."""

def ieee_fdiv(x: _kinds.Number, y: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """`x / y`, correctly rounded in that mode."""

def ieee_fmaf(x: _kinds.Number, y: _kinds.Number, z: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """`x * y + z`, correctly rounded in that mode."""

def ieee_frcp(x: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """`1 / x`, correctly rounded in that mode."""

def ieee_fsqrt(x: _kinds.Number, rounding_mode: str = 'rn') -> _typing.Any:
    """The square root, correctly rounded in that mode."""

def ieee_frsqrt(x: _kinds.Number) -> _typing.Any:
    """The reciprocal of the square root, rounded to nearest."""

def rng_init(seed: _kinds.Number, seq: _kinds.Number | None = None, off: _kinds.Number = 0, generator: str | None = None) -> None:
    """Starts this thread on cuRAND's Philox stream. `seq` defaults to the thread's number along x."""

def rng_rand() -> _kinds.Scalar:
    """The next 32 random bits."""

def rng_rand_float(bit: _builtins.int = 32, dist: str = 'uniform') -> _kinds.Scalar:
    """The next random float of `bit` bits. `dist` is `"uniform"` or `"normal"`."""

def sync_threads(barrier_id: _kinds.Number | None = None, arrive_count: _typing.Any = None) -> None:
    """Waits for the threads of the block that get here, or for `arrive_count` threads at a named barrier."""

def tvm_storage_sync(storage_scope: str) -> None:
    """Waits for the warp, the block or the grid, for `"warp"`, `"shared"` or `"global"`."""

def named_barrier_arrive(barrier_id: _kinds.Number, thread_count: _kinds.Number) -> None:
    """Arrives at a named barrier without waiting."""

def sync_warp(mask: _kinds.Number | None = None) -> None:
    """Waits for the lanes of this warp.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def sync_grid() -> None:
    """Waits for every block of the grid, all of which must fit on the GPU at once."""

def sync_global() -> None:
    """Waits for every block of the grid, all of which must fit on the GPU at once."""

def cluster_sync() -> None:
    """Waits for every block of the cluster."""

def cluster_arrive() -> None:
    """Arrives at the cluster's barrier without waiting."""

def cluster_arrive_relaxed() -> None:
    """Arrives at the cluster's barrier without waiting, and orders no memory."""

def cluster_wait() -> None:
    """Waits at the cluster's barrier."""

def alloc_barrier(arrive_count: _typing.Any) -> _kinds.Buffer:
    """An mbarrier that expects that many arrivals, or one for each count in a list."""

def alloc_cluster_barrier(arrive_count: _typing.Any) -> _kinds.Buffer:
    """`alloc_barrier`, for mbarriers on which other blocks of the cluster arrive."""

def create_list_of_mbarrier(*counts: _typing.Any) -> None:
    """Makes one mbarrier for each count. A number then stands for one of them wherever a barrier is wanted."""

def get_mbarrier(number: _kinds.Number) -> _typing.Any:
    """One of the barriers from `create_list_of_mbarrier`."""

def mbarrier_arrive(mbarrier: _typing.Any, cta_id: _kinds.Number | None = None) -> None:
    """Arrives on an mbarrier, in block `cta_id` of the cluster if that is given."""

def barrier_arrive(mbarrier: _typing.Any) -> None:
    """Arrives on an mbarrier, in block `cta_id` of the cluster if that is given."""

def ptx_arrive_cluster_barrier(mbarrier: _typing.Any, cta_id: _kinds.Number) -> None:
    """Arrives on an mbarrier, in block `cta_id` of the cluster if that is given."""

def mbarrier_expect_tx(mbarrier: _typing.Any, tx: _kinds.Number) -> None:
    """Tells an mbarrier to expect `tx` more bytes."""

def mbarrier_arrive_expect_tx(mbarrier: _typing.Any, tx: _kinds.Number) -> None:
    """Tells an mbarrier to expect `tx` more bytes, and arrives on it."""

def mbarrier_wait_parity(mbarrier: _typing.Any, parity: _kinds.Number) -> None:
    """Waits until the phase of an mbarrier that has this parity is complete."""

def barrier_wait(mbarrier: _typing.Any, parity: _kinds.Number) -> None:
    """Waits until the phase of an mbarrier that has this parity is complete."""

def cp_async_barrier_noinc(barrier: _typing.Any) -> None:
    """Arrives on an mbarrier once this thread's `cp.async` copies have landed."""

def tma_store_arrive() -> None:
    """Closes a group of this thread's TMA stores."""

def tma_store_wait(count: _builtins.int = 0, read: _builtins.bool = True) -> None:
    """Waits until at most `count` groups of TMA stores are in flight, or with `read` only until their sources are
    read.
    """

def fence_proxy_async() -> None:
    """Orders this thread's own accesses with those of TMA and the tensor cores."""

def set_max_nreg(reg_count: _builtins.int, is_inc: _builtins.bool) -> None:
    """Raises or lowers the number of registers of each thread in this warpgroup."""

def inc_max_nreg(reg_count: _builtins.int) -> None:
    """Raises the number of registers of each thread in this warpgroup."""

def dec_max_nreg(reg_count: _builtins.int) -> None:
    """Lowers the number of registers of each thread in this warpgroup."""

def pdl_trigger() -> None:
    """Lets the next kernel on the stream start. See [overlapped launches](runtime.md#overlapped-launches)."""

def pdl_sync() -> None:
    """Waits for the kernel before this one on the stream."""

def annotate_constant(*tensors: _typing.Any) -> None:
    """Promises that no kernel which may still be running writes these tensors, so that they may be read before the
    wait for it.
    """

def clc_try_cancel(result: _typing.Any, mbarrier: _typing.Any) -> None:
    """Tries to take over a block that has not started, by cluster launch control on sm_100a. The answer arrives on the
    barrier.
    """

def clc_try_cancel_multicast(result: _typing.Any, mbarrier: _typing.Any) -> None:
    """`clc_try_cancel`, with the answer sent to every block of the cluster."""

def clc_is_canceled(result: _typing.Any) -> _kinds.Scalar:
    """Whether `clc_try_cancel` succeeded."""

def clc_get_first_ctaid_x(result: _typing.Any) -> _kinds.Scalar:
    """The x coordinate of the first block that was taken over."""

def clc_get_first_ctaid_y(result: _typing.Any) -> _kinds.Scalar:
    """The y coordinate of the first block that was taken over."""

def clc_get_first_ctaid_z(result: _typing.Any) -> _kinds.Scalar:
    """The z coordinate of the first block that was taken over."""

def shfl_sync(value: _typing.Any, srcLane: _kinds.Number, width: _builtins.int = 32, mask: _kinds.Number | None = None) -> _typing.Any:
    """The value of another lane. The mask may come first if it is a plain number.

    - `width`: the warp is cut into groups of this many lanes.
    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def tvm_warp_shuffle(mask: _kinds.Number, value: _typing.Any, delta: _kinds.Number, width: _builtins.int, warp_size: _builtins.int) -> _typing.Any:
    """The value of another lane.

    - `mask`: a bit for each lane that takes part; all of them by default.
    - `width`: the warp is cut into groups of this many lanes.
    """

def shfl_xor(value: _typing.Any, delta: _kinds.Number, width: _builtins.int = 32, mask: _kinds.Number | None = None) -> _typing.Any:
    """The value of the lane whose number differs in the bits of `delta`.

    - `width`: the warp is cut into groups of this many lanes.
    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def tvm_warp_shuffle_xor(mask: _kinds.Number, value: _typing.Any, delta: _kinds.Number, width: _builtins.int, warp_size: _builtins.int) -> _typing.Any:
    """The value of the lane whose number differs in the bits of `delta`.

    - `mask`: a bit for each lane that takes part; all of them by default.
    - `width`: the warp is cut into groups of this many lanes.
    """

def shfl_up(value: _typing.Any, delta: _kinds.Number, width: _builtins.int = 32, mask: _kinds.Number | None = None) -> _typing.Any:
    """The value of the lane `delta` below.

    - `width`: the warp is cut into groups of this many lanes.
    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def tvm_warp_shuffle_up(mask: _kinds.Number, value: _typing.Any, delta: _kinds.Number, width: _builtins.int, warp_size: _builtins.int) -> _typing.Any:
    """The value of the lane `delta` below.

    - `mask`: a bit for each lane that takes part; all of them by default.
    - `width`: the warp is cut into groups of this many lanes.
    """

def shfl_down(value: _typing.Any, delta: _kinds.Number, width: _builtins.int = 32, mask: _kinds.Number | None = None) -> _typing.Any:
    """The value of the lane `delta` above.

    - `width`: the warp is cut into groups of this many lanes.
    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def tvm_warp_shuffle_down(mask: _kinds.Number, value: _typing.Any, delta: _kinds.Number, width: _builtins.int, warp_size: _builtins.int) -> _typing.Any:
    """The value of the lane `delta` above.

    - `mask`: a bit for each lane that takes part; all of them by default.
    - `width`: the warp is cut into groups of this many lanes.
    """

def warp_reduce_sum(value: _typing.Any) -> _kinds.Scalar:
    """The sum over the warp, in every lane."""

def warp_reduce_max(value: _typing.Any) -> _kinds.Scalar:
    """The maximum over the warp, in every lane."""

def warp_reduce_min(value: _typing.Any) -> _kinds.Scalar:
    """The minimum over the warp, in every lane."""

def warp_reduce_bitand(value: _typing.Any) -> _kinds.Scalar:
    """The bitwise and over the warp, in every lane."""

def warp_reduce_bitor(value: _typing.Any) -> _kinds.Scalar:
    """The bitwise or over the warp, in every lane."""

def any_sync(predicate: _kinds.Number, mask: _kinds.Number | None = None) -> _kinds.Scalar:
    """Whether the predicate holds in any lane.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def all_sync(predicate: _kinds.Number, mask: _kinds.Number | None = None) -> _kinds.Scalar:
    """Whether the predicate holds in every lane.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def ballot_sync(predicate: _kinds.Number, mask: _kinds.Number | None = None) -> _kinds.Scalar:
    """A bit for each lane in which the predicate holds.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def ballot(predicate: _kinds.Number) -> _kinds.Scalar:
    """A bit for each lane in which the predicate holds."""

def activemask() -> _kinds.Scalar:
    """A bit for each lane that is running with this one."""

def tvm_warp_activemask() -> _kinds.Scalar:
    """A bit for each lane that is running with this one."""

def match_any_sync(value: _typing.Any, mask: _kinds.Number | None = None) -> _kinds.Scalar:
    """A bit for each lane that has the same value as this one.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def match_all_sync(value: _typing.Any, mask: _kinds.Number | None = None) -> _kinds.Scalar:
    """The mask if all its lanes have the same value, and otherwise 0.

    - `mask`: a bit for each lane that takes part; all of them by default.
    """

def syncthreads_count(predicate: _kinds.Number) -> _kinds.Scalar:
    """Synchronises the block, and counts the threads in which the predicate holds."""

def syncthreads_and(predicate: _kinds.Number) -> _kinds.Scalar:
    """Synchronises the block, and says whether the predicate holds in every thread."""

def syncthreads_or(predicate: _kinds.Number) -> _kinds.Scalar:
    """Synchronises the block, and says whether the predicate holds in any thread."""

def comm_reducer(combiner: _kinds.Function, identity: _typing.Any) -> _typing.Any:
    """Describes a reduction for `tvm_thread_allreduce`, by a function of two values and a list with its identity."""

def tvm_thread_allreduce(count: _builtins.int, value: _typing.Any, condition: _kinds.Number, result: _typing.Any, index: _kinds.Number, dtype: _kinds.DtypeLike = None) -> None:
    """Reduces a value across one thread index into `result`. It stands inside `with T.attr(reducer, ...)`, and `count`
    is 1.
    """

float16x4: dtype
float16x8: dtype
float16x16: dtype
bfloat16x4: dtype
bfloat16x8: dtype
bfloat16x16: dtype
float32x4: dtype
float32x8: dtype
float32x16: dtype
int8x2: dtype
int8x4: dtype
int8x8: dtype
int8x16: dtype
int16x2: dtype
int16x4: dtype
int16x8: dtype
int16x16: dtype
int32x2: dtype
int32x4: dtype
int32x8: dtype
int32x16: dtype
uint8x2: dtype
uint8x4: dtype
uint8x8: dtype
uint8x16: dtype
uint16x2: dtype
uint16x4: dtype
uint16x8: dtype
uint16x16: dtype
uint32x2: dtype
uint32x4: dtype
uint32x8: dtype
uint32x16: dtype
