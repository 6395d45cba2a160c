// Iterations of a parallel loop that update one element, as in `total[(j + 4) // 8] += x[i, j]`.
//
// Where the layouts keep each element's iterations in the thread that holds it, they simply follow one another. Where
// they do not, the updates would race in memory. A sum, a maximum or a minimum then becomes an atomic, and any other
// loop is left to one thread. A fragment gets this unless its iterations are proved to be apart. Shared and global
// memory, where authors scatter on their own word, get it when two iterations are seen to meet.
#include "ir/facts.h"
#include "ir/linear.h"
#include "ir/sample.h"
#include "layout/transport.h"
#include "plan/layout/layouts.h"
#include "plan/sync/ownership.h"

#include <stdlib.h>

enum { MOST_ITERATIONS = 1 << 16 }; // that are searched for two that meet

typedef enum { MAY_MEET, NEVER_MEET, DO_MEET } Finding;

static int by_value(const void *left, const void *right) {
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

// The terms of an index that change from one iteration to the next. The others may as well be zero.
static Expr *changing_part(Planner *planner, const Stmt *loop, Expr *index) {
    Linear sum, changing = {.type = index->type};
    linear_of(&sum, index);
    for (int i = 0; i < sum.count; i++)
        if (!is_uniform(planner->uniformity, sum.terms[i].atom, loop->group))
            linear_add(&changing, sum.terms[i].atom, sum.terms[i].factor);
    return linear_build(planner->ir, &changing);
}

// Works out the element of every iteration, or of the first ones if they are too many.
static Finding search_iterations(Planner *planner, Stmt *loop, const Expr *element) {
    Ir *ir = planner->ir;
    int64_t shape[MAX_RANK], count = 1;
    loop_shape(planner, loop, shape);
    double total = 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) total *= (double)shape[dim];
    Expr *number = var_counting(ir, "iteration", expr_int(ir, MOST_ITERATIONS))->expr;
    Rewriter rewriter = {.ir = ir};
    for (int dim = loop->parallel.rank - 1; dim >= 0; dim--) {
        int64_t extent =
            total > MOST_ITERATIONS ? min64(shape[dim], max64(MOST_ITERATIONS / count >> dim, 1)) : shape[dim];
        rewriter_bind(&rewriter, loop->parallel.vars[dim], ix_digit(ir, number, count, extent));
        count *= extent;
    }
    Sampler sampler = {.ir = ir, .threads = (int)count};
    sampler_count_threads(&sampler, number, 0);
    const Column *columns[MAX_RANK];
    for (int dim = 0; dim < element->count; dim++)
        columns[dim] = sampler_add(&sampler, rewrite_expr(&rewriter, changing_part(planner, loop, element->args[dim])));
    if (sampler_choose(&sampler, 0)) return MAY_MEET;
    sampler_run(&sampler);
    uint64_t *hashes = NEW_ARRAY(planner->context, uint64_t, count);
    for (int i = 0; i < count; i++)
        for (int dim = 0; dim < element->count; dim++)
            hashes[i] = (hashes[i] + (uint64_t)column_at(columns[dim], i)) * UINT64_C(0x9E3779B97F4A7C15);
    qsort(hashes, (size_t)count, sizeof *hashes, by_value);
    for (int i = 1; i < count; i++)
        if (hashes[i] == hashes[i - 1]) return DO_MEET;
    return total > MOST_ITERATIONS ? MAY_MEET : NEVER_MEET;
}

// Whether every iteration makes the store, perhaps in an inner loop.
static bool is_unconditional(Block block, const Stmt *store) {
    vec_each (stmt, block)
        if (*stmt == store || ((*stmt)->kind == STMT_FOR && is_unconditional((*stmt)->body, store))) return true;
    return false;
}

