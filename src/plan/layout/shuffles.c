// Layout conversions that stay within a warp, and so need neither shared memory nor a barrier.
//
// A read of an element that another lane holds becomes a shuffle from that lane. A shuffle sends the same register from
// every lane, so if the register that is wanted differs between the lanes, each candidate is sent and the reader picks:
//
//     held as `32:1@thread 2:1@reg`, read as `2:1@reg 32:1@thread`
//     thread t wants register t % 2 of lane t // 2 + 16 * r: two shuffles and a choice for each r
//
// That is done where it costs less than the trip through shared memory. The read then names a view that says so.
#include "layout/transport.h"
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"
#include "plan/layout/price.h"
#include "plan/select/vectors.h"

enum { MOST_CANDIDATES = 4 };

// Whether all the lanes of the loop's warps make the statement together, and how often in an iteration; else 0.
static double times_together(Block block, const Stmt *wanted) {
    vec_each (each, block) {
        const Stmt *stmt = *each;
        if (stmt == wanted) return 1;
        double inner = stmt->kind == STMT_FOR && expr_is_const(stmt->value) ? times_together(stmt->body, wanted) : 0;
        if (inner) return inner * expected_trips(stmt);
    }
    return 0;
}

static bool has_whole_warps(const Layout *layout) {
    return !layout->table && !layout_spans_blocks(layout) && layout->origin[AXIS_THREAD] % WARP == 0 &&
           layout_span(layout, AXIS_THREAD) % WARP == 0;
}

static bool suits_every_replica(Planner *planner, Uses uses) {
    vec_each (use, uses)
        if (use->writes && use->buffer->space == SPACE_FRAGMENT && buffer_governor(use->buffer)->layout &&
            !is_local(planner, use)) // while layouts are being priced, a fragment may have none yet
            return false;
    return has_repeatable_effects(planner, uses);
}

static bool may_shuffle(Planner *planner, const Use *use) {
    const Buffer *fragment = buffer_governor(use->buffer);
    const Parallel *loop = use->loop ? &use->loop->parallel : NULL;
    if (!loop || use->writes || use->buffer != fragment || fragment->type == TYPE_BOOL ||
        dtype_bits(fragment->type) < 8 || !has_whole_warps(fragment->layout) || !has_whole_warps(loop->layout) ||
        loop->layout->origin[AXIS_THREAD] != fragment->layout->origin[AXIS_THREAD] ||
        layout_span(loop->layout, AXIS_THREAD) > layout_span(fragment->layout, AXIS_THREAD))
        return false;
    for (int dim = 0; dim < loop->rank; dim++)
        if (!expr_is(loop->extents[dim], layout_padded(loop->layout, dim))) return false;
    Uses uses = stmt_uses(planner->ir, use->loop);
    if (layout_replicas_along(loop->layout, AXIS_THREAD) > 1 && !suits_every_replica(planner, uses))
        return false; // a shuffle needs every replica, and only the first may run
    return !block_contains(use->loop->body, is_jump) && !any_writes(planner, uses, use->buffer);
}

Expr *holder_of(Ir *ir, const Layout *held, Expr *const *indices, Expr *thread) {
    Expr *holder = expr_int(ir, 0);
    for (const Digit *digit = held->digits; digit < held->digits + held->count; digit++) {
        if (digit->axis != AXIS_THREAD) continue;
        Expr *value = digit->dim == REPLICA ? ix_digit(ir, thread, digit->stride, digit->extent)
                                            : ix_digit(ir, indices[digit->dim], digit->place, digit->extent);
        holder = ix_add(ir, holder, ix_times(ir, value, digit->stride));
    }
    return holder;
}

typedef struct {
    Planner *planner;
    const Use *use;
    Expr *thread, *registers[MAX_DIGITS], *indices[MAX_RANK]; // the element that a thread wants for some register
    uint64_t searched;                                        // the held layout's digits that differ between lanes
} Reading;

static bool differs_between_lanes(const Reading *reading, Expr *digit) {
    Ir *ir = reading->planner->ir;
    Rewriter rewriter = {.ir = ir};
    const Layout *runs = reading->use->loop->parallel.layout;
    for (int i = 0; i < runs->count; i++) rewriter_bind(&rewriter, reading->registers[i]->var, expr_int(ir, 0));
    if (expr_mentions(ir, digit, reading->thread->var)) return true;
    return uniform_scope(reading->planner->uniformity, rewrite_expr(&rewriter, digit)) < SCOPE_WARP ||
           digit->uses & (USES_MEMORY | USES_THREAD);
}

