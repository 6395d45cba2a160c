// Prices a layout by all the instructions that it causes, with the target's table of costs.
//
// Each access is worked out for the loop's first warp, and for the first registers of its first thread. The warp's
// addresses give the wavefronts in shared memory, or the lines and sectors in global memory. The thread's show how many
// of its iterations read the same element, and so share a load. In `s[i, j] = x[rows[i], j]`, with 16-bit x:
//
//     vectors along j    1 load of rows and 1 of x for 8 elements; the warp fills its sectors, and meets no conflict
//     vectors along i    2 loads of rows and 8 of x; each lane has a sector to itself, and all share one bank
//
// The units' cycles are added up, as if none overlapped. That ranks layouts well enough, and predicts no time.
#include "plan/layout/price.h"

#include "ir/linear.h"
#include "ir/sample.h"
#include "plan/layout/layouts.h"
#include "plan/select/vectors.h"
#include "target/costs.h"

enum { SECTOR_BYTES = 32, LINE_BYTES = 128, WIDEST_BITS = 128 };
enum { USUAL_TRIPS = 8, USUAL_EXTENT = 1 << 14, SCATTER = 7919, SPAN = 1021 };

typedef struct {
    Use use;
    double times;   // in each iteration
    int dim, width; // along which it is contiguous, and the widest vector there
    int64_t joined; // elements that an inner loop reads in a row, and that the middle end makes one load of
    int choices;    // of layout for its buffer, where that has none yet
    const Column *offsets[2];
} PricedAccess;

struct LoopModel {
    Planner *planner;
    Stmt *loop;
    Rewriter names;  // puts in the lets, and something scattered for each index that is read from memory
    Sampler sampler; // over a warp's lanes, and then as many registers
    Vec(PricedAccess) accesses;
    double operations; // in each iteration
    const Layout *last;
    double last_cycles;
};

double expected_trips(const Stmt *loop) {
    if (loop->kind != STMT_FOR) return USUAL_TRIPS;
    return (double)max64(expr_is_const(loop->value) ? loop->value->max : min64(loop->value->max, USUAL_TRIPS), 1);
}

static Expr *scattered(Rewriter *rewriter, Expr *expr, Expr **args) {
    if (expr->op != EXPR_LOAD || !dtype_is_integer(expr->type)) return NULL;
    Expr *hash = expr_int(rewriter->ir, 0);
    for (int dim = 0; dim < expr->count; dim++) {
        Expr *index = ix_mod(rewriter->ir, expr_cast(rewriter->ir, TYPE_I32, args[dim]), SPAN);
        hash = ix_mod(rewriter->ir, ix_times(rewriter->ir, ix_add(rewriter->ir, hash, index), SCATTER), SPAN);
    }
    return expr_cast(rewriter->ir, expr->type, hash);
}

static void add_offsets(LoopModel *model, PricedAccess *access) {
    Planner *planner = model->planner;
    Buffer *buffer = access->use.buffer, *root = buffer_root(buffer);
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < buffer->rank; dim++)
        indices[dim] = rewrite_expr(&model->names, access->use.element->args[dim]);
    const Layout *choices[2] = {root->layout};
    access->choices = buffer->space == SPACE_SHARED && !buffer_governor(buffer)->layout
                          ? shared_layout_choices(planner, root, choices)
                          : 1;
    const Layout *own = root->layout;
    for (int i = 0; i < access->choices; i++) {
        root->layout = choices[i];
        access->offsets[i] = sampler_add(&model->sampler, element_offset(planner->ir, buffer, indices));
    }
    root->layout = own;
}

static void join_inner_loads(PricedAccess *access, const Stmt *inner) {
    const Expr *element = access->use.element;
    access->joined = 1;
    if (!inner || access->use.writes || access->width > 1 || !expr_is_const(inner->value)) return;
    Linear sum;
    linear_of(&sum, element->args[element->count - 1]);
    for (int i = 0; i < sum.count; i++) {
        int64_t step = sum.terms[i].factor, most = WIDEST_BITS / dtype_bits(element->buffer->type);
        if (sum.terms[i].atom != inner->var->expr || step < 1 || step >= most) continue;
        access->joined = gcd64(step * inner->value->max, most);
        access->times /= (double)access->joined; // with the loads of the elements between, if there are any
    }
}

