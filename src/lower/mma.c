// mma.sync and wgmma.
#include "target/mma.h"
#include "ir/linear.h"
#include "lower/lowering.h"

#include <string.h>

enum { NARROW_COLUMNS = 32 };

static const char *operand_name(DType type) {
    return mma_type_name(type == TYPE_F32 ? TYPE_TF32 : type);
}

// `count` of a fragment's 32-bit registers, from `first` on.
static Expr **words_from(Lowering *lowering, Buffer *fragment, Expr *first, int count, bool are_written) {
    Buffer *array = registers_of(lowering, fragment, dtype_bits(fragment->type) == 32 ? fragment->type : TYPE_U32);
    Expr **words = NEW_ARRAY(lowering->context, Expr *, count);
    for (int i = 0; i < count; i++)
        words[i] = (are_written ? register_address : register_value)(lowering, array, ix_plus(lowering->ir, first, i));
    return words;
}

static Expr **words_of(Lowering *lowering, Buffer *fragment, int first, int count, bool are_written) {
    return words_from(lowering, fragment, expr_int(lowering->ir, first), count, are_written);
}

static void append(Lowering *lowering, Instruction *instruction, const char *text, Expr *operand) {
    instruction->text = format_string(lowering->context, "%s%s", instruction->text, text);
    vec_push(lowering->context, &instruction->operands, (Operand){OPERAND_REGISTER, operand});
}

// Where the tensor cores have no mma.sync for fp8, ptxas decodes each half of an operand's word to float16. If it finds
// the word to be constant, ptxas 13.0 takes the upper half for zero. An xor with a zero that it cannot know hides that.
static Expr **factor_words(Lowering *lowering, Buffer *fragment, Expr *first, int count) {
    Ir *ir = lowering->ir;
    Expr **words = words_from(lowering, fragment, first, count, false);
    bool is_fp8 = dtype_is_float(fragment->type) && dtype_bits(fragment->type) == 8;
    if (!is_fp8 || !(lowering->target->has_wgmma || lowering->target->has_tmem)) return words;
    Expr *size = expr_reinterpret(ir, TYPE_I32, opaque_size(ir));
    Expr *zero = expr_reinterpret(ir, TYPE_U32, expr_binary(ir, EXPR_SHR, size, expr_int(ir, 31)));
    for (int i = 0; i < count; i++) words[i] = expr_binary(ir, EXPR_XOR, words[i], zero);
    return words;
}

// `firsts` has the first register of each of A, B and C. `kind` is the modifiers for block scaling.
static Instruction *emit_mma_sync(Lowering *lowering, Buffer *const *operands, Expr *const *firsts, bool is_sparse,
                                  const char *kind) {
    Buffer *a = operands[0], *b = operands[1], *c = operands[2];
    int words = dtype_bits(c->type) / 8, b_words = is_sparse ? 4 : 2;
    const char *sum = mma_type_name(c->type), *scales = !*kind ? "" : strstr(kind, "4X") ? ".ue4m3" : ".ue8m0";
    return emit(lowering, "mma%s.sync.aligned.m16n8k%d.row.col%s.%s.%s.%s.%s%s %U, %R, %R, %R",
                is_sparse ? ".sp::ordered_metadata" : "", b_words * 128 / dtype_bits(a->type), kind, sum,
                operand_name(a->type), operand_name(b->type), sum, scales, words,
                words_from(lowering, c, firsts[2], words, true), 4, factor_words(lowering, a, firsts[0], 4), b_words,
                factor_words(lowering, b, firsts[1], b_words), words, words_from(lowering, c, firsts[2], words, false));
}

void lower_mma_step(Lowering *lowering, const Stmt *stmt) {
    Expr *const *places = stmt->call.args.items, *firsts[3];
    DType type = places[0]->buffer->type;
    if (dtype_is_float(type) && dtype_bits(type) == 8 && !lowering->target->has_fp8)
        fail(lowering->context, stmt->at, "%s has no matrix instruction for %s", lowering->target->name,
             dtype_name(type));
    for (int i = 0; i < COUNT_OF(firsts); i++)
        firsts[i] =
            ix_div(lowering->ir, lower_scalar(lowering, places[i]->args[0]), 32 / dtype_bits(places[i]->buffer->type));
    emit_mma_sync(lowering, (Buffer *[]){places[0]->buffer, places[1]->buffer, places[2]->buffer}, firsts, false, "");
}

static const char *scaling_kind(const Gemm *gemm) {
    if (!gemm->plan->scale_type) return "";
    if (gemm->plan->scale_type == TYPE_E4M3) return ".kind::mxf4nvf4.block_scale.scale_vec::4X";
    return gemm->a.buffer->type == TYPE_E2M1 ? ".kind::mxf4.block_scale.scale_vec::2X"
                                             : ".kind::mxf8f6f4.block_scale.scale_vec::1X";
}

