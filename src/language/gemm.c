// Matrix products, and the operations on tensor memory that go with them.
#include "language/operations.h"
#include "target/mma.h"

#include <inttypes.h>

enum { SCALE_WORDS = 128 }; // that one copy into tensor memory moves

typedef struct {
    int64_t rows, columns;
} Matrix;

static Matrix read_operand(Builder *b, const Args *args, const char *name, bool transposed, Region *region) {
    *region = want_tile(b, arg(args, name), name);
    const Buffer *buffer = region->buffer;
    int rank = buffer->rank;
    bool is_matrix = rank >= 2 && !value_place(arg(args, name));
    for (int d = 0; d < rank; d++)
        is_matrix &= d < rank - 2 ? expr_is(region->extent[d], 1)
                                  : expr_is_const(region->extent[d]) && region->extent[d]->max > 0;
    if (!is_matrix)
        builder_refuse(b, "%s must be a matrix of constant size, but is %s of '%s'", name,
                       describe_extents(b, rank, region->extent), buffer->name);
    return (Matrix){region->extent[rank - 2 + transposed]->max, region->extent[rank - 1 - transposed]->max};
}

static void check_spaces(Builder *b, const Gemm *gemm) {
    const Buffer *operands[] = {gemm->a.buffer, gemm->b.buffer}, *sum = gemm->c.buffer;
    for (int i = 0; i < 2; i++) {
        Space space = operands[i]->space;
        if (space != SPACE_SHARED && space != SPACE_FRAGMENT && (space != SPACE_TMEM || i == 1))
            builder_refuse(b, "%c is %s; copy it into a shared buffer or a fragment first", "AB"[i],
                           describe_buffer(b, operands[i]));
    }
    bool takes_fragment = gemm->mode != GEMM_TCGEN05, takes_tmem = gemm->mode != GEMM_WGMMA;
    if (!(sum->space == SPACE_FRAGMENT && takes_fragment) && !(sum->space == SPACE_TMEM && takes_tmem))
        builder_refuse(b, "C must come from %s, but is %s", takes_fragment ? "T.alloc_fragment" : "T.alloc_tmem",
                       describe_buffer(b, sum));
}

// Operands may differ within a family that the tensor cores mix.
static DType family_of(DType type) {
    if (dtype_is_float(type) && dtype_bits(type) <= 8) return TYPE_E4M3;
    return type == TYPE_TF32                                 ? TYPE_F32
           : dtype_is_integer(type) && dtype_bits(type) <= 8 ? dtype_unsigned(dtype_bits(type))
                                                             : type;
}

static void check_types(Builder *b, const Gemm *gemm) {
    const Buffer *left = gemm->a.buffer, *right = gemm->b.buffer, *sum = gemm->c.buffer;
    if (family_of(left->type) != family_of(right->type))
        builder_refuse(b, "A and B must have the same dtype, but '%s' is %s and '%s' is %s", left->name,
                       dtype_name(left->type), right->name, dtype_name(right->type));
    if (dtype_is_float(left->type) != dtype_is_float(sum->type) || dtype_bits(sum->type) < 16)
        builder_refuse(b, "products of %s cannot be summed in '%s', which is %s", dtype_name(left->type), sum->name,
                       dtype_name(sum->type));
}

static const char *describe_operand(Builder *b, const Region *region, Matrix size, bool transposed) {
    return format_string(&b->context, "'%s'%s is %" PRId64 " x %" PRId64, region->buffer->name,
                         transposed ? ", transposed," : "", size.rows, size.columns);
}

static void require_on_chip(Builder *b, const char *name, const Buffer *buffer) {
    if (buffer->space != SPACE_SHARED && buffer->space != SPACE_FRAGMENT)
        builder_refuse(b, "%s is %s; copy it into a shared buffer or a fragment first", name,
                       describe_buffer(b, buffer));
}

// Makes `left` the dense matrix that A stands for.
static void read_metadata(Builder *b, const Args *args, Gemm *gemm, Matrix *left) {
    DType type = gemm->a.buffer->type;
    if (dtype_bits(type) < 8 || !mma_accumulator(type, gemm->b.buffer->type, TYPE_F32) ||
        dtype_bits(gemm->c.buffer->type) > 32)
        builder_refuse(b, "there is no sparse product of %s and %s into %s", dtype_name(type),
                       dtype_name(gemm->b.buffer->type), dtype_name(gemm->c.buffer->type));
    gemm->transpose_metadata = arg_flag(b, args, "transpose_E", false);
    Matrix given = read_operand(b, args, "E", gemm->transpose_metadata, &gemm->metadata);
    const Buffer *metadata = gemm->metadata.buffer;
    require_on_chip(b, "A", gemm->a.buffer);
    require_on_chip(b, "E", metadata);
    require_on_chip(b, "C", gemm->c.buffer);
    int bits = dtype_bits(metadata->type), per_column = dtype_bits(type) == 32 ? 4 : 2;
    if (!dtype_is_integer(metadata->type) || bits < 8 || bits > 32)
        builder_refuse(b, "E must hold integers of 8, 16 or 32 bits, but is %s", describe_buffer(b, metadata));
    if (given.rows != left->rows || given.columns * bits != left->columns * per_column ||
        left->columns * per_column % 16)
        builder_refuse(
            b, "E must have %d bits for each element of A, and a multiple of 16 in each row, but %s and %s of %s",
            per_column, describe_operand(b, &gemm->a, *left, gemm->transpose_a),
            describe_operand(b, &gemm->metadata, given, gemm->transpose_metadata), dtype_name(metadata->type));
    left->columns *= 2;
}