static void count_operation(Expr *expr, void *data) {
    *(int *)data += expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS;
}

static void model_block(LoopModel *model, Block block, const Stmt *inner, double times) {
    Planner *planner = model->planner;
    vec_each (each, block) {
        Stmt *stmt = *each;
        Uses uses = own_uses(planner->ir, stmt);
        vec_each (use, uses) {
            if (use->buffer->space > SPACE_SHARED) continue;
            PricedAccess access = {*use, .times = times};
            access.use.loop = model->loop;
            access.dim = wide_dimension(planner, &access.use, &access.width);
            join_inner_loads(&access, inner);
            add_offsets(model, &access);
            vec_push(planner->context, &model->accesses, access);
        }
        int operations = 0;
        if (stmt->value) expr_visit(planner->ir, stmt->value, USES_MEMORY | USES_BOUND, count_operation, &operations);
        model->operations += times * operations;
        if (stmt->kind == STMT_LET && dtype_is_integer(stmt->value->type))
            rewriter_bind(&model->names, stmt->var, rewrite_expr(&model->names, stmt->value));
        model_block(model, stmt->body, stmt->kind == STMT_FOR ? stmt : inner,
                    stmt->kind == STMT_IF ? times : times * expected_trips(stmt));
        model_block(model, stmt->otherwise, inner, times);
    }
}

LoopModel *model_loop(Planner *planner, Stmt *loop) {
    LoopModel *model = NEW(planner->context, LoopModel);
    *model = (LoopModel){planner, loop, .names = {.ir = planner->ir, .node = scattered},
                         .sampler = {.ir = planner->ir, .threads = 2 * WARP}};
    for (int dim = 0; dim < loop->parallel.rank; dim++)
        sampler_count_threads(&model->sampler, loop->parallel.vars[dim]->expr, 0);
    model_block(model, loop->body, NULL, 1);
    sampler_choose(&model->sampler, 1);
    return model;
}

static int count_distinct(const int64_t *values, int count, int64_t unit) {
    int distinct = 0;
    for (int i = 0; i < count; i++) {
        int other = i - 1;
        while (other >= 0 && (values[other] == IDLE_LANE || values[other] / unit != values[i] / unit)) other--;
        distinct += other < 0 && values[i] != IDLE_LANE;
    }
    return distinct;
}

Footprint global_footprint(const int64_t *addresses, int count, int bytes) {
    return (Footprint){count_distinct(addresses, count, SECTOR_BYTES), count_distinct(addresses, count, LINE_BYTES),
                       count_distinct(addresses, count, 1) * bytes};
}

// L1 keeps what a load leaves unused of a sector, and another load may come for it. Stores go through to L2.
static double warp_cycles(const Costs *costs, const Use *use, const int64_t *addresses, int bytes) {
    if (use->buffer->space == SPACE_SHARED)
        return bank_wavefronts(addresses, WARP, bytes) * LINE_BYTES / costs->shared_bytes;
    Footprint footprint = global_footprint(addresses, WARP, bytes);
    double moved = footprint.sectors * SECTOR_BYTES;
    if (!use->writes) moved = (moved + footprint.useful_bytes) / 2;
    return (footprint.lines + 1) * LINE_BYTES / costs->shared_bytes + moved / costs->l2_bytes;
}

// Every warp of the group is counted, since one that is left idle makes the others take longer.
static double issue_cycles(const Planner *planner, const Stmt *loop, double instructions) {
    return instructions * (double)round_up(loop->group.count, WARPGROUP) / target_costs(planner->target)->instructions;
}

static double access_cycles(const LoopModel *model, const PricedAccess *access, const Layout *layout, int choice) {
    int bits = dtype_bits(access->use.buffer->type);
    int width = access->dim < 0 ? 1 : (int)gcd64(access->width, own_run(layout, access->dim));
    int64_t registers = layout_span(layout, AXIS_REG), threads = layout_span(layout, AXIS_THREAD);
    int64_t addresses[WARP], own[WARP];
    for (int i = 0; i < WARP; i++) {
        addresses[i] = i < threads ? (column_at(access->offsets[choice], i) & INT32_MAX) * bits / 8 : IDLE_LANE;
        own[i] = column_at(access->offsets[choice], WARP + i) & INT32_MAX;
    }
    int seen = (int)min64(registers, WARP);
    double instructions = (double)registers * (double)ceil_div(count_distinct(own, seen, 1), width) / seen;
    double each = warp_cycles(target_costs(model->planner->target), &access->use, addresses,
                              (int)min64(max64(width * access->joined * bits / 8, 1), 16));
    for (int dim = 0; dim < layout->rank; dim++) // padding reaches no memory
        each *= (double)layout->shape[dim] / (double)layout_padded(layout, dim);
    return access->times * (issue_cycles(model->planner, model->loop, 2 * instructions) +
                            instructions * each * (double)ceil_div(threads, WARP));
}