static bool would_race(Planner *planner, Uses uses, const Use *write) {
    Buffer *root = buffer_root(write->buffer);
    if (!write->writes || write->stmt->kind != STMT_STORE || root->partial || root->space > SPACE_FRAGMENT)
        return false;
    bool is_read = false, is_held = root->space == SPACE_FRAGMENT;
    vec_each (use, uses) is_read |= use->reads && buffer_root(use->buffer) == root;
    if (!is_read || iterations_are_apart(planner, write->loop, write->element)) return false;
    if (!is_held)
        return !block_contains(write->loop->body, is_jump) && is_unconditional(write->loop->body, write->stmt) &&
               search_iterations(planner, write->loop, write->element) == DO_MEET;
    vec_each (use, uses)
        if (buffer_root(use->buffer) == root) is_held &= is_local(planner, use);
    return !is_held && search_iterations(planner, write->loop, write->element) != NEVER_MEET;
}

// What `element = element op rest` merges into the element, if the load is an operand of the outermost operator.
static Expr *contribution(Ir *ir, Expr *value, Expr *load, Combine *combine) {
    static const Combine COMBINES[] = {
        [EXPR_ADD] = COMBINE_SUM, [EXPR_SUB] = COMBINE_SUM, [EXPR_MAX] = COMBINE_MAX, [EXPR_MIN] = COMBINE_MIN,
        [EXPR_AND] = COMBINE_AND, [EXPR_OR] = COMBINE_OR,   [EXPR_XOR] = COMBINE_XOR};
    if (value->op > EXPR_XOR || !(*combine = COMBINES[value->op])) return NULL;
    if (value->op == EXPR_SUB) return value->args[0] == load ? expr_unary(ir, EXPR_NEG, value->args[1]) : NULL;
    if (value->args[0] == load || value->args[1] == load) return value->args[value->args[0] == load];
    return NULL;
}

static bool reads(const Expr *value, const Expr *load) {
    for (int i = 0; value->newest >= load->newest && i < value->count; i++)
        if (reads(value->args[i], load)) return true;
    return value == load;
}

static bool make_atomic(Planner *planner, Uses uses, const Use *write) {
    Stmt *store = write->stmt;
    Expr *load = NULL, *target = write->element;
    vec_each (use, uses) {
        if (use == write || buffer_root(use->buffer) != buffer_root(write->buffer)) continue;
        if (load || use->stmt != store || use->buffer != write->buffer) return false;
        load = use->element;
    }
    for (int dim = 0; load && dim < target->count; dim++)
        if (!is_same_subject(load->args[dim], target->args[dim])) return false;
    Combine combine;
    Expr *rest = load && dtype_bits(load->type) >= 16 ? contribution(planner->ir, store->value, load, &combine) : NULL;
    if (!rest || reads(rest, load)) return false;
    ThreadGroup group = store->group;
    *store = *add_call(planner, &(Block){0}, store->at, CALL_ATOMIC, target, rest);
    store->call.combine = combine;
    store->group = group;
    return true;
}

static void leave_to_one_thread(Planner *planner, Stmt *loop) {
    Block nest = {0};
    Stmt whole = *loop;
    add_for_each_thread(planner, &whole, &nest);
    for (Stmt *serial = nest.items[0]; whole.parallel.rank--; serial = serial->body.items[0])
        serial->loop.kind = LOOP_SERIAL;
    *loop = *add_parallel(planner, &(Block){0}, whole.at, 0, NULL, (Expr *[1]){0});
    loop->parallel.layout = layout_everywhere(planner->context, 1, (int64_t[]){1}, whole.group.first, 1);
    loop->group = whole.group;
    loop->body = nest;
}

static void settle_updates(Stmt *loop, void *data) {
    Planner *planner = data;
    if (loop->kind != STMT_PARALLEL) return;
    Uses uses = stmt_uses(planner->ir, loop);
    vec_each (use, uses) {
        if (!would_race(planner, uses, use)) continue;
        bool is_atomic = make_atomic(planner, uses, use);
        note(planner, "conflict", use->stmt->at,
             "iterations in different threads may update one element of `%s`, so %s", use->buffer->name,
             is_atomic ? "the update is atomic" : "one thread runs the whole loop");
        if (is_atomic) continue;
        leave_to_one_thread(planner, loop);
        return;
    }
}

void plan_updates(Planner *planner) {
    block_visit(planner->kernel->body, settle_updates, planner);
}
