// ldmatrix and stmatrix, for any access of a parallel loop whose lanes form their matrices.
#include "lower/lowering.h"

typedef struct {
    Lowering *lowering;
    bool failed;
} Symbolic;

// A lane gives the address of a row that others hold, so a name must mean the same to all of them.
static Expr *symbolic_leaf(Rewriter *rewriter, Expr *expr, Expr **args) {
    (void)args;
    Symbolic *symbolic = rewriter->data;
    Lowering *lowering = symbolic->lowering;
    if (expr->op != EXPR_VAR) return NULL;
    const Values *values = bound_values(lowering, lowering->loop->frame->outer, expr);
    symbolic->failed |= !values || uniform_scope(lowering->kernel->plan->uniformity, expr) < SCOPE_WARP;
    return values ? values->at[0] : expr;
}

// No barrier can come between a loop's load and its store, so each thread must then make its own.
static bool is_updated_in_place(Lowering *lowering, const Stmt *loop, Buffer *buffer) {
    Uses uses = stmt_uses(lowering->ir, (Stmt *)loop);
    bool is_read = false, is_written = false;
    vec_each (use, uses) {
        is_read |= use->reads && buffer_root(use->buffer) == buffer_root(buffer);
        is_written |= use->writes && buffer_root(use->buffer) == buffer_root(buffer);
    }
    return is_read && is_written;
}

// Lanes that read one element share a plain load, while each word of a matrix takes its own pass over the banks.
static bool is_mostly_repeats(const Reach *reach, int vector_bits) {
    int distinct = 0;
    for (int lane = 0, earlier = 0; lane < reach->lanes; distinct += earlier == lane++)
        for (earlier = 0; reach->offsets[earlier] != reach->offsets[lane];) earlier++;
    return distinct * 32 < reach->lanes * vector_bits && distinct < reach->lanes;
}

static MatrixAccess find_matrices(Lowering *lowering, const Reach *reach, int vector_bits) {
    Ir *ir = lowering->ir;
    const Unfolding *loop = lowering->loop;
    DType type = reach->buffer->type;
    MatrixAccess none = {0};
    if (!loop || !loop->is_converged || loop->depth || lowering->frame != loop->frame || !reach->element ||
        reach->peers.count || reach->buffer->space != SPACE_SHARED || reach->lanes != loop->frame->lanes ||
        type == TYPE_BOOL || type == TYPE_E2M1_UNPACKED || dtype_is_bit_field(type) ||
        vector_bits >= min64(INT64_C(1) * reach->lanes * dtype_bits(type), 128))
        return none;
    for (int lane = 0; lane < reach->lanes; lane++)
        if (!expr_is(reach->guards[lane], true)) return none;
    if (is_mostly_repeats(reach, vector_bits) || is_updated_in_place(lowering, loop->stmt, reach->buffer)) return none;

    Symbolic symbolic = {.lowering = lowering};
    Rewriter rewriter = {.ir = ir, .node = symbolic_leaf, .data = &symbolic};
    const Parallel *parallel = &loop->stmt->parallel;
    for (int dim = 0; dim < parallel->rank; dim++) rewriter_bind(&rewriter, parallel->vars[dim], loop->symbolic[dim]);
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < reach->buffer->rank; dim++) {
        if (reach->element->args[dim]->uses & (USES_MEMORY | USES_THREAD)) return none;
        indices[dim] = rewrite_expr(&rewriter, reach->element->args[dim]);
    }
    if (symbolic.failed) return none;
    return match_matrix(ir, element_offset(ir, reach->buffer, indices), loop->thread, loop->lane, reach->lanes,
                        dtype_bits(type));
}

static Expr *start_matrices(Lowering *lowering, const Reach *reach, MatrixAccess access, int first, const char *name) {
    Expr *rows = expr_substitute(lowering->ir, access.rows, access.first_lane, expr_int(lowering->ir, first));
    Expr *bytes = byte_offset(lowering, reach->buffer, rows);
    record_move(lowering, (Move){reach, .first = first, .matrix = access, .address = bytes, .instruction = name});
    return address_in(lowering, reach->buffer, bytes);
}

static const char *name_of(Lowering *lowering, const char *verb, MatrixAccess access) {
    return format_string(lowering->context, "%smatrix.sync.aligned.m8n8.x%d%s.shared.b16", verb, access.matrices,
                         access.transposed ? ".trans" : "");
}

bool load_matrices(Lowering *lowering, const Reach *reach, int vector_bits, Expr **values) {
    MatrixAccess access = find_matrices(lowering, reach, vector_bits);
    if (!access.matrices) return false;
    DType type = reach->buffer->type;
    int word = 32 / dtype_bits(type);
    const char *name = name_of(lowering, "ld", access);
    for (int first = 0; first < reach->lanes; first += access.matrices * word) {
        Expr *words[4], *address = start_matrices(lowering, reach, access, first, name);
        for (int i = 0; i < access.matrices; i++) words[i] = new_result(lowering, reach->buffer->name, TYPE_U32);
        emit(lowering, "%s %W, %m", name, access.matrices, words, address)->buffer = slot_of(reach->buffer);
        for (int i = 0; i < access.matrices * word; i++)
            values[first + i] = expr_extract(lowering->ir, type, words[i / word], i % word);
    }
    return true;
}

bool store_matrices(Lowering *lowering, const Reach *reach, int vector_bits, Values values) {
    if (!lowering->target->has_tma) return false;
    MatrixAccess access = find_matrices(lowering, reach, vector_bits);
    if (!access.matrices) return false;
    int word = 32 / dtype_bits(reach->buffer->type);
    const char *name = name_of(lowering, "st", access);
    for (int first = 0; first < reach->lanes; first += access.matrices * word) {
        Expr *words[4], *elements[8], *address = start_matrices(lowering, reach, access, first, name);
        for (int i = 0; i < access.matrices; i++) {
            for (int j = 0; j < word; j++) elements[j] = lane_of(values, first + i * word + j);
            words[i] = expr_reinterpret(lowering->ir, TYPE_U32, pack_values(lowering->ir, elements, word));
        }
        emit(lowering, "%s %m, %R", name, address, access.matrices, words)->buffer = slot_of(reach->buffer);
    }
    return true;
}
