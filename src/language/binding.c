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
static bool only_names_a_place(const Value *value) {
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
        result->place = value->place && has_fixed_indices(value->place) ? value->place : NULL;
        result->unnamed = value->unnamed;
    }
    return result;
}

// A slice is read where it is named if it turns out to serve as a vector, and is otherwise only a place.
static Value *named_slice(Builder *b, Value *slice) {
    if (slice->window->named_in || slice->window->hidden) return slice;
    Window window = *slice->window;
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
    } else if (value->kind == TILECC_TUPLE && value->depth == 0) {
        for (int i = 0; i < value->count; i++)
            if (value->items[i]->kind == TILECC_BUFFER && !notes_of(b, value->items[i]->buffer)->named)
                name_buffers(b, format_string(&b->context, "%s_%d", name, i), value->items[i]);
    }
}

static void warn_if_not_carried(Builder *b, const char *name, const Value *previous) {
    if (previous->kind != TILECC_EXPRESSION || !previous->scope) return;
    for (const Scope *scope = b->scope; scope && scope != previous->scope; scope = scope->outer)
        if (scope->kind == SCOPE_FOR || scope->kind == SCOPE_WHILE) {
            builder_warn(b, "this makes a new '%s' for one iteration; to carry a value round the loop, use T.alloc_var",
                         name);
            return;
        }
}

Value *value_bind(Builder *b, const char *name, Value *value, Value *previous) {
    if (previous && previous->scope && previous->scope->closed) previous = NULL;
    if (previous && previous->kind == TILECC_VARIABLE && value_is_scalar(value) && !is_new_variable(value)) {
        store_element(b, previous->place, value);
        return previous;
    }
    b->effects.count = 0;
    name_buffers(b, name, value);
    if (is_new_variable(value)) {
        value->fresh = false;
        return value;
    }
    if (value->kind == TILECC_REGION && b->scope->kernel) return named_slice(b, value);
    if (!is_readable(value)) return value;
    if (value->literal && value->expr->type == TYPE_I32) return value_size(b, value->expr);

    if (previous) warn_if_not_carried(b, name, previous);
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
        bool reads_memory = is_readable(item) && (!item->expr || item->expr->uses & USES_MEMORY);
        items[i] = reads_memory ? captured(b, item, "item") : item;
        if (item->kind == TILECC_REGION && b->scope->kernel) items[i] = named_slice(b, item);
    }
}

Value *value_reference(Builder *b, Value *value) {
    if (value->kind == TILECC_VARIABLE || value->kind == TILECC_BUFFER || value->kind == TILECC_REGION) return value;
    if (!value_place(value))
        builder_refuse(b, "a T.Ref needs a variable, an element or a region, not %s", describe_value(b, value));
    Value *alias = value_new(b, TILECC_VARIABLE);
    alias->place = capture_place(b, value->place);
    alias->scope = scope_of_names(b->scope);
    alias->half = value->half;
    return alias;
}
