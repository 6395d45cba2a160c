// When two accesses need something between them: they may meet, one writes, and different threads may make them.
#include "plan/sync/hazards.h"

#include "analysis/dependence.h"
#include "ir/linear.h"
#include "plan/layout/layouts.h"
#include "plan/select/vectors.h"
#include "plan/sweeps.h"
#include "plan/sync/ownership.h"

#include <stdlib.h>

static bool differs_between_threads(Planner *planner, Expr *value) {
    return varies_by_thread(value_variation(planner->uniformity, value),
                            (ThreadGroup){.count = planner->kernel->threads});
}

// An index that is the thread number times something, plus what is the same for all.
static bool tells_threads_apart(Planner *planner, Expr *index) {
    Linear sum;
    linear_of(&sum, index);
    int own = 0, others = 0;
    for (int i = 0; i < sum.count; i++) {
        own += sum.terms[i].atom == planner->kernel->thread->expr;
        others += differs_between_threads(planner, sum.terms[i].atom);
    }
    return own && others == 1;
}

// Short of whole vectors, lanes may reach shared memory by ldmatrix or stmatrix, in which threads act for one another.
static bool may_be_matrix(Planner *planner, const Use *use) {
    const Parallel *loop = &use->loop->parallel;
    int lanes = 1, width, dim = contiguous_dimension(planner, use, &width), bits = dtype_bits(use->buffer->type);
    for (int i = 0; i < loop->layout->count; i++) lanes *= loop->plan->lanes[i];
    int64_t vector = dim < 0 ? 1 : gcd64(width, own_run(loop->layout, dim));
    return bits <= 32 && vector * bits < min64(INT64_C(1) * lanes * bits, 128);
}

typedef Vec(Piece) Pieces;

// Adds the parts of the loop's variables that can be read back from an index: none, unless each has digits to itself.
static void add_legible_pieces(Planner *planner, const Parallel *loop, Expr *index, Pieces *pieces) {
    Linear sum;
    linear_of(&sum, index);
    int start = pieces->count;
    bool is_legible = true;
    for (int i = 0; i < sum.count; i++) {
        Term term = sum.terms[i];
        is_legible &= !differs_between_threads(planner, term.atom);
        if (!mentions_loop(planner->ir, term.atom, loop)) continue;
        __int128 below = 0;
        for (int j = 0; j < sum.count; j++) {
            Term other = sum.terms[j];
            if (j != i && llabs(other.factor) <= llabs(term.factor) && mentions_loop(planner->ir, other.atom, loop))
                below += llabs(other.factor) * ((__int128)other.atom->max - other.atom->min);
        }
        is_legible &= below < llabs(term.factor);
        vec_push(planner->context, pieces, piece_of(term.atom));
    }
    if (!is_legible) pieces->count = start;
}

static bool pieces_make_up(Pieces pieces, const Expr *variable) {
    int64_t known = 1; // the variable is known modulo this
    for (int round = 0; round < pieces.count; round++)
        vec_each (piece, pieces) {
            const Expr *whole = piece->whole->op == EXPR_CAST ? piece->whole->args[0] : piece->whole;
            if (whole != variable || known % piece->place) continue;
            if (!piece->extent) return true;
            known = max64(known, piece->place * piece->extent);
        }
    return known > variable->max;
}

// Whether iterations in different threads reach different elements.
static bool tells_iterations_apart(Planner *planner, const Parallel *loop, const Expr *element) {
    Pieces pieces = {0};
    for (int dim = 0; dim < element->count; dim++) add_legible_pieces(planner, loop, element->args[dim], &pieces);
    for (int dim = 0; dim < loop->rank; dim++) {
        bool is_spread = loop->layout->table != NULL;
        for (int i = 0; i < loop->layout->count; i++)
            is_spread |= loop->layout->digits[i].dim == dim && loop->layout->digits[i].axis == AXIS_THREAD;
        if (is_spread && !pieces_make_up(pieces, loop->vars[dim]->expr)) return false;
    }
    return true;
}

