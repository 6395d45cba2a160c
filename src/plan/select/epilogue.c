// Sends what a copy or a loop stores from fragments to global memory by way of shared memory, where its own layout
// would write short runs.
//
// An accumulator's rows are spread four threads wide. Through shared memory it leaves as whole lines, and by TMA while
// the threads go on. When the pipeline's stages stay in use and little room is left, it goes a few columns at a time.
#include "ir/print.h"
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"
#include "plan/select/select.h"
#include "plan/select/vectors.h"
#include "plan/sweeps.h"

// The bytes that neighbouring threads write together.
static int64_t run_bytes(const Layout *layout, int dim, int bits) {
    int64_t run = own_run(layout, dim);
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim == dim && digit->place == run && digit->axis == AXIS_THREAD && digit->stride == 1)
            return run * digit->extent * bits / 8;
    }
    return run * bits / 8;
}

// One store of a parallel loop to global memory, with the loop's lets put in.
typedef struct {
    Stmt *loop;
    const Copy *copy; // whose loop it is, or NULL
    Expr *target, *value, *mask;
    Combine combine;
} Output;

typedef Vec(Output) Outputs;

// False if the block does anything else.
static bool list_outputs(Rewriter *rewriter, Block block, Output like, Outputs *outputs) {
    Ir *ir = rewriter->ir;
    vec_each (each, block) {
        const Stmt *stmt = *each;
        Output output = like;
        if (stmt->kind == STMT_LET) {
            rewriter_bind(rewriter, stmt->var, rewrite_expr(rewriter, stmt->value));
            continue;
        }
        if (stmt->kind == STMT_IF) {
            output.mask = ix_and(ir, like.mask, rewrite_expr(rewriter, stmt->value));
            if (stmt->otherwise.count || !list_outputs(rewriter, stmt->body, output, outputs)) return false;
            continue;
        }
        bool merges =
            is_call(stmt, CALL_ATOMIC) && !stmt->var && stmt->call.order == ORDER_RELAXED && stmt->call.combine;
        if (stmt->kind != STMT_STORE && !merges) return false;
        output.target = rewrite_expr(rewriter, merges ? stmt->call.args.items[0] : stmt->store.target);
        output.value = rewrite_expr(rewriter, merges ? stmt->call.args.items[1] : stmt->value);
        output.combine = merges ? stmt->call.combine : COMBINE_NONE;
        vec_push(ir->context, outputs, output);
    }
    return true;
}

static Uses reads_of(Ir *ir, Expr *value) {
    return own_uses(ir, duplicate(ir->context, &(Stmt){STMT_LET, .value = value}, sizeof(Stmt)));
}

// Other threads will work out the place and the mask, and the value is worked out whatever the mask says.
static bool can_be_parted(Planner *planner, const Output *output) {
    Ir *ir = planner->ir;
    bool from_registers = false;
    for (int i = -2; i < output->target->count; i++) {
        Expr *part = i == -2 ? output->value : i == -1 ? output->mask : output->target->args[i];
        if (i > -2 && varies_by_thread(value_variation(planner->uniformity, part), output->loop->group)) return false;
        Uses uses = reads_of(ir, part);
        vec_each (use, uses) {
            Buffer *root = buffer_root(use->buffer);
            bool is_masked = !expr_is(output->mask, true);
            from_registers |= root->space == SPACE_FRAGMENT;
            if (root->space == SPACE_GLOBAL  ? root->plan->written || (is_masked && root->pointer)
                : root->space == SPACE_LOCAL ? !root->is_variable
                                             : i > -2 || (root->space == SPACE_SHARED && (is_masked || output->copy)))
                return false;
        }
    }
    return from_registers;
}

// Exchanges the loop's two variables if the tensor's neighbours lie along the first.
static void turn_to_rows(Planner *planner, Output *output) {
    const Stmt *given = output->loop;
    const Layout *layout = given->parallel.layout;
    Use use = {output->target->buffer, output->target, .loop = output->loop};
    int width;
    if (output->copy || layout->rank != 2 || layout->table || use.buffer->space != SPACE_GLOBAL ||
        !expr_is(given->parallel.extents[0], layout->shape[0]) ||
        !expr_is(given->parallel.extents[1], layout->shape[1]) || contiguous_dimension(planner, &use, &width) != 0)
        return;
    Layout *turned = duplicate(planner->context, layout, sizeof *layout);
    Rewriter rewriter = {.ir = planner->ir};
    Expr *indices[MAX_RANK];
    output->loop = add_parallel(planner, &(Block){0}, given->at, 2,
                                (Expr *[]){given->parallel.extents[1], given->parallel.extents[0]}, indices);
    output->loop->group = given->group;
    for (int dim = 0; dim < 2; dim++) {
        turned->shape[dim] = layout->shape[!dim];
        rewriter_bind(&rewriter, given->parallel.vars[dim], indices[!dim]);
    }
    for (Digit *digit = turned->digits; digit < turned->digits + turned->count; digit++)
        if (digit->dim != REPLICA) digit->dim = !digit->dim;
    output->loop->parallel.layout = layout_finish(turned);
    output->target = rewrite_expr(&rewriter, output->target);
    output->value = rewrite_expr(&rewriter, output->value);
    output->mask = rewrite_expr(&rewriter, output->mask);
}

