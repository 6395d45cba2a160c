// Finds two iterations of a parallel loop that reach one element, by working out the element of each.
//
// A *formula* is a function of the loop's counters and of values that all its iterations share. Formulas are evaluated,
// in indices and in the conditions around them; anything else is data. With 128 iterations:
//
//     if i % 8 == 0: s[i // 8] += 1     the condition leaves one iteration for each element
//     if i < n: s[(i + m) // 2] += 1    they meet, if n is large
//     s[Keys[i // 2]] += 1              they meet: the data comes by `i // 2` alone, and that repeats
//     s[Keys[i] % 8] += 1               they meet: there are more iterations than elements
//     s[Keys[i]] += 1                   nothing is known
#include "plan/layout/collisions.h"

#include "ir/facts.h"
#include "ir/linear.h"
#include "ir/sample.h"
#include "plan/layout/layouts.h"

#include <math.h>
#include <stdlib.h>

enum {
    MOST_ITERATIONS = 1 << 16,
    MOST_VISITS = 1 << 18,
    LARGE_SIZE = MOST_VISITS + 3, // as a stride, it keeps apart all that is searched
    SEARCHED_NODES = 256,
};

typedef struct {
    uint64_t element; // a hash of its keys
    int64_t iteration;
    bool writes;
} Visit;

typedef struct {
    Planner *planner;
    Stmt *loop;
    int64_t extents[MAX_RANK], count; // of the iterations that are searched
    bool is_partial;
    bool samples; // run-time values are given a value; else an access that needs one is left out
    Vec(Visit) visits;
} Search;

// How a loop comes to an access.
typedef struct {
    Planner *planner;
    const Use *access;
    Block inner;  // the counted loops around it
    Exprs guards; // the conditions around it, parted at each `and`
    bool may_jump;
    bool in_one_thread; // only iterations of one thread are compared, which share all that the loop does not bind
} Path;

// ---- Paths ----

static void add_guard(Path *path, Expr *condition) {
    if (condition->op != EXPR_AND) {
        vec_push(path->planner->context, &path->guards, condition);
        return;
    }
    add_guard(path, condition->args[0]);
    add_guard(path, condition->args[1]);
}

// Gives whether the block holds the access.
static bool follow(Path *path, Block block) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        if (stmt == path->access->stmt) return true;
        bool is_in_body = follow(path, stmt->body);
        if (!is_in_body && !follow(path, stmt->otherwise)) continue;
        if (stmt->kind == STMT_FOR) vec_push(path->planner->context, &path->inner, stmt);
        if (stmt->kind == STMT_IF) add_guard(path, is_in_body ? stmt->value : ix_not(path->planner->ir, stmt->value));
        path->may_jump |= stmt->kind != STMT_FOR && stmt->kind != STMT_IF;
        return true;
    }
    return false;
}

static Path path_to(Planner *planner, const Use *access) {
    Path path = {planner, access, .may_jump = block_contains(access->loop->body, is_jump)};
    follow(&path, access->loop->body);
    return path;
}

bool is_unconditional(Planner *planner, const Use *access) {
    Path path = path_to(planner, access);
    return !path.may_jump && !path.guards.count;
}

bool is_sure_beside(Planner *planner, const Use *access, const Use *other) {
    Path own = path_to(planner, access), others = path_to(planner, other);
    bool is_sure = !own.may_jump && own.guards.count <= others.guards.count && own.inner.count <= others.inner.count;
    for (int i = 1; is_sure && i <= own.guards.count; i++) // the outermost come last
        is_sure = own.guards.items[own.guards.count - i] == others.guards.items[others.guards.count - i];
    for (int i = 1; is_sure && i <= own.inner.count; i++)
        is_sure = own.inner.items[own.inner.count - i] == others.inner.items[others.inner.count - i];
    return is_sure;
}

static bool is_common(const Path *path, Expr *value) {
    return is_uniform(path->planner->uniformity, value, path->access->loop->group);
}

// Whether the value is the same in all the iterations in which the access reaches one element.
static bool goes_with_element(const Path *path, Expr *value) {
    const Expr *element = path->access->element;
    if (is_common(path, value)) return true;
    for (int dim = 0; dim < element->count; dim++) {
        Expr *index = element->args[dim];
        if (index->type == value->type && is_common(path, ix_sub(path->planner->ir, index, value))) return true;
    }
    bool goes = value->count && (value->op == EXPR_CAST || value->type == TYPE_BOOL) && value->op != EXPR_LOAD;
    for (int i = 0; goes && i < value->count; i++) goes = goes_with_element(path, value->args[i]);
    return goes;
}

