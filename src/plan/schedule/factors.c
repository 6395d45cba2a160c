// Lets the few values that a loop needs after its first MMA, such as block scales, travel in that MMA's stage.
//
//     load a, b, row                             load a, b, row, and Scale[k] as a tile of one
//     part = a b                          ->     held = row[i];  scale = tile[0]
//     c += part * row[i] * Scale[k]              part = a b
//                                                c += part * held * scale
//
// As written, `row` outlives `a` and `b` and needs barriers of its own, and every few iterations `Scale` misses L1.
// Each is a round trip in a thread whose next MMA is due. Read early, they cost a few registers and nothing else.
#include "analysis/dependence.h"
#include "plan/layout/layouts.h"
#include "plan/layout/links.h"
#include "plan/memory/memory.h"
#include "plan/schedule/pipeline.h"
#include "plan/select/select.h"
#include "plan/sweeps.h"

enum { MOST_REGISTERS = 4, MOST_BYTES = 1024, MOST_MOVED = 3 }; // for one tile, and in one loop

typedef struct {
    Planner *planner;
    Slice slice;
    Map uses;           // of the whole kernel, by buffer; made on first use, like the slice
    Block loads, reads; // that go ahead of the MMA at hand
} Mover;

bool is_brief_read(const Stmt *stmt) {
    const Stmt *read = stmt->kind == STMT_LET ? stmt : only_store(stmt);
    if (!read || read->value->op != EXPR_LOAD || read->value->buffer->space != SPACE_SHARED) return false;
    Buffer *target = read == stmt ? NULL : read->store.target->buffer;
    return !target ||
           (target->space == SPACE_FRAGMENT && fragment_registers(buffer_governor(target)) <= MOST_REGISTERS);
}

static bool is_whole_load(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    const Buffer *target = copy->target.buffer;
    return stmt->kind == STMT_COPY && copy->mode == COPY_PLAIN && copy->plan->kind != MOVE_LOOP &&
           copy->source.buffer->space == SPACE_GLOBAL && !buffer_root(copy->source.buffer)->plan->written &&
           target->space == SPACE_SHARED && !target->base && region_is_whole(&copy->target);
}

// Whether a producer can work the indices out, ahead of these statements.
static bool are_known_before(Mover *mover, Expr *const *indices, int count, Block passed) {
    if (block_effects(passed)) return false;
    for (int dim = 0; dim < count; dim++) {
        if (indices[dim]->uses & USES_MEMORY || !slice_has_value(&mover->slice, indices[dim])) return false;
        vec_each (stmt, passed)
            if ((*stmt)->var && expr_mentions(mover->planner->ir, indices[dim], (*stmt)->var)) return false;
    }
    return true;
}

static bool follows_only_its_loop(Ir *ir, const Use *read) {
    Rewriter at_start = {.ir = ir};
    for (int dim = 0; dim < read->loop->parallel.rank; dim++) {
        const Var *var = read->loop->parallel.vars[dim];
        rewriter_bind(&at_start, var, expr_const(ir, var->expr->type, 0));
    }
    for (int dim = 0; dim < read->element->count; dim++)
        if (!expr_is_const(rewrite_expr(&at_start, read->element->args[dim]))) return false;
    return true;
}

// The buffer's one use beside its load, if that is a read in one of these parallel loops; else NULL.
static const Use *only_read(Ir *ir, Uses uses, const Stmt *load, Block later) {
    const Use *read = NULL;
    vec_each (use, uses) {
        if (use->writes && use->loop == load->body.items[0]) continue;
        if (read || use->writes || use->escapes || !use->element || use->buffer != load->copy.target.buffer)
            return NULL;
        read = use;
    }
    vec_each (stmt, later)
        if (read && *stmt == read->loop && !read->loop->parallel.layout->table && follows_only_its_loop(ir, read))
            return read;
    return NULL;
}

// NULL if it would take too many registers.
static Buffer *fragment_for(Planner *planner, const Use *read) {
    const Buffer *tile = read->buffer;
    int64_t shape[MAX_RANK];
    buffer_shape(tile, shape);
    Buffer *held = buffer_new(planner->ir, format_string(planner->context, "%s_held", tile->name), read->loop->at,
                              SPACE_FRAGMENT, tile->type, tile->rank, shape);
    Use use = *read;
    use.buffer = held;
    use.element = expr_load(planner->ir, held, read->element->args);
    Links links = links_of(planner, &use);
    const Layout *layout =
        layout_transport(planner->context, read->loop->parallel.layout, &links, tile->rank, shape, NULL);
    if (!layout || layout_span(layout, AXIS_REG) > MOST_REGISTERS || dtype_bits(tile->type) < 16 ||
        dtype_bits(tile->type) > 32)
        return NULL;
    set_layout(planner, held, layout, "read beside the loop's first MMA");
    return is_local(planner, &use) ? held : NULL;
}

static void describe(Planner *planner, Position at, const Buffer *buffer) {
    note(planner, "schedule", at, "`%s` travels in the stage of the MMA's operands, and is read into registers early",
         buffer->name);
}

