// Fragments and local buffers, as each thread's own arrays.
#include "layout/transport.h"
#include "lower/lowering.h"
#include "plan/layout/layouts.h"

Buffer *registers_of(Lowering *lowering, Buffer *buffer, DType type) {
    Buffer *governor = buffer_governor(buffer);
    Buffer **arrays = map_get(&lowering->made, governor);
    if (!arrays)
        map_put(lowering->context, &lowering->made, governor,
                arrays = NEW_ARRAY(lowering->context, Buffer *, TYPE_COUNT));
    if (arrays[type]) return arrays[type];
    int64_t elements =
        buffer->space == SPACE_FRAGMENT ? layout_span(governor->layout, AXIS_REG) : buffer_elements(governor);
    elements = ceil_div(elements * dtype_bits(governor->type), dtype_bits(type));
    arrays[type] = buffer_new(lowering->ir, governor->name, governor->at, SPACE_LOCAL, type, 1, &elements);
    if (type != governor->type) arrays[type]->base = registers_of(lowering, governor, governor->type);
    return arrays[type];
}

Expr *register_address(Lowering *lowering, Buffer *array, Expr *number) {
    return expr_address(lowering->ir, array, &number);
}

Expr *register_value(Lowering *lowering, Buffer *array, Expr *number) {
    return expr_load(lowering->ir, array, &number);
}

static Expr *register_number(Lowering *lowering, Buffer *buffer, Expr *const *indices) {
    Ir *ir = lowering->ir;
    const Buffer *governor = buffer_governor(buffer);
    if (buffer->space == SPACE_LOCAL) return element_offset(ir, buffer, indices);
    if (governor->layout->table) return lowering->loop->table_slot;
    Expr *own[MAX_RANK];
    Expr *part = view_indices(ir, buffer, indices, governor, own);
    return view_position(ir, buffer, layout_coordinate(ir, governor->layout, own, AXIS_REG), part);
}

static Reach *reach_registers(Lowering *lowering, Expr *element, Values guard) {
    Reach *reach = NEW(lowering->context, Reach);
    *reach = (Reach){element->buffer, element, .lanes = 1, .condition = guard};
    for (int dim = 0; dim < element->count; dim++) {
        reach->indices[dim] = lower_values(lowering, element->args[dim], guard);
        reach->lanes = (int)max64(reach->lanes, reach->indices[dim].count);
    }
    reach->offsets = NEW_ARRAY(lowering->context, Expr *, reach->lanes);
    for (int lane = 0; lane < reach->lanes; lane++) {
        Expr *indices[MAX_RANK];
        for (int dim = 0; dim < element->count; dim++) indices[dim] = lane_of(reach->indices[dim], lane);
        reach->offsets[lane] = register_number(lowering, element->buffer, indices);
    }
    if (element->buffer->space == SPACE_FRAGMENT) record_move(lowering, (Move){.reach = reach});
    return reach;
}

// A register of another lane. Those bits of its number that may differ between the lanes are tried both ways.
static Expr *register_of_lane(Lowering *lowering, Buffer *array, Expr *number, uint64_t searched, Expr *source) {
    Ir *ir = lowering->ir;
    if (!searched)
        return emit_shuffle(lowering, CALL_SHUFFLE, expr_int(ir, -1), register_value(lowering, array, number), source,
                            expr_int(ir, WARP));
    int64_t bit = (int64_t)(searched & -searched);
    Expr *own = ix_digit(ir, number, bit, 2);
    Expr *without = ix_add(ir, ix_times(ir, ix_div(ir, number, 2 * bit), 2 * bit), ix_mod(ir, number, bit));
    Expr *low = register_of_lane(lowering, array, without, searched - (uint64_t)bit, source);
    Expr *high = register_of_lane(lowering, array, ix_plus(ir, without, bit), searched - (uint64_t)bit, source);
    return expr_select(ir, ix_is(ir, own, 0), low, high);
}

