// Iterations of a parallel loop that update one element, as in `total[(j + 4) // 8] += x[i, j]`. They may also
// meet through two stores, through an inner loop as in `y[j + k] += x[j] * w[k]`, or in a fragment through a read.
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

enum { MOST_ITERATIONS = 1 << 16, MOST_VISITS = 1 << 18 }; // that are searched for two that meet

typedef enum { MAY_MEET, NEVER_MEET, DO_MEET } Finding;

typedef Vec(const Use *) Accesses;

typedef struct {
    uint64_t element; // a hash of its indices
    int64_t iteration;
    bool writes;
} Visit;

typedef struct {
    Planner *planner;
    Stmt *loop;
    int64_t extents[MAX_RANK], count; // of the iterations that are searched
    bool is_partial;
    Vec(Visit) visits;
} Search;

static int by_element(const void *left, const void *right) {
    uint64_t a = ((const Visit *)left)->element, b = ((const Visit *)right)->element;
    return (a > b) - (a < b);
}

// Whether the block holds the statement. `inner` gets the counted loops around it, and `guards` whatever else is.
static bool find_stmt(Context *context, Block block, const Stmt *wanted, Block *inner, Block *guards) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (stmt == wanted) return true;
        if (!find_stmt(context, stmt->body, wanted, inner, guards) &&
            !find_stmt(context, stmt->otherwise, wanted, inner, guards))
            continue;
        vec_push(context, stmt->kind == STMT_FOR ? inner : guards, stmt);
        return true;
    }
    return false;
}

static Block loops_around(Planner *planner, const Use *access) {
    Block inner = {0};
    find_stmt(planner->context, access->loop->body, access->stmt, &inner, &(Block){0});
    return inner;
}

static Block guards_around(Planner *planner, const Use *access) {
    Block guards = {0};
    find_stmt(planner->context, access->loop->body, access->stmt, &(Block){0}, &guards);
    return guards;
}

static bool is_unconditional(Planner *planner, const Use *access) {
    return !block_contains(access->loop->body, is_jump) && !guards_around(planner, access).count;
}

// Whether the value is the same in all the iterations in which the access reaches one element.
static bool goes_with_element(Planner *planner, const Use *access, Expr *value) {
    if (is_uniform(planner->uniformity, value, access->loop->group)) return true;
    for (int dim = 0; dim < access->element->count; dim++) {
        Expr *index = access->element->args[dim];
        if (index->type == value->type &&
            is_uniform(planner->uniformity, ix_sub(planner->ir, index, value), access->loop->group))
            return true;
    }
    bool goes = value->count && (value->op == EXPR_CAST || value->type == TYPE_BOOL) && value->op != EXPR_LOAD;
    for (int i = 0; goes && i < value->count; i++) goes = goes_with_element(planner, access, value->args[i]);
    return goes;
}

// Whether a branch may let just one of the iterations that reach an element do so, as `if j % 8 == 0` does for j // 8.
static bool may_be_elected(Planner *planner, const Use *access) {
    Block guards = guards_around(planner, access);
    vec_each (guard, guards)
        if ((*guard)->kind != STMT_IF || !goes_with_element(planner, access, (*guard)->value)) return true;
    return block_contains(access->loop->body, is_jump);
}

// The terms of an index that are the same wherever the loop works it out, other than its constant.
static Expr *fixed_part(Planner *planner, const Use *access, Expr *index) {
    Block inner = loops_around(planner, access);
    Linear sum, fixed = {.type = index->type};
    linear_of(&sum, index);
    for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
        bool is_fixed = is_uniform(planner->uniformity, term->atom, access->loop->group);
        vec_each (serial, inner) is_fixed &= !expr_mentions(planner->ir, term->atom, (*serial)->var);
        if (is_fixed) linear_add(&fixed, term->atom, term->factor);
    }
    return linear_build(planner->ir, &fixed);
}

// Binds the counters of the loop and of those within it to the digits of `number`, and gives how many values it takes.
static int64_t bind_counters(Search *search, const Use *access, Expr *number, Rewriter *rewriter) {
    Ir *ir = search->planner->ir;
    int64_t count = 1;
    for (int dim = search->loop->parallel.rank - 1; dim >= 0; count *= search->extents[dim--])
        rewriter_bind(rewriter, search->loop->parallel.vars[dim], ix_digit(ir, number, count, search->extents[dim]));
    Block inner = loops_around(search->planner, access);
    vec_each (serial, inner) {
        if (!expr_mentions(ir, access->element, (*serial)->var)) continue;
        int64_t trips = max64((*serial)->value->max, 1), extent = min64(trips, MOST_VISITS / count);
        search->is_partial |= extent < trips;
        rewriter_bind(rewriter, (*serial)->var, ix_digit(ir, number, count, extent));
        count *= extent;
    }
    return count;
}