static Expr *word_of(Lowering *lowering, const Region *fragment, int64_t number) {
    return *words_of(lowering, fragment->buffer, (int)number, 1, false);
}

static void lower_mma_sync(Lowering *lowering, const Gemm *gemm) {
    const GemmPlan *plan = gemm->plan;
    Ir *ir = lowering->ir;
    int64_t words = dtype_bits(gemm->c.buffer->type) / 8;
    for (int64_t row = 0; row < plan->tiles_m; row++)
        for (int64_t column = 0; column < plan->tiles_n; column++) {
            Expr *firsts[] = {expr_int(ir, 4 * row), expr_int(ir, (gemm->metadata.buffer ? 4 : 2) * column),
                              expr_int(ir, (row * plan->tiles_n + column) * words)};
            Instruction *mma = emit_mma_sync(lowering, (Buffer *[]){gemm->a.buffer, gemm->b.buffer, gemm->c.buffer},
                                             firsts, gemm->metadata.buffer, scaling_kind(gemm));
            if (gemm->metadata.buffer) append(lowering, mma, ", $, 0", word_of(lowering, &gemm->metadata, row));
            if (!plan->scale_type) continue;
            append(lowering, mma, ", $, {0, 0}", word_of(lowering, &gemm->scale_a, row));
            append(lowering, mma, ", $, {0, 0}", word_of(lowering, &gemm->scale_b, column));
        }
}

// `base` is the address of shared memory in a descriptor's units.
static Expr *descriptor_from(Lowering *lowering, Expr *base, Buffer *buffer, Expr *const *indices,
                             const MatrixView *view, uint32_t high_bits) {
    Ir *ir = lowering->ir;
    uint32_t mode = view->swizzle == 16 ? 0 : (uint32_t)(8 - floor_log2(view->swizzle));
    Expr *bytes = ix_plus(ir, byte_offset(lowering, buffer, unswizzled_offset(ir, buffer, indices)),
                          buffer_root(buffer)->plan->offset);
    Expr *start = ix_add(ir, base, ix_div(ir, bytes, 16));
    Expr *low = ix_plus(ir, start, view->leading_bytes / 16 << 16);
    return expr_pack(ir, low, expr_const(ir, TYPE_I32, (uint32_t)(view->step_bytes / 16) | mode << 30 | high_bits));
}

static Expr *shared_base(Lowering *lowering) {
    return ix_digit(lowering->ir, lowering->shared, 16, 1 << 14);
}

Expr *matrix_descriptor(Lowering *lowering, Buffer *buffer, Expr *const *indices, const MatrixView *view,
                        uint32_t high_bits) {
    return descriptor_from(lowering, shared_base(lowering), buffer, indices, view, high_bits);
}

// ptxas keeps descriptors that never change alive from one product to the next, and spills to do so. Starting from a
// value that it cannot see through makes it work them out afresh, in uniform registers.
static Expr *fresh_base(Lowering *lowering) {
    Expr *base = var_like(lowering->ir, "base", shared_base(lowering))->expr;
    emit(lowering, "shfl.sync.idx.b32 %w, %r, 0, 31, -1", base, shared_base(lowering));
    return base;
}

static bool has_stages(Buffer *buffer) {
    return buffer_root(buffer)->plan->is_ring && buffer->shape[0]->max > 1;
}

typedef struct {
    Region region;
    int outer_dim, k_dim;
    Expr *group; // where this warpgroup's part begins along the outer dimension
    const MatrixView *view;
} SharedOperand;

static SharedOperand shared_operand(Lowering *lowering, const Region *region, bool k_is_last, Expr *group,
                                    const MatrixView *view) {
    int last = region->buffer->rank - 1;
    return (SharedOperand){lower_region(lowering, region), last - k_is_last, last - !k_is_last, group, view};
}

static Expr *tile_descriptor(Lowering *lowering, Expr *base, const SharedOperand *operand, int outer, int k) {
    Ir *ir = lowering->ir;
    Region tile = operand->region;
    tile.origin[operand->outer_dim] = ix_add(ir, tile.origin[operand->outer_dim], ix_plus(ir, operand->group, outer));
    tile.origin[operand->k_dim] = ix_plus(ir, tile.origin[operand->k_dim], k);
    return descriptor_from(lowering, base, tile.buffer, tile.origin, operand->view, 0);
}

// Between narrow MMAs the descriptors' arithmetic takes issue slots that count. One 64-bit addition makes a descriptor
// from the first, where its two halves would take two or three instructions.
static Expr *from_first(Ir *ir, Expr *first, Expr *own) {
    int64_t distance;
    if (first->op != EXPR_PACK || own->op != EXPR_PACK || !linear_difference(own->args[0], first->args[0], &distance))
        return own;
    return expr_binary(ir, EXPR_ADD, first, expr_const(ir, first->type, distance));
}