static bool is_worth_staging(Planner *planner, const Output *output) {
    const Parallel *loop = &output->loop->parallel;
    const Layout *layout = loop->layout;
    Buffer *tensor = output->target->buffer;
    int bits = dtype_bits(tensor->type), width;
    if (tensor->space != SPACE_GLOBAL || layout->rank != 2 || layout->table || bits < 8 ||
        !expr_is(loop->extents[0], layout->shape[0]) || !expr_is(loop->extents[1], layout->shape[1]) ||
        contiguous_dimension(planner, &(Use){tensor, output->target, .loop = output->loop}, &width) != 1 ||
        width * bits < 128 || expr_is(holds_throughout(planner->ir, loop, output->mask, true), false))
        return false;
    bool has_tma = planner->target->has_tma && !planner->options->disable_tma && !planner->options->disable_tma_store &&
                   !(output->copy && output->copy->disable_tma);
    int64_t run = run_bytes(layout, 1, bits);
    bool has_own_rows = planner->target->has_tmem && run == own_run(layout, 1) * bits / 8; // as tcgen05.ld leaves them
    bool halves_sectors = own_run(layout, 1) * bits >= 256; // in each instruction, which stores 16 bytes a thread
    bool has_short_runs = layout->shape[0] % 8 == 0 && (has_own_rows || run < (has_tma ? 64 : 32));
    return layout_elements(layout) * bits >= 1 << 15 && (halves_sectors || has_short_runs);
}

// Opens a loop over `width` of the columns from `first` on, and gives the rewriting of the output for it.
static Stmt *add_part(Planner *planner, const Output *output, int64_t first, Buffer *stage, Rewriter *rewriter,
                      Expr **indices, Block *out) {
    Stmt *loop = add_parallel(planner, out, output->loop->at, 2, stage->shape, indices);
    loop->group = output->loop->group;
    *rewriter = (Rewriter){.ir = planner->ir};
    rewriter_bind(rewriter, output->loop->parallel.vars[0], indices[0]);
    rewriter_bind(rewriter, output->loop->parallel.vars[1], ix_plus(planner->ir, indices[1], first));
    return loop;
}

static bool add_inward(Planner *planner, const Output *output, int64_t first, Buffer *stage, Block *out) {
    Rewriter rewriter;
    Expr *indices[MAX_RANK];
    Stmt *loop = add_part(planner, output, first, stage, &rewriter, indices, out);
    block_store(planner->ir, &loop->body, loop->at, expr_address(planner->ir, stage, indices),
                rewrite_expr(&rewriter, output->value));
    if (expr_is(stage->shape[1], output->loop->parallel.layout->shape[1]))
        loop->parallel.layout = output->loop->parallel.layout;
    Uses uses = stmt_uses(planner->ir, loop);
    vec_each (use, uses)
        if (!loop->parallel.layout && use->buffer->space == SPACE_FRAGMENT && use->buffer->rank > 1 &&
            !loop_layout_for(planner, use))
            return false;
    vec_each (use, uses)
        if (use->buffer->space == SPACE_FRAGMENT && (!loop->parallel.layout || !is_local(planner, use))) return false;
    return true;
}

// Where the places are a box this is a copy, whose loop keeps the mask.
static void add_outward(Planner *planner, const Output *output, int64_t first, Buffer *stage, Block *out) {
    Ir *ir = planner->ir;
    Rewriter rewriter;
    Expr *indices[MAX_RANK];
    Block body = {0};
    Stmt *loop = add_part(planner, output, first, stage, &rewriter, indices, &body);
    Expr *target = rewrite_expr(&rewriter, output->target), *mask = rewrite_expr(&rewriter, output->mask);
    Block *inner = expr_is(mask, true) ? &loop->body : &block_if(ir, &loop->body, loop->at, mask)->body;
    if (output->combine)
        add_call(planner, inner, loop->at, CALL_ATOMIC, target, expr_load(ir, stage, indices))->call.combine =
            output->combine;
    else
        block_store(ir, inner, loop->at, target, expr_load(ir, stage, indices));
    Copy copy = output->copy ? *output->copy : (Copy){.combine = output->combine};
    if (!swept_region(ir, &loop->parallel, target, &copy.target)) {
        add_stmt(planner, out, loop);
        return;
    }
    for (int dim = 0; dim < copy.target.buffer->rank; dim++)
        if (copy.target.origin[dim]->uses & USES_MEMORY)
            copy.target.origin[dim] = block_let(ir, out, loop->at, "origin", copy.target.origin[dim]);
    copy.source = region_whole(ir, stage);
    copy.plan = NEW(planner->context, CopyPlan);
    *copy.plan = (CopyPlan){loop->at, region_text(ir, &copy.source), region_text(ir, &copy.target),
                            .reported = copy.plan, .is_whole = holds_throughout(ir, &loop->parallel, mask, true)};
    Stmt *stmt = block_add(ir, out, STMT_COPY, loop->at);
    stmt->copy = copy;
    stmt->body = body;
}