// The terms of an index that are the same wherever the loop works it out, other than its constant.
static Expr *fixed_part(const Path *path, Expr *index) {
    Ir *ir = path->planner->ir;
    Linear sum, fixed = {.type = index->type};
    linear_of(&sum, index);
    for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
        bool is_fixed = is_common(path, term->atom);
        vec_each (serial, path->inner) is_fixed &= !expr_mentions(ir, term->atom, (*serial)->var);
        if (is_fixed) linear_add(&fixed, term->atom, term->factor);
    }
    return linear_build(ir, &fixed);
}

// The indices of an access, counted from where the fixed terms of `first` put it.
static Exprs relative_indices(const Use *access, const Path *first) {
    Ir *ir = first->planner->ir;
    Exprs indices = {0};
    for (int dim = 0; dim < access->element->count; dim++)
        vec_push(ir->context, &indices,
                 ix_sub(ir, access->element->args[dim], fixed_part(first, first->access->element->args[dim])));
    return indices;
}

// That the counters are within those of their bounds which are known only at run time.
static Exprs run_time_bounds(const Path *path) {
    Ir *ir = path->planner->ir;
    const Parallel *loop = &path->access->loop->parallel;
    Exprs bounds = {0};
    for (int dim = 0; dim < loop->rank; dim++)
        if (!expr_is_const(loop->extents[dim]))
            vec_push(ir->context, &bounds, ix_binary(ir, EXPR_LT, loop->vars[dim]->expr, loop->extents[dim]));
    vec_each (serial, path->inner)
        if (!expr_is_const((*serial)->value))
            vec_push(ir->context, &bounds, ix_binary(ir, EXPR_LT, (*serial)->var->expr, (*serial)->value));
    return bounds;
}

// ---- Formulas and data ----

typedef struct {
    const Expr *var;
    const Stmt *binder;
} Lookup;

static void note_binder(Stmt *stmt, void *data) {
    Lookup *lookup = data;
    if (stmt->var && stmt->var->expr == lookup->var) lookup->binder = stmt;
}

static const Stmt *binder_in(Block block, const Expr *var) {
    Lookup lookup = {var, NULL};
    block_visit(block, note_binder, &lookup);
    return lookup.binder;
}

static bool is_formula_within(const Path *path, Expr *value, int *budget) {
    const Parallel *loop = &path->access->loop->parallel;
    if (--*budget < 0 || dtype_is_float(value->type)) return false;
    for (int dim = 0; dim < loop->rank; dim++)
        if (value == loop->vars[dim]->expr) return true;
    vec_each (serial, path->inner)
        if (value == (*serial)->var->expr) return true;
    if (is_common(path, value)) return true;
    if (value->op == EXPR_VAR) return path->in_one_thread && !binder_in(path->access->loop->body, value);
    bool is_formula = value->count && value->op != EXPR_LOAD && value->op != EXPR_ADDRESS;
    for (int i = 0; is_formula && i < value->count; i++) is_formula = is_formula_within(path, value->args[i], budget);
    return is_formula;
}

static bool is_formula(const Path *path, Expr *value) {
    return is_formula_within(path, value, &(int){SEARCHED_NODES});
}

static bool are_formulas(const Path *path, Exprs values) {
    vec_each (value, values)
        if (!is_formula(path, *value)) return false;
    return true;
}

// Adds formulas that together decide the value. False if it also depends on a thread's state.
static bool add_keys(const Path *path, Expr *value, Exprs *keys, int *budget) {
    if (is_formula(path, value)) {
        vec_push(path->planner->context, keys, value);
        return true;
    }
    if (is_common(path, value)) return true;
    if (--*budget < 0 || (value->op == EXPR_LOAD && value->buffer->space == SPACE_LOCAL && !path->in_one_thread))
        return false;
    if (value->op == EXPR_VAR) {
        const Stmt *let = binder_in(path->access->loop->body, value);
        return let ? let->kind == STMT_LET && add_keys(path, let->value, keys, budget) : path->in_one_thread;
    }
    for (int i = 0; i < value->count; i++)
        if (!add_keys(path, value->args[i], keys, budget)) return false;
    return true;
}

// ---- Searching the iterations ----

