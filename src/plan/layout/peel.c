// Alignment peeling, for rows that start anywhere within a vector, as those of a matrix with 50,257 columns do.
//
// If a row starts m elements past a vector's boundary, iteration j takes on element j - m, and the first m iterations
// take on the last m elements in a short loop of their own. Every vector is then aligned, whatever m is:
//
//     memory       | . . . a | b c d e | f g h . |          m = 3
//     iterations     f g h a   b c d e
//
// A fragment keeps each element in the place of the iteration that takes it on, so it is rotated by m. Nothing can
// tell, if all the loops that touch it are rotated alike and reach it only at their own indices. So the loops that
// fragments connect are peeled together or not at all, and only if all their accesses along the row are off by the same
// m.
// Weights that every row reads are let off: they come from L1, element by element.
//
// Requires that reductions have become loops, and that layouts are yet to be inferred.
#include "plan/layout/layouts.h"

enum { VECTOR_BITS = 128, NARROW_BITS = 32, SHORTEST_ROW = 256, LONGEST_SPLIT_BODY = 48 };

// Some loops, and the fragments that connect them.
typedef struct {
    Planner *planner;
    Map users; // each buffer's Uses in the kernel
    Vec(Stmt *) loops;
    Map members; // those loops and fragments
    Buffers fragments;
    Var *coordinates[MAX_RANK]; // stand for a fragment's indices in `shift`
    Expr *shift;                // m
    int vector;                 // in elements
} Peeling;

static const Var *column_of(const Stmt *loop) {
    return loop->parallel.vars[loop->parallel.rank - 1];
}

static bool follows_column(Ir *ir, const Use *use) {
    return use->element && use->loop && expr_mentions(ir, use->element, column_of(use->loop));
}

static bool runs_along_row(Planner *planner, const Use *use, int *width) {
    const Buffer *tensor = use->buffer;
    return tensor->space == SPACE_GLOBAL && expr_is(tensor->strides[tensor->rank - 1], 1) &&
           wide_dimension(planner, use, width) == use->loop->parallel.rank - 1;
}

// Whether the access is `fragment[i, j]` in a loop over all of i and j, give or take dimensions of extent 1.
static bool is_at_own_indices(const Use *use) {
    const Parallel *loop = &use->loop->parallel;
    int next = loop->rank - 1;
    for (int dim = use->buffer->rank - 1; dim >= 0; dim--) {
        if (expr_is(use->buffer->shape[dim], 1)) continue;
        while (next >= 0 && expr_is(loop->extents[next], 1)) next--;
        if (next < 0 || use->element->args[dim] != loop->vars[next]->expr ||
            !expr_is(loop->extents[next--], use->buffer->shape[dim]->max))
            return false;
    }
    while (next >= 0 && expr_is(loop->extents[next], 1)) next--;
    return next < 0 && !expr_is(loop->extents[loop->rank - 1], 1);
}

static void add_loop(Peeling *peeling, Stmt *loop) {
    if (map_get(&peeling->members, loop)) return;
    map_put(peeling->planner->context, &peeling->members, loop, loop);
    vec_push(peeling->planner->context, &peeling->loops, loop);
}

static bool add_fragment(Peeling *peeling, Buffer *fragment) {
    if (map_get(&peeling->members, fragment)) return true;
    if (fragment->base || fragment->layout || fragment->partial) return false;
    map_put(peeling->planner->context, &peeling->members, fragment, fragment);
    vec_push(peeling->planner->context, &peeling->fragments, fragment);
    const Uses *uses = map_get(&peeling->users, fragment);
    vec_each (use, *uses) {
        if (use->buffer != fragment || !use->element || !use->loop || use->escapes || !is_at_own_indices(use))
            return false;
        add_loop(peeling, use->loop);
    }
    return true;
}