// What follows the predicate: the signs, which integers lack, and the transpositions, which only 16-bit types have.
static const char *wgmma_options(Lowering *lowering, const Gemm *gemm) {
    const GemmPlan *plan = gemm->plan;
    if (gemm->c.buffer->type == TYPE_I32) return "";
    if (dtype_bits(gemm->b.buffer->type) != 16) return ", 1, 1";
    if (gemm->a.buffer->space != SPACE_SHARED)
        return format_string(lowering->context, ", 1, 1, %d", !plan->b_view.along_k);
    return format_string(lowering->context, ", 1, 1, %d, %d", !plan->a_view.along_k, !plan->b_view.along_k);
}

static void lower_wgmma(Lowering *lowering, const Gemm *gemm, int first_thread) {
    Ir *ir = lowering->ir;
    const GemmPlan *plan = gemm->plan;
    Buffer *c = gemm->c.buffer;
    Expr *group = ix_div(ir, ix_plus(ir, uniform_warp(lowering), -first_thread / WARP), 4);
    SharedOperand a = shared_operand(
        lowering, &gemm->a, !gemm->transpose_a,
        ix_times(ir, ix_mod(ir, group, plan->groups_m), INT64_C(1) * plan->tiles_m * plan->m), &plan->a_view);
    SharedOperand b = shared_operand(
        lowering, &gemm->b, gemm->transpose_b,
        ix_times(ir, ix_digit(ir, group, plan->groups_m, plan->groups_n), INT64_C(1) * plan->tiles_n * plan->n),
        &plan->b_view);
    const char *name = format_string(lowering->context, "wgmma.mma_async%s.sync.aligned.m64n%dk%d.%s.%s.%s",
                                     gemm->metadata.buffer ? ".sp" : "", plan->n, plan->k, mma_type_name(c->type),
                                     operand_name(a.region.buffer->type), operand_name(b.region.buffer->type));
    const char *options = wgmma_options(lowering, gemm);
    Expr *keeps = emit_let(lowering, "keeps", ix_not(ir, lower_scalar(lowering, gemm->clear)));
    int steps = (int)b.region.extent[b.k_dim]->max / plan->k, words = plan->n * dtype_bits(c->type) / 64;

    bool a_stays = gemm->a.buffer->space == SPACE_SHARED && !has_stages(gemm->a.buffer);
    Expr *fresh = a_stays || !has_stages(gemm->b.buffer) ? fresh_base(lowering) : NULL;
    Expr *base = has_stages(gemm->b.buffer) ? shared_base(lowering) : fresh, *a_base = a_stays ? fresh : base;
    emit(lowering, "wgmma.fence.sync.aligned");
    for (int step = 0; step < steps; step++)
        for (int tile = 0; tile < plan->tiles_m * plan->tiles_n; tile++) {
            int row = tile / plan->tiles_n;
            Expr **sums = words_of(lowering, c, tile * words, words, true), *adds = step ? expr_bool(ir, true) : keeps;
            Expr *right = tile_descriptor(lowering, base, &b, tile % plan->tiles_n * plan->n, step * plan->k);
            if (plan->n <= NARROW_COLUMNS) right = from_first(ir, tile_descriptor(lowering, base, &b, 0, 0), right);
            int depth = plan->k / (gemm->metadata.buffer ? 2 : 1),
                shared = mma_steps_per_word(steps, dtype_bits(a.region.buffer->type));
            Instruction *mma =
                a.region.buffer->space == SPACE_SHARED
                    ? emit(lowering, "%s %U, %r, %r", name, words, sums,
                           tile_descriptor(lowering, a_base, &a, row * plan->m, step * depth), right)
                    : emit(lowering, "%s %U, %R, %r", name, words, sums, 4,
                           words_of(lowering, a.region.buffer, 4 * (row * steps + step), 4, false), right);
            if (gemm->metadata.buffer)
                append(lowering, mma, step % shared ? ", $, 1" : ", $, 0",
                       word_of(lowering, &gemm->metadata, (row * steps + step) / shared));
            append(lowering, mma, format_string(lowering->context, ", $%s", options), adds);
            vec_last(mma->operands).role = OPERAND_VALUE;
        }
    emit(lowering, "wgmma.commit_group.sync.aligned");
    if (gemm->mode == GEMM_PLAIN) emit(lowering, "wgmma.wait_group.sync.aligned 0");
}

void lower_gemm(Lowering *lowering, const Stmt *stmt) {
    const Layout *layout = stmt->gemm.c.buffer->layout;
    int64_t first = layout->origin[AXIS_THREAD];
    Block *outer = enter_if(lowering, is_among(lowering, first, layout_span(layout, AXIS_THREAD)));
    if (stmt->gemm.plan->kind == MMA_SYNC)
        lower_mma_sync(lowering, &stmt->gemm);
    else
        lower_wgmma(lowering, &stmt->gemm, (int)first);
    leave(lowering, outer);
}