// It takes all the iterations, or the first ones if they are too many.
static Search start_search(Planner *planner, Stmt *loop) {
    Search search = {.planner = planner, .loop = loop, .count = 1};
    loop_shape(planner, loop, search.extents);
    double total = 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) total *= (double)search.extents[dim];
    search.is_partial = total > MOST_ITERATIONS;
    for (int dim = loop->parallel.rank - 1; dim >= 0; search.count *= search.extents[dim--])
        if (search.is_partial)
            search.extents[dim] = min64(search.extents[dim], max64(MOST_ITERATIONS / search.count >> dim, 1));
    return search;
}

// Binds the counters of the loop and of those within it to the digits of `number`, and gives how many values it takes.
// A counter that no key mentions is 0.
static int64_t bind_counters(Search *search, const Path *path, Exprs keys, Expr *number, Rewriter *rewriter) {
    Ir *ir = search->planner->ir;
    int64_t count = 1;
    for (int dim = search->loop->parallel.rank - 1; dim >= 0; count *= search->extents[dim--])
        rewriter_bind(rewriter, search->loop->parallel.vars[dim], ix_digit(ir, number, count, search->extents[dim]));
    vec_each (serial, path->inner) {
        bool matters = false;
        vec_each (key, keys) matters |= expr_mentions(ir, *key, (*serial)->var);
        int64_t trips = matters ? max64((*serial)->value->max, 1) : 1, extent = min64(trips, MOST_VISITS / count);
        search->is_partial |= extent < trips;
        rewriter_bind(rewriter, (*serial)->var, ix_digit(ir, number, count, extent));
        count *= extent;
    }
    return count;
}

// The block's index and the counters of outer loops are 1, and all else is as large as it may be.
static void choose_large_sizes(Planner *planner, Sampler *sampler) {
    vec_each (column, sampler->order) {
        Expr *leaf = (*column)->expr;
        if (!(*column)->is_leaf || (*column)->is_set) continue;
        const Stmt *binder = leaf->op == EXPR_VAR ? binder_in(planner->kernel->body, leaf) : NULL;
        bool counts = (leaf->op == EXPR_VAR && leaf->var->kind == VAR_BLOCK) || (binder && binder->kind == STMT_FOR);
        int64_t wanted = round_up(counts ? 1 : LARGE_SIZE, max64(leaf->divisor, 1));
        sampler_set(sampler, leaf, max64(min64(wanted, leaf->max), leaf->min));
    }
}

// Lists the keys of the iterations that meet the conditions. False if that takes a value which the search lacks.
static bool add_visits(Search *search, const Path *path, Exprs keys, Exprs conditions) {
    Planner *planner = search->planner;
    Ir *ir = planner->ir;
    Expr *number = var_counting(ir, "visit", expr_int(ir, MOST_VISITS))->expr, *all = expr_bool(ir, true);
    Rewriter rewriter = {.ir = ir};
    Sampler sampler = {.ir = ir, .threads = (int)bind_counters(search, path, keys, number, &rewriter)};
    sampler_count_threads(&sampler, number, 0);
    const Column **columns = NEW_ARRAY(planner->context, const Column *, keys.count + 1);
    for (int i = 0; i < keys.count; i++) columns[i] = sampler_add(&sampler, rewrite_expr(&rewriter, keys.items[i]));
    vec_each (condition, conditions) all = ix_and(ir, all, rewrite_expr(&rewriter, *condition));
    const Column *runs = sampler_add(&sampler, all);
    if (search->samples) choose_large_sizes(planner, &sampler);
    if (sampler_choose(&sampler, 0)) return false;
    sampler_run(&sampler);
    for (int i = 0; i < sampler.threads; i++) {
        Visit visit = {0, i % search->count, path->access->writes};
        for (int key = 0; key < keys.count; key++)
            visit.element = (visit.element + (uint64_t)column_at(columns[key], i)) * UINT64_C(0x9E3779B97F4A7C15);
        if (column_at(runs, i)) vec_push(planner->context, &search->visits, visit);
    }
    return true;
}

