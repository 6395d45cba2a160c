// Making values, looking at them, and turning them into what an operation needs.
#include "language/builder.h"

#include <inttypes.h>

// A named expression with more nodes than this, counted as a tree, is given a variable even though it is pure.
enum { UNWIELDY_WEIGHT = 256 };

typedef struct {
    int depth, weight;
} Size;

static Size size_of(Builder *b, Expr *expr) {
    Size size = {1, 1};
    if (!expr->count) return size;
    const Size *known = map_get(&b->sizes, expr);
    if (known) return *known;
    for (int i = 0; i < expr->count; i++) {
        Size part = size_of(b, expr->args[i]);
        size.depth = (int)max64(size.depth, part.depth + 1);
        size.weight = (int)min64(size.weight + part.weight, UNWIELDY_WEIGHT + 1);
    }
    map_put(&b->context, &b->sizes, expr, duplicate(&b->context, &size, sizeof size));
    return size;
}

bool expr_is_unwieldy(Builder *b, Expr *expr) {
    return size_of(b, expr).weight > UNWIELDY_WEIGHT;
}

BufferNotes *notes_of(Builder *b, const Buffer *buffer) {
    BufferNotes *notes = map_get(&b->notes, buffer);
    if (!notes) {
        map_put(&b->context, &b->notes, buffer, notes = NEW(&b->context, BufferNotes));
        notes->saved_in = b->loop_count;
    }
    journal_notes(b, notes);
    return notes;
}

DType half_in(const Builder *b, const Buffer *buffer) {
    const BufferNotes *notes = map_get(&b->notes, buffer);
    return notes ? notes->half : TYPE_VOID;
}

// ---- Making values ----

Value *value_new(Builder *b, tilecc_kind kind) {
    Value *value = NEW(&b->context, Value);
    value->kind = kind;
    return value;
}

Value *value_bool(Builder *b, bool truth) {
    Value *value = value_new(b, TILECC_BOOL);
    value->integer = truth;
    return value;
}

Value *value_int(Builder *b, int64_t integer) {
    Value *value = value_new(b, TILECC_INT);
    value->integer = integer;
    return value;
}

Value *value_float(Builder *b, double real) {
    Value *value = value_new(b, TILECC_FLOAT);
    value->real = real;
    return value;
}

Value *value_string(Builder *b, const char *text) {
    Value *value = value_new(b, TILECC_STRING);
    value->text = text;
    return value;
}

Value *value_dtype(Builder *b, DType type) {
    Value *value = value_new(b, TILECC_DTYPE);
    value->dtype = type;
    return value;
}

Value *value_sequence(Builder *b, tilecc_kind kind, Value *const *items, int count) {
    Value *value = value_new(b, kind);
    value->items = duplicate(&b->context, items, sizeof(Value *) * (size_t)count);
    value->count = count;
    for (int i = 0; i < count; i++) {
        const Value *item = items[i];
        if (tilecc_length(item) >= 0) value->depth = (int)max64(value->depth, item->depth + 1);
        value->is_run_time |= value_is_run_time(item);
        if (item->scope && (!value->scope || item->scope->depth > value->scope->depth)) {
            value->scope = item->scope;
            value->name = item->name;
        }
    }
    if (value->depth > MAX_NESTING) builder_refuse(b, "tuples may nest at most %d deep", MAX_NESTING);
    return value;
}

// The innermost open scope that the expression needs: the one in which its newest variable or load was made.
const Scope *home_of(const Builder *b, const Expr *expr) {
    if (!expr->uses) return NULL;
    const Scope *scope = b->scope;
    while (scope->outer && scope->first_id > expr->newest) scope = scope->outer;
    return scope_of_names(scope);
}

Value *value_expr(Builder *b, Expr *expr) {
    if (size_of(b, expr).depth > MAX_EXPRESSION_DEPTH)
        builder_refuse(b, "an expression may nest at most %d operators; name some of its parts", MAX_EXPRESSION_DEPTH);
    Value *value = value_new(b, TILECC_EXPRESSION);
    value->expr = expr;
    value->scope = home_of(b, expr);
    value->read_at = point_here(b);
    return value;
}

