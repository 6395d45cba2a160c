// What `name = value` means.
//
// An expression that reads memory is captured in a variable, since memory may change. A pure one is kept as it is, so
// that later passes see through its name.
#include "language/builder.h"

Expr *capture_expr(Builder *b, Expr *expr, const char *name) {
    return expr->uses & USES_MEMORY ? block_let(&b->ir, scope_block(b), b->at, name, expr) : expr;
}

static bool has_fixed_indices(const Expr *place) {
    for (int d = 0; d < place->count; d++)
        if (place->args[d]->uses & USES_MEMORY) return false;
    return true;
}

Expr *capture_place(Builder *b, Expr *place) {
    if (has_fixed_indices(place)) return place;
    Expr *indices[MAX_RANK];
    for (int d = 0; d < place->count; d++) indices[d] = capture_expr(b, place->args[d], "index");
    return expr_address(&b->ir, place->buffer, indices);
}

// Barriers, tensor memory, reducers and addresses are named, never read.
bool only_names_a_place(const Value *value) {
    const Expr *place = value_place(value);
    if (!place) return false;
    return value->expr == place || place->buffer->arrivals || place->buffer->space == SPACE_TMEM;
}

// A new value with what a scalar holds now. It still names the element that it came from, to serve as a corner.
static Value *captured(Builder *b, const Value *value, const char *name) {
    if (only_names_a_place(value)) {
        Value *element = value_element(b, capture_place(b, value->place));
        if (value->expr == value->place) element->expr = element->place;
        return element;
    }
    Expr *expr = want_bits(b, value, "the value");
    if (b->scope->kernel && expr_is_unwieldy(b, expr)) expr = block_let(&b->ir, scope_block(b), b->at, name, expr);
    Value *result = value_pair(b, capture_expr(b, expr, name), value->half);
    if (value->kind == TILECC_EXPRESSION) {
        bool is_corner = value->place && has_fixed_indices(value->place) && !value->assignable;
        result->place = is_corner ? value->place : NULL;
        result->slice = value->slice;
        if (result->expr == value->expr) result->condition = value->condition;
        if (value->unwrapped && dtype_is_float(expr->type)) result->unwrapped = capture_expr(b, value->unwrapped, name);
        result->signs = signs_of(value);
        result->unnamed = value->unnamed;
    }
    return result;
}

// A slice is read where it is named if it turns out to serve as a vector, and is otherwise only a place.
static Value *named_slice(Builder *b, Value *slice, bool is_item) {
    Window window = *slice->window;
    window.is_item = is_item;
    if (window.named_in || window.hidden) return value_window(b, &window);
    window.named_in = scope_block(b);
    window.named_after = window.named_in->count ? vec_last(*window.named_in) : NULL;
    return value_window(b, &window);
}

static bool is_new_variable(const Value *value) {
    return value->kind == TILECC_VARIABLE && value->fresh;
}

static bool is_readable(const Value *value) {
    return value->kind == TILECC_EXPRESSION || (value->kind == TILECC_VARIABLE && !value->fresh);
}

static void name_buffers(Builder *b, const char *name, Value *value) {
    if (value->kind == TILECC_BUFFER || is_new_variable(value)) {
        Buffer *buffer = value->kind == TILECC_BUFFER ? value->buffer : value->place->buffer;
        BufferNotes *notes = notes_of(b, buffer);
        if (!notes->named) buffer->name = name;
        notes->named = true;
        value->name = name;
        if (value->kind == TILECC_VARIABLE) value->fresh = false;
    } else if (value->kind == TILECC_TUPLE && value->depth == 0) {
        int unnamed = 0;
        vec_each (item, *value) unnamed += is_new_variable(*item);
        for (int i = 0; i < value->count; i++) {
            Value *item = value->items[i];
            unnamed -= is_new_variable(item);
            if (is_new_variable(item) || (item->kind == TILECC_BUFFER && !notes_of(b, item->buffer)->named))
                name_buffers(b, format_string(&b->context, "%s_%d", name, i), item);
        }
        if (unnamed)
            builder_refuse(b, "'%s' holds one T.alloc_var several times; make one for each item, in a comprehension",
                           name);
    }
}