// Takes in the loop's fragments, and says whether all else in it allows peeling.
static bool follow_loop(Peeling *peeling, Stmt *loop) {
    Planner *planner = peeling->planner;
    if (loop->parallel.layout || loop->parallel.coalesced_width || block_effects(loop->body) & ~(Effects)EFFECT_JUMPS)
        return false;
    Uses uses = stmt_uses(planner->ir, loop);
    vec_each (use, uses) {
        int width;
        if (!follows_column(planner->ir, use)) continue;
        if (use->buffer->space == SPACE_FRAGMENT ? !add_fragment(peeling, use->buffer)
                                                 : !runs_along_row(planner, use, &width))
            return false;
        if (use->buffer->space != SPACE_GLOBAL) continue;
        int bits = dtype_bits(use->buffer->type);
        if (bits < 8 || tensor_has_operands(use->buffer) || buffer_plan(planner->ir, use->buffer)->alignment < 16)
            return false;
        peeling->vector = (int)max64(peeling->vector, VECTOR_BITS / bits);
    }
    return true;
}

// Renames between a loop's variables and the coordinates, pairing those of extent above 1 from the last on.
static Expr *renamed(Peeling *peeling, const Stmt *loop, Expr *value, bool to_loop) {
    Ir *ir = peeling->planner->ir;
    Rewriter rewriter = {.ir = ir};
    for (int dim = loop->parallel.rank - 1, next = 0; dim >= 0; dim--) {
        Var *own = loop->parallel.vars[dim], **common = &peeling->coordinates[next];
        if (expr_is(loop->parallel.extents[dim], 1)) {
            rewriter_bind(&rewriter, own, expr_int(ir, 0));
            continue;
        }
        if (!*common) *common = var_like(ir, own->name, own->expr);
        rewriter_bind(&rewriter, to_loop ? *common : own, (to_loop ? own : *common)->expr);
        next++;
    }
    return rewrite_expr(&rewriter, value);
}

// The offset of the element that the access reaches in column 0.
static Expr *row_start(Ir *ir, const Stmt *loop, const Expr *element) {
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < element->count; dim++)
        indices[dim] = expr_substitute(ir, element->args[dim], column_of(loop), expr_int(ir, 0));
    return element_offset(ir, element->buffer, indices);
}

// Whether the column is added to the last index, and does nothing else to the element.
static bool steps_plainly(Ir *ir, const Stmt *loop, const Expr *element) {
    const Var *column = column_of(loop);
    for (int dim = 0; dim < element->count; dim++) {
        Expr *index = element->args[dim];
        if (index->uses & USES_MEMORY ||
            expr_mentions(ir, dim + 1 < element->count ? index : ix_sub(ir, index, column->expr), column))
            return false;
    }
    return true;
}

static bool is_weight(Ir *ir, const Use *use, const Expr *start, int vector) {
    return use->buffer->rank == 1 && !buffer_plan(ir, use->buffer)->written && !(start->uses & USES_BLOCK) &&
           start->divisor % vector == 0;
}

static bool agree_on_shift(Peeling *peeling, Stmt *loop) {
    Ir *ir = peeling->planner->ir;
    Uses uses = stmt_uses(ir, loop);
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_GLOBAL || !follows_column(ir, use)) continue;
        if (!steps_plainly(ir, loop, use->element)) return false;
        Expr *start = renamed(peeling, loop, row_start(ir, loop, use->element), false);
        if (is_weight(ir, use, start, peeling->vector)) continue;
        Expr *shift = expr_cast(ir, TYPE_I32, ix_mod(ir, start, peeling->vector));
        if (peeling->shift && shift != peeling->shift) return false;
        peeling->shift = shift;
    }
    return true;
}

// ---- The shift must stay the same for as long as the fragments live ----

static int count_loops(const Peeling *peeling, const Stmt *stmt) {
    int count = map_get(&peeling->members, stmt) != NULL;
    vec_each (inner, stmt->body) count += count_loops(peeling, *inner);
    vec_each (inner, stmt->otherwise) count += count_loops(peeling, *inner);
    return count;
}

// The innermost block that has all the loops, from the first on.
static Block scope_of(const Peeling *peeling, Block block) {
    int first = 0;
    while (first < block.count && !count_loops(peeling, block.items[first])) first++;
    Block rest = {block.items + first, block.count - first, 0};
    const Stmt *stmt = rest.items[0];
    for (int arm = 0; arm < 2 && !map_get(&peeling->members, stmt); arm++) {
        Stmt holder = {.body = arm ? stmt->otherwise : stmt->body};
        if (count_loops(peeling, &holder) == peeling->loops.count) return scope_of(peeling, holder.body);
    }
    return rest;
}

