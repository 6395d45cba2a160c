// Prefetches the constants that a kernel will read just after it has waited for the kernel before it.
//
// Some loads of constants cannot move above the wait: they lie in a loop, or in a statement that reads another tensor
// too. Their addresses can often be worked out early, though, and one thread then asks L2 for each line of 128 bytes.
// For `T.copy(W[k * 64, x * 128], w)` in a loop over k with four stages, those are the tiles of k = 0 to 3.
#include "plan/sync/pdl.h"

enum { LINE_BITS = 128 * 8, PLAIN_ITERATIONS = 2 };

typedef struct {
    Planner *planner;
    ThreadGroup group;
    Block *out;
    Map inner;        // the variables that the coming statements bind
    Vec(Stmt *) path; // the lets and the loops that lead to the statement in hand
    Stmt *innermost;  // the last of those loops, or NULL
    int64_t bytes_left;
} Prefetcher;

// Elements of a tensor, as a function of some variables that each count from 0. The last runs along a row.
typedef struct {
    Expr *element;
    int rank;
    Var *vars[MAX_RANK + 1];
    int64_t extents[MAX_RANK + 1];
} Box;

static void add_dimension(Box *box, Var *var, int64_t extent) {
    box->vars[box->rank] = var;
    box->extents[box->rank++] = extent;
}

typedef struct {
    const Prefetcher *prefetcher;
    bool is_known;
} Question;

static void check_node(Expr *expr, void *data) {
    Question *question = data;
    if (expr->op == EXPR_LOAD || (expr->op == EXPR_VAR && map_get(&question->prefetcher->inner, expr->var)))
        question->is_known = false;
}

static void check_slot(Expr **slot, void *data) {
    const Question *question = data;
    expr_visit(question->prefetcher->planner->ir, *slot, USES_MEMORY | USES_BOUND | USES_BLOCK, check_node, data);
}

static bool is_known(const Prefetcher *prefetcher, Expr *element) {
    Question question = {prefetcher, true};
    check_slot(&element, &question);
    tensor_each_expr(element->buffer, check_slot, &question);
    return question.is_known;
}

// The element at the start of that line of the box, with the loops that the box leaves out in their first iteration.
static Expr *element_at(const Prefetcher *prefetcher, const Box *box, Expr *line, int64_t step) {
    Ir *ir = prefetcher->planner->ir;
    Rewriter rewriter = {.ir = ir};
    for (int dim = box->rank - 1; dim >= 0; dim--, step = 1) {
        int64_t extent = ceil_div(box->extents[dim], step);
        rewriter_bind(&rewriter, box->vars[dim],
                      expr_cast(ir, box->vars[dim]->expr->type, ix_times(ir, ix_mod(ir, line, extent), step)));
        line = ix_div(ir, line, extent);
    }
    vec_each (item, prefetcher->path) {
        const Stmt *stmt = *item;
        if (stmt->kind == STMT_LET)
            rewriter_bind(&rewriter, stmt->var, rewrite_expr(&rewriter, stmt->value));
        else if (stmt != prefetcher->innermost)
            rewriter_bind(&rewriter, stmt->var, expr_const(ir, stmt->var->expr->type, 0));
    }
    return rewrite_expr(&rewriter, box->element);
}

static void prefetch_box(Prefetcher *prefetcher, const Box *box, Position at) {
    Planner *planner = prefetcher->planner;
    Ir *ir = planner->ir;
    int64_t step = LINE_BITS / dtype_bits(box->element->buffer->type), threads = prefetcher->group.count;
    int64_t lines = ceil_div(box->extents[box->rank - 1], step), most = prefetcher->bytes_left / (LINE_BITS / 8);
    for (int dim = 0; dim < box->rank - 1; dim++) lines = min64(lines, most) * min64(box->extents[dim], most);
    lines = min64(lines, most);
    if (lines <= 0) return;

    Block code = {0};
    Stmt *loop = block_for(ir, &code, at, "round", expr_int(ir, ceil_div(lines, threads)), LOOP_SERIAL);
    Expr *thread = ix_plus(ir, planner->plan->hardware_thread->expr, -prefetcher->group.first);
    Expr *line = ix_add(ir, ix_times(ir, loop->var->expr, threads), thread);
    Expr *element = element_at(prefetcher, box, line, step);
    if (!is_known(prefetcher, element)) return;
    add_call(planner, &block_if(ir, &loop->body, at, ix_below(ir, line, lines))->body, at, CALL_PREFETCH, element,
             NULL);
    block_append(ir, prefetcher->out, code);
    prefetcher->bytes_left -= lines * (LINE_BITS / 8);
}

