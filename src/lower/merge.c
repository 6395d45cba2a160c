// Merges partial results, tier by tier, so that every thread that holds an element ends with the same total.
#include "lower/lowering.h"
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"

typedef struct {
    Lowering *lowering;
    const Reduce *reduce;
    const ReducePlan *plan;
    Buffer *registers;
    Worker worker;
    int64_t threads;
    int64_t first, cells; // the registers at hand
} Merge;

static Expr *merged(const Merge *merge, Expr *a, Expr *b) {
    Ir *ir = merge->lowering->ir;
    return emit_let(
        merge->lowering, "total",
        combine_values(ir, merge->reduce->combine, merge->reduce->propagates_nan, a, expr_cast(ir, a->type, b)));
}

static void set_register(const Merge *merge, Expr *number, Expr *value) {
    Lowering *lowering = merge->lowering;
    block_store(lowering->ir, lowering->out, lowering->stmt->at, register_address(lowering, merge->registers, number),
                value);
}

// Maps float32 to int32 in the same order, and back.
static Expr *flip_negative(Ir *ir, Expr *bits) {
    Expr *sign = expr_binary(ir, EXPR_SHR, bits, expr_int(ir, 31));
    return expr_binary(ir, EXPR_XOR, bits, expr_binary(ir, EXPR_AND, sign, expr_int(ir, INT32_MAX)));
}

static Expr *merged_by_redux(const Merge *merge, Expr *value) {
    Ir *ir = merge->lowering->ir;
    if (value->type != TYPE_F32) return emit_redux(merge->lowering, merge->reduce->combine, value, expr_int(ir, -1));
    Expr *key = expr_reinterpret(ir, TYPE_I32, value);
    key = merged_by_redux(merge, flip_negative(ir, key));
    return expr_reinterpret(ir, TYPE_F32, flip_negative(ir, key));
}

static Expr *merged_across(const Merge *merge, Expr *total, int lane_bits) {
    Lowering *lowering = merge->lowering;
    Ir *ir = lowering->ir;
    Expr *in_whole_warp = ix_below(ir, merge->worker.along[AXIS_THREAD], merge->threads / WARP * WARP);
    Expr *mask =
        expr_select(ir, in_whole_warp, expr_int(ir, -1), expr_int(ir, (INT64_C(1) << merge->threads % WARP) - 1));
    for (int bit = 1; bit < WARP; bit *= 2)
        if (lane_bits & bit)
            total =
                merged(merge, total,
                       emit_shuffle(lowering, CALL_SHUFFLE_XOR, mask, total, expr_int(ir, bit), expr_int(ir, WARP)));
    return total;
}

static void merge_in_warp(const Merge *merge, Expr *number) {
    Expr *own = emit_let(merge->lowering, "total", register_value(merge->lowering, merge->registers, number));
    set_register(merge, number,
                 merge->plan->by_redux ? merged_by_redux(merge, own)
                                       : merged_across(merge, own, merge->plan->shuffle_mask));
}

// How many values the merged digit that starts at this stride has; 1 if there is none.
static int64_t merged_extent_at(const Merge *merge, int64_t stride) {
    if (stride < WARP && is_power_of_two(stride) && merge->plan->shuffle_mask & stride) return 2;
    vec_each (digit, merge->plan->across)
        if (digit->axis == AXIS_THREAD && digit->stride == stride) return digit->extent;
    return 1;
}

// The thread's number with the merged digits taken out.
static Expr *keeper(const Merge *merge) {
    Ir *ir = merge->lowering->ir;
    Expr *number = expr_int(ir, 0);
    int64_t kept_from = 1, place = 1;
    for (int64_t stride = 1; stride <= merge->threads; stride++) {
        int64_t extent = merged_extent_at(merge, stride);
        if (extent == 1 && stride < merge->threads) continue;
        number =
            ix_add(ir, number,
                   ix_times(ir, ix_digit(ir, merge->worker.along[AXIS_THREAD], kept_from, stride / kept_from), place));
        place *= stride / kept_from;
        kept_from = stride * extent;
    }
    return number;
}

static Expr *cell_of(const Merge *merge, Expr *number, Expr *party) {
    Ir *ir = merge->lowering->ir;
    return element_offset(ir, merge->reduce->workspace,
                          (Expr *[]){keeper(merge), ix_plus(ir, number, -merge->first), party});
}

// Each party writes its part to its own cell, in every block that takes part.
static void publish(const Merge *merge, Expr *number) {
    Lowering *lowering = merge->lowering;
    Ir *ir = lowering->ir;
    Expr *party = expr_int(ir, 0), *peer = merge->worker.along[AXIS_CLUSTER];
    int64_t place = 1;
    Block *outer = lowering->out;
    vec_each (digit, merge->plan->across) {
        Expr *own = ix_digit(ir, merge->worker.along[digit->axis], digit->stride, digit->extent), *other;
        party = ix_add(ir, party, ix_times(ir, own, place));
        place *= digit->extent;
        if (digit->axis != AXIS_CLUSTER) continue;
        enter_for(lowering, "peer", expr_int(ir, digit->extent), LOOP_UNROLLED, &other);
        peer = ix_add(ir, peer, ix_times(ir, ix_sub(ir, other, own), digit->stride));
    }
    Expr *cell = cell_of(merge, number, party);
    Reach *reach = reach_offsets(lowering, merge->reduce->workspace, cell, 1);
    Expr *part = expr_cast(ir, reach->buffer->type, register_value(lowering, merge->registers, number));
    if (merge->plan->has_peers) reach->peers = same_in_all(lowering, peer);
    if (merge->plan->landed)
        emit(lowering, "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b%d %m, %r, %m",
             dtype_bits(part->type),
             in_peer(lowering, address_in(lowering, reach->buffer, byte_offset(lowering, reach->buffer, cell)), peer),
             part, in_peer(lowering, lower_place(lowering, merge->plan->landed).address, peer));
    else
        store_memory(lowering, reach, same_in_all(lowering, part));
    leave(lowering, outer);
}