typedef struct {
    Peeling *peeling;
    bool found;
} Search;

static void find_binder(Stmt *stmt, void *data) {
    Search *search = data;
    search->found |= stmt->var && expr_mentions(search->peeling->planner->ir, search->peeling->shift, stmt->var);
}

static bool has_one_shift(Peeling *peeling) {
    Planner *planner = peeling->planner;
    Expr *shift = peeling->shift;
    Rewriter rewriter = {.ir = planner->ir};
    for (int dim = 0; dim < MAX_RANK && peeling->coordinates[dim]; dim++)
        rewriter_bind(&rewriter, peeling->coordinates[dim], expr_int(planner->ir, 0));
    if (uniform_scope(planner->uniformity, rewrite_expr(&rewriter, shift)) < SCOPE_BLOCK) return false;
    Search anywhere = {peeling, false}, within = {peeling, false};
    Block scope = scope_of(peeling, planner->kernel->body);
    block_visit(planner->kernel->body, find_binder, &anywhere);
    block_visit(scope, find_binder, &within);
    if (!anywhere.found || within.found) return !within.found;
    vec_each (fragment, peeling->fragments) {
        int first = 0;
        while (!stmt_touches(planner->ir, scope.items[first], *fragment)) first++;
        if (!overwrites(planner->ir, scope.items[first], *fragment)) return false;
    }
    return true;
}

// ---- Rewriting ----

typedef struct {
    Peeling *peeling;
    const Stmt *loop;
    Expr *place; // the iteration's own column, where fragments keep its element
} Rotation;

static Expr *in_own_place(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Rotation *rotation = rewriter->data;
    if ((expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) || !map_get(&rotation->peeling->members, expr->buffer))
        return NULL;
    for (int dim = 0; dim < expr->count; dim++)
        if (expr->args[dim] == column_of(rotation->loop)->expr) args[dim] = rotation->place;
    return (expr->op == EXPR_LOAD ? expr_load : expr_address)(rewriter->ir, expr->buffer, args);
}

// A loop that only fills fragments may as well fill their first places too, which the short loop then puts right.
static bool only_fills(Peeling *peeling, Stmt *loop) {
    Uses uses = stmt_uses(peeling->planner->ir, loop);
    vec_each (use, uses)
        if (use->writes ? !map_get(&peeling->members, use->buffer)
                        : use->buffer->space != SPACE_GLOBAL || buffer_plan(peeling->planner->ir, use->buffer)->written)
            return false;
    return true;
}

static void add_rotated(Peeling *peeling, Stmt *loop, bool wraps, Block *out) {
    Ir *ir = peeling->planner->ir;
    Expr *extents[MAX_RANK], *indices[MAX_RANK];
    int last = loop->parallel.rank - 1;
    for (int dim = 0; dim <= last; dim++)
        extents[dim] = wraps && dim == last ? expr_int(ir, peeling->vector) : loop->parallel.extents[dim];
    Stmt *rotated = add_parallel(peeling->planner, out, loop->at, last + 1, extents, indices);
    rotated->parallel.is_cold = wraps;
    Rotation rotation = {peeling, loop, indices[last]};
    int64_t turn = wraps ? loop->parallel.extents[last]->max : 0;
    Rewriter rewriter = {.ir = ir, .node = in_own_place, .data = &rotation};
    for (int dim = 0; dim < last; dim++) rewriter_bind(&rewriter, loop->parallel.vars[dim], indices[dim]);
    Expr *shift = rewrite_expr(&rewriter, renamed(peeling, loop, peeling->shift, true));
    rewriter_bind(&rewriter, column_of(loop), ix_sub(ir, ix_plus(ir, indices[last], turn), shift));
    Block *body = &rotated->body;
    if (wraps || !only_fills(peeling, loop))
        body = &block_if(ir, body, loop->at,
                         wraps ? ix_binary(ir, EXPR_LT, indices[last], shift)
                               : ix_binary(ir, EXPR_LE, shift, indices[last]))
                    ->body;
    *body = rewrite_block(&rewriter, loop->body);
}

