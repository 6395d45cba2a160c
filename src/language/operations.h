// The handlers that the table of names points to, by the file that defines them.
#ifndef TILECC_LANGUAGE_OPERATIONS_H
#define TILECC_LANGUAGE_OPERATIONS_H

#include "language/builder.h"

// scope.c
Handler build_if, build_arm, build_while, build_jump, build_transparent;

// signature.c
Handler build_symbols, build_tensor_type, build_output, build_workspace, build_tensor_at, build_options;

// kernel.c
enum { OF_THREAD, OF_BLOCK, OF_CLUSTER };                 // variants of the next two
enum { ASK_INDEX, ASK_INDICES, ASK_EXTENT, ASK_EXTENTS }; // their details
Handler build_kernel, build_launch_query, build_thread_binding, build_worker_index, build_cluster_shape,
    build_cluster_rank, build_elect, build_warpgroups, build_block_order, build_min_blocks;

// loop.c, parallel.c, scheduler.c
Handler build_loop, build_grid, build_persistent, build_parallel, build_scheduler;

// allocate.c
Handler build_tile, build_any_buffer, build_variable, build_barriers, build_numbered_barriers, build_numbered_barrier,
    build_view, build_fill, build_safe_values, build_constants, build_address;

// copy.c
Handler build_copy, build_im2col, build_four_rows, build_four_rows_bytes, build_transpose, build_async_vector;

// gemm.c
Handler build_gemm, build_policy, build_tmem_free, build_scales_copy, build_scales_shuffle;

// mma.c
Handler build_mma, build_spelled_mma;

// reduce.c
Handler build_reduce, build_scan, build_reducer, build_reducer_init, build_reducer_update, build_reducer_finish,
    build_tile_test;

// assembly.c, rounding.c
Handler build_assembly, build_prefetch, build_load_matrices, build_tensor_map, build_next_float;

// order.c, scan.c
Handler build_extreme_place, build_topk, build_sort, build_general_scan;

// scalar.c
enum { LIMIT_LEAST, LIMIT_GREATEST, LIMIT_INFINITY };
Handler build_operator, build_unary, build_math, build_nth_bit, build_round, build_extreme, build_clamp, build_ceiling,
    build_truncated, build_quotient, build_select, build_cast, build_convert, build_reinterpret, build_limit,
    build_dtype, build_coordinates, build_dot4, build_identity, build_read_only, build_nothing, build_opaque;

// derived.c
enum { DERIVED_ASINH, DERIVED_ACOSH, DERIVED_ATANH, DERIVED_HYPOT };
Handler build_derived;

// pair.c, vector.c, allreduce.c
Handler build_pairwise, build_lane, build_pack, build_extract;
Handler build_vector_load, build_vector_store, build_broadcast, build_ramp;
Handler build_combiner, build_allreduce;

// sync.c, warp.c, atomic.c
Handler build_call, build_sync_threads, build_storage_sync, build_registers, build_store_wait, build_cancelled;
Handler build_shuffle, build_warp_reduce, build_vote, build_match, build_block_vote;
Handler build_atomic, build_atomic_vector, build_atomic_load, build_atomic_store, build_compare_and_swap;

// formula.c, mesh.c
Handler build_layout, build_fragment, build_swizzled, build_replicated, build_annotate_layout, build_layout_apply,
    build_layout_expand, build_layout_repeat, build_fragment_replicate;
Handler build_mesh, build_shard;

// random.c, debug.c, assume.c, extern.c
Handler build_random_init, build_random_bits, build_random_real;
Handler build_print, build_formatted, build_assert, build_assume;
Handler build_extern, build_source;

#endif