Value *value_size(Builder *b, Expr *size) {
    return expr_is_const(size) ? value_int(b, size->value.integer) : value_expr(b, size);
}

Value *value_sizes(Builder *b, int count, Expr *const *sizes) {
    Value *items[MAX_RANK];
    for (int i = 0; i < count; i++) items[i] = value_size(b, sizes[i]);
    return value_sequence(b, TILECC_TUPLE, items, count);
}

Value *value_element(Builder *b, Expr *place) {
    Value *value = value_expr(b, expr_load(&b->ir, place->buffer, place->args));
    value->place = place;
    value->half = half_in(b, place->buffer);
    return value;
}

Value *value_buffer(Builder *b, Buffer *buffer) {
    Value *value = value_new(b, TILECC_BUFFER);
    value->buffer = buffer;
    const Buffer *root = buffer_root(buffer);
    if (root->space != SPACE_GLOBAL || tensor_has_operands(buffer)) value->scope = scope_of_names(b->scope);
    while (root->space != SPACE_GLOBAL && value->scope->depth > 1) value->scope = value->scope->outer;
    notes_of(b, buffer)->value = value;
    return value;
}

Value *value_window(Builder *b, const Window *window) {
    Value *value = value_new(b, TILECC_REGION);
    value->window = duplicate(&b->context, window, sizeof *window);
    value->scope = scope_of_names(b->scope);
    return value;
}

Value *value_as_tuple(Builder *b, Value *value) {
    return value->kind == TILECC_TUPLE ? value : value_sequence(b, TILECC_TUPLE, &value, 1);
}

// ---- Looking at values ----

bool value_is_number(const Value *value) {
    return value->kind == TILECC_BOOL || value->kind == TILECC_INT || value->kind == TILECC_FLOAT;
}

bool value_is_scalar(const Value *value) {
    return value_is_number(value) || value->kind == TILECC_EXPRESSION || value->kind == TILECC_VARIABLE ||
           value->kind == TILECC_MESH_AXIS;
}

bool value_is_run_time(const Value *value) {
    return tilecc_length(value) >= 0 ? value->is_run_time : tilecc_truth_of(value) == TILECC_RUN_TIME;
}

Expr *value_place(const Value *value) {
    return value->kind == TILECC_EXPRESSION || value->kind == TILECC_VARIABLE ? value->place : NULL;
}

static const Expr *constant_of(const Value *value) {
    return value->kind == TILECC_EXPRESSION && !value->half && expr_is_const(value->expr) ? value->expr : NULL;
}

tilecc_kind tilecc_kind_of(const tilecc_value *value) {
    return value ? value->kind : TILECC_NONE;
}

bool tilecc_as_int(const tilecc_value *value, int64_t *result) {
    if (!value) return false;
    const Expr *constant = constant_of(value);
    if (value->kind == TILECC_BOOL || value->kind == TILECC_INT)
        *result = value->integer;
    else if (constant && !dtype_is_float(constant->type) &&
             (constant->type != TYPE_U64 || constant->value.integer >= 0))
        *result = constant->value.integer;
    else
        return false;
    return true;
}

bool tilecc_as_float(const tilecc_value *value, double *result) {
    if (!value) return false;
    const Expr *constant = constant_of(value);
    if (value_is_number(value))
        *result = value->kind == TILECC_FLOAT ? value->real : (double)value->integer;
    else if (constant)
        *result = scalar_cast(TYPE_F64, constant->type, constant->value).real;
    else
        return false;
    return true;
}