// Lists the elements that an access reaches, counted from where the first one's fixed terms put it. False if they
// depend on something else.
static bool add_visits(Search *search, const Use *access, const Use *first) {
    Planner *planner = search->planner;
    Ir *ir = planner->ir;
    Expr *number = var_counting(ir, "visit", expr_int(ir, MOST_VISITS))->expr;
    Rewriter rewriter = {.ir = ir};
    Sampler sampler = {.ir = ir, .threads = (int)bind_counters(search, access, number, &rewriter)};
    sampler_count_threads(&sampler, number, 0);
    const Column *columns[MAX_RANK];
    for (int dim = 0; dim < access->element->count; dim++) {
        Expr *index = access->element->args[dim], *fixed = fixed_part(planner, first, first->element->args[dim]);
        columns[dim] = sampler_add(&sampler, rewrite_expr(&rewriter, ix_sub(ir, index, fixed)));
    }
    if (sampler_choose(&sampler, 0)) return false;
    sampler_run(&sampler);
    for (int i = 0; i < sampler.threads; i++) {
        Visit visit = {0, i % search->count, access->writes};
        for (int dim = 0; dim < access->element->count; dim++)
            visit.element = (visit.element + (uint64_t)column_at(columns[dim], i)) * UINT64_C(0x9E3779B97F4A7C15);
        vec_push(planner->context, &search->visits, visit);
    }
    return true;
}

// Whether two iterations reach an element that is written.
static bool any_meet(Visit *visits, int count) {
    if (count) qsort(visits, (size_t)count, sizeof *visits, by_element);
    for (int first = 0, next = 0; first < count; first = next) {
        bool is_shared = false, is_written = false;
        for (; next < count && visits[next].element == visits[first].element; next++) {
            is_shared |= visits[next].iteration != visits[first].iteration;
            is_written |= visits[next].writes;
        }
        if (is_shared && is_written) return true;
    }
    return false;
}