static Box start_box(const Prefetcher *prefetcher, int64_t iterations) {
    Box box = {0};
    const Stmt *loop = prefetcher->innermost;
    if (loop) add_dimension(&box, loop->var, min64(iterations, loop->value->max));
    return box;
}

static void prefetch_copy(Prefetcher *prefetcher, const Stmt *stmt) {
    Ir *ir = prefetcher->planner->ir;
    const Region *source = &stmt->copy.source;
    Buffer *target = buffer_root(stmt->copy.target.buffer);
    if (!is_settled(source->buffer) || stmt->copy.im2col.kernel || stmt->copy.rows[0]) return;
    Box box = start_box(prefetcher, target->plan && target->plan->is_ring ? target->shape[0]->max : PLAIN_ITERATIONS);
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < source->buffer->rank; dim++) {
        if (!expr_is_const(source->extent[dim])) return;
        Var *var = var_counting(ir, "along", source->extent[dim]);
        add_dimension(&box, var, source->extent[dim]->max);
        indices[dim] = ix_add(ir, source->origin[dim], var->expr);
    }
    box.element = expr_address(ir, source->buffer, indices);
    prefetch_box(prefetcher, &box, stmt->at);
}

// Only for an element whose last index steps with the loop's last variable.
static void prefetch_element(Prefetcher *prefetcher, const Parallel *loop, const Use *use) {
    Ir *ir = prefetcher->planner->ir;
    const Var *last = loop->vars[loop->rank - 1];
    Expr *column = use->element->args[use->element->count - 1];
    if (!expr_mentions(ir, column, last) || expr_mentions(ir, ix_sub(ir, column, last->expr), last)) return;
    Box box = start_box(prefetcher, PLAIN_ITERATIONS);
    box.element = expr_address(ir, use->buffer, use->element->args);
    for (int dim = 0; dim < loop->rank; dim++) {
        if (!expr_is_const(loop->extents[dim])) return;
        if (expr_mentions(ir, box.element, loop->vars[dim]))
            add_dimension(&box, loop->vars[dim], loop->extents[dim]->max);
    }
    prefetch_box(prefetcher, &box, use->stmt->at);
}

static void prefetch_parallel(Prefetcher *prefetcher, Stmt *stmt) {
    Uses uses = stmt_uses(prefetcher->planner->ir, stmt);
    Map seen = {0};
    vec_each (use, uses) {
        if (!use->element || !is_settled(use->buffer) || map_get(&seen, use->buffer)) continue;
        map_put(prefetcher->planner->context, &seen, use->buffer, use);
        prefetch_element(prefetcher, &stmt->parallel, use);
    }
}

// Follows the first arm of each branch: a wrong guess costs only some bandwidth.
static void look_ahead(Prefetcher *prefetcher, Block block) {
    int depth = prefetcher->path.count;
    Stmt *outer = prefetcher->innermost;
    vec_each (item, block) {
        Stmt *stmt = *item;
        if (stmt->kind == STMT_LET || stmt->kind == STMT_FOR)
            vec_push(prefetcher->planner->context, &prefetcher->path, stmt);
        if (stmt->kind == STMT_FOR) prefetcher->innermost = stmt;
        if (stmt->kind == STMT_COPY)
            prefetch_copy(prefetcher, stmt);
        else if (stmt->kind == STMT_PARALLEL)
            prefetch_parallel(prefetcher, stmt);
        else
            look_ahead(prefetcher, stmt->body);
        prefetcher->path.count -= stmt->kind == STMT_FOR;
        prefetcher->innermost = outer;
    }
    prefetcher->path.count = depth;
}

static void note_variables(Stmt *stmt, void *data) {
    Prefetcher *prefetcher = data;
    Context *context = prefetcher->planner->context;
    if (stmt->var) map_put(context, &prefetcher->inner, stmt->var, stmt);
    for (int dim = 0; stmt->kind == STMT_PARALLEL && dim < stmt->parallel.rank; dim++)
        map_put(context, &prefetcher->inner, stmt->parallel.vars[dim], stmt);
}

// A block asks for no more than its shared memory could hold, which for all the SMs together still fits L2.
bool add_prefetches(Planner *planner, Block coming, ThreadGroup group, Block *out) {
    Prefetcher prefetcher = {planner, group, out, .bytes_left = planner->target->shared_limit};
    int before = out->count;
    block_visit(coming, note_variables, &prefetcher);
    look_ahead(&prefetcher, coming);
    return out->count > before;
}
