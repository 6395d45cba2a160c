// `value.name`: the attributes and methods of each kind of value.
#include "language/operations.h"

static DType type_of(Builder *b, const Value *value) {
    switch (value->kind) {
    case TILECC_DTYPE: return value->dtype;
    case TILECC_BUFFER: return value->buffer->type;
    case TILECC_REGION: return value->window->region.buffer->type;
    case TILECC_TENSOR_TYPE: return value->tensor_type->type;
    default:
        return value_place(value) && value->expr != value->place ? value->place->buffer->type
                                                                 : want_bits(b, value, "it")->type;
    }
}

static Value *get_dtype(Builder *b, const Args *args) {
    const Value *self = args->self;
    Value *dtype = value_dtype(b, type_of(b, self));
    dtype->half = self->kind == TILECC_BUFFER ? half_in(b, self->buffer) : self->half;
    return dtype;
}

// The variant is the number of bits in the unit.
static Value *get_width(Builder *b, const Args *args) {
    return value_int(b, ceil_div(dtype_bits(args->self->dtype) * max64(args->self->lanes, 1), args->row->variant));
}

static Value *get_shape(Builder *b, const Args *args) {
    const Value *self = args->self;
    if (self->kind == TILECC_TENSOR_TYPE) return value_sizes(b, self->tensor_type->rank, self->tensor_type->shape);
    if (self->kind == TILECC_LAYOUT) return value_sizes(b, self->formula->rank, self->formula->shape);
    Window window = want_window(b, self, "it");
    return value_sizes(b, window.region.buffer->rank - window.hidden, window.region.extent + window.hidden);
}

static Value *get_strides(Builder *b, const Args *args) {
    const Value *self = args->self;
    if (self->kind == TILECC_TENSOR_TYPE) return value_sizes(b, self->tensor_type->rank, self->tensor_type->strides);
    const Buffer *buffer = self->buffer;
    if (buffer->space == SPACE_GLOBAL) return value_sizes(b, buffer->rank, buffer->strides);
    TensorType type = {.rank = buffer->rank};
    memcpy(type.shape, buffer->shape, sizeof type.shape);
    tensor_set_strides(b, &type, NULL);
    return value_sizes(b, type.rank, type.strides);
}

static Value *get_buffer(Builder *b, const Args *args) {
    Buffer *buffer = want_place(b, args->self, "it")->buffer;
    return notes_of(b, buffer)->value ? notes_of(b, buffer)->value : value_buffer(b, buffer);
}

static Value *get_name(Builder *b, const Args *args) {
    const char *name = args->self->kind == TILECC_MESH_AXIS ? args->self->axis->name : tilecc_as_string(args->self);
    return value_string(b, name ? name : args->self->name ? args->self->name : "");
}

static Value *get_value(Builder *b, const Args *args) {
    int64_t integer;
    double real;
    if (tilecc_as_int(args->self, &integer)) return value_int(b, integer);
    if (tilecc_as_float(args->self, &real)) return value_float(b, real);
    builder_refuse(b, "%s is not a constant", describe_value(b, args->self));
}

static Value *get_scope(Builder *b, const Args *args) {
    static const char *const SCOPES[] = {[SPACE_GLOBAL] = "global",
                                         [SPACE_SHARED] = "shared.dyn",
                                         [SPACE_FRAGMENT] = "local.fragment",
                                         [SPACE_LOCAL] = "local",
                                         [SPACE_TMEM] = "shared.tmem"};
    return value_string(b, SCOPES[want_place(b, args->self, "it")->buffer->space]);
}

static Value *get_extent(Builder *b, const Args *args) {
    return value_int(b, args->self->axis->extent);
}

enum {
    ON_DTYPE = 1 << TILECC_DTYPE,
    ON_NUMBER = 1 << TILECC_BOOL | 1 << TILECC_INT | 1 << TILECC_FLOAT,
    ON_ELEMENT = 1 << TILECC_EXPRESSION | 1 << TILECC_VARIABLE,
    ON_AXIS = 1 << TILECC_MESH_AXIS,
    ON_BUFFER = 1 << TILECC_BUFFER,
    ON_TILE = 1 << TILECC_BUFFER | 1 << TILECC_REGION,
    ON_TYPE = 1 << TILECC_TENSOR_TYPE,
    ON_LAYOUT = 1 << TILECC_LAYOUT,
};