static void read_operands(Builder *b, const Args *args, Gemm *gemm) {
    Matrix left = read_operand(b, args, "A", gemm->transpose_a, &gemm->a);
    Matrix right = read_operand(b, args, "B", gemm->transpose_b, &gemm->b),
           sum = read_operand(b, args, "C", false, &gemm->c);
    check_spaces(b, gemm);
    if (arg(args, "E")) read_metadata(b, args, gemm, &left);
    if (left.columns != right.rows || left.rows != sum.rows || right.columns * (gemm->paired ? 2 : 1) != sum.columns)
        builder_refuse(b, "the shapes do not match as M x K, K x N%s and M x N: %s, %s and %s",
                       gemm->paired ? "/2" : "", describe_operand(b, &gemm->a, left, gemm->transpose_a),
                       describe_operand(b, &gemm->b, right, gemm->transpose_b),
                       describe_operand(b, &gemm->c, sum, false));
    check_types(b, gemm);
}

static Region want_in(Builder *b, const Args *args, const char *name, Space space) {
    Region region = want_tile(b, arg(args, name), name);
    if (region.buffer->space != space)
        builder_refuse(b, "%s must come from T.alloc_%s, but is %s", name, space == SPACE_TMEM ? "tmem" : "shared",
                       describe_buffer(b, region.buffer));
    return region;
}

// Beside an accumulator in registers, the factors are a matrix with a row for each of A's rows or B's columns.
static Region want_factors(Builder *b, const Args *args, const Gemm *gemm, bool is_b) {
    const char *name = arg(args, "SFA") ? (is_b ? "SFB" : "SFA") : is_b ? "SFB_tmem" : "SFA_tmem";
    if (gemm->c.buffer->space == SPACE_TMEM) return want_in(b, args, name, SPACE_TMEM);
    Region region;
    int64_t rows = read_operand(b, args, name, false, &region).rows,
            wanted = gemm->c.extent[gemm->c.buffer->rank - 2 + is_b]->max;
    DType type = region.buffer->type, operand = (is_b ? gemm->b : gemm->a).buffer->type;
    require_on_chip(b, name, region.buffer);
    if (!dtype_is_float(operand) || dtype_bits(operand) > 8 || operand == TYPE_E8M0 ||
        dtype_bits(gemm->c.buffer->type) > 32)
        builder_refuse(b, "it sums floats of up to 8 bits in up to 32, not %s in %s", dtype_name(operand),
                       dtype_name(gemm->c.buffer->type));
    if (type != TYPE_E4M3 && type != TYPE_E8M0 &&
        !(dtype_is_integer(type) && (dtype_bits(type) == 8 || dtype_bits(type) == 32)))
        builder_refuse(b, "%s must hold float8_e4m3fn, float8_e8m0fnu, bytes or 32-bit words, but is %s", name,
                       describe_buffer(b, region.buffer));
    if (rows != wanted || (gemm->scales_in_chunks && rows % 32))
        builder_refuse(b, "%s must have a row for each of the %" PRId64 " %s of C%s, but has %" PRId64, name, wanted,
                       is_b ? "columns" : "rows", gemm->scales_in_chunks ? ", in multiples of 32" : "", rows);
    return region;
}

static void read_scales(Builder *b, const Args *args, Gemm *gemm) {
    gemm->scales_in_chunks = arg_choice(b, args, "sf_layout", "rowmajor blockscaled_chunk_kmajor", 0);
    gemm->scale_a = want_factors(b, args, gemm, false);
    gemm->scale_b = want_factors(b, args, gemm, true);
    gemm->k_start = arg_index(b, args, "k_start", 0);
    gemm->granularity_a = (int)arg_int(b, args, "sf_a_granularity_k", 1, 1, INT32_MAX);
    gemm->granularity_b = (int)arg_int(b, args, "sf_b_granularity_k", 1, 1, INT32_MAX);
}