static const char *name_of(Ir *ir, const Output *output) {
    Uses uses = reads_of(ir, output->value);
    while (uses.items->buffer->space != SPACE_FRAGMENT) uses.items++;
    return uses.items->buffer->name;
}

static bool add_parts(Planner *planner, const Output *output, int64_t width, Block *out) {
    const int64_t *whole = output->loop->parallel.layout->shape, shape[] = {whole[0], width};
    Buffer *stage = buffer_new(planner->ir, format_string(planner->context, "%s_staged", name_of(planner->ir, output)),
                               output->loop->at, SPACE_SHARED, output->target->buffer->type, 2, shape);
    set_layout(planner, stage,
               shape[0] % 8 ? layout_row_major(planner->context, 2, shape)
                            : layout_swizzled(planner->context, 2, shape, dtype_bits(stage->type), 0),
               "a staged store");
    Block parts = {0};
    for (int64_t first = 0; first < whole[1]; first += width) {
        if (!add_inward(planner, output, first, stage, &parts)) return false;
        add_outward(planner, output, first, stage, &parts);
    }
    block_append(planner->ir, out, parts);
    return true;
}

// Returns how many columns go at a time, or 0.
static int64_t stage_output(Planner *planner, const Output *output, int64_t room, Block *out) {
    const int64_t *shape = output->loop->parallel.layout->shape;
    int bits = dtype_bits(output->target->buffer->type);
    for (int parts = 1; parts <= 16; parts++) {
        int64_t width = shape[1] / parts;
        if (shape[1] % parts || shape[0] * width * bits / 8 > room || (parts > 1 && width * bits % 512)) continue;
        if (add_parts(planner, output, width, out)) return width;
    }
    return 0;
}

// Every store of the loop is staged, or none.
static bool stage_stores(Planner *planner, Stmt *stmt, int64_t room, Block *out) {
    const Copy *copy = stmt->kind == STMT_COPY ? &stmt->copy : NULL;
    if (copy ? copy->mode != COPY_PLAIN || copy->source.buffer->space != SPACE_FRAGMENT || copy->loop_layout ||
                   copy->coalesced_width || stmt->body.count != 1
             : stmt->kind != STMT_PARALLEL || stmt->parallel.coalesced_width)
        return false;
    Stmt *loop = copy ? stmt->body.items[0] : stmt;
    Outputs outputs = {0};
    if (loop->kind != STMT_PARALLEL || !loop->parallel.layout || loop->parallel.rank != 2 || stmt->group.divergent ||
        (!copy && planner->by_hand) ||
        !list_outputs(&(Rewriter){.ir = planner->ir}, loop->body,
                      (Output){loop, copy, .mask = expr_bool(planner->ir, true)}, &outputs))
        return false;
    Block staged = {0};
    int64_t width = 0;
    vec_each (output, outputs) {
        if (!can_be_parted(planner, output)) return false;
        turn_to_rows(planner, output);
        if (!is_worth_staging(planner, output) || !(width = stage_output(planner, output, room, &staged))) return false;
    }
    vec_each (output, outputs)
        note(planner, "epilogue", stmt->at, "`%s` leaves through shared memory, %lld columns at a time",
             name_of(planner->ir, output), (long long)width);
    block_append(planner->ir, out, staged);
    planner->staged_stores |= outputs.count > 0;
    return outputs.count;
}

static void stage_in(Planner *planner, Block *block, int64_t spare, int64_t room) {
    Block result = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        if (stage_stores(planner, stmt, room, &result)) continue;
        if (!is_tile_operation(stmt)) {
            stage_in(planner, &stmt->body, spare, stmt->kind == STMT_IF ? room : spare);
            stage_in(planner, &stmt->otherwise, spare, room);
        }
        add_stmt(planner, &result, stmt);
    }
    *block = result;
}

void plan_staged_stores(Planner *planner) {
    if (planner->restraint.no_staged_stores || planner->kernel->mesh.count) return;
    int64_t used = estimate_shared_bytes(planner), limit = planner->target->shared_limit;
    int64_t spare = limit - used - 1024;
    bool may_persist = planner->target->has_tma && 2 * used > limit && !planner->restraint.no_persistence &&
                       !planner->options->disable_persistence;
    stage_in(planner, &planner->kernel->body, spare, may_persist && spare >= 8192 ? spare : max64(used, 1 << 15));
}