// A row with no signature is an attribute; the others are methods.
static const struct {
    unsigned kinds;
    Row row;
} MEMBERS[] = {
    {ON_TILE | ON_TYPE | ON_LAYOUT, {".shape", ROLE_PURE, get_shape, NULL, 0, 0}},
    {ON_TILE | ON_TYPE | ON_ELEMENT | ON_AXIS, {".dtype", ROLE_PURE, get_dtype, NULL, 0, 0}},
    {ON_BUFFER | ON_TYPE, {".strides", ROLE_PURE, get_strides, NULL, 0, 0}},
    {ON_BUFFER | ON_DTYPE | ON_ELEMENT | ON_AXIS, {".name", ROLE_PURE, get_name, NULL, 0, 0}},
    {ON_BUFFER, {".data", ROLE_PURE, get_buffer, NULL, 0, 0}},
    {1 << TILECC_REGION | ON_ELEMENT, {".buffer", ROLE_PURE, get_buffer, NULL, 0, 0}},
    {ON_NUMBER | ON_ELEMENT, {".value", ROLE_PURE, get_value, NULL, 0, 0}},
    {ON_DTYPE, {".bits", ROLE_PURE, get_width, NULL, 1, 0}},
    {ON_DTYPE, {".bytes", ROLE_PURE, get_width, NULL, 8, 0}},
    {ON_DTYPE, {".itemsize", ROLE_PURE, get_width, NULL, 8, 0}},
    {ON_AXIS, {".extent", ROLE_PURE, get_extent, NULL, 0, 0}},
    {ON_DTYPE, {".__call__", ROLE_PURE, build_convert, "value? high?", 0, 0}},
    {ON_NUMBER | ON_ELEMENT | ON_AXIS, {".astype", ROLE_PURE, build_cast, "dtype", 0, 0}},
    {ON_TILE, {".scope", ROLE_PURE, get_scope, "", 0, 0}},
    {ON_TILE, {".access_ptr", ROLE_DEVICE, build_address, "access_type? offset? extent?", 0, 0}},
    {ON_LAYOUT, {".__call__", ROLE_PURE, build_layout_apply, "*indices", 0, 0}},
    {ON_LAYOUT, {".map_forward_index", ROLE_PURE, build_layout_apply, "indices", 0, 0}},
    {ON_LAYOUT, {".map_forward_thread", ROLE_PURE, build_layout_apply, "indices", true, 0}},
    {ON_LAYOUT, {".get_input_shape", ROLE_PURE, get_shape, "", 0, 0}},
    {ON_LAYOUT, {".expand", ROLE_PURE, build_layout_expand, "leading_shape", 0, 0}},
    {ON_LAYOUT,
     {".repeat", ROLE_PURE, build_layout_repeat, "repeats|dim repeat_on_thread|factor? lower_dim_first?", 0, 0}},
    {ON_LAYOUT, {".replicate", ROLE_PURE, build_fragment_replicate, "replicate", 0, 0}},
};

Value *value_attribute(Builder *b, Value *value, const char *name) {
    if (value->kind == TILECC_MESH) return mesh_attribute(b, value->mesh, name);
    if (value->kind == TILECC_OBJECT && value->prefix)
        return name_lookup(b, format_string(&b->context, "%s%s", value->prefix, name));
    Value *found = value->kind == TILECC_OBJECT && value->scheduler ? scheduler_attribute(b, value, name) : NULL;
    if (found) return found;

    Speller speller = {.word = name};
    for (int i = 0; i < COUNT_OF(MEMBERS); i++) {
        const Row *row = &MEMBERS[i].row;
        if (!(MEMBERS[i].kinds >> value->kind & 1)) continue;
        if (!strcmp(row->name + 1, name))
            return row->signature ? value_operation(b, row, value) : args_run(b, &(Args){.row = row, .self = value});
        speller_offer(&speller, row->name + 1, strlen(row->name + 1));
    }
    builder_refuse(b, "%s has no attribute '%s'%s", describe_value(b, value), name, speller_advice(b, &speller));
}
