// The parameters of the names in the table: what each takes, and what it means wherever the name's own meaning leaves
// that out.
#include "language/table.h"

static const char IGNORED_HINT[] = "a hint to TileLang's own passes, which is ignored";

static const struct {
    const char *names, *type, *meaning;
} KEYWORDS[] = {
    // ---- Those that need no more said ----
    {"A B C E SFA SFB SFA_tmem SFB_tmem img out reducer smem_src tmem tmem_dst shared_buf indices", "tile", NULL},
    {"buffer buffers dst src target base load vector result barrier mbarrier tensors dst_access_ptr src_access_ptr",
     "any", NULL},
    {"a b x y z x1 x2 low high min_val max_val true_value false_value condition cond predicate pred", "scalar", NULL},
    {"start stop step extent index wave_size num_m_tiles num_n_tiles num_workers nhw_step c_step offset", "scalar",
     NULL},
    {"delta srcLane parity tx cta_id dst_block barrier_id thread_count seed seq off lane number a_index b_index",
     "scalar", NULL},
    {"expected c_index addr ptr k_start tmem_col_offset swizzle_size group_size num_elems", "scalar", NULL},
    {"n num num_mma id count lanes field bit kernel stride dilation pad panel_size reg_count m_warp n_warp", "int",
     NULL},
    {"groups K_box thread_extent warp_size warps_per_group cluster_size replicate warp_group_id warp_id", "int", NULL},
    {"sf_a_granularity_k sf_b_granularity_k bytes", "int", NULL},
    {"enable is_inc read stateful column_major descending largest reverse arrive_2cta no_stack_info trans", "flag",
     NULL},
    {"name msg text source storage_scope reduce_type dist generator rounding_mode A_layout B_layout", "text", NULL},
    {"dtype ptype A_dtype B_dtype C_dtype", "dtype", NULL},
    {"forward_fn forward_thread_fn forward_index_fn function combiner", "function", NULL},
    {"value values shape sizes strides blocks extents domain dimensions counts arguments obj col rows init", "any",
     NULL},
    {"configs layout_map safe_value_map cta cluster thread order identity node attr_key op_id arrive_count", "any",
     NULL},
    {"multiplicand_a multiplicand_b accumulator access_type rw_mask data operands", "any", NULL},

    // ---- Kernels and loops ----
    {"pure", "flag",
     "it only computes its results from its operands, so loops around it may be pipelined and vectorised"},
    {"threads", "any", "the number of threads in a block, or up to three sizes"},
    {"cluster_dims", "any", "the number of blocks in a cluster, or up to three sizes"},
    {"prelude", "text", "C++ that defines functions for `call_extern`"},
    {"num_stages", "int", "how many copies of each loaded tile to ask for; `Persistent` ignores it"},
    {"coalesced_width", "int", "how many neighbouring elements each thread takes"},
    {"loop_layout", "layout", "a `Fragment` that says which thread runs each iteration"},
    {"annotations", "any", "a dict: an entry that is named after a keyword sets it, and the others are ignored"},

    // ---- Buffers and copies ----
    {"scope", "text", "the kind of memory, in TVM's words, such as `\"shared\"` or `\"local.fragment\"`"},
    {"duplication multicast", "text",
     "how tensor memory repeats the rows: `\"warpx4\"`, `\"warpx2_02_13\"` or `\"warpx2_01_23\"`"},
    {"disable_tma", "flag", "never use TMA for this copy"},
    {"prefer_instruction", "text", "`\"tma\"`, `\"cp_async\"` or `\"sync\"`; the report says if it cannot be met"},
    {"eviction_policy", "text", "for the L2 cache: `\"evict_normal\"`, `\"evict_first\"` or `\"evict_last\"`"},
    {"cluster_mask", "int", "a bit for each block of the cluster that receives the load"},
    {"remote_barrier", "any", "the mbarrier of the receiving block, which is told when the bytes have landed"},
    {"leader_scope_threads", "int", "one thread in each group of this many issues the copy"},
    {"is_smooth", "flag", "leave the rows unswizzled"},
    {"elem_offset", "int", "must be 0"},

    // ---- Products, reductions and atomics ----
    {"transpose_A", "flag", "`A` is stored as K x M"},
    {"transpose_B", "flag", "`B` is stored as N x K"},
    {"policy", "any", "a `GemmWarpPolicy`, which says how the result is split among the warps"},
    {"clear_accum", "scalar", "overwrite `C` instead of adding to it; it may be a run-time value"},
    {"mbar", "any", "the mbarrier that is told when a product in tensor memory is complete"},
    {"transpose_E", "flag", "`E` is stored with K first"},
    {"precision", "text", "for float32 operands: `\"tf32\"`, or `\"float32\"`, which takes three products"},
    {"sf_layout", "text", "`\"rowmajor\"`, or CUTLASS's order of words, `\"blockscaled_chunk_kmajor\"`"},
    {"use_2cta", "flag", "a pair of blocks shares the operation"},
    {"wg_wait", "int", "-1 starts the product without waiting for it"},
    {"saturate", "flag", "must be false"},
    {"dim", "int", "the dimension"},
    {"clear", "flag", "overwrite the result; if false, its old value counts once"},
    {"nan_propagate", "flag", "a NaN among the elements wins, instead of being ignored"},
    {"op", "text", "`\"sum\"`, `\"max\"`, `\"min\"`, `\"bitand\"`, `\"bitor\"` or `\"bitxor\"`"},
    {"memory_order", "text", "`\"relaxed\"`, `\"acquire\"`, `\"release\"`, `\"acq_rel\"` or `\"seq_cst\"`"},
    {"return_prev", "flag", "give the old value"},

    // ---- Scalars and warps ----
    {"round", "text", "`\"rn\"` to nearest, or `\"rs\"` for stochastic rounding of a float32"},
    {"rbits", "scalar", "the random bits for stochastic rounding, as a uint32"},
    {"sat", "flag", "must be true, unless stochastic rounding to 16 bits is to overflow to infinity"},
    {"mask", "scalar", "a bit for each lane that takes part; all of them by default"},
    {"width", "int", "the warp is cut into groups of this many lanes"},

    {"stage sync group explicit unroll_factor prefer_async replication k_pack batch use_tma k_major allow_pad", "any",
     IGNORED_HINT},
    {"continuity swizzle align offset_factor buffer_type", "any", IGNORED_HINT},
};

bool has_word(const char *words, const char *word) {
    for (size_t length; (length = strcspn(words, " ")); words += length + (words[length] == ' '))
        if (length == strlen(word) && !strncmp(words, word, length)) return true;
    return false;
}

const char *tilecc_describe_keyword(const char *keyword, const char **meaning) {
    for (int i = 0; i < COUNT_OF(KEYWORDS); i++)
        if (has_word(KEYWORDS[i].names, keyword)) {
            *meaning = KEYWORDS[i].meaning;
            return KEYWORDS[i].type;
        }
    return NULL;
}