static int by_element(const void *left, const void *right) {
    uint64_t a = ((const Visit *)left)->element, b = ((const Visit *)right)->element;
    return (a > b) - (a < b);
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

// ---- Questions ----

bool names_the_same(const Use *a, const Use *b) {
    bool is_same = a->buffer == b->buffer;
    for (int dim = 0; is_same && dim < a->element->count; dim++)
        is_same = is_same_subject(a->element->args[dim], b->element->args[dim]);
    return is_same;
}

static Finding search_accesses(Planner *planner, Accesses accesses, bool follows_guards) {
    Path first = path_to(planner, accesses.items[0]);
    Search search = start_search(planner, first.access->loop);
    vec_each (access, accesses) {
        Path path = path_to(planner, *access);
        Exprs conditions = follows_guards ? run_time_bounds(&path) : (Exprs){0};
        if (follows_guards)
            vec_each (guard, path.guards) vec_push(planner->context, &conditions, *guard);
        if (search.visits.count > MOST_VISITS || (*access)->buffer != first.access->buffer ||
            (follows_guards && path.may_jump) ||
            !add_visits(&search, &path, relative_indices(*access, &first), conditions))
            search.is_partial = true;
    }
    if (any_meet(search.visits.items, search.visits.count)) return DO_MEET;
    return search.is_partial ? MAY_MEET : NEVER_MEET;
}

Finding compare_indices(Planner *planner, Accesses accesses) {
    return search_accesses(planner, accesses, false);
}

bool always_collide(Planner *planner, Accesses accesses) {
    return search_accesses(planner, accesses, true) == DO_MEET;
}

// An index outside a tensor stores nothing, so only a shared buffer's shape bounds it.
static bool outnumber_elements(const Path *path) {
    const Use *access = path->access;
    const Parallel *loop = &access->loop->parallel;
    if (path->may_jump || path->guards.count || access->element->uses & USES_THREAD) return false;
    double iterations = 1, elements = 1;
    for (int dim = 0; dim < loop->rank; dim++) iterations *= (double)max64(loop->extents[dim]->min, 0);
    Exprs indices = relative_indices(access, path);
    for (int dim = 0; dim < indices.count; dim++) {
        double span = (double)indices.items[dim]->max - (double)indices.items[dim]->min + 1;
        bool is_bounded = access->buffer->space == SPACE_SHARED;
        elements *= is_bounded ? fmin(span, (double)access->buffer->shape[dim]->max) : span;
    }
    return iterations > elements;
}

static bool mentions_run_time_value(const Path *path, Exprs keys) {
    Search search = {.planner = path->planner, .loop = path->access->loop, .count = 1};
    for (int dim = 0; dim < search.loop->parallel.rank; dim++) search.extents[dim] = 1;
    return !add_visits(&search, path, keys, (Exprs){0});
}

static bool find_keys(const Path *path, Exprs *keys) {
    Exprs indices = relative_indices(path->access, path);
    vec_each (index, indices)
        if (!add_keys(path, *index, keys, &(int){SEARCHED_NODES})) return false;
    return true;
}

static bool keys_repeat(const Path *path, Exprs keys, Exprs conditions) {
    if (!are_formulas(path, conditions)) return false;
    Search search = start_search(path->planner, path->access->loop);
    search.samples = true;
    add_visits(&search, path, keys, conditions);
    vec_each (visit, search.visits) visit->writes = true;
    return any_meet(search.visits.items, search.visits.count);
}

Finding find_collision(Planner *planner, const Use *access) {
    Path path = path_to(planner, access);
    Exprs keys = {0};
    if (outnumber_elements(&path)) return DO_MEET;
    if (!find_keys(&path, &keys)) return MAY_MEET;

    // A value in an index may bound a counter too, as in `s[i * n + j]` for j < n.
    bool is_sampled = mentions_run_time_value(&path, keys), may_skip = path.may_jump;
    Exprs conditions = is_sampled ? run_time_bounds(&path) : (Exprs){0};
    vec_each (guard, path.guards) {
        bool is_known = is_formula(&path, *guard);
        if (is_common(&path, *guard) || (goes_with_element(&path, *guard) && !(is_sampled && is_known))) continue;
        if (is_known)
            vec_push(planner->context, &conditions, *guard);
        else
            may_skip = true;
    }
    return !keys_repeat(&path, keys, conditions) ? MAY_MEET : may_skip ? MEET_UNLESS_SKIPPED : DO_MEET;
}

bool repeats_within_thread(Planner *planner, const Use *store) {
    Path path = path_to(planner, store);
    Exprs keys = {0};
    if (find_keys(&path, &(Exprs){0})) return find_collision(planner, store) != MAY_MEET;
    path.in_one_thread = true;
    return find_keys(&path, &keys) && keys_repeat(&path, keys, run_time_bounds(&path));
}
