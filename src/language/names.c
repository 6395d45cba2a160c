// The one table of the names under `T.`. Signatures are explained in builder.h.
#include "language/operations.h"

#define DTYPE(name, type)                                                                                              \
    { name, ROLE_DTYPE, NULL, NULL, type, 0 }
#define CONSTANT(name)                                                                                                 \
    { name, ROLE_CONSTANT, NULL, NULL, 0, 0 }
#define ROW(name, role, handler, signature)                                                                            \
    { name, role, handler, signature, 0, 0 }
#define MATH(name, function, signature)                                                                                \
    { name, ROLE_PURE, build_math, signature, function, ROUND_DEFAULT }
#define FAST(name, function)                                                                                           \
    { name, ROLE_PURE, build_math, "x", function, ROUND_FAST }
#define IEEE(name, function, operands)                                                                                 \
    { name, ROLE_PURE, build_math, operands " rounding_mode?", function, ROUND_NEAREST }
#define OPERATOR(name, op)                                                                                             \
    { name, ROLE_PURE, build_operator, "a|x|lhs b|y|rhs", op, 0 }
#define CALL(name, callee, signature)                                                                                  \
    { name, ROLE_DEVICE, build_call, signature, callee, 0 }
#define REDUCE(name, combine, absolute)                                                                                \
    { name, ROLE_DEVICE, build_reduce, REDUCTION, combine, absolute }
#define LOAD(name, bits, space)                                                                                        \
    { name, ROLE_DEVICE, build_vector_load, "src pred?", bits, space }
#define STORE(name, bits, space)                                                                                       \
    { name, ROLE_DEVICE, build_vector_store, "dst value pred?", bits, space }
#define IGNORED(name)                                                                                                  \
    { name, ROLE_HOST, build_nothing, "*arguments **", 0, 0 }
#define OPAQUE(name)                                                                                                   \
    { name, ROLE_PURE, build_opaque, "*arguments **", 0, 0 }

#define RANGE "start stop? step? annotations?"
#define TENSOR "shape dtype? data? strides? elem_offset? scope? align? offset_factor? buffer_type?"
#define LAUNCH "*blocks threads? cluster_dims? prelude?"
#define COPY_HINTS "eviction_policy? coalesced_width? loop_layout|parallel_loop_layout? annotations?"
#define IM2COL "img col nhw_step c_step kernel stride dilation pad eviction_policy? annotations?"
#define PRODUCT "A B C transpose_A? transpose_B? policy? clear_accum?"
#define REDUCTION "buffer out dim? clear? batch? nan_propagate? annotations?"
#define SCAN "src dst? dim? reverse? annotations?"
#define ATOMIC "dst value memory_order? return_prev? use_tma? annotations?"