Value *build_policy(Builder *b, const Args *args) {
    bool rows = arg_int(b, args, "m_warp", 1, 1, MAX_THREADS) > 1,
         columns = arg_int(b, args, "n_warp", 1, 1, MAX_THREADS) > 1;
    return name_lookup(b, rows == columns ? "GemmWarpPolicy.Square"
                          : rows          ? "GemmWarpPolicy.FullRow"
                                          : "GemmWarpPolicy.FullCol");
}

static WarpPolicy read_policy(Builder *b, const Args *args) {
    const Value *policy = arg(args, "policy");
    if (policy && policy->kind == TILECC_INT) return (WarpPolicy)want_int(b, policy, "policy", 0, POLICY_FULL_COLUMN);
    return (WarpPolicy)arg_choice(b, args, "policy",
                                  "GemmWarpPolicy.Square GemmWarpPolicy.FullRow GemmWarpPolicy.FullCol", POLICY_SQUARE);
}

Value *build_gemm(Builder *b, const Args *args) {
    Gemm gemm = {
        .mode = (GemmMode)args->row->variant, .policy = read_policy(b, args), .clear = expr_bool(&b->ir, false)};
    gemm.transpose_a = arg_flag(b, args, "transpose_A", false);
    gemm.transpose_b = arg_flag(b, args, "transpose_B", false);
    gemm.paired = arg_flag(b, args, "use_2cta", false);
    read_operands(b, args, &gemm);
    if (arg(args, "SFA_tmem") || arg(args, "SFA")) read_scales(b, args, &gemm);
    gemm.keeps_float32 =
        arg_choice(b, args, "precision", "tf32|tfloat32 float32", 0) && family_of(gemm.a.buffer->type) == TYPE_F32;
    if (gemm.keeps_float32 && gemm.a.buffer->space == SPACE_TMEM)
        builder_refuse(b, "with precision=\"float32\", A must be a shared buffer or a fragment");
    if (arg(args, "clear_accum"))
        gemm.clear = capture_expr(b, want_condition(b, arg(args, "clear_accum"), "clear_accum"), "clear");
    if (arg(args, "mbar")) gemm.barrier = want_barrier(b, arg(args, "mbar"), "mbar");
    // The old way to leave a product in flight. Waiting for one that was allowed to go on is always safe.
    if (gemm.mode == GEMM_PLAIN && gemm.c.buffer->space == SPACE_TMEM && !gemm.keeps_float32 &&
        arg_int(b, args, "wg_wait", 0, -1, INT32_MAX) < 0)
        gemm.mode = GEMM_TCGEN05;
    scope_add(b, STMT_GEMM)->gemm = gemm;
    return NULL;
}

// ---- Tensor memory ----

Value *build_tmem_free(Builder *b, const Args *args) {
    want_buffer(b, arg(args, "tmem"), "tmem");
    Region region = want_in(b, args, "tmem", SPACE_TMEM);
    Expr *place = expr_address(&b->ir, region.buffer, region.origin);
    scope_call(b, CALL_TMEM_FREE, 1, &place);
    return NULL;
}

// Gives the address of the scale factors in shared memory, and their number of 32-bit words.
static Expr *want_scales(Builder *b, const Args *args, Expr **words) {
    Region region = want_in(b, args, "smem_src", SPACE_SHARED);
    Expr *bits = expr_int(&b->ir, dtype_bits(region.buffer->type));
    for (int d = 0; d < region.buffer->rank; d++) bits = ix_mul(&b->ir, bits, region.extent[d]);
    *words = ix_div(&b->ir, bits, 32);
    if (!expr_is_const(bits) || !bits->max || bits->max % (32 * SCALE_WORDS))
        builder_refuse(b, "smem_src must hold a multiple of %d 32-bit words, not %s", SCALE_WORDS,
                       describe_extents(b, 1, words));
    return expr_address(&b->ir, region.buffer, region.origin);
}

Value *build_scales_copy(Builder *b, const Args *args) {
    Expr *words, *source = want_scales(b, args, &words);
    Region region = want_in(b, args, "tmem_dst", SPACE_TMEM);
    Expr *offset =
        ix_times(&b->ir, arg_index(b, args, "tmem_col_offset", 0), max64(32 / dtype_bits(region.buffer->type), 1));
    Expr *target = place_offset(b, expr_address(&b->ir, region.buffer, region.origin), offset);
    scope_call(b, CALL_SCALES_COPY, 4,
               (Expr *[]){source, target, words, expr_bool(&b->ir, arg_flag(b, args, "use_2cta", false))});
    return NULL;
}

Value *build_scales_shuffle(Builder *b, const Args *args) {
    Expr *words, *source = want_scales(b, args, &words);
    scope_call(b, CALL_SCALES_SHUFFLE, 2, (Expr *[]){source, words});
    return NULL;
}