// Lanes that want the same element of the same thread share its shuffles.
static Values load_by_shuffles(Lowering *lowering, Expr *element, Values guard) {
    Ir *ir = lowering->ir;
    Buffer *fragment = buffer_governor(element->buffer), *array = registers_of(lowering, fragment, fragment->type);
    Values indices[MAX_RANK],
        values = {lowering->frame->lanes, NEW_ARRAY(lowering->context, Expr *, lowering->frame->lanes)};
    for (int dim = 0; dim < element->count; dim++) indices[dim] = lower_values(lowering, element->args[dim], guard);
    for (int lane = 0; lane < values.count; lane++) {
        int twin = earlier_twin(indices, element->count, lane);
        Expr *index[MAX_RANK];
        for (int dim = 0; dim < element->count; dim++) // a masked lane may name no element at all
            index[dim] =
                ix_mod(ir, expr_cast(ir, TYPE_I32, lane_of(indices[dim], lane)), layout_padded(fragment->layout, dim));
        Expr *source = ix_mod(ir, holder_of(ir, fragment->layout, index, lowering->loop->thread->expr), WARP);
        Expr *number = layout_coordinate(ir, fragment->layout, index, AXIS_REG);
        values.at[lane] =
            twin < lane ? values.at[twin]
                        : emit_let(lowering, fragment->name,
                                   register_of_lane(lowering, array, number, element->buffer->searched_bits, source));
    }
    return values;
}

Values load_registers(Lowering *lowering, Expr *element, Values guard) {
    if (element->buffer->is_shuffled) return load_by_shuffles(lowering, element, guard);
    const Reach *reach = reach_registers(lowering, element, guard);
    if (dtype_is_bit_field(element->type)) return load_register_fields(lowering, reach);
    Buffer *array = registers_of(lowering, element->buffer, element->type);
    Values values = {reach->lanes, NEW_ARRAY(lowering->context, Expr *, reach->lanes)};
    for (int lane = 0; lane < reach->lanes; lane++) {
        int earlier = 0;
        while (reach->offsets[earlier] != reach->offsets[lane]) earlier++;
        values.at[lane] = earlier < lane ? values.at[earlier] : register_value(lowering, array, reach->offsets[lane]);
        if (lowering->pins) values.at[lane] = emit_let(lowering, array->name, values.at[lane]);
    }
    return values;
}

// Outside a parallel loop, a store to a fragment is made by the threads that hold the element.
static Expr *holds(Lowering *lowering, const Reach *reach) {
    Ir *ir = lowering->ir;
    const Buffer *governor = buffer_governor(reach->buffer);
    const Layout *layout = governor->layout;
    Expr *indices[MAX_RANK], *own[MAX_RANK];
    for (int dim = 0; dim < reach->buffer->rank; dim++) indices[dim] = reach->indices[dim].at[0];
    view_indices(ir, reach->buffer, indices, governor, own);
    int64_t first = layout->origin[AXIS_THREAD], count = layout_span(layout, AXIS_THREAD);
    Worker worker = worker_of(ir, lowering->kernel, ix_plus(ir, lowering->thread, -first),
                              lower_scalar(lowering, lowering->kernel->block[0]->expr));
    Expr *held = is_among(lowering, first, count);
    for (int i = 0; i < layout->count; i++) {
        const Digit *digit = &layout->digits[i];
        if (digit->dim == REPLICA || digit->axis == AXIS_REG) continue;
        held = ix_and(ir, held,
                      ix_binary(ir, EXPR_EQ, ix_digit(ir, own[digit->dim], digit->place, digit->extent),
                                ix_digit(ir, worker.along[digit->axis], digit->stride, digit->extent)));
    }
    return held;
}

static void store_each_lane(Lowering *lowering, const Reach *reach, Values values) {
    Buffer *array = registers_of(lowering, reach->buffer, reach->buffer->type);
    for (int lane = 0; lane < lowering->frame->lanes; lane++)
        block_store(lowering->ir, lowering->out, lowering->stmt->at,
                    register_address(lowering, array, reach->offsets[reach->lanes > 1 ? lane : 0]),
                    lane_of(values, lane));
}

void store_registers(Lowering *lowering, const Stmt *store, Values values) {
    Ir *ir = lowering->ir;
    Expr *target = store->store.target, *guard = expr_bool(ir, true);
    const Reach *reach = reach_registers(lowering, target, same_in_all(lowering, guard));
    if (store->store.accumulates && lowering->loop)
        guard = ix_and(ir, lowering->loop->once,
                       is_first_along(lowering, lowering->loop->stmt->parallel.plan->alike_along &
                                                    target->buffer->plan->shared_along));
    else if (!lowering->loop && target->buffer->space == SPACE_FRAGMENT &&
             !layout_is_everywhere(buffer_governor(target->buffer)->layout))
        guard = holds(lowering, reach);
    Block *outer = enter_if(lowering, guard);
    (dtype_is_bit_field(target->buffer->type) ? store_register_fields : store_each_lane)(lowering, reach, values);
    leave(lowering, outer);
}