void sign_access(Planner *planner, Access *access, Var *const *canonical) {
    const Use *use = &access->use;
    if (!use->element || access->kind != ACCESS_PLAIN || use->escapes || dtype_bits(use->buffer->type) < 8) return;
    const Parallel *loop = use->loop ? &use->loop->parallel : NULL;
    bool is_one_thread = loop && (layout_replicas(loop->layout) == 1 || !use->reads) && // the first replica stores

                         (use->buffer->space == SPACE_GLOBAL || !may_be_matrix(planner, use)) &&
                         tells_iterations_apart(planner, loop, use->element);
    Rewriter rewriter = {.ir = planner->ir};
    for (int dim = 0; loop && dim < loop->rank; dim++) rewriter_bind(&rewriter, loop->vars[dim], canonical[dim]->expr);
    for (int dim = 0; dim < use->element->count; dim++) {
        if (use->element->args[dim]->uses & USES_MEMORY) return;
        is_one_thread |= !loop && tells_threads_apart(planner, use->element->args[dim]);
    }
    for (int dim = 0; is_one_thread && dim < use->element->count; dim++)
        access->signature[dim] = rewrite_expr(&rewriter, use->element->args[dim]);
}

static bool same_threads(const Access *a, const Access *b) {
    const Stmt *x = a->use.loop, *y = b->use.loop;
    if (!a->signature[0] || a->use.buffer != b->use.buffer || !x != !y ||
        (x && !layout_equal(x->parallel.layout, y->parallel.layout)))
        return false;
    for (int dim = 0; dim < a->use.buffer->rank; dim++)
        if (a->signature[dim] != b->signature[dim]) return false;
    return true;
}

static void reach_of(const Use *use, int dim, int64_t *first, int64_t *last) {
    const Expr *origin = use->element ? use->element->args[dim] : use->region->origin[dim];
    *first = origin->min;
    if (__builtin_add_overflow(origin->max, use->element ? 0 : use->region->extent[dim]->max - 1, last))
        *last = INT64_MAX;
}

static bool are_apart(Planner *planner, Pending earlier, const Use *b) {
    const Use *a = &earlier.access->use;
    if (a->buffer != b->buffer || a->escapes || b->escapes ||
        !lies_alike(planner, a->buffer, earlier.age != ANY_ELEMENTS))
        return false;
    if (dtype_bits(a->buffer->type) < 8 && (a->element || b->element))
        return false; // a half byte may be stored by its word
    for (int dim = 0; dim < a->buffer->rank; dim++) {
        int64_t a_first, a_last, b_first, b_last;
        reach_of(a, dim, &a_first, &a_last);
        reach_of(b, dim, &b_first, &b_last);
        if (a_last < b_first || b_last < a_first) return true;
    }
    if (!a->region || !b->region) return false;
    return earlier.age == SAME_TRIP ? regions_are_apart(planner->ir, a->region, b->region)
                                    : earlier.age == OTHER_ELEMENTS && a->region == b->region;
}

static bool is_tile_in_global(const Access *access) {
    return access->use.buffer->space == SPACE_GLOBAL && (access->use.loop || access->use.region);
}

// One thread's release speaks for the tile operations of all before it, and its acquire for those after it. Code for
// single threads sees to its own order.
static unsigned ordering_hazard(Pending earlier, const Access *later) {
    const Access *first = earlier.access;
    bool is_in_flight = first->kind == ACCESS_STORING && first->use.writes;
    if (first->role >= 0 && later->role >= 0 && first->role != later->role) return 0;
    if (later->ordering & EFFECT_RELEASES && is_in_flight) return NEED_BARRIER | NEED_STORE_DONE;
    if (group_includes(earlier.met, later->group)) return 0;
    if (later->ordering & EFFECT_RELEASES && is_tile_in_global(first)) return NEED_BARRIER;
    bool all_acquired = !first->use.loop && !first->group.divergent && group_includes(first->group, later->group);
    return first->ordering & EFFECT_ACQUIRES && is_tile_in_global(later) && !all_acquired ? NEED_BARRIER : 0;
}