// Works out the elements of every iteration, or of the first ones if they are too many.
static Finding search_iterations(Planner *planner, Accesses accesses) {
    const Use *first = accesses.items[0];
    Search search = {.planner = planner, .loop = first->loop, .count = 1};
    loop_shape(planner, search.loop, search.extents);
    double total = 1;
    for (int dim = 0; dim < search.loop->parallel.rank; dim++) total *= (double)search.extents[dim];
    search.is_partial = total > MOST_ITERATIONS;
    for (int dim = search.loop->parallel.rank - 1; dim >= 0; search.count *= search.extents[dim--])
        if (search.is_partial)
            search.extents[dim] = min64(search.extents[dim], max64(MOST_ITERATIONS / search.count >> dim, 1));
    vec_each (access, accesses)
        if (search.visits.count > MOST_VISITS || (*access)->buffer != first->buffer ||
            !add_visits(&search, *access, first))
            search.is_partial = true;
    if (any_meet(search.visits.items, search.visits.count)) return DO_MEET;
    return search.is_partial ? MAY_MEET : NEVER_MEET;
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

static bool names_the_same(const Use *a, const Use *b) {
    bool is_same = a->buffer == b->buffer;
    for (int dim = 0; is_same && dim < a->element->count; dim++)
        is_same = is_same_subject(a->element->args[dim], b->element->args[dim]);
    return is_same;
}

// What an atomic would merge into the element in place of this store; NULL if none can stand for it.
static Expr *atomic_operand(Planner *planner, const Use *write, Combine *combine) {
    Uses uses = own_uses(planner->ir, write->stmt);
    Expr *load = NULL;
    vec_each (use, uses) {
        if (use->writes || buffer_root(use->buffer) != buffer_root(write->buffer)) continue;
        if (load || !names_the_same(use, write)) return NULL;
        load = use->element;
    }
    Expr *rest =
        load && dtype_bits(load->type) >= 16 ? contribution(planner->ir, write->stmt->value, load, combine) : NULL;
    return rest && !reads(rest, load) ? rest : NULL;
}

// Whether the loop does nothing to the buffer but these stores, and they are all updates by one operator.
static bool can_be_atomic(Planner *planner, Uses own, Accesses stores) {
    Combine common = COMBINE_NONE, combine;
    vec_each (write, stores) {
        if (!atomic_operand(planner, *write, &combine) || (common && combine != common)) return false;
        common = combine;
    }
    return own.count == 2 * stores.count;
}

static void make_atomic(Planner *planner, const Use *write) {
    Stmt *store = write->stmt;
    ThreadGroup group = store->group;
    Combine combine;
    Expr *rest = atomic_operand(planner, write, &combine);
    *store = *add_call(planner, &(Block){0}, store->at, CALL_ATOMIC, write->element, rest);
    store->call.combine = combine;
    store->group = group;
}

// `own` has the loop's uses of one buffer. Two stores that cannot be told apart are taken to meet only where that
// costs no more than atomics.
static bool would_race(Planner *planner, Uses own, Accesses stores) {
    Buffer *buffer = stores.items[0]->buffer;
    bool is_fragment = buffer->space == SPACE_FRAGMENT || buffer_plan(planner->ir, buffer)->was_fragment;
    bool is_read = false, differ = false;
    Accesses suspects = {0}, counted = {0};
    vec_each (use, own) is_read |= use->reads;
    if (!is_read) return false;
    vec_each (write, stores) {
        if (!is_fragment && may_be_elected(planner, *write)) continue;
        if (!iterations_are_apart(planner, (*write)->loop, (*write)->element))
            vec_push(planner->context, &suspects, *write);
        if (!is_fragment && !is_unconditional(planner, *write)) continue;
        vec_push(planner->context, &counted, *write);
        differ |= !names_the_same(*write, counted.items[0]);
    }
    vec_each (use, own) {
        if (!is_fragment || use->writes || names_the_same(use, counted.items[0])) continue;
        if (!is_certain(use) || !is_unconditional(planner, use) || !is_unconditional(planner, counted.items[0]))
            continue;
        vec_push(planner->context, &counted, use);
        differ = true;
    }
    if (!differ && !suspects.count) return false;
    bool is_held = buffer->space == SPACE_FRAGMENT;
    vec_each (use, own) is_held = is_held && is_local(planner, use);
    if (is_held) return false;
    for (int i = 0; i < suspects.count; i++) {
        Finding finding = search_iterations(planner, (Accesses){suspects.items + i, 1, 1});
        if (finding == DO_MEET || (is_fragment && finding == MAY_MEET)) return true;
    }
    bool is_cheap = differ && can_be_atomic(planner, own, stores);
    Finding together = is_cheap || (differ && is_fragment) ? search_iterations(planner, counted) : NEVER_MEET;
    return together == DO_MEET || (together == MAY_MEET && is_fragment && is_cheap);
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

// Gives whether the loop is still shared among the threads.
static bool settle_buffer(Planner *planner, Stmt *loop, Uses own) {
    Accesses stores = {0};
    vec_each (use, own)
        if (use->writes && use->stmt->kind == STMT_STORE) vec_push(planner->context, &stores, use);
    if (!would_race(planner, own, stores)) return true;
    bool is_atomic = can_be_atomic(planner, own, stores);
    note(planner, "conflict", stores.items[0]->stmt->at,
         "iterations in different threads may update one element of `%s`, so %s", stores.items[0]->buffer->name,
         is_atomic ? "the update is atomic" : "one thread runs the whole loop");
    for (int i = 0; is_atomic && i < stores.count; i++) make_atomic(planner, stores.items[i]);
    if (!is_atomic) leave_to_one_thread(planner, loop);
    return is_atomic;
}

static void settle_updates(Stmt *loop, void *data) {
    Planner *planner = data;
    if (loop->kind != STMT_PARALLEL) return;
    Uses uses = stmt_uses(planner->ir, loop);
    Map unsettled = uses_by_buffer(planner->ir, uses);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        const Uses *own = map_get(&unsettled, root);
        if (!own || !use->writes || use->stmt->kind != STMT_STORE || root->partial || root->space > SPACE_FRAGMENT)
            continue;
        map_put(planner->context, &unsettled, root, NULL);
        if (!settle_buffer(planner, loop, *own)) return;
    }
}

void plan_updates(Planner *planner) {
    block_visit(planner->kernel->body, settle_updates, planner);
}
