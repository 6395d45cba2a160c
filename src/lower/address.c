// From elements of global and shared buffers to addresses, and the kernel arguments that those need.
#include "lower/index_notes.h"

Expr *argument_for(Lowering *lowering, Argument argument, DType type) {
    static const char *const NAMES[] = {
        [ARGUMENT_POINTER] = "pointer",          [ARGUMENT_TENSOR_MAP] = "map", [ARGUMENT_COUNTERS] = "counters",
        [ARGUMENT_SCRATCH] = "scratch",          [ARGUMENT_LOG] = "log",        [ARGUMENT_TRACE] = "trace",
        [ARGUMENT_MESSAGES] = "earlier_messages"};
    vec_each (held, lowering->entry->arguments)
        if (held->kind == argument.kind && held->parameter == argument.parameter && held->map == argument.map &&
            (!argument.var || held->var == argument.var))
            return held->var->expr;
    if (!argument.var) argument.var = var_new(lowering->ir, NAMES[argument.kind], VAR_ARGUMENT, type);
    vec_push(lowering->context, &lowering->entry->arguments, argument);
    return argument.var->expr;
}

int parameter_of(const Lowering *lowering, Buffer *tensor) {
    const Function *function = lowering->compilation->function;
    int index = 0;
    while (index < function->parameters.count && function->parameters.items[index].buffer != buffer_root(tensor))
        index++;
    ENSURE(lowering->context, index < function->parameters.count);
    return index;
}

int slot_of(Buffer *buffer) {
    return buffer->space == SPACE_SHARED ? buffer_root(buffer)->plan->slot : 0;
}

// Unpacked fp4 keeps each 16 values packed, in the first half of their 16 bytes.
Expr *byte_offset(Lowering *lowering, const Buffer *buffer, Expr *offset) {
    Ir *ir = lowering->ir;
    int bits = dtype_bits(buffer->type);
    if (buffer->space == SPACE_GLOBAL && bits >= 8) offset = expr_cast(ir, TYPE_I64, offset);
    if (buffer->type == TYPE_E2M1_UNPACKED)
        return ix_add(ir, ix_times(ir, ix_div(ir, offset, 16), 16), ix_digit(ir, offset, 2, 8));
    return ix_eighths(ir, offset, bits);
}

Expr *address_in(Lowering *lowering, Buffer *buffer, Expr *bytes) {
    Ir *ir = lowering->ir;
    Buffer *root = buffer_root(buffer);
    if (buffer->space == SPACE_SHARED) return ix_add(ir, ix_plus(ir, lowering->shared, root->plan->offset), bytes);
    if (root->plan && root->plan->is_scratch)
        return ix_add(ir,
                      argument_for(lowering,
                                   (Argument){.kind = root->plan->is_counters ? ARGUMENT_COUNTERS : ARGUMENT_SCRATCH},
                                   TYPE_I64),
                      ix_plus(ir, bytes, root->plan->offset));
    Expr *pointer = buffer->pointer ? buffer->pointer : root->pointer;
    if (pointer) return ix_add(ir, lower_scalar(lowering, pointer), bytes);
    Expr *base =
        argument_for(lowering, (Argument){ARGUMENT_POINTER, .parameter = parameter_of(lowering, root)}, TYPE_I64);
    base->divisor = max64(root->plan->alignment, 1);
    return ix_add(ir, base, bytes);
}

Expr *in_peer(Lowering *lowering, Expr *shared_address, Expr *rank) {
    Expr *address = new_result(lowering, "remote", TYPE_I32);
    emit(lowering, "mapa.shared::cluster.u32 %w, %r, %v", address, shared_address,
         expr_cast(lowering->ir, TYPE_I32, rank))
        ->removable = true;
    return address;
}

// The tensor with its run-time sizes and strides in the lowered code's terms.
static Buffer *sized(Lowering *lowering, Buffer *buffer) {
    if (buffer->space != SPACE_GLOBAL) return buffer;
    Buffer *copy = duplicate(lowering->context, buffer, sizeof *buffer);
    for (int dim = 0; dim < buffer->rank; dim++) {
        copy->shape[dim] = lower_scalar(lowering, buffer->shape[dim]);
        copy->strides[dim] = lower_scalar(lowering, buffer->strides[dim]);
    }
    copy->base = buffer_root(buffer);
    return copy;
}

static Reach *new_reach(Lowering *lowering, Reach shape) {
    Reach *reach = duplicate(lowering->context, &shape, sizeof shape);
    reach->offsets = NEW_ARRAY(lowering->context, Expr *, reach->lanes);
    reach->guards = NEW_ARRAY(lowering->context, Expr *, reach->lanes);
    return reach;
}