static bool only_compares_address(const Use *use) {
    return use->escapes && use->stmt->kind == STMT_IF;
}

// Threads that make atomics on their own account see to their own order, as at a lock. Without results they cannot.
static bool are_own_atomics(const Use *a, const Use *b) {
    return a->atomic && b->atomic && !(a->buffer == b->buffer && blind_merge(a) && blind_merge(b));
}

// So do those that scatter to global memory by one statement, or that load and store a word which has atomics too.
static bool are_own_scatters(const Access *first, const Access *later) {
    const Use *a = &first->use, *b = &later->use;
    if (a->buffer->space != SPACE_GLOBAL) return false;
    if (a->stmt == b->stmt) return !first->slides || !later->slides;
    const Use *atomic = a->atomic ? a : b;
    return atomic->atomic && !(a->buffer == b->buffer && blind_merge(atomic) && !first->ordering && !later->ordering);
}

static unsigned data_hazard(Planner *planner, Pending earlier, const Access *later) {
    const Access *first = earlier.access;
    const Use *a = &first->use, *b = &later->use;
    bool is_scalar = a->element && b->element && !a->loop && !b->loop;
    if (later->kind == ACCESS_ENDS || (!a->writes && !b->writes) || (is_scalar && are_own_atomics(a, b)) ||
        atomics_commute(a, b) || !may_share_memory(planner, a->buffer, b->buffer) || are_apart(planner, earlier, b))
        return 0;
    if (only_compares_address(a) || only_compares_address(b)) return 0;
    if (first->role >= 0 && later->role >= 0 && first->role != later->role) return 0; // their barriers are the user's
    if (group_includes(earlier.met, later->group)) return 0;
    if (first->kind == ACCESS_STORING) return NEED_BARRIER | (a->writes ? NEED_STORE_DONE : NEED_STORE_READ);
    if (later->kind == ACCESS_REFILLS) return 0;
    if (first->kind == ACCESS_LANDS) return b->writes || !group_includes(first->group, later->group) ? NEED_BARRIER : 0;
    if (first->group.count == 1 && later->group.count == 1 && first->group.first == later->group.first) return 0;
    if (earlier.age != ANY_ELEMENTS && same_threads(first, later)) return 0;

    if (is_scalar && are_own_scatters(first, later)) return 0;
    Scope scope = meeting_scope(planner, first, later, earlier.age == SAME_TRIP);
    if (scope == SCOPE_WARP) return earlier.warps_met ? 0 : NEED_WARP_BARRIER;
    return scope == SCOPE_THREAD ? 0 : NEED_BARRIER;
}

unsigned hazard_between(Planner *planner, Pending earlier, const Access *later) {
    unsigned needs = data_hazard(planner, earlier, later);
    return earlier.access->ordering | later->ordering ? needs | ordering_hazard(earlier, later) : needs;
}

typedef struct {
    Planner *planner;
    Map bound; // in the loop, other than by the access's own parallel loop
    const Stmt *own_loop;
    bool varies;
} Changes;

static void note_bound(Stmt *stmt, void *data) {
    Changes *changes = data;
    if (stmt->var) map_put(changes->planner->context, &changes->bound, stmt->var->expr, stmt);
}

static void note_change(Expr *expr, void *data) {
    Changes *changes = data;
    changes->varies |= expr->op == EXPR_LOAD || map_get(&changes->bound, expr);
}

static bool varies(Changes *changes, Expr *expr) {
    changes->varies = false;
    expr_visit(changes->planner->ir, expr, USES_BOUND | USES_MEMORY | USES_BLOCK, note_change, changes);
    return changes->varies;
}