static bool move_tile(Mover *mover, Stmt *load, Block passed, Block later) {
    Planner *planner = mover->planner;
    Ir *ir = planner->ir;
    const Region *source = &load->copy.source;
    if (!is_whole_load(load) || load->body.count != 1 || shared_bytes_of(load->copy.target.buffer) > MOST_BYTES ||
        !are_known_before(mover, source->origin, source->buffer->rank, passed))
        return false;
    const Use *read = only_read(ir, *(Uses *)map_get(&mover->uses, load->copy.target.buffer), load, later);
    Buffer *held = read ? fragment_for(planner, read) : NULL;
    if (!held) return false;
    Expr *indices[MAX_RANK];
    Stmt *loop = add_parallel(planner, &mover->reads, read->loop->at, held->rank, held->shape, indices);
    loop->parallel.layout = held->layout;
    block_store(ir, &loop->body, loop->at, expr_address(ir, held, indices), expr_load(ir, read->buffer, indices));
    Rewriter rewriter = {.ir = ir};
    map_put(planner->context, &rewriter.done, read->element, expr_load(ir, held, read->element->args));
    rewrite_in_place(&rewriter, read->loop->body);
    vec_push(planner->context, &planner->plan->fragments, held);
    add_stmt(planner, &mover->loads, load);
    describe(planner, loop->at, read->buffer);
    return true;
}

// Whether anything but the arithmetic of parallel loops uses the value: the producer may need that for itself.
static bool decides_more(Planner *planner, const Stmt *loop, const Stmt *let) {
    vec_each (stmt, loop->body) {
        bool only_computes = (*stmt)->kind == STMT_PARALLEL && !moved_element(*stmt);
        Footprint footprint =
            *stmt == let || only_computes ? (Footprint){0} : footprint_of(planner->ir, (Block){stmt, 1, 1});
        vec_each (mention, footprint.mentions)
            if (*mention == let->var->expr) return true;
    }
    return false;
}

static bool move_scalar(Mover *mover, const Stmt *loop, Stmt *let, Block passed) {
    Planner *planner = mover->planner;
    Ir *ir = planner->ir;
    Expr *element = let->kind == STMT_LET ? let->value : NULL, *zero = expr_int(ir, 0);
    if (!element || element->op != EXPR_LOAD || element->type != TYPE_F32 || element->buffer->space != SPACE_GLOBAL ||
        buffer_root(element->buffer)->plan->written || tensor_has_operands(element->buffer) ||
        planner->restraint.no_staged_reads || !expr_mentions(ir, element, loop->var) ||
        !are_known_before(mover, element->args, element->count, passed) || decides_more(planner, loop, let))
        return false;
    Buffer *tile = buffer_new(ir, format_string(planner->context, "%s_tile", element->buffer->name), let->at,
                              SPACE_SHARED, element->type, 1, (int64_t[]){1});
    set_layout(planner, tile, layout_row_major(planner->context, 1, (int64_t[]){1}), "one element");
    tile->plan->alignment = 16;
    Region source = {.buffer = element->buffer};
    for (int dim = 0; dim < element->count; dim++) {
        source.origin[dim] = element->args[dim];
        source.extent[dim] = expr_int(ir, 1);
    }
    Stmt *load = add_copy(planner, &(Block){0}, let->at, source, region_whole(ir, tile));
    load->group = let->group;
    load->copy.plan->in_pipeline = load->copy.plan->in_loop = true;
    choose_copy(planner, load);
    if (load->copy.plan->kind != MOVE_CP_ASYNC) return false;
    vec_push(planner->context, &planner->plan->copies, load->copy.plan);
    add_stmt(planner, &mover->loads, load);
    let->value = expr_load(ir, tile, &zero);
    add_stmt(planner, &mover->reads, let);
    describe(planner, let->at, element->buffer);
    return planner->staged_reads = true;
}

// The place of the MMA that the body begins with, after loads of which TMA does one; or -1.
static int first_mma(Block body) {
    int at = 0;
    bool has_boxes = false;
    for (; at < body.count && (body.items[at]->kind == STMT_LET || is_whole_load(body.items[at])); at++)
        has_boxes |= uses_tma(body.items[at]);
    return has_boxes && at + 1 < body.count && is_wgmma_of_all(body.items[at]) ? at : -1;
}

static void move_factors_in(Stmt *loop, void *data) {
    Mover *mover = data;
    Planner *planner = mover->planner;
    Ir *ir = planner->ir;
    Block body = loop->body, rest = {0};
    int mma = stages_of(planner, loop) > 1 && loop->group.count == planner->kernel->threads ? first_mma(body) : -1;
    if (mma < 0) return;
    if (!mover->uses.count) {
        mover->uses = uses_by_buffer(ir, block_uses(ir, planner->kernel->body));
        mover->slice = slice_kernel(planner, NULL);
    }
    if (!slice_has(&mover->slice, loop)) return;
    mover->loads = mover->reads = (Block){0};
    for (int i = 0; i < body.count; i++) {
        int after = (int)max64(i, mma);
        Block passed = {body.items + mma, after - mma, 0}, later = {body.items + after, body.count - after, 0};
        bool has_room = mover->reads.count < MOST_MOVED;
        if (!has_room || !(move_tile(mover, body.items[i], passed, later) ||
                           (i > mma && move_scalar(mover, loop, body.items[i], passed))))
            add_stmt(planner, i < mma ? &mover->loads : &rest, body.items[i]);
    }
    block_append(ir, &mover->loads, mover->reads);
    block_append(ir, &mover->loads, rest);
    loop->body = mover->loads;
}

void move_factors(Planner *planner) {
    const Options *options = planner->options;
    if (!planner->target->has_wgmma || planner->by_hand || options->disable_overlap ||
        options->disable_warp_specialization || planner->restraint.no_producer)
        return;
    Mover mover = {.planner = planner};
    block_visit(planner->kernel->body, move_factors_in, &mover);
    if (mover.uses.count) mark_thread_groups(planner);
}