// Of the blocks that have each lane's element of a buffer spread over the cluster, the one most like this block.
static Values holders_of(Lowering *lowering, const Reach *reach) {
    Ir *ir = lowering->ir;
    const Buffer *governor = buffer_governor(reach->buffer);
    Expr *rank = lower_scalar(lowering, kernel_cluster_rank(ir, lowering->kernel)), *common = rank;
    for (int i = 0; i < governor->layout->count; i++) {
        const Digit *digit = &governor->layout->digits[i];
        if (digit->axis == AXIS_CLUSTER)
            common = ix_sub(ir, common, ix_times(ir, ix_digit(ir, rank, digit->stride, digit->extent), digit->stride));
    }
    Values peers = {1, NEW_ARRAY(lowering->context, Expr *, reach->lanes)};
    for (int lane = 0; lane < reach->lanes; lane++) {
        Expr *indices[MAX_RANK], *own[MAX_RANK];
        for (int dim = 0; dim < reach->buffer->rank; dim++) indices[dim] = lane_of(reach->indices[dim], lane);
        view_indices(ir, reach->buffer, indices, governor, own);
        peers.at[lane] = ix_add(ir, common, layout_coordinate(ir, governor->layout, own, AXIS_CLUSTER));
        if (peers.at[lane] != peers.at[0]) peers.count = reach->lanes;
    }
    return peers;
}

static Reach *find_element(Lowering *lowering, Expr *element, Values guard) {
    Ir *ir = lowering->ir;
    Reach shape = {sized(lowering, element->buffer), element,
                   element->op == EXPR_LOAD ? guard.count : lowering->frame->lanes, .condition = guard};
    bool pinned = lowering->pins;
    lowering->pins = true;
    for (int dim = 0; dim < element->count; dim++) {
        shape.indices[dim] = lower_values(lowering, element->args[dim], guard);
        shape.lanes = (int)max64(shape.lanes, shape.indices[dim].count);
    }
    lowering->pins = pinned;
    Reach *reach = new_reach(lowering, shape);
    for (int lane = 0; lane < reach->lanes; lane++) {
        Expr *indices[MAX_RANK];
        for (int dim = 0; dim < element->count; dim++) indices[dim] = lane_of(reach->indices[dim], lane);
        reach->offsets[lane] = element_offset(ir, reach->buffer, indices);
        reach->guards[lane] = ix_and(ir, lane_of(guard, lane), element_exists(ir, reach->buffer, indices));
    }
    if (element->op == EXPR_LOAD && buffer_root(element->buffer)->plan->is_spread)
        reach->peers = holders_of(lowering, reach);
    return reach;
}

Reach *reach_element(Lowering *lowering, Expr *element, Values guard) {
    Reach *reach = find_element(lowering, element, guard);
    note_element_indices(lowering, reach);
    note_scatter(lowering, reach);
    return reach;
}

Reach *reach_offsets(Lowering *lowering, Buffer *buffer, Expr *first, int lanes) {
    Reach *reach = new_reach(lowering, (Reach){buffer, .lanes = lanes});
    for (int lane = 0; lane < lanes; lane++) {
        reach->offsets[lane] = ix_plus(lowering->ir, first, lane);
        reach->guards[lane] = expr_bool(lowering->ir, true);
    }
    return reach;
}

Place lower_place(Lowering *lowering, Expr *element) {
    if (element->buffer->space > SPACE_SHARED)
        fail(lowering->context, lowering->stmt->at,
             "`%s` is a %s buffer, and this needs one in global or shared memory", element->buffer->name,
             space_name(element->buffer->space));
    const Reach *reach = find_element(lowering, element, same_in_all(lowering, expr_bool(lowering->ir, true)));
    Expr *address = address_in(lowering, reach->buffer, byte_offset(lowering, reach->buffer, reach->offsets[0]));
    return (Place){space_name(element->buffer->space), address, reach->guards[0], slot_of(element->buffer)};
}

Expr *generic_address(Lowering *lowering, Expr *element) {
    Place place = lower_place(lowering, element);
    Expr *address = expr_cast(lowering->ir, TYPE_U64, place.address);
    if (element->buffer->space == SPACE_GLOBAL) return address;
    Expr *generic = new_result(lowering, "generic", TYPE_U64);
    emit(lowering, "cvta.shared.u64 %w, %r", generic, address)->removable = true;
    return generic;
}

Region lower_region(Lowering *lowering, const Region *region) {
    Region lowered = {.buffer = sized(lowering, region->buffer)};
    for (int dim = 0; dim < region->buffer->rank; dim++) {
        lowered.origin[dim] = lower_scalar(lowering, region->origin[dim]);
        lowered.extent[dim] = lower_scalar(lowering, region->extent[dim]);
    }
    note_region_indices(lowering, region, &lowered);
    return lowered;
}
