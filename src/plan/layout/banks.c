// Gives each shared buffer that has no layout yet the row-major one, or a swizzled one if that meets fewer bank
// conflicts.
#include "ir/sample.h"
#include "plan/layout/layouts.h"
#include "plan/select/vectors.h"

int bank_wavefronts(const int64_t *addresses, int count, int bytes) {
    enum { BANKS = 32 };
    int together = lanes_served_together(bytes), total = 0;
    for (int first = 0; first < count; first += together) {
        int depth[BANKS] = {0}, deepest = 0;
        for (int lane = first; lane < first + together && lane < count; lane++) {
            int earlier = first;
            while (addresses[earlier] >> 2 != addresses[lane] >> 2) earlier++;
            if (earlier == lane && addresses[lane] != IDLE_LANE)
                deepest = (int)max64(deepest, ++depth[addresses[lane] >> 2 & (BANKS - 1)]);
        }
        total += deepest;
    }
    return total;
}

// Those of the loop's first warp in its first step, under the layout that the buffer has now.
static int64_t wavefronts_of(Planner *planner, const Use *use) {
    Ir *ir = planner->ir;
    const Parallel *loop = &use->loop->parallel;
    const Layout *layout = loop->layout;
    Expr *thread = var_counting(ir, "t", expr_int(ir, WARP))->expr, *registers[MAX_DIGITS], *iteration[MAX_RANK];
    for (int i = 0; i < layout->count; i++) registers[i] = expr_int(ir, 0);
    Worker worker = worker_of(ir, planner->kernel, thread, expr_int(ir, 0));
    iteration_of(ir, layout, &worker, registers, iteration);
    Rewriter rewriter = {.ir = ir};
    for (int dim = 0; dim < loop->rank; dim++) rewriter_bind(&rewriter, loop->vars[dim], iteration[dim]);
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < use->buffer->rank; dim++) indices[dim] = rewrite_expr(&rewriter, use->element->args[dim]);

    Sampler sampler = {.ir = ir, .threads = WARP};
    sampler_count_threads(&sampler, thread, 0);
    const Column *offsets = sampler_add(&sampler, element_offset(ir, use->buffer, indices));
    sampler_choose(&sampler, 0);
    sampler_run(&sampler);
    int width, dim = contiguous_dimension(planner, use, &width), bits = dtype_bits(use->buffer->type);
    width = dim < 0 ? 1 : (int)gcd64(width, own_run(layout, dim));
    int64_t addresses[WARP];
    for (int lane = 0; lane < WARP; lane++) addresses[lane] = column_at(offsets, lane) * bits / 8;
    return bank_wavefronts(addresses, WARP, (int)max64(width * bits / 8, 1)) * layout_span(layout, AXIS_REG) / width;
}

static int64_t cost_with(Planner *planner, Uses uses, Buffer *buffer, const Layout *layout) {
    buffer->layout = layout;
    int64_t cost = 0;
    vec_each (use, uses)
        if (use->loop && !use->loop->parallel.layout->table) cost += wavefronts_of(planner, use);
    return cost;
}

int shared_layout_choices(Planner *planner, const Buffer *buffer, const Layout *choices[2]) {
    int64_t shape[MAX_RANK];
    buffer_shape(buffer, shape);
    choices[0] = layout_row_major(planner->context, buffer->rank, shape);
    choices[1] = layout_swizzled(planner->context, buffer->rank, shape, dtype_bits(buffer->type), 0);
    return 1 + (choices[1]->swizzle.bits && shape[buffer->rank - 2] % 8 == 0);
}

static void choose_layout(Planner *planner, Uses uses, Buffer *buffer) {
    const Layout *choices[2];
    bool may_swizzle = shared_layout_choices(planner, buffer, choices) > 1;
    const Layout *plain = choices[0], *swizzled = choices[1];
    vec_each (use, uses) // a pointer, a peer or a gather counts on the rows' order
        if (use->escapes || buffer_plan(planner->ir, buffer)->filled_ahead || !keeps_units(swizzled, use->buffer))
            may_swizzle = false;
    if (may_swizzle && cost_with(planner, uses, buffer, swizzled) < cost_with(planner, uses, buffer, plain))
        set_layout(planner, buffer, swizzled, "swizzled against bank conflicts");
    else
        set_layout(planner, buffer, plain, "row-major");
}

static void mark_peer_buffers(Stmt *stmt, void *data) {
    Planner *planner = data;
    if (stmt->kind != STMT_COPY || !stmt->copy.peer) return;
    buffer_plan(planner->ir, stmt->copy.source.buffer)->filled_ahead = true;
    buffer_plan(planner->ir, stmt->copy.target.buffer)->filled_ahead = true;
}

void plan_shared_layouts(Planner *planner) {
    block_visit(planner->kernel->body, mark_peer_buffers, planner);
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    Map groups = uses_by_buffer(planner->ir, uses);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_SHARED && !buffer_governor(use->buffer)->layout)
            choose_layout(planner, *(Uses *)map_get(&groups, buffer_root(use->buffer)), buffer_root(use->buffer));
    vec_each (use, uses)
        if (use->buffer->space == SPACE_SHARED) require_units(planner, use);
}
