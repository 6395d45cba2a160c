// Products of float32 that keep its precision, as three products of tf32.
//
// The tensor cores read only the top 11 bits of a float32's significand. With a = A + a' and b = B + b' split there,
// a b = a' B + A b' + A B, but for a' b', which is below float32's own rounding. Only the remainders need tiles of
// their own, since the hardware cuts off the rest by itself. The small terms go first.
//
// Scalar multiply-adds cut off nothing. After this pass, `keeps_float32` marks the products that are left to them.
#include "plan/select/gemm.h"
#include "plan/select/select.h"

// A remainder of zero would turn an infinite factor into NaN, so it becomes a trifle of the number's sign instead.
static Expr *remainder_of(Ir *ir, Expr *value) {
    Expr *bits = expr_binary(ir, EXPR_AND, expr_reinterpret(ir, TYPE_U32, value), expr_const(ir, TYPE_U32, 0xFFFFE000));
    Expr *top = expr_reinterpret(ir, value->type, bits);
    return expr_select(ir, expr_binary(ir, EXPR_EQ, value, top),
                       expr_binary(ir, EXPR_MUL, value, expr_real(ir, value->type, 0x1p-60)),
                       expr_binary(ir, EXPR_SUB, value, top));
}

static Region add_remainders(Planner *planner, const Stmt *stmt, const Region *operand, Block *out) {
    Ir *ir = planner->ir;
    const Buffer *like = operand->buffer;
    int last = like->rank - 1;
    int64_t shape[] = {operand->extent[last - 1]->max, operand->extent[last]->max};
    Buffer *rest = buffer_new(ir, format_string(planner->context, "%s_rest", like->name), stmt->at, like->space,
                              like->type, 2, shape);
    buffer_plan(ir, rest)->alignment = 16;
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(planner, out, stmt->at, 2, rest->shape, indices);
    Expr *value = block_let(ir, &loop->body, stmt->at, "value",
                            matrix_element(ir, &(Matrix){operand, last - 1, last}, indices[0], indices[1]));
    block_store(ir, &loop->body, stmt->at, expr_address(ir, rest, indices), remainder_of(ir, value));
    return region_whole(ir, rest);
}

static void add_term(Planner *planner, Stmt *whole, Region a, Region b, Block *out) {
    Stmt *term = duplicate(planner->context, whole, sizeof *whole);
    term->gemm.a = a;
    term->gemm.b = b;
    term->gemm.barrier = NULL;
    add_stmt(planner, out, term);
    whole->gemm.clear = expr_bool(planner->ir, false);
}

static void split_product(Planner *planner, Stmt *stmt, Block *out) {
    Gemm *gemm = &stmt->gemm;
    if (stmt->kind == STMT_GEMM && gemm->c.buffer->space != SPACE_TMEM && why_scalar(planner, stmt)) {
        gemm->keeps_float32 = gemm->a.buffer->type == TYPE_F32 || gemm->a.buffer->type == TYPE_TF32;
    } else if (stmt->kind == STMT_GEMM && gemm->keeps_float32) {
        gemm->keeps_float32 = false;
        set_operands_aside(planner, stmt, out);
        Region a = add_remainders(planner, stmt, &gemm->a, out), b = add_remainders(planner, stmt, &gemm->b, out);
        add_term(planner, stmt, a, gemm->b, out);
        add_term(planner, stmt, gemm->a, b, out);
        note(planner, "gemm", stmt->at, "three tf32 products keep float32's precision");
    } else if (stmt->kind == STMT_GEMM && (gemm->a.buffer->type == TYPE_F32 || gemm->b.buffer->type == TYPE_F32)) {
        note(planner, "gemm", stmt->at, "its float32 operands are multiplied as tf32, with 11 significant bits%s",
             gemm->mode == GEMM_PLAIN && !gemm->metadata.buffer ? "; precision=\"float32\" keeps them all" : "");
    }
    add_stmt(planner, out, stmt);
}

void plan_precision(Planner *planner) {
    replace_each(planner, &planner->kernel->body, split_product);
}