static Expr *merged_in_pairs(const Merge *merge, Expr *const *parts, int count) {
    if (count == 1) return parts[0];
    Expr *first = merged_in_pairs(merge, parts, count / 2);
    return merged(merge, first, merged_in_pairs(merge, parts + count / 2, count - count / 2));
}

static void gather(const Merge *merge, Expr *number) {
    Lowering *lowering = merge->lowering;
    Ir *ir = lowering->ir;
    const ReducePlan *plan = merge->plan;
    int each = (int)plan->parties / plan->sharers, lanes = (int)gcd64(each, 4);
    Expr *lane = ix_mod(ir, merge->worker.along[AXIS_THREAD], WARP);
    Expr *first = ix_times(ir, ix_mod(ir, lane, plan->sharers), each);
    Expr **parts = NEW_ARRAY(lowering->context, Expr *, each);
    for (int part = 0; part < each; part += lanes) {
        Reach *reach = reach_offsets(lowering, merge->reduce->workspace, first, lanes);
        for (int i = 0; i < lanes; i++) reach->offsets[i] = cell_of(merge, number, ix_plus(ir, first, part + i));
        Values loaded = load_memory(lowering, reach);
        for (int i = 0; i < lanes; i++) parts[part + i] = loaded.at[i];
    }
    Expr *total = merged_in_pairs(merge, parts, each);
    if (plan->by_redux && plan->sharers > 1) {
        Combine combine = merge->reduce->combine;
        bool counts_repeats = combine == COMBINE_SUM || combine == COMBINE_XOR;
        if (counts_repeats)
            total = expr_select(ir, ix_below(ir, lane, plan->sharers), total, expr_const(ir, total->type, 0));
        total = merged_by_redux(merge, total);
    } else {
        total = merged_across(merge, total, plan->sharers - 1);
    }
    set_register(merge, number, expr_cast(ir, merge->registers->type, total));
}

static void for_each_register(const Merge *merge, Expr *condition, void (*step)(const Merge *, Expr *)) {
    Ir *ir = merge->lowering->ir;
    Expr *cell;
    Block *outer = enter_if(merge->lowering, condition);
    enter_for(merge->lowering, "cell", expr_int(ir, merge->cells), LOOP_UNROLLED, &cell);
    step(merge, ix_plus(ir, cell, merge->first));
    leave(merge->lowering, outer);
}

static void await_parts(Lowering *lowering, const Reduce *reduce) {
    Expr *barrier = lower_place(lowering, reduce->plan->landed).address;
    Block *outer = enter_if(lowering, ix_is(lowering->ir, lowering->thread, 0));
    emit(lowering, "mbarrier.arrive.expect_tx.shared.b64 _, %m, %d", barrier, (int)shared_bytes_of(reduce->workspace));
    leave(lowering, outer);
    emit_wait(lowering, barrier, expr_int(lowering->ir, 0), false);
}

static void meet(const Merge *merge) {
    if (merge->plan->has_peers)
        emit_cluster_barrier(merge->lowering, true);
    else
        emit_group_barrier(merge->lowering);
}

static void merge_through_workspace(const Merge *merge, Expr *holds) {
    Ir *ir = merge->lowering->ir;
    const ReducePlan *plan = merge->plan;
    if (merge->first || (plan->has_peers && !plan->landed)) meet(merge); // the last round's cells have been read
    Expr *speaks =
        ix_is(ir, ix_binary(ir, EXPR_AND, merge->worker.along[AXIS_THREAD], expr_int(ir, plan->shuffle_mask)), 0);
    for_each_register(merge, ix_and(ir, holds, speaks), publish);
    if (plan->landed)
        await_parts(merge->lowering, merge->reduce);
    else
        meet(merge);
    for_each_register(merge, holds, gather);
}

void lower_merge(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Buffer *partial = stmt->reduce.source.buffer;
    const ReducePlan *plan = stmt->reduce.plan;
    int64_t first = partial->layout->origin[AXIS_THREAD], threads = layout_span(partial->layout, AXIS_THREAD);
    Expr *thread = thread_from(lowering, first, threads)->expr, *holds = is_among(lowering, first, threads);
    Expr *block =
        lowering->kernel->mesh.count ? lower_scalar(lowering, lowering->kernel->block[0]->expr) : expr_int(ir, 0);
    Merge merge = {lowering, &stmt->reduce, plan, registers_of(lowering, partial, partial->type), .threads = threads};
    merge.worker = worker_of(ir, lowering->kernel, thread, block);
    int64_t registers = merge.cells = merge.registers->shape[0]->max;
    if (plan->shuffle_mask) for_each_register(&merge, holds, merge_in_warp);
    for (; stmt->reduce.workspace && merge.first < registers; merge.first += merge.cells) {
        merge.cells = min64(stmt->reduce.workspace->shape[1]->max, registers - merge.first);
        merge_through_workspace(&merge, holds);
    }
}