static const Row ROWS[] = {
    // ---- The commonest come first, since names are found by looking down the list ----
    {"copy", ROLE_DEVICE, build_copy, "src dst disable_tma? prefer_instruction? multicast? " COPY_HINTS, COPY_PLAIN, 0},
    {"Tensor", ROLE_PURE, build_tensor_type, TENSOR, SPACE_GLOBAL, 0},
    {"alloc_shared", ROLE_DEVICE, build_tile, "shape dtype scope?", SPACE_SHARED, 0},
    {"alloc_fragment", ROLE_DEVICE, build_tile, "shape dtype scope?", SPACE_FRAGMENT, 0},
    ROW("Parallel", ROLE_LOOP, build_parallel,
        "*extents coalesced_width? loop_layout|parallel_loop_layout? prefer_async? annotations?"),
    ROW("ceildiv", ROLE_PURE, build_ceiling, "a|lhs b|rhs"),

    // ---- Types ----
    DTYPE("float32", TYPE_F32),
    DTYPE("float16", TYPE_F16),
    DTYPE("bfloat16", TYPE_BF16),
    DTYPE("float64", TYPE_F64),
    DTYPE("tfloat32", TYPE_TF32),
    DTYPE("float8_e4m3fn", TYPE_E4M3),
    DTYPE("float8_e4m3", TYPE_E4M3),
    DTYPE("float8_e5m2", TYPE_E5M2),
    DTYPE("float8_e8m0fnu", TYPE_E8M0),
    DTYPE("float6_e2m3fn", TYPE_E2M3),
    DTYPE("float6_e3m2fn", TYPE_E3M2),
    DTYPE("float4_e2m1fn", TYPE_E2M1),
    DTYPE("float4_e2m1_unpacked", TYPE_E2M1_UNPACKED),
    DTYPE("bool", TYPE_BOOL),
    DTYPE("int1", TYPE_I1),
    DTYPE("int2", TYPE_I2),
    DTYPE("int3", TYPE_I3),
    DTYPE("int4", TYPE_I4),
    DTYPE("int5", TYPE_I5),
    DTYPE("int6", TYPE_I6),
    DTYPE("int7", TYPE_I7),
    DTYPE("int8", TYPE_I8),
    DTYPE("int16", TYPE_I16),
    DTYPE("int32", TYPE_I32),
    DTYPE("int64", TYPE_I64),
    DTYPE("uint1", TYPE_U1),
    DTYPE("uint2", TYPE_U2),
    DTYPE("uint3", TYPE_U3),
    DTYPE("uint4", TYPE_U4),
    DTYPE("uint5", TYPE_U5),
    DTYPE("uint6", TYPE_U6),
    DTYPE("uint7", TYPE_U7),
    DTYPE("uint8", TYPE_U8),
    DTYPE("uint16", TYPE_U16),
    DTYPE("uint32", TYPE_U32),
    DTYPE("uint64", TYPE_U64),
    DTYPE("half", TYPE_F16),
    DTYPE("float", TYPE_F32),
    DTYPE("double", TYPE_F64),
    DTYPE("short", TYPE_I16),
    DTYPE("int", TYPE_I32),
    DTYPE("uint", TYPE_U32),
    DTYPE("long", TYPE_I64),
    {"float16x2", ROLE_DTYPE, NULL, NULL, TYPE_U32, TYPE_F16},
    {"bfloat16x2", ROLE_DTYPE, NULL, NULL, TYPE_U32, TYPE_BF16},
    {"float32x2", ROLE_DTYPE, NULL, NULL, TYPE_U64, TYPE_F32},
    {"ptr", ROLE_DTYPE, NULL, NULL, TYPE_I64, true},
    {"handle", ROLE_DTYPE, NULL, NULL, TYPE_I64, true},
    ROW("dtype", ROLE_PURE, build_dtype, "value"),

    // ---- Parameters ----
    {"StridedTensor", ROLE_PURE, build_tensor_type, "shape strides dtype? scope?", SPACE_GLOBAL, 0},
    {"Buffer", ROLE_PURE, build_tensor_type, TENSOR, SPACE_GLOBAL, 0},
    {"SharedBuffer", ROLE_PURE, build_tensor_type, TENSOR, SPACE_SHARED, 0},
    {"FragmentBuffer", ROLE_PURE, build_tensor_type, TENSOR, SPACE_FRAGMENT, 0},
    {"LocalBuffer", ROLE_PURE, build_tensor_type, TENSOR, SPACE_LOCAL, 0},
    ROW("dynamic", ROLE_PURE, build_symbols, "name dtype?"),
    ROW("symbolic", ROLE_PURE, build_symbols, "name dtype?"),
    ROW("empty", ROLE_HOST, build_output, "*sizes shape? dtype?"),
    ROW("alloc_global", ROLE_HOST, build_workspace, "shape dtype scope?"),
    ROW("make_tensor", ROLE_HOST, build_tensor_at, "ptr shape dtype? strides?"),
    ROW("make_tensor_from_addr", ROLE_HOST, build_tensor_at, "addr|ptr shape dtype? strides?"),
    ROW("annotate_pass_configs", ROLE_HOST, build_options, "configs"),
    ROW("annotate_constant", ROLE_HOST, build_constants, "*tensors"),

    // ---- Kernels and their workers ----
    ROW("Kernel", ROLE_FRAME, build_kernel, LAUNCH),
    ROW("ClusterKernel", ROLE_FRAME, build_kernel, LAUNCH),
    {"get_thread_binding", ROLE_DEVICE, build_launch_query, "dim?", OF_THREAD, ASK_INDEX},
    {"get_thread_bindings", ROLE_DEVICE, build_launch_query, "", OF_THREAD, ASK_INDICES},
    {"get_thread_extent", ROLE_DEVICE, build_launch_query, "dim?", OF_THREAD, ASK_EXTENT},
    {"get_thread_extents", ROLE_DEVICE, build_launch_query, "", OF_THREAD, ASK_EXTENTS},
    {"get_block_binding", ROLE_DEVICE, build_launch_query, "dim?", OF_BLOCK, ASK_INDEX},
    {"get_block_bindings", ROLE_DEVICE, build_launch_query, "", OF_BLOCK, ASK_INDICES},
    {"get_block_extent", ROLE_DEVICE, build_launch_query, "dim?", OF_BLOCK, ASK_EXTENT},
    {"get_block_extents", ROLE_DEVICE, build_launch_query, "", OF_BLOCK, ASK_EXTENTS},
    {"get_cluster_id", ROLE_DEVICE, build_launch_query, "dim?", OF_CLUSTER, ASK_INDEX},
    {"get_cluster_extent", ROLE_DEVICE, build_launch_query, "dim?", OF_CLUSTER, ASK_EXTENT},
    {"get_cluster_extents", ROLE_DEVICE, build_launch_query, "", OF_CLUSTER, ASK_EXTENTS},
    {"get_cluster_dims", ROLE_DEVICE, build_cluster_shape, "", false, 0},
    {"get_cluster_size", ROLE_DEVICE, build_cluster_shape, "", true, 0},
    ROW("launch_thread", ROLE_DEVICE, build_thread_binding, "thread extent|start"),
    ROW("thread_binding", ROLE_DEVICE, build_thread_binding, "start stop? thread? annotations?"),
    {"get_lane_idx", ROLE_DEVICE, build_worker_index, "warp_size?", 0, 0},
    {"get_warp_idx", ROLE_DEVICE, build_worker_index, "warp_size?", 1, 0},
    {"get_warp_idx_sync", ROLE_DEVICE, build_worker_index, "warp_size?", 1, 0},
    {"get_warp_group_idx", ROLE_DEVICE, build_worker_index, "warp_size? warps_per_group?", 4, 0},
    ROW("block_rank_in_cluster", ROLE_DEVICE, build_cluster_rank, ""),
    ROW("shuffle_elect", ROLE_DEVICE, build_elect, "thread_extent"),
    ROW("ws", ROLE_FRAME, build_warpgroups, "*groups"),
    ROW("WarpSpecialize", ROLE_FRAME, build_warpgroups, "*groups"),
    ROW("use_swizzle", ROLE_DEVICE, build_block_order, "panel_size order? enable?"),
    ROW("annotate_min_blocks_per_sm", ROLE_DEVICE, build_min_blocks, "n"),
    ROW("Mesh", ROLE_PURE, build_mesh, "cta? cluster? thread?"),
    ROW("shard", ROLE_PURE, build_shard, "*dimensions"),

    // ---- Control flow ----
    {"serial", ROLE_LOOP, build_loop, RANGE, LOOP_SERIAL, 0},
    {"Serial", ROLE_LOOP, build_loop, RANGE, LOOP_SERIAL, 0},
    {"parallel", ROLE_LOOP, build_loop, RANGE, LOOP_SERIAL, true},
    {"unroll", ROLE_LOOP, build_loop, RANGE " explicit? unroll_factor?", LOOP_UNROLLED, 0},
    {"Unroll", ROLE_LOOP, build_loop, RANGE " explicit? unroll_factor?", LOOP_UNROLLED, 0},
    {"vectorized", ROLE_LOOP, build_loop, RANGE, LOOP_VECTORIZED, 0},
    {"Vectorized", ROLE_LOOP, build_loop, RANGE, LOOP_VECTORIZED, 0},
    {"Pipelined", ROLE_LOOP, build_loop, "start stop? num_stages? order? stage? sync? group? annotations?",
     LOOP_PIPELINED, 0},
    ROW("grid", ROLE_LOOP, build_grid, "*extents"),
    ROW("Persistent", ROLE_LOOP, build_persistent, "domain wave_size index group_size? num_stages? annotations?"),
    ROW("PersistentTileScheduler", ROLE_DEVICE, build_scheduler,
        "num_m_tiles num_n_tiles num_workers? swizzle_size? column_major? cluster_size? stateful? name?"),
    ROW("If", ROLE_FRAME, build_if, "condition"),
    {"Then", ROLE_FRAME, build_arm, "", false, 0},
    {"Else", ROLE_FRAME, build_arm, "", true, 0},
    ROW("While", ROLE_FRAME, build_while, "condition"),
    {"loop_break", ROLE_DEVICE, build_jump, "", STMT_BREAK, 0},
    {"break_loop", ROLE_DEVICE, build_jump, "", STMT_BREAK, 0},
    {"continue_loop", ROLE_DEVICE, build_jump, "", STMT_CONTINUE, 0},
    {"thread_return", ROLE_DEVICE, build_jump, "", STMT_RETURN, 0},

    // ---- Buffers ----
    {"alloc_local", ROLE_DEVICE, build_tile, "shape dtype scope?", SPACE_LOCAL, 0},
    {"alloc_tmem", ROLE_DEVICE, build_tile, "shape dtype duplication?", SPACE_TMEM, 0},
    ROW("alloc_buffer", ROLE_HOST, build_any_buffer, "shape dtype? scope?"),
    ROW("alloc_var", ROLE_DEVICE, build_variable, "dtype init? scope?"),
    {"alloc_barrier", ROLE_DEVICE, build_barriers, "arrive_count", false, 0},
    {"alloc_cluster_barrier", ROLE_DEVICE, build_barriers, "arrive_count", true, 0},
    ROW("create_list_of_mbarrier", ROLE_DEVICE, build_numbered_barriers, "*counts"),
    ROW("get_mbarrier", ROLE_DEVICE, build_numbered_barrier, "number"),
    ROW("reshape", ROLE_HOST, build_view, "src shape"),
    ROW("view", ROLE_HOST, build_view, "src shape? dtype?"),
    ROW("fill", ROLE_DEVICE, build_fill, "buffer value annotations?"),
    ROW("clear", ROLE_DEVICE, build_fill, "buffer annotations?"),
    ROW("annotate_safe_value", ROLE_DEVICE, build_safe_values, "safe_value_map"),
    ROW("access_ptr", ROLE_DEVICE, build_address, "base access_type? *extents offset? extent?"),
    ROW("tvm_access_ptr", ROLE_DEVICE, build_address, "ptype base|data offset extent rw_mask"),
    ROW("type_annotation", ROLE_PURE, build_dtype, "value|dtype"),
    ROW("address_of", ROLE_DEVICE, build_address, "base"),

    // ---- Layouts ----
    ROW("annotate_layout", ROLE_DEVICE, build_annotate_layout, "layout_map"),
    ROW("Layout", ROLE_PURE, build_layout, "shape forward_fn"),
    ROW("Fragment", ROLE_PURE, build_fragment, "shape forward_fn? forward_thread_fn? replicate? forward_index_fn?"),
    ROW("layout.Layout", ROLE_PURE, build_layout, "shape forward_fn"),
    ROW("layout.Fragment", ROLE_PURE, build_fragment,
        "shape forward_fn? forward_thread_fn? replicate? forward_index_fn?"),
    {"layout.make_swizzled_layout", ROLE_PURE, build_swizzled, "buffer k_major? allow_pad?", 0, 0},
    {"layout.make_wgmma_swizzled_layout", ROLE_PURE, build_swizzled, "buffer continuity? k_major?", 0, 0},
    {"layout.make_tcgen05mma_swizzled_layout", ROLE_PURE, build_swizzled, "buffer continuity? k_major?", 0, 0},
    {"layout.make_full_bank_swizzled_layout", ROLE_PURE, build_swizzled, "buffer", 128, 0},
    {"layout.make_half_bank_swizzled_layout", ROLE_PURE, build_swizzled, "buffer", 64, 0},
    {"layout.make_quarter_bank_swizzled_layout", ROLE_PURE, build_swizzled, "buffer", 32, 0},
    {"layout.make_linear_layout", ROLE_PURE, build_swizzled, "buffer", 0, true},
    ROW("layout.make_fully_replicated_layout_fragment", ROLE_PURE, build_replicated, "buffer threads"),
    {"make_mma_swizzle_layout", ROLE_PURE, build_swizzled, "shared_buf|buffer is_smooth?", 0, 0},

    // ---- Copies ----
    {"async_copy", ROLE_TILE, build_copy, "src dst " COPY_HINTS, COPY_ASYNC, 0},
    {"tma_copy", ROLE_TILE, build_copy, "src dst barrier? cluster_mask? leader_scope_threads? " COPY_HINTS, COPY_TMA,
     0},
    {"copy_cluster", ROLE_TILE, build_copy, "src dst dst_block? cluster_mask? remote_barrier|barrier? " COPY_HINTS,
     COPY_CLUSTER, 0},
    ROW("im2col", ROLE_TILE, build_im2col, IM2COL),
    ROW("c2d_im2col", ROLE_TILE, build_im2col, IM2COL),
    {"tma_gather4", ROLE_TILE, build_four_rows, "src dst col rows barrier swizzle? eviction_policy? annotations?", true,
     0},
    {"tma_scatter4", ROLE_TILE, build_four_rows, "src dst col rows swizzle? eviction_policy? annotations?", false, 0},
    ROW("tma_gather4_bytes", ROLE_PURE, build_four_rows_bytes, "K_box dtype"),
    ROW("transpose", ROLE_TILE, build_transpose, "src dst annotations?"),
    ROW("ptx_cp_async", ROLE_DEVICE, build_async_vector,
        "dst_access_ptr|dst src_access_ptr|src num_elems? predicate? bytes?"),

    // ---- One thread's vectors ----
    ROW("Broadcast", ROLE_DEVICE, build_broadcast, "value lanes"),
    ROW("Ramp", ROLE_DEVICE, build_ramp, "base stride lanes"),
    LOAD("ldg32", 32, SPACE_GLOBAL),
    LOAD("ldg64", 64, SPACE_GLOBAL),
    LOAD("ldg128", 128, SPACE_GLOBAL),
    LOAD("ldg256", 256, SPACE_GLOBAL),
    STORE("stg32", 32, SPACE_GLOBAL),
    STORE("stg64", 64, SPACE_GLOBAL),
    STORE("stg128", 128, SPACE_GLOBAL),
    STORE("stg256", 256, SPACE_GLOBAL),
    LOAD("lds32", 32, SPACE_SHARED),
    LOAD("lds64", 64, SPACE_SHARED),
    LOAD("lds128", 128, SPACE_SHARED),
    STORE("sts32", 32, SPACE_SHARED),
    STORE("sts64", 64, SPACE_SHARED),
    STORE("sts128", 128, SPACE_SHARED),

    // ---- Matrix products ----
    {"gemm", ROLE_TILE, build_gemm, PRODUCT " k_pack? mbar? wg_wait? use_2cta? annotations?", GEMM_PLAIN, 0},
    {"gemm_v1", ROLE_TILE, build_gemm, PRODUCT " k_pack? wg_wait? mbar?", GEMM_PLAIN, 0},
    {"gemm_v2", ROLE_TILE, build_gemm, PRODUCT " k_pack? wg_wait? mbar?", GEMM_PLAIN, 0},
    {"wgmma_gemm", ROLE_TILE, build_gemm, PRODUCT " annotations?", GEMM_WGMMA, 0},
    {"tcgen05_gemm", ROLE_TILE, build_gemm, PRODUCT " mbar? use_2cta? annotations?", GEMM_TCGEN05, 0},
    {"tcgen05_gemm_blockscaled", ROLE_TILE, build_gemm,
     "A B C SFA_tmem SFB_tmem transpose_A? transpose_B? clear_accum? wg_wait? mbar? k_start sf_a_granularity_k "
     "sf_b_granularity_k use_2cta?",
     GEMM_TCGEN05, 0},
    CONSTANT("GemmWarpPolicy.Square"),
    CONSTANT("GemmWarpPolicy.FullRow"),
    CONSTANT("GemmWarpPolicy.FullCol"),
    ROW("GemmWarpPolicy.from_warp_partition", ROLE_PURE, build_policy, "m_warp n_warp"),
    CALL("wait_wgmma", CALL_WGMMA_WAIT, "id"),
    CALL("warpgroup_wait", CALL_WGMMA_WAIT, "num_mma"),
    CALL("warpgroup_arrive", CALL_WGMMA_FENCE, ""),
    CALL("warpgroup_commit_batch", CALL_WGMMA_COMMIT, ""),
    ROW("deallocate_tmem", ROLE_TILE, build_tmem_free, "tmem"),
    CALL("tcgen05_mma_arrive", CALL_TMEM_COMMIT, "mbar arrive_2cta?"),
    CALL("tcgen05_before_thread_sync", CALL_TMEM_FENCE, ""),
    {"tcgen05_after_thread_sync", ROLE_DEVICE, build_call, "", CALL_TMEM_FENCE, true},
    ROW("tcgen05_cp_warpx4", ROLE_TILE, build_scales_copy, "smem_src tmem_dst tmem_col_offset? use_2cta?"),
    ROW("tcgen05_sf_warp_transpose", ROLE_TILE, build_scales_shuffle, "smem_src"),
    ROW("mma_sync", ROLE_TILE, build_mma, "A B C"),
    ROW("ptx_mma", ROLE_TILE, build_spelled_mma,
        "dtype shape A_layout B_layout A_dtype B_dtype C_dtype multiplicand_a a_index multiplicand_b b_index "
        "accumulator c_index saturate?"),
    ROW("dp4a", ROLE_DEVICE, build_dot4, "A B C"),

    // ---- Reductions and scans ----
    REDUCE("reduce_sum", COMBINE_SUM, false),
    REDUCE("reduce_max", COMBINE_MAX, false),
    REDUCE("reduce_min", COMBINE_MIN, false),
    REDUCE("reduce_abssum", COMBINE_SUM, true),
    REDUCE("reduce_absmax", COMBINE_MAX, true),
    REDUCE("reduce_bitand", COMBINE_AND, false),
    REDUCE("reduce_bitor", COMBINE_OR, false),
    REDUCE("reduce_bitxor", COMBINE_XOR, false),
    ROW("reduce", ROLE_DEVICE, build_reduce, "buffer out reduce_type dim? clear? batch? nan_propagate? annotations?"),
    {"reduce_argmax", ROLE_TILE, build_extreme_place, "buffer out dim? nan_propagate? values?", COMBINE_MAX, 0},
    {"reduce_argmin", ROLE_TILE, build_extreme_place, "buffer out dim? nan_propagate? values?", COMBINE_MIN, 0},
    ROW("topk", ROLE_TILE, build_topk, "buffer values indices? dim? largest?"),
    ROW("sort", ROLE_TILE, build_sort, "buffer dim? descending? indices?"),
    ROW("scan", ROLE_TILE, build_general_scan, "buffers function dim? reverse?"),
    {"cumsum", ROLE_TILE, build_scan, SCAN, COMBINE_SUM, 0},
    {"cummax", ROLE_TILE, build_scan, SCAN, COMBINE_MAX, 0},
    ROW("alloc_reducer", ROLE_DEVICE, build_reducer, "shape dtype op? replication?"),
    ROW("reducer_init", ROLE_TILE, build_reducer_init, "reducer init?"),
    ROW("reducer_update", ROLE_DEVICE, build_reducer_update, "target value"),
    ROW("finalize_reducer", ROLE_TILE, build_reducer_finish, "reducer dst? batch? annotations? clear?"),
    {"any_of", ROLE_DEVICE, build_tile_test, "buffer", COMBINE_OR, 0},
    {"all_of", ROLE_DEVICE, build_tile_test, "buffer", COMBINE_AND, 0},

    // ---- Scalars ----
    ROW("if_then_else", ROLE_PURE, build_select, "condition|cond true_value|t false_value|f"),
    ROW("Select", ROLE_PURE, build_select, "condition true_value false_value"),
    ROW("cast", ROLE_PURE, build_cast, "value dtype round? sat?"),
    ROW("Cast", ROLE_PURE, build_cast, "dtype value"),
    ROW("IntImm", ROLE_PURE, build_cast, "dtype value"),
    ROW("FloatImm", ROLE_PURE, build_cast, "dtype value"),
    ROW("reinterpret", ROLE_PURE, build_reinterpret, "value dtype"),
    {"infinity", ROLE_PURE, build_limit, "dtype", LIMIT_INFINITY, 0},
    {"max_value", ROLE_PURE, build_limit, "dtype", LIMIT_GREATEST, 0},
    {"min_value", ROLE_PURE, build_limit, "dtype", LIMIT_LEAST, 0},
    {"max", ROLE_PURE, build_extreme, "*values", EXPR_MAX, 0},
    {"min", ROLE_PURE, build_extreme, "*values", EXPR_MIN, 0},
    {"Max", ROLE_PURE, build_extreme, "*values", EXPR_MAX, 0},
    {"Min", ROLE_PURE, build_extreme, "*values", EXPR_MIN, 0},
    ROW("clamp", ROLE_PURE, build_clamp, "dst min_val max_val"),
    ROW("cdiv", ROLE_PURE, build_ceiling, "a b"),
    {"align_up", ROLE_PURE, build_ceiling, "a|x b|y", true, 0},
    {"truncdiv", ROLE_PURE, build_truncated, "a b", EXPR_TRUNCDIV, 0},
    {"truncmod", ROLE_PURE, build_truncated, "a b", EXPR_TRUNCMOD, 0},
    {"Div", ROLE_PURE, build_quotient, "a b", EXPR_TRUNCDIV, 0},
    {"Mod", ROLE_PURE, build_truncated, "a b", EXPR_TRUNCMOD, 0},
    OPERATOR("floordiv", TILECC_FLOOR_DIVIDE),
    OPERATOR("floormod", TILECC_MODULO),
    OPERATOR("pow", TILECC_POWER),
    OPERATOR("shift_left", TILECC_SHIFT_LEFT),
    OPERATOR("shift_right", TILECC_SHIFT_RIGHT),
    OPERATOR("bitwise_and", TILECC_BIT_AND),
    OPERATOR("bitwise_or", TILECC_BIT_OR),
    OPERATOR("bitwise_xor", TILECC_BIT_XOR),
    OPERATOR("Add", TILECC_ADD),
    OPERATOR("Sub", TILECC_SUBTRACT),
    OPERATOR("Mul", TILECC_MULTIPLY),
    OPERATOR("FloorDiv", TILECC_FLOOR_DIVIDE),
    OPERATOR("FloorMod", TILECC_MODULO),
    OPERATOR("EQ", TILECC_EQUAL),
    OPERATOR("NE", TILECC_NOT_EQUAL),
    OPERATOR("LT", TILECC_LESS),
    OPERATOR("LE", TILECC_LESS_EQUAL),
    OPERATOR("GT", TILECC_GREATER),
    OPERATOR("GE", TILECC_GREATER_EQUAL),
    OPERATOR("And", TILECC_AND),
    OPERATOR("Or", TILECC_OR),
    {"Not", ROLE_PURE, build_unary, "x", TILECC_NOT, 0},
    {"bitwise_not", ROLE_PURE, build_unary, "x", TILECC_INVERT, 0},
    ROW("index_to_coordinates", ROLE_PURE, build_coordinates, "index shape"),
    ROW("__ldg", ROLE_PURE, build_read_only, "load|load_or_buf index?"),
    ROW("likely", ROLE_PURE, build_identity, "value"),
    ROW("meta_var", ROLE_PURE, build_identity, "value"),

    // ---- Pairs ----
    {"add2", ROLE_PURE, build_pairwise, "x y", 0, 0},
    {"sub2", ROLE_PURE, build_pairwise, "x y", 1, 0},
    {"mul2", ROLE_PURE, build_pairwise, "x y", 2, 0},
    {"fma2", ROLE_PURE, build_pairwise, "x y z", 3, 0},
    {"max2", ROLE_PURE, build_pairwise, "x y", 4, 0},
    {"min2", ROLE_PURE, build_pairwise, "x y", 5, 0},
    {"abs2", ROLE_PURE, build_pairwise, "x", 6, 0},
    ROW("extract_lane", ROLE_PURE, build_lane, "vector lane"),
    ROW("pack", ROLE_PURE, build_pack, "low high"),
    ROW("extract", ROLE_PURE, build_extract, "value field dtype"),

    // ---- Mathematics ----
    MATH("exp2", MATH_EXP2, "x"),
    MATH("exp", MATH_EXP, "x"),
    MATH("exp10", MATH_EXP10, "x"),
    MATH("expm1", MATH_EXPM1, "x"),
    MATH("log", MATH_LOG, "x"),
    MATH("log2", MATH_LOG2, "x"),
    MATH("log10", MATH_LOG10, "x"),
    MATH("log1p", MATH_LOG1P, "x"),
    MATH("sqrt", MATH_SQRT, "x"),
    MATH("rsqrt", MATH_RSQRT, "x"),
    MATH("abs", MATH_ABS, "x"),
    MATH("fabs", MATH_ABS, "x"),
    MATH("floor", MATH_FLOOR, "x"),
    MATH("ceil", MATH_CEIL, "x"),
    MATH("trunc", MATH_TRUNC, "x"),
    MATH("nearbyint", MATH_RINT, "x"),
    ROW("round", ROLE_PURE, build_round, "x rounding_mode?"),
    MATH("sin", MATH_SIN, "x"),
    MATH("cos", MATH_COS, "x"),
    MATH("tan", MATH_TAN, "x"),
    MATH("asin", MATH_ASIN, "x"),
    MATH("acos", MATH_ACOS, "x"),
    MATH("atan", MATH_ATAN, "x"),
    MATH("atan2", MATH_ATAN2, "x1 x2"),
    MATH("sinh", MATH_SINH, "x"),
    MATH("cosh", MATH_COSH, "x"),
    MATH("tanh", MATH_TANH, "x"),
    {"asinh", ROLE_PURE, build_derived, "x", DERIVED_ASINH, 0},
    {"acosh", ROLE_PURE, build_derived, "x", DERIVED_ACOSH, 0},
    {"atanh", ROLE_PURE, build_derived, "x", DERIVED_ATANH, 0},
    {"hypot", ROLE_PURE, build_derived, "x1 x2", DERIVED_HYPOT, 0},
    MATH("sigmoid", MATH_SIGMOID, "x"),
    MATH("erf", MATH_ERF, "x"),
    MATH("fmod", MATH_FMOD, "x y"),
    MATH("copysign", MATH_COPYSIGN, "x1 x2"),
    MATH("fma", MATH_FMA, "x y z"),
    MATH("max_nan", MATH_MAX_NAN, "x y"),
    MATH("min_nan", MATH_MIN_NAN, "x y"),
    MATH("isnan", MATH_ISNAN, "x"),
    MATH("isinf", MATH_ISINF, "x"),
    MATH("isfinite", MATH_ISFINITE, "x"),
    MATH("popcount", MATH_POPCOUNT, "x"),
    MATH("clz", MATH_CLZ, "x"),
    MATH("ffs", MATH_FFS, "x"),
    MATH("__ffs", MATH_FFS, "x|value"),
    MATH("brev", MATH_BREV, "x"),
    MATH("mulhi", MATH_MULHI, "x y"),
    FAST("__exp", MATH_EXP),
    FAST("__exp2", MATH_EXP2),
    FAST("__exp10", MATH_EXP10),
    FAST("__log", MATH_LOG),
    FAST("__log2", MATH_LOG2),
    FAST("__log10", MATH_LOG10),
    FAST("__sin", MATH_SIN),
    FAST("__cos", MATH_COS),
    FAST("__tan", MATH_TAN),
    FAST("fast_rcp", MATH_RECIPROCAL),
    IEEE("ieee_add", MATH_ADD, "x y"),
    IEEE("ieee_sub", MATH_SUB, "x y"),
    IEEE("ieee_mul", MATH_MUL, "x y"),
    {"fmul", ROLE_PURE, build_math, "x y", MATH_MUL, ROUND_NEAREST},
    IEEE("ieee_fdiv", MATH_DIV, "x y"),
    IEEE("ieee_fmaf", MATH_FMA, "x y z"),
    IEEE("ieee_frcp", MATH_RECIPROCAL, "x"),
    IEEE("ieee_fsqrt", MATH_SQRT, "x"),
    {"ieee_frsqrt", ROLE_PURE, build_math, "x", MATH_RSQRT, ROUND_NEAREST},

    // ---- Synchronisation ----
    ROW("sync_threads", ROLE_DEVICE, build_sync_threads, "barrier_id? arrive_count?"),
    ROW("tvm_storage_sync", ROLE_DEVICE, build_storage_sync, "storage_scope"),
    CALL("named_barrier_arrive", CALL_NAMED_ARRIVE, "barrier_id thread_count"),
    CALL("sync_warp", CALL_SYNC_WARP, "mask?"),
    CALL("sync_grid", CALL_SYNC_GRID, ""),
    CALL("sync_global", CALL_SYNC_GRID, ""),
    CALL("cluster_sync", CALL_SYNC_CLUSTER, ""),
    CALL("cluster_arrive", CALL_CLUSTER_ARRIVE, ""),
    {"cluster_arrive_relaxed", ROLE_DEVICE, build_call, "", CALL_CLUSTER_ARRIVE, true},
    CALL("cluster_wait", CALL_CLUSTER_WAIT, ""),
    CALL("barrier_arrive", CALL_ARRIVE, "mbarrier"),
    CALL("mbarrier_arrive", CALL_ARRIVE, "mbarrier cta_id?"),
    CALL("ptx_arrive_cluster_barrier", CALL_ARRIVE, "mbarrier cta_id"),
    CALL("mbarrier_expect_tx", CALL_EXPECT, "mbarrier tx"),
    CALL("mbarrier_arrive_expect_tx", CALL_ARRIVE_EXPECT, "mbarrier tx"),
    CALL("barrier_wait", CALL_WAIT, "mbarrier parity"),
    CALL("mbarrier_wait_parity", CALL_WAIT, "mbarrier parity"),
    CALL("ptx_commit_group", CALL_ASYNC_COMMIT, ""),
    CALL("ptx_wait_group", CALL_ASYNC_WAIT, "num"),
    CALL("cp_async_barrier_noinc", CALL_ASYNC_ARRIVE, "barrier"),
    CALL("tma_store_arrive", CALL_STORE_COMMIT, ""),
    ROW("tma_store_wait", ROLE_DEVICE, build_store_wait, "count? read?"),
    CALL("fence_proxy_async", CALL_PROXY_FENCE, ""),
    ROW("set_max_nreg", ROLE_DEVICE, build_registers, "reg_count is_inc"),
    {"inc_max_nreg", ROLE_DEVICE, build_registers, "reg_count", true, 0},
    {"dec_max_nreg", ROLE_DEVICE, build_registers, "reg_count", false, 0},
    CALL("pdl_trigger", CALL_LAUNCH_NEXT, ""),
    CALL("pdl_sync", CALL_WAIT_PREVIOUS, ""),
    CALL("clc_try_cancel", CALL_CANCEL, "result mbarrier"),
    {"clc_try_cancel_multicast", ROLE_DEVICE, build_call, "result mbarrier", CALL_CANCEL, true},
    {"clc_is_canceled", ROLE_DEVICE, build_cancelled, "result", 0, 0},
    {"clc_get_first_ctaid_x", ROLE_DEVICE, build_cancelled, "result", 1, 0},
    {"clc_get_first_ctaid_y", ROLE_DEVICE, build_cancelled, "result", 2, 0},
    {"clc_get_first_ctaid_z", ROLE_DEVICE, build_cancelled, "result", 3, 0},

    // ---- Across a warp or a block ----
    {"shfl_sync", ROLE_DEVICE, build_shuffle, "value srcLane|delta width? mask?", CALL_SHUFFLE, true},
    {"shfl_xor", ROLE_DEVICE, build_shuffle, "value delta|offset width? mask?", CALL_SHUFFLE_XOR, 0},
    {"shfl_up", ROLE_DEVICE, build_shuffle, "value delta|offset width? mask?", CALL_SHUFFLE_UP, 0},
    {"shfl_down", ROLE_DEVICE, build_shuffle, "value delta|offset width? mask?", CALL_SHUFFLE_DOWN, 0},
    {"tvm_warp_shuffle", ROLE_DEVICE, build_shuffle, "mask value delta|offset width warp_size", CALL_SHUFFLE, 0},
    {"tvm_warp_shuffle_up", ROLE_DEVICE, build_shuffle, "mask value delta|offset width warp_size", CALL_SHUFFLE_UP, 0},
    {"tvm_warp_shuffle_down", ROLE_DEVICE, build_shuffle, "mask value delta|offset width warp_size", CALL_SHUFFLE_DOWN,
     0},
    {"tvm_warp_shuffle_xor", ROLE_DEVICE, build_shuffle, "mask value delta|offset width warp_size", CALL_SHUFFLE_XOR,
     0},
    {"warp_reduce_sum", ROLE_DEVICE, build_warp_reduce, "value", COMBINE_SUM, 0},
    {"warp_reduce_max", ROLE_DEVICE, build_warp_reduce, "value", COMBINE_MAX, 0},
    {"warp_reduce_min", ROLE_DEVICE, build_warp_reduce, "value", COMBINE_MIN, 0},
    {"warp_reduce_bitand", ROLE_DEVICE, build_warp_reduce, "value", COMBINE_AND, 0},
    {"warp_reduce_bitor", ROLE_DEVICE, build_warp_reduce, "value", COMBINE_OR, 0},
    {"any_sync", ROLE_DEVICE, build_vote, "predicate mask?", CALL_VOTE_ANY, TYPE_I32},
    {"all_sync", ROLE_DEVICE, build_vote, "predicate mask?", CALL_VOTE_ALL, TYPE_I32},
    {"ballot_sync", ROLE_DEVICE, build_vote, "predicate mask?", CALL_BALLOT, TYPE_U64},
    {"ballot", ROLE_DEVICE, build_vote, "predicate", CALL_BALLOT, TYPE_U64},
    {"activemask", ROLE_DEVICE, build_vote, "", CALL_ACTIVE_MASK, TYPE_U64},
    {"tvm_warp_activemask", ROLE_DEVICE, build_vote, "", CALL_ACTIVE_MASK, TYPE_U32},
    {"match_any_sync", ROLE_DEVICE, build_match, "value mask?", CALL_MATCH_ANY, 0},
    {"match_all_sync", ROLE_DEVICE, build_match, "value mask?", CALL_MATCH_ALL, 0},
    {"syncthreads_count", ROLE_TILE, build_block_vote, "predicate", COMBINE_SUM, 0},
    {"syncthreads_and", ROLE_TILE, build_block_vote, "predicate", COMBINE_AND, 0},
    {"syncthreads_or", ROLE_TILE, build_block_vote, "predicate", COMBINE_OR, 0},
    ROW("comm_reducer", ROLE_DEVICE, build_combiner, "combiner identity"),
    ROW("tvm_thread_allreduce", ROLE_TILE, build_allreduce, "count value condition result index dtype?"),

    // ---- Atomics ----
    {"atomic_add", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_SUM, 0},
    {"atomic_max", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_MAX, 0},
    {"atomic_min", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_MIN, 0},
    {"atomic_and", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_AND, 0},
    {"atomic_or", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_OR, 0},
    {"atomic_xor", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_XOR, 0},
    {"atomic_exch", ROLE_DEVICE, build_atomic, ATOMIC, COMBINE_NONE, 0},
    {"atomic_addx2", ROLE_DEVICE, build_atomic_vector, "dst value return_prev?", 2, 0},
    {"atomic_addx4", ROLE_DEVICE, build_atomic_vector, "dst value return_prev?", 4, 0},
    ROW("atomic_load", ROLE_DEVICE, build_atomic_load, "src memory_order?"),
    ROW("atomic_store", ROLE_DEVICE, build_atomic_store, "dst src memory_order?"),

    // ---- Random numbers, debugging and C++ ----
    ROW("rng_init", ROLE_DEVICE, build_random_init, "seed seq? off? generator?"),
    ROW("rng_rand", ROLE_DEVICE, build_random_bits, ""),
    ROW("rng_rand_float", ROLE_DEVICE, build_random_real, "bit? dist?"),
    ROW("print", ROLE_DEVICE, build_print, "obj? msg? warp_group_id? warp_id?"),
    {"print_format", ROLE_DEVICE, build_formatted, "text *values", CALL_PRINT, 0},
    {"fail_format", ROLE_DEVICE, build_formatted, "text *values", CALL_FAIL, 0},
    ROW("device_assert", ROLE_HOST, build_assert, "condition msg? no_stack_info?"),
    ROW("assume", ROLE_HOST, build_assume, "cond"),
    ROW("call_extern", ROLE_DEVICE, build_extern, "*arguments dtype?"),
    ROW("call_pure_extern", ROLE_DEVICE, build_extern, "*arguments dtype?"),
    ROW("import_source", ROLE_HOST, build_source, "source?"),

    // ---- Hints to TileLang's own passes, which change no result ----
    IGNORED("evaluate"),
    IGNORED("func_attr"),
    IGNORED("annotate_l2_hit_ratio"),
    IGNORED("annotate_restrict_buffers"),
    IGNORED("annotate_producer_reg_dealloc"),
    IGNORED("annotate_consumer_reg_alloc"),
    IGNORED("annotate_ws_schedule"),
    IGNORED("annotate_ws_pipeline_depth"),
    IGNORED("no_set_max_nreg"),
    IGNORED("disable_warp_group_reg_alloc"),
    IGNORED("warpgroup_fence_operand"),
    ROW("attr", ROLE_FRAME, build_transparent, "node? attr_key? value?"),
    ROW("ws_op", ROLE_FRAME, build_transparent, "op_id"),
    CONSTANT("WSID"),
    OPAQUE("WSRole"),
    OPAQUE("WSPipeline"),
    OPAQUE("WSOpRef"),
    OPAQUE("WSScope"),
    CONSTANT("WSScope.ROOT"),
    OPAQUE("WSSchedule"),
    OPAQUE("WSSync.producer_acquire"),
    OPAQUE("WSSync.producer_commit"),
    OPAQUE("WSSync.consumer_wait"),
    OPAQUE("WSSync.consumer_release"),
};

