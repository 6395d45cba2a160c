// The one table of the names under `T.`, in four parts. Both front ends, help(), the stubs for editors and
// docs/language-names.md are made from it: run tools/describe_names.py after a change.
//
// Signatures are explained in builder.h, and their keywords in keywords.c.
#ifndef TILECC_LANGUAGE_TABLE_H
#define TILECC_LANGUAGE_TABLE_H

#include "language/operations.h"

// A row with no signature and the role of a statement is the heading of a section, and `meaning` its introduction.
typedef struct {
    Row row;
    const char *meaning; // in full sentences of Markdown
} Entry;

extern const Entry KERNEL_NAMES[], TILE_NAMES[], SCALAR_NAMES[], THREAD_NAMES[];

bool has_word(const char *words, const char *word); // which have spaces between

#define SAME NULL // as a meaning: that of the row above

// clang-format off
#define VARIANT(name, role, handler, signature, variant, detail, meaning) \
    {{name, role, handler, signature, variant, detail}, meaning}
// clang-format on
#define ROW(name, role, handler, signature, meaning) VARIANT(name, role, handler, signature, 0, 0, meaning)
#define SECTION(title, introduction) ROW(title, ROLE_HOST, NULL, NULL, introduction)
#define END SECTION(NULL, NULL)

#define DTYPE_OF(name, type, detail, meaning) VARIANT(name, ROLE_DTYPE, NULL, NULL, type, detail, meaning)
#define DTYPE(name, type, meaning) DTYPE_OF(name, type, 0, meaning)
#define CONSTANT(name, meaning) ROW(name, ROLE_CONSTANT, NULL, NULL, meaning)
#define MATH(name, function, signature, meaning)                                                                       \
    VARIANT(name, ROLE_PURE, build_math, signature, function, ROUND_DEFAULT, meaning)
#define FAST(name, function, meaning) VARIANT(name, ROLE_PURE, build_math, "x", function, ROUND_FAST, meaning)
#define IEEE(name, function, operands, meaning)                                                                        \
    VARIANT(name, ROLE_PURE, build_math, operands " rounding_mode='rn'", function, ROUND_NEAREST, meaning)
#define OPERATOR(name, op, meaning) VARIANT(name, ROLE_PURE, build_operator, "a|x|lhs b|y|rhs", op, 0, meaning)
#define CALL(name, callee, signature, meaning) VARIANT(name, ROLE_DEVICE, build_call, signature, callee, 0, meaning)
#define REDUCE(name, combine, absolute, meaning)                                                                       \
    VARIANT(name, ROLE_DEVICE, build_reduce, REDUCTION, combine, absolute, meaning)
#define LOAD(name, bits, space, meaning)                                                                               \
    VARIANT(name, ROLE_DEVICE, build_vector_load, "src pred? -> any", bits, space, meaning)
#define STORE(name, bits, space, meaning)                                                                              \
    VARIANT(name, ROLE_DEVICE, build_vector_store, "dst value pred?", bits, space, meaning)
#define IGNORED(name, meaning) ROW(name, ROLE_HOST, build_nothing, "*arguments **", meaning)
#define OPAQUE(name, meaning) ROW(name, ROLE_PURE, build_opaque, "*arguments **", meaning)

#define RANGE "start stop? step=1 annotations?"
#define TENSOR "shape dtype='float32' data? strides? elem_offset? scope? align? offset_factor? buffer_type?"
#define LAUNCH "*blocks threads=128 cluster_dims? prelude?"
#define COPY_HINTS "eviction_policy='evict_normal' coalesced_width? loop_layout|parallel_loop_layout? annotations?"
#define IM2COL "img col nhw_step c_step kernel stride dilation pad eviction_policy='evict_normal' annotations?"
#define PRODUCT "A B C transpose_A=False transpose_B=False policy? clear_accum=False"
#define SPARSE_PRODUCT                                                                                                 \
    "A|A_sparse E B C transpose_A=False transpose_E=False transpose_B=False policy? clear_accum=False"
#define SCALED_PRODUCT                                                                                                 \
    "A B C SFA SFB transpose_A=False transpose_B=False policy? clear_accum=False k_start sf_a_granularity_k "          \
    "sf_b_granularity_k sf_layout='rowmajor'"
#define REDUCTION "buffer out dim=-1 clear=True batch? nan_propagate=False annotations?"
#define SCAN "src dst? dim=0 reverse=False annotations?"
#define ATOMIC "dst value memory_order='relaxed' return_prev? use_tma? annotations?"

#endif