static void set_iterations(LoopModel *model, const Layout *layout) {
    int64_t indices[MAX_RANK][2 * WARP] = {0};
    for (const Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++)
        for (int i = 0; digit->dim != REPLICA && digit->axis <= AXIS_THREAD && i < WARP; i++)
            indices[digit->dim][digit->axis == AXIS_REG ? WARP + i : i] +=
                i / digit->stride % digit->extent * digit->place;
    for (int dim = 0; dim < layout->rank; dim++)
        sampler_set_each(&model->sampler, model->loop->parallel.vars[dim]->expr, indices[dim]);
    sampler_run(&model->sampler);
}

double loop_cycles(LoopModel *model, const Layout *layout) {
    if (model->last && layout_equal(model->last, layout)) return model->last_cycles;
    double registers = (double)layout_span(layout, AXIS_REG);
    double cycles = issue_cycles(model->planner, model->loop, registers * (model->operations + 0.5));
    if (model->accesses.count) set_iterations(model, layout);
    vec_each (access, model->accesses) {
        double least = access_cycles(model, access, layout, 0);
        double other = access->choices > 1 ? access_cycles(model, access, layout, 1) : least;
        cycles += other < least ? other : least;
    }
    int64_t shape[MAX_RANK];
    loop_shape(model->planner, model->loop, shape);
    for (int dim = 0; dim < layout->rank; dim++) // where the layout repeats
        if (layout->shape[dim] < shape[dim]) cycles *= (double)USUAL_EXTENT / (double)layout->shape[dim];
    model->last = layout;
    return model->last_cycles = cycles;
}

static double barrier_cycles(const Planner *planner) {
    const Costs *costs = target_costs(planner->target);
    return costs->barrier_latency + costs->shared_latency;
}

double shuffle_cycles(const Planner *planner, const Stmt *loop, double count) {
    double threads = (double)round_up(layout_span(loop->parallel.layout, AXIS_THREAD), WARP);
    return issue_cycles(planner, loop, 2 * count) + count * threads / target_costs(planner->target)->shuffles;
}

double merge_cycles(const Planner *planner, const Stmt *loop, int dim) {
    const Layout *layout = loop->parallel.layout;
    double cells = 1, shuffles = 0, parties = 1, warps = (double)ceil_div(layout_span(layout, AXIS_THREAD), WARP);
    for (int i = 0; i < layout->count; i++) {
        Digit digit = layout->digits[i];
        if (digit.axis == AXIS_REG && digit.dim != dim) cells *= (double)digit.extent;
        if (digit.axis != AXIS_THREAD || digit.dim != dim) continue;
        for (; is_power_of_two(digit.stride) && digit.stride < WARP && digit.extent % 2 == 0; digit.extent /= 2) {
            digit.stride *= 2;
            shuffles++;
        }
        parties *= (double)digit.extent;
    }
    double cycles = shuffle_cycles(planner, loop, cells * shuffles);
    if (parties == 1) return cycles;
    return cycles + barrier_cycles(planner) + issue_cycles(planner, loop, cells * (1 + 1.25 * parties)) +
           cells * (1 + parties / 2) * warps;
}

double conversion_cycles(const Planner *planner, const Stmt *loop, const Buffer *fragment) {
    const Layout *held = fragment->layout, *runs = loop->parallel.layout;
    double elements = (double)layout_span(held, AXIS_REG) + (double)layout_span(runs, AXIS_REG);
    double accesses = elements * (double)max64(dtype_bits(fragment->type), 16) / 64;
    return 2 * barrier_cycles(planner) + issue_cycles(planner, loop, 2 * accesses) +
           2 * accesses * (double)ceil_div(loop->group.count, WARP);
}