const char *tilecc_name(int index, tilecc_name_kind *kind) {
    if (index < 0 || index >= COUNT_OF(ROWS)) return NULL;
    Role role = ROWS[index].role;
    *kind = role == ROLE_DTYPE      ? TILECC_NAME_DTYPE
            : role == ROLE_CONSTANT ? TILECC_NAME_CONSTANT
            : role == ROLE_PURE     ? TILECC_NAME_PURE
                                    : TILECC_NAME_STATEMENT;
    return ROWS[index].name;
}

static Value *value_of_row(Builder *b, const Row *row) {
    if (row->role == ROLE_CONSTANT) return value_string(b, row->name);
    if (row->role != ROLE_DTYPE) return value_operation(b, row, NULL);
    Value *value = value_dtype(b, (DType)row->variant);
    value->is_pointer = row->variant == TYPE_I64 && row->detail;
    if (!value->is_pointer) value->half = (DType)row->detail;
    return value;
}

Value *name_lookup(Builder *b, const char *name) {
    size_t length = strlen(name);
    for (const Row *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++) {
        if (row->name[0] != name[0] || strncmp(row->name, name, length)) continue;
        if (!row->name[length]) return value_of_row(b, row);
        if (row->name[length] != '.') continue;
        Value *space = value_new(b, TILECC_OBJECT);
        space->prefix = format_string(&b->context, "%s.", name);
        return space;
    }
    Value *vector = vector_dtype(b, name);
    if (vector) return vector;
    Speller speller = {.word = name};
    for (int i = 0; i < COUNT_OF(ROWS); i++) speller_offer(&speller, ROWS[i].name, strlen(ROWS[i].name));
    builder_refuse(b, "tilecc has no T.%s%s", name, speller_advice(b, &speller));
}