Value *value_bind(Builder *b, const char *name, Value *value, Value *previous) {
    if (previous && previous->scope && previous->scope->closed) previous = NULL;
    if (previous && previous->kind == TILECC_VARIABLE && value_is_scalar(value) && !is_new_variable(value)) {
        require_statement(b, "a store");
        store_element(b, previous->place, value);
        return previous;
    }
    b->effects.count = 0;
    bool is_new = is_new_variable(value);
    name_buffers(b, name, value);
    if (is_new || b->skippable) return value; // nothing can change what a skippable operand reads
    if (value->kind == TILECC_REGION && b->scope->kernel) return named_slice(b, value, false);
    if (!is_readable(value)) return value;
    if (value->literal && value->expr->type == TYPE_I32) return value_size(b, value->expr);

    Value *bound = captured(b, value, name);
    if (bound->unnamed) bound->unnamed->name = name;
    bound->unnamed = NULL;
    bound->name = name;
    bound->scope = scope_of_names(b->scope);
    return bound;
}

void value_unpack(Builder *b, Value *value, Value **items, int count) {
    if (value->kind != TILECC_TUPLE && (count != 1 || value->kind != TILECC_EXPRESSION))
        builder_refuse(b, "%s cannot be unpacked into %d names", describe_value(b, value), count);
    const Value *tuple = value_as_tuple(b, value);
    if (tuple->count != count)
        builder_refuse(b, "there %s %d value%s to unpack, but %d name%s", tuple->count == 1 ? "is" : "are",
                       tuple->count, tuple->count == 1 ? "" : "s", count, count == 1 ? "" : "s");
    for (int i = 0; i < count; i++) {
        Value *item = tuple->items[i];
        bool reads_memory = !b->skippable && is_readable(item) && (!item->expr || item->expr->uses & USES_MEMORY);
        settle_place(b, item);
        items[i] = reads_memory ? captured(b, item, "item") : item;
        if (item->kind == TILECC_REGION && b->scope->kernel) items[i] = named_slice(b, item, !item->window->named_in);
    }
}

Value *value_reference(Builder *b, Value *value) {
    if (value->kind == TILECC_VARIABLE || value->kind == TILECC_BUFFER || value->kind == TILECC_REGION) return value;
    if (!value_place(value))
        builder_refuse(b, "a T.Ref needs a variable, an element or a region, not %s", describe_value(b, value));
    Value *alias = value_new(b, TILECC_VARIABLE);
    alias->place = capture_place(b, want_element(b, value, "a T.Ref"));
    alias->scope = scope_of_names(b->scope);
    alias->half = value->half;
    return alias;
}

Value *variable_element(Builder *b, const Value *variable) {
    Value *element = value_element(b, variable->place);
    element->assignable = true;
    element->half = variable->half;
    return element;
}

// `variables[index] = value`. Under a run-time index, each variable keeps its own value unless it is the one.
void store_item(Builder *b, const Value *tuple, Value *index, Value *value) {
    int64_t known;
    const Value *targets =
        tilecc_as_int(index, &known) ? value_as_tuple(b, value_index(b, (Value *)tuple, index)) : tuple;
    vec_each (target, *targets)
        if ((*target)->kind != TILECC_VARIABLE)
            builder_refuse(b, "only the items of a list that are T.alloc_var can be assigned, and this holds %s",
                           describe_value(b, *target));
    if (targets != tuple) {
        store_element(b, targets->items[0]->place, value);
        return;
    }
    Expr *chosen = capture_expr(b, want_index(b, index, "an index"), "index");
    chosen = from_either_end(b, chosen, expr_int(&b->ir, tuple->count));
    value = value_pair(b, capture_expr(b, want_bits(b, value, "the stored value"), "value"), value->half);
    for (int i = 0; i < tuple->count; i++) {
        scope_open_if(b, SCOPE_IF, ix_is(&b->ir, chosen, i));
        store_element(b, tuple->items[i]->place, value);
        scope_close(b);
    }
}