static void follow_read(Reading *reading) {
    Ir *ir = reading->planner->ir;
    const Parallel *loop = &reading->use->loop->parallel;
    Expr *iteration[MAX_RANK];
    reading->thread = var_counting(ir, "t", expr_int(ir, layout_span(loop->layout, AXIS_THREAD)))->expr;
    for (int i = 0; i < loop->layout->count; i++)
        reading->registers[i] = var_counting(ir, "r", expr_int(ir, loop->layout->digits[i].extent))->expr;
    Worker worker = worker_of(ir, reading->planner->kernel, reading->thread, expr_int(ir, 0));
    iteration_of(ir, loop->layout, &worker, reading->registers, iteration);
    Rewriter rewriter = {.ir = ir};
    for (int dim = 0; dim < loop->rank; dim++) rewriter_bind(&rewriter, loop->vars[dim], iteration[dim]);
    for (int dim = 0; dim < reading->use->buffer->rank; dim++)
        reading->indices[dim] = expr_cast(ir, TYPE_I32, rewrite_expr(&rewriter, reading->use->element->args[dim]));
}

// The shuffles that each thread makes in one run of the loop; 0 if they cannot serve it.
static double count_shuffles(Reading *reading) {
    Ir *ir = reading->planner->ir;
    const Use *use = reading->use;
    if (!may_shuffle(reading->planner, use)) return 0;
    const Layout *held = use->buffer->layout, *runs = use->loop->parallel.layout;
    follow_read(reading);
    if (ix_div(ir, holder_of(ir, held, reading->indices, reading->thread), WARP) != ix_div(ir, reading->thread, WARP))
        return 0;
    int64_t candidates = 1;
    for (int i = 0; i < held->count; i++) {
        const Digit *digit = &held->digits[i];
        if (digit->axis != AXIS_REG) continue;
        for (int64_t place = 1; place < digit->extent; place *= 2) { // bit by bit, if it has bits
            int64_t extent = is_power_of_two(digit->extent) ? 2 : digit->extent;
            if (differs_between_lanes(reading,
                                      ix_digit(ir, reading->indices[digit->dim], digit->place * place, extent))) {
                if (extent != 2 || !is_power_of_two(digit->stride)) return 0;
                reading->searched |= (uint64_t)(digit->stride * place);
                candidates *= 2;
            }
            if (extent != 2) break;
        }
    }
    double count = times_together(use->loop->body, use->stmt) * (double)candidates;
    for (int i = 0; i < runs->count; i++) {
        bool matters = false;
        for (int dim = 0; dim < held->rank; dim++)
            matters |= expr_mentions(ir, reading->indices[dim], reading->registers[i]->var);
        if (runs->digits[i].axis == AXIS_REG && matters) count *= (double)runs->digits[i].extent;
    }
    return candidates > MOST_CANDIDATES ? 0 : count * (double)max64(dtype_bits(use->buffer->type) / 32, 1);
}

static double cycles_of(Reading *reading) {
    double count = count_shuffles(reading);
    return count ? shuffle_cycles(reading->planner, reading->use->loop, count) : 1e300;
}

double foreign_read_cycles(Planner *planner, const Use *use) {
    double shuffled = cycles_of(&(Reading){planner, use, .searched = 0});
    double staged = conversion_cycles(planner, use->loop, buffer_governor(use->buffer));
    return shuffled < staged ? shuffled : staged;
}

bool read_by_shuffles(Planner *planner, const Use *use) {
    Reading reading = {planner, use, .searched = 0};
    if (!use->loop || cycles_of(&reading) >= conversion_cycles(planner, use->loop, buffer_governor(use->buffer)))
        return false;
    Buffer *view = duplicate(planner->context, use->buffer, sizeof *view);
    view->base = buffer_root(use->buffer);
    view->layout = NULL;
    view->plan = NULL;
    view->is_shuffled = true;
    view->searched_bits = reading.searched;
    Rewriter rewriter = {.ir = planner->ir};
    map_put(planner->context, &rewriter.done, use->element, expr_load(planner->ir, view, use->element->args));
    rewrite_operands(&rewriter, use->stmt);
    note(planner, "conversion", use->stmt->at, "`%s` is read from other lanes by shuffles", view->name);
    return true;
}