const char *tilecc_as_string(const tilecc_value *value) {
    switch (tilecc_kind_of(value)) {
    case TILECC_STRING: return value->text;
    case TILECC_DTYPE:
        if (value->lanes) return value->name;
        if (value->half)
            return value->half == TYPE_F16 ? "float16x2" : value->half == TYPE_BF16 ? "bfloat16x2" : "float32x2";
        return value->is_pointer ? "handle" : dtype_name(value->dtype);
    case TILECC_BUFFER: return value->buffer->name;
    case TILECC_OPERATION: return value->row ? value->row->name : NULL;
    case TILECC_EXPRESSION:
        return value->expr->op == EXPR_VAR && value->expr->var->kind == VAR_SYMBOL ? value->expr->var->name : NULL;
    default: return NULL;
    }
}

int tilecc_length(const tilecc_value *value) {
    tilecc_kind kind = tilecc_kind_of(value);
    return kind == TILECC_TUPLE || kind == TILECC_DICT || kind == TILECC_SLICE ? value->count : -1;
}

tilecc_value *tilecc_item(const tilecc_value *value, int index) {
    return index >= 0 && index < tilecc_length(value) ? value->items[index] : NULL;
}

tilecc_truth tilecc_truth_of(const tilecc_value *value) {
    double number;
    if (!value) return TILECC_RUN_TIME;
    if (tilecc_as_float(value, &number)) return number != 0 ? TILECC_TRUE : TILECC_FALSE;
    if (value_is_scalar(value)) return TILECC_RUN_TIME;
    bool empty = value->kind == TILECC_STRING ? !value->text[0] : tilecc_length(value) == 0;
    return empty || value->kind == TILECC_NONE ? TILECC_FALSE : TILECC_TRUE;
}

// ---- Conversions ----

int64_t want_int(Builder *b, const Value *value, const char *what, int64_t min, int64_t max) {
    int64_t integer;
    if (!tilecc_as_int(value, &integer))
        builder_refuse(b, "%s must be a constant integer, but is %s", what, describe_value(b, value));
    if (integer < min || integer > max)
        builder_refuse(b, "%s must be from %" PRId64 " to %" PRId64 ", but is %" PRId64, what, min, max, integer);
    return integer;
}

const char *want_string(Builder *b, const Value *value, const char *what) {
    if (value->kind != TILECC_STRING)
        builder_refuse(b, "%s must be a string, but is %s", what, describe_value(b, value));
    return value->text;
}

DType want_dtype(Builder *b, const Value *value, const char *what) {
    if (value->kind == TILECC_DTYPE && value->half)
        builder_refuse(b, "%s cannot be a pair; only on-chip buffers and variables hold pairs", what);
    const Value *vector = value->kind == TILECC_STRING ? vector_dtype(b, value->text) : value;
    if (vector && vector->lanes)
        builder_refuse(
            b, "%s cannot be %s; only T.cast and T.reinterpret take that type, and a buffer of %s serves as a vector",
            what, vector->name, dtype_name(vector->dtype));
    if (value->kind == TILECC_DTYPE) return value->dtype;
    if (value->kind != TILECC_STRING)
        builder_refuse(b, "%s must be a dtype, but is %s", what, describe_value(b, value));
    if (!strcmp(value->text, "handle")) return TYPE_I64;
    if (!strcmp(value->text, "e4m3_float8")) return TYPE_E4M3;
    DType type = dtype_from_name(value->text);
    if (type != TYPE_VOID) return type;
    Speller speller = {.word = value->text};
    for (int known = TYPE_BOOL; known < TYPE_COUNT; known++)
        speller_offer(&speller, dtype_name((DType)known), strlen(dtype_name((DType)known)));
    builder_refuse(b, "there is no dtype \"%s\"%s", value->text, speller_advice(b, &speller));
}