static bool is_own(const Changes *changes, Expr *atom) {
    if (changes->own_loop && mentions_loop(changes->planner->ir, atom, &changes->own_loop->parallel)) return true;
    return differs_between_threads(changes->planner, atom);
}

// Whether each trip moves the index on by more than one trip covers.
static bool steps_apart(Changes *changes, const Stmt *loop, Expr *index, int64_t extent) {
    Linear sum;
    linear_of(&sum, index);
    __int128 step = 0, covered = extent;
    for (int i = 0; i < sum.count; i++) {
        Term term = sum.terms[i];
        __int128 factor = term.factor < 0 ? -(__int128)term.factor : term.factor;
        if (loop->var && term.atom == loop->var->expr)
            step = factor;
        else if (varies(changes, term.atom) || is_own(changes, term.atom))
            covered +=
                factor *
                min64(term.atom->max / 2 - term.atom->min / 2 > INT32_MAX ? INT32_MAX : term.atom->max - term.atom->min,
                      INT32_MAX);
    }
    return step >= covered;
}

// Whether some trips of the loop move an element just as far as some threads do, as in `S[thread + 33 * k]`.
static bool slides_across_threads(Changes *changes, const Stmt *loop, const Access *access) {
    const Expr *element = access->use.element, *thread = changes->planner->kernel->thread->expr;
    int64_t trips = 0, threads = 0;
    for (int dim = 0; dim < element->count; dim++) {
        Linear sum;
        linear_of(&sum, element->args[dim]);
        int64_t by_trip = 0, by_thread = 0;
        for (const Term *term = sum.terms; term < sum.terms + sum.count; term++) {
            const Stmt *binder = map_get(&changes->bound, term->atom);
            if (term->atom == thread)
                by_thread = term->factor;
            else if (binder == loop)
                by_trip = term->factor;
            else if (binder ? binder->kind != STMT_FOR : varies(changes, term->atom) || is_own(changes, term->atom))
                return false;
        }
        if (!trips && by_thread) {
            trips = by_thread / gcd64(by_thread, by_trip);
            threads = by_trip / gcd64(by_thread, by_trip);
        }
        if (trips ? (__int128)by_trip * trips != (__int128)by_thread * threads : by_trip != 0) return false;
    }
    return threads && llabs(threads) < access->group.count && llabs(trips) < loop->value->max;
}

static Pending aged(Pending pending, int age) {
    pending.age = age;
    return pending;
}

Pending carried_round(Planner *planner, Pending pending, Stmt *loop) {
    const Use *use = &pending.access->use;
    bool may_slide = use->element && !use->loop && use->buffer->space == SPACE_GLOBAL && loop->kind == STMT_FOR;
    if ((pending.age == ANY_ELEMENTS && !may_slide) || (use->element && !pending.access->signature[0]))
        return aged(pending, ANY_ELEMENTS);
    Changes changes = {.planner = planner, .own_loop = use->loop};
    block_visit((Block){&loop, 1, 1}, note_bound, &changes);
    pending.access->slides |= may_slide && slides_across_threads(&changes, loop, pending.access);
    if (pending.age == ANY_ELEMENTS) return pending;
    Expr *pointer = buffer_root(use->buffer)->pointer;
    for (int dim = 0; tensor_has_operands(use->buffer) && dim < use->buffer->rank; dim++)
        if ((pointer && varies(&changes, pointer)) || varies(&changes, use->buffer->strides[dim]))
            return aged(pending, ANY_ELEMENTS);
    bool moves = false;
    for (int dim = 0; dim < use->buffer->rank; dim++) {
        Expr *index = use->element ? use->element->args[dim] : use->region->origin[dim];
        if (steps_apart(&changes, loop, index, use->element ? 1 : use->region->extent[dim]->max))
            return aged(pending, OTHER_ELEMENTS);
        moves |= varies(&changes, index);
    }
    return aged(pending, moves || pending.age == OTHER_ELEMENTS ? ANY_ELEMENTS : SAME_TRIP);
}