static Expr *without_fragments(Rewriter *rewriter, Expr *expr, Expr **args) {
    (void)args;
    const Peeling *peeling = rewriter->data;
    if ((expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) || !map_get(&peeling->members, expr->buffer)) return NULL;
    return var_new(rewriter->ir, "element", VAR_BOUND, expr->type)->expr;
}

typedef struct {
    Rewriter rewriter;
    const Var *column;
    bool found;
} ColumnSearch;

static void find_column_in(Expr **slot, void *data) {
    ColumnSearch *search = data;
    search->found |= expr_mentions(search->rewriter.ir, rewrite_expr(&search->rewriter, *slot), search->column);
}

static void find_column(Stmt *stmt, void *search) {
    stmt_each_expr(stmt, find_column_in, search);
}

static bool is_large(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM || is_jump(stmt) || stmt->body.count > LONGEST_SPLIT_BODY;
}

// Whether a short loop takes a row tile by tile, and so meets its ends only in its first and last iterations.
static bool walks_along_row(Peeling *peeling, Stmt *loop) {
    if (loop->kind != STMT_FOR || stmt_contains(loop, is_large)) return false;
    Uses uses = stmt_uses(peeling->planner->ir, loop);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_GLOBAL && use->element && use->loop &&
            expr_mentions(peeling->planner->ir, use->element->args[use->element->count - 1], loop->var))
            return true;
    return false;
}

// A loop that uses its column only to index the fragments does the same however they are rotated. Returns whether a
// loop directly in the block has changed.
static bool peel_in(Peeling *peeling, Block *block) {
    Block out = {0};
    bool has_peeled = false;
    vec_each (each, *block) {
        Stmt *stmt = *each, *loop = stmt->kind == STMT_COPY && stmt->body.count ? stmt->body.items[0] : stmt;
        ColumnSearch search = {{.ir = peeling->planner->ir, .node = without_fragments, .data = peeling},
                               .found = false};
        if (map_get(&peeling->members, loop)) {
            search.column = column_of(loop);
            block_visit(loop->body, find_column, &search);
        } else if (!is_tile_operation(stmt)) {
            if (peel_in(peeling, &stmt->body) && walks_along_row(peeling, stmt)) stmt->loop.has_ragged_ends = true;
            peel_in(peeling, &stmt->otherwise);
        }
        has_peeled |= search.found;
        if (!search.found) add_stmt(peeling->planner, &out, stmt);
        for (int wraps = 0; search.found && wraps < 2; wraps++) add_rotated(peeling, loop, wraps, &out);
    }
    *block = out;
    return has_peeled;
}

static bool is_narrow_row(Planner *planner, const Use *use) {
    const Parallel *loop = use->loop ? &use->loop->parallel : NULL;
    int width;
    return loop && use->buffer->space == SPACE_GLOBAL && expr_is_const(loop->extents[loop->rank - 1]) &&
           loop->extents[loop->rank - 1]->max >= SHORTEST_ROW && runs_along_row(planner, use, &width) &&
           width * dtype_bits(use->buffer->type) <= NARROW_BITS;
}

static bool may_peel(Peeling *peeling) {
    for (int i = 0; i < peeling->loops.count; i++)
        if (!follow_loop(peeling, peeling->loops.items[i])) return false;
    vec_each (loop, peeling->loops)
        if (!agree_on_shift(peeling, *loop)) return false;
    return peeling->shift && !expr_is(peeling->shift, 0) && has_one_shift(peeling);
}

void plan_peeling(Planner *planner) {
    if (planner->options->disable_vectorize || planner->kernel->mesh.count) return;
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    Map users = {0}, seen = {0};
    vec_each (use, uses) {
        if (!use->loop || map_get(&seen, use->loop) || !is_narrow_row(planner, use)) continue;
        if (!users.count) users = uses_by_buffer(planner->ir, uses);
        Peeling peeling = {planner, users, .vector = 1};
        add_loop(&peeling, use->loop);
        bool peels = may_peel(&peeling);
        vec_each (loop, peeling.loops) map_put(planner->context, &seen, *loop, *loop);
        if (!peels) continue;
        note(planner, "peel", use->loop->at,
             "rows of `%s` may start within a vector, so up to %d elements of each go separately", use->buffer->name,
             peeling.vector - 1);
        peel_in(&peeling, &planner->kernel->body);
    }
}