Expr *want_scalar(Builder *b, const Value *value, const char *what) {
    if (value->half)
        builder_refuse(b, "%s must be a scalar, but is a pair of %s; see T.add2 and T.extract_lane", what,
                       dtype_name(value->half));
    switch (value->kind) {
    case TILECC_BOOL: return expr_bool(&b->ir, value->integer);
    case TILECC_INT: return expr_int(&b->ir, value->integer);
    case TILECC_FLOAT: return expr_real(&b->ir, TYPE_F32, value->real);
    case TILECC_MESH_AXIS: return mesh_coordinate(b, value->axis);
    case TILECC_VARIABLE: return variable_read(b, value->place);
    case TILECC_EXPRESSION:
        settle_read(b, (Value *)value);
        if (!value->place || value->expr->op != EXPR_LOAD) return value->expr;
        return (value->assignable ? variable_read : load_element)(b, value->place);
    default: break;
    }
    bool is_tile = value->kind == TILECC_BUFFER || value->kind == TILECC_REGION;
    builder_refuse(b, "%s must be a scalar, but is %s%s", what, describe_value(b, value),
                   is_tile ? "; index its elements, in a T.Parallel loop for instance" : "");
}

static Expr *want_on_the_way(Builder *b, const Value *value, const char *what, DType type) {
    Expr *expr = want_scalar(b, value, what);
    bool widens = dtype_is_float(expr->type) ? dtype_is_integer(type)
                                             : dtype_is_float(type) || dtype_bits(type) > dtype_bits(expr->type);
    return widens && value->kind == TILECC_EXPRESSION && value->unwrapped ? value->unwrapped : expr;
}

Expr *want_typed(Builder *b, const Value *value, const char *what, DType type) {
    Expr *exact =
        value->kind == TILECC_FLOAT ? expr_real(&b->ir, TYPE_F64, value->real) : want_on_the_way(b, value, what, type);
    return expr_cast(&b->ir, type, exact);
}

Expr *want_index(Builder *b, const Value *value, const char *what) {
    Expr *index = value_is_scalar(value) ? want_scalar(b, value, what) : NULL;
    if (!index || dtype_is_float(index->type))
        builder_refuse(b, "%s must be an integer, but is %s", what, describe_value(b, value));
    if (index->type == TYPE_I32 || (index->type == TYPE_I64 && !expr_is_const(index))) return index;
    return expr_cast(&b->ir, index->min >= INT32_MIN && index->max <= INT32_MAX ? TYPE_I32 : TYPE_I64, index);
}

Expr *want_condition(Builder *b, const Value *value, const char *what) {
    tilecc_truth truth = tilecc_truth_of(value);
    if (truth != TILECC_RUN_TIME && value->kind != TILECC_BUFFER && value->kind != TILECC_REGION)
        return expr_bool(&b->ir, truth == TILECC_TRUE);
    Expr *expr = want_scalar(b, value, what);
    if (value->kind == TILECC_EXPRESSION && value->condition) return value->condition;
    return expr->type == TYPE_BOOL ? expr : typed_binary(b, EXPR_NE, expr, expr_const(&b->ir, expr->type, 0));
}

Buffer *want_buffer(Builder *b, const Value *value, const char *what) {
    if (value->kind == TILECC_BUFFER) return value->buffer;
    if (value->kind == TILECC_REGION && region_is_whole(&value->window->region)) return value->window->region.buffer;
    builder_refuse(b, "%s must be a whole buffer, but is %s", what, describe_value(b, value));
}

int want_shape(Builder *b, Value *value, const char *what, Expr *shape[MAX_RANK]) {
    const Value *sizes = value_as_tuple(b, value);
    if (sizes->count > MAX_RANK)
        builder_refuse(b, "%s has %d dimensions, and the limit is %d", what, sizes->count, MAX_RANK);
    const char *each = format_string(&b->context, "each size in %s", what);
    for (int d = 0; d < sizes->count; d++) {
        shape[d] = want_index(b, sizes->items[d], each);
        if (shape[d]->max < 0)
            builder_refuse(b, "%s has the negative size %s", what, describe_extents(b, 1, &shape[d]));
    }
    if (!sizes->count) shape[0] = expr_int(&b->ir, 1);
    return (int)max64(sizes->count, 1);
}
