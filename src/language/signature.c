// What a function takes and gives: symbols, tensor types, parameters and outputs, and the checks on them all.
#include "ir/options.h"
#include "ir/widen.h"
#include "language/operations.h"

#include <inttypes.h>

static Value *symbol_named(Builder *b, const char *name, DType type) {
    vec_each (symbol, b->symbols) {
        if (strcmp((*symbol)->name, name)) continue;
        if ((*symbol)->expr->type != type)
            builder_refuse(b, "'%s' is already a symbol of type %s", name, dtype_name((*symbol)->expr->type));
        return value_expr(b, (*symbol)->expr);
    }
    vec_push(&b->context, &b->symbols, var_in_range(&b->ir, name, VAR_SYMBOL, type, 0, dtype_max(type), 1));
    return value_expr(b, vec_last(b->symbols)->expr);
}

Value *build_symbols(Builder *b, const Args *args) {
    const char *names = want_string(b, arg(args, "name"), "the name"), *separators = ", \t\n";
    DType type = arg_dtype(b, args, "dtype", TYPE_I32);
    if (type != TYPE_I32 && type != TYPE_I64) builder_refuse(b, "a symbol is int32 or int64, not %s", dtype_name(type));
    Vec(Value *) symbols = {0};
    for (const char *next = names + strspn(names, separators); *next; next += strspn(next, separators)) {
        int length = (int)strcspn(next, separators);
        vec_push(&b->context, &symbols, symbol_named(b, format_string(&b->context, "%.*s", length, next), type));
        next += length;
    }
    if (!symbols.count) builder_refuse(b, "the name is empty");
    return symbols.count == 1 ? symbols.items[0] : value_sequence(b, TILECC_TUPLE, symbols.items, symbols.count);
}

// ---- Tensor types ----

static Expr *size_product(Builder *b, Expr *x, Expr *y) {
    int64_t greatest;
    bool overflows = __builtin_mul_overflow(x->max, y->max, &greatest);
    if (overflows && expr_is_const(x) && expr_is_const(y)) builder_refuse(b, "a tensor may have at most 2^63 elements");
    return ix_mul(&b->ir, overflows || greatest > INT32_MAX ? expr_cast(&b->ir, TYPE_I64, x) : x, y);
}

void tensor_set_strides(Builder *b, TensorType *type, Value *strides) {
    if (strides) {
        int count = want_shape(b, strides, "the list of strides", type->strides);
        if (count != type->rank) builder_refuse(b, "there are %d strides for %d dimensions", count, type->rank);
        return;
    }
    Expr *stride = expr_int(&b->ir, 1);
    for (int d = type->rank - 1; d >= 0; d--) {
        type->strides[d] = stride;
        stride = size_product(b, stride, type->shape[d]);
    }
}

static TensorType tensor_type_of(Builder *b, Value *shape, DType element, Value *strides) {
    TensorType type = {.space = SPACE_GLOBAL, .type = element};
    type.rank = want_shape(b, shape, "the shape", type.shape);
    for (int d = 0; d < type.rank; d++) type.shape[d] = capture_expr(b, type.shape[d], "size");
    tensor_set_strides(b, &type, strides);
    for (int d = 0; d < type.rank; d++) type.strides[d] = capture_expr(b, type.strides[d], "stride");
    return type;
}

Value *build_tensor_type(Builder *b, const Args *args) {
    DType element = arg_dtype(b, args, "dtype", TYPE_F32);
    TensorType type = tensor_type_of(b, arg(args, "shape"), element, arg(args, "strides"));
    arg_int(b, args, "elem_offset", 0, 0, 0);
    if (arg(args, "data")) {
        if (arg(args, "strides")) builder_refuse(b, "a view of another buffer's data cannot have strides");
        return value_buffer(b, view_new(b, want_buffer(b, arg(args, "data"), "data"), element, type.rank, type.shape));
    }
    type.space =
        (Space)arg_choice(b, args, "scope", "global shared|shared.dyn local.fragment local", args->row->variant);
    Value *value = value_new(b, TILECC_TENSOR_TYPE);
    value->tensor_type = duplicate(&b->context, &type, sizeof type);
    return value;
}

Buffer *tensor_new(Builder *b, const char *name, const TensorType *type) {
    Buffer *buffer = NEW(&b->context, Buffer);
    *buffer = (Buffer){.name = name, .at = b->at, .space = SPACE_GLOBAL, .type = type->type, .rank = type->rank};
    memcpy(buffer->shape, type->shape, sizeof buffer->shape);
    memcpy(buffer->strides, type->strides, sizeof buffer->strides);
    return buffer;
}

// ---- Parameters ----

static Buffer *launch_tensor(Builder *b, const char *name, const TensorType *type) {
    for (int d = 0; d < type->rank; d++)
        if (type->shape[d]->uses || type->strides[d]->uses)
            builder_refuse(b, "a tensor's shape must be known at launch, and this one is worked out on the device");
    return tensor_new(b, name, type);
}

// Callers never see workspaces, which therefore come last.
static void add_parameter(Builder *b, Parameter parameter) {
    Function *function = b->function;
    vec_push(&b->context, &function->parameters, parameter);
    Parameter *slot = &vec_last(function->parameters);
    for (; !parameter.is_workspace && slot > function->parameters.items && slot[-1].is_workspace; slot--)
        *slot = slot[-1];
    *slot = parameter;
}

Value *function_parameter(Builder *b, const char *name, Value *annotation) {
    if (b->scope->outer) builder_refuse(b, "the parameter '%s' must be declared before the kernel", name);
    if (annotation->kind == TILECC_TENSOR_TYPE && annotation->tensor_type->space == SPACE_GLOBAL) {
        Buffer *buffer = launch_tensor(b, name, annotation->tensor_type);
        notes_of(b, buffer)->named = true;
        add_parameter(b, (Parameter){.buffer = buffer});
        return value_buffer(b, buffer);
    }
    if (annotation->kind != TILECC_DTYPE && annotation->kind != TILECC_STRING)
        builder_refuse(
            b, "the parameter '%s' must be annotated with T.Tensor(shape, dtype), a dtype or T.ptr, not %s", name,
            annotation->kind == TILECC_TENSOR_TYPE ? "an on-chip buffer type" : describe_value(b, annotation));
    DType type =
        annotation->kind == TILECC_DTYPE && annotation->is_pointer ? TYPE_U64 : want_dtype(b, annotation, name);
    Var *var = var_new(&b->ir, name, VAR_ARGUMENT, type);
    add_parameter(b, (Parameter){.var = var});
    Value *value = value_expr(b, var->expr);
    value->name = name;
    return value;
}

void function_move_parameter(Builder *b, const char *name, int place) {
    Parameter *parameters = b->function->parameters.items;
    for (int i = place; i >= 0 && i < b->function->parameters.count; i++) {
        Parameter moved = parameters[i];
        if (moved.is_output || moved.is_workspace || strcmp(moved.var ? moved.var->name : moved.buffer->name, name))
            continue;
        memmove(parameters + place + 1, parameters + place, sizeof moved * (size_t)(i - place));
        parameters[place] = moved;
        return;
    }
    builder_refuse(b, "no input called '%s' can move to place %d", name, place);
}

void function_declare_output(Builder *b, int index) {
    Parameter *parameters = b->function->parameters.items;
    int count = 0;
    for (; count < b->function->parameters.count && !parameters[count].is_workspace; count++)
        if (parameters[count].is_output)
            builder_refuse(b, "a function that returns the tensors that it makes with T.empty takes no out_idx");
    if (index < -count || index >= count)
        builder_refuse(b, "out_idx has %d, but the function has %d parameters", index, count);
    Parameter *parameter = &parameters[index < 0 ? index + count : index];
    if (!parameter->buffer) builder_refuse(b, "out_idx lists '%s', which is not a tensor", parameter->var->name);
    if (parameter->is_listed) builder_refuse(b, "out_idx lists '%s' twice", parameter->buffer->name);
    parameter->is_listed = true;
}

int tilecc_parameter_index(const tilecc_builder *b, const tilecc_value *value) {
    tilecc_kind kind = tilecc_kind_of(value);
    for (int i = 0; i < b->function->parameters.count; i++) {
        const Parameter *parameter = &b->function->parameters.items[i];
        if (kind == TILECC_BUFFER && value->buffer == parameter->buffer && !parameter->is_workspace) return i;
        if (kind == TILECC_EXPRESSION && parameter->var && value->expr == parameter->var->expr) return i;
    }
    return -1;
}

Value *build_output(Builder *b, const Args *args) {
    if (b->scope->kernel) builder_refuse(b, "outputs are made before `with T.Kernel(...)`, not inside it");
    Value *sizes = arg(args, "sizes"), *shape = arg(args, "shape"), *dtype = arg(args, "dtype");
    if (sizes->count == 2 && !dtype && !value_is_scalar(sizes->items[1])) {
        dtype = sizes->items[1];
        sizes = value_sequence(b, TILECC_TUPLE, sizes->items, 1);
    }
    if (!shape && !sizes->count) builder_refuse(b, "'shape' is missing");
    if (!shape) shape = sizes->count == 1 ? sizes->items[0] : sizes;
    TensorType type = tensor_type_of(b, shape, dtype ? want_dtype(b, dtype, "dtype") : TYPE_F32, NULL);
    Buffer *buffer = launch_tensor(b, "output", &type);
    add_parameter(b, (Parameter){.buffer = buffer, .is_output = true});
    return value_buffer(b, buffer);
}

Value *build_workspace(Builder *b, const Args *args) {
    TensorType type = tensor_type_of(b, arg(args, "shape"), arg_dtype(b, args, "dtype", TYPE_F32), NULL);
    Buffer *buffer = launch_tensor(b, "workspace", &type);
    add_parameter(b, (Parameter){.buffer = buffer, .is_workspace = true});
    return value_buffer(b, buffer);
}

// Before the kernel, a pointer parameter becomes a tensor parameter, which the launcher can check.
Value *build_tensor_at(Builder *b, const Args *args) {
    TensorType type =
        tensor_type_of(b, arg(args, "shape"), arg_dtype(b, args, "dtype", TYPE_F32), arg(args, "strides"));
    Expr *address = want_scalar(b, arg(args, "ptr"), "the pointer");
    if (dtype_is_float(address->type) || dtype_bits(address->type) != 64)
        builder_refuse(b, "the pointer must have 64 bits, but is %s", describe_value(b, arg(args, "ptr")));
    int index = tilecc_parameter_index(b, arg(args, "ptr"));
    if (index >= 0 && !b->scope->kernel && !b->function->kernels.count) {
        Buffer *buffer = launch_tensor(b, address->var->name, &type);
        notes_of(b, buffer)->named = true;
        b->function->parameters.items[index] = (Parameter){.buffer = buffer};
        return value_buffer(b, buffer);
    }
    Buffer *buffer = tensor_new(b, "tensor", &type);
    buffer->pointer = capture_expr(b, expr_cast(&b->ir, TYPE_U64, address), "pointer");
    return value_buffer(b, buffer);
}

Value *build_options(Builder *b, const Args *args) {
    const Value *configs = arg(args, "configs");
    if (configs->kind != TILECC_DICT) builder_refuse(b, "it takes a dict, not %s", describe_value(b, configs));
    for (int i = 0; i < configs->count; i += 2) {
        int64_t number;
        const Value *setting = configs->items[i + 1];
        const char *text = tilecc_as_int(setting, &number) ? format_string(&b->context, "%" PRId64, number)
                                                           : tilecc_as_string(setting);
        options_set(&b->context, b->at, &b->function->options, want_string(b, configs->items[i], "an option's name"),
                    text ? text : "");
    }
    return NULL;
}

void function_return(Builder *b, Value *value) {
    if (b->scope->outer && b->scope->kind != SCOPE_KERNEL)
        builder_refuse(b, "`return` cannot stand in a run-time loop or branch; T.thread_return() ends a thread");
    const Value *results =
        value->kind == TILECC_NONE ? value_sequence(b, TILECC_TUPLE, NULL, 0) : value_as_tuple(b, value);
    Map returned = {0};
    for (int i = 0; i < results->count; i++) {
        int index = tilecc_parameter_index(b, results->items[i]);
        if (index < 0 || !b->function->parameters.items[index].is_output)
            builder_refuse(b, "a function returns only tensors made by T.empty, not %s",
                           describe_value(b, results->items[i]));
        map_put(&b->context, &returned, results->items[i]->buffer, results->items[i]);
    }
    vec_each (parameter, b->function->parameters)
        if (parameter->is_output && !map_get(&returned, parameter->buffer))
            builder_refuse(b, "'%s' is made by T.empty, so the function must return it", parameter->buffer->name);
}

// ---- Finishing ----

typedef struct {
    Builder *builder;

    const Buffer *stored; // by the statement being walked
    Map seen;
    Map on_chip; // an expression or a local buffer -> the on-chip buffer whose address it may hold
    Position at;
} Census;

static Buffer *pointed_into(const Census *census, const Expr *expr) {
    if (expr->op == EXPR_ADDRESS) return expr->buffer->space == SPACE_GLOBAL ? NULL : expr->buffer;
    return map_get(&census->on_chip, expr->op == EXPR_LOAD ? (const void *)expr->buffer : expr);
}

// The difference of two addresses points nowhere.
static void follow_address(Census *census, const void *holder, const Expr *value) {
    if (dtype_bits(value->type) != 64 || (value->op == EXPR_SUB && pointed_into(census, value->args[1]))) return;
    Buffer *buffer = pointed_into(census, value);
    bool is_operator = value->op != EXPR_LOAD && value->op != EXPR_ADDRESS;
    for (int i = 0; is_operator && !buffer && i < value->count; i++) buffer = pointed_into(census, value->args[i]);
    if (buffer) map_put(&census->builder->context, &census->on_chip, holder, buffer);
}

static void count_expr(Expr **slot, void *data);

static void count_buffer(Census *census, Buffer *buffer) {
    if (buffer->space != SPACE_GLOBAL) return;
    for (int d = 0; d < buffer->rank; d++) {
        count_expr(&buffer->shape[d], census);
        count_expr(&buffer->strides[d], census);
    }
    if (buffer->pointer) count_expr(&buffer->pointer, census);
    Buffer *on_chip = buffer->pointer ? pointed_into(census, buffer->pointer) : NULL;
    if (on_chip)
        fail(&census->builder->context, buffer->at,
             "T.make_tensor needs an address in global memory, but this one is in %s; use a slice of it, or T.view",
             describe_buffer(census->builder, on_chip));
    if (buffer->safe_value) count_expr(&buffer->safe_value, census);
}

static void count_read(Census *census, Buffer *buffer) {
    Builder *b = census->builder;
    if (buffer->partial && buffer != census->stored)
        fail(&b->context, census->at, "%s can be read only to update it; T.finalize_reducer gives its result",
             describe_buffer(b, buffer));
}

static bool is_linear_in(Builder *b, Expr *size, const Var *symbol) {
    Expr *next = expr_substitute(&b->ir, size, symbol, ix_plus(&b->ir, symbol->expr, 1));
    Expr *step = ix_sub(&b->ir, next, size);
    return size == symbol->expr || (expr_is_const(step) && !expr_is(step, 0));
}

static bool is_supplied(Builder *b, const Var *var) {
    vec_each (parameter, b->function->parameters) {
        const Buffer *buffer = parameter->buffer;
        if (parameter->var == var) return true;
        if (!buffer || parameter->is_output || parameter->is_workspace || var->kind != VAR_SYMBOL) continue;
        for (int d = 0; d < buffer->rank; d++)
            if (is_linear_in(b, buffer->shape[d], var) || is_linear_in(b, buffer->strides[d], var)) return true;
    }
    return false;
}

static void count_expr(Expr **slot, void *data) {
    Census *census = data;
    Builder *b = census->builder;
    Expr *expr = *slot;
    if (expr_is_const(expr) || map_get(&census->seen, expr)) return;
    map_put(&b->context, &census->seen, expr, expr);
    for (int i = 0; i < expr->count; i++) count_expr(&expr->args[i], census);
    follow_address(census, expr, expr);
    if (expr->op == EXPR_LOAD) count_read(census, expr->buffer);
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) count_buffer(census, expr->buffer);
    if (expr->op != EXPR_VAR || (expr->var->kind != VAR_SYMBOL && expr->var->kind != VAR_ARGUMENT)) return;
    if (!is_supplied(b, expr->var))
        fail(&b->context, census->at,
             expr->var->kind == VAR_SYMBOL
                 ? "nothing gives '%s' a value: it must be a dimension or a stride of an input tensor"
                 : "'%s' has become a tensor, and cannot be used as a pointer as well",
             expr->var->name);
}

static void count_region(Region *region, bool written, void *census) {
    (void)written;
    count_buffer(census, region->buffer);
}

static void count_stmt(Stmt *stmt, void *data) {
    Census *census = data;
    census->at = stmt->at;
    census->stored = stmt->kind == STMT_STORE ? stmt->store.target->buffer : NULL;
    stmt_each_expr(stmt, count_expr, census);
    stmt_each_region(stmt, count_region, census);
    if (stmt->kind == STMT_LET) follow_address(census, stmt->var->expr, stmt->value);
    if (census->stored && census->stored->space == SPACE_LOCAL) follow_address(census, census->stored, stmt->value);
}

void function_finish(Builder *b) {
    Function *function = b->function;
    if (b->scope->outer) builder_refuse(b, "the block at line %d is still open", b->scope->at.line);
    if (!function->kernels.count)
        fail(&b->context, function->at, "the function '%s' has no `with T.Kernel(...)`", function->name);
    if (b->prologue.count)
        fail(&b->context, b->prologue.items[0]->at, "a run-time assertion must come before the last kernel ends");
    vec_each (notes, b->kernels) safe_values_apply(b, *notes);
    assumptions_to_launcher(b);
    Census census = {.builder = b};
    vec_each (requirement, function->requirements) {
        census.at = requirement->at;
        count_expr(&requirement->condition, &census);
    }
    vec_each (parameter, function->parameters) {
        if (!parameter->buffer) continue;
        census.at = parameter->buffer->at;
        count_buffer(&census, parameter->buffer);
    }
    vec_each (kernel, function->kernels) {

        census.at = (*kernel)->at;
        for (int d = 0; d < 3; d++) count_expr(&(*kernel)->grid[d], &census);
        block_visit((*kernel)->body, count_stmt, &census);
    }
    vec_each (symbol, b->symbols)
        if (map_get(&census.seen, (*symbol)->expr)) vec_push(&b->context, &function->symbols, *symbol);
    function->outgrowth = function_outgrowth(&b->ir, function);
    b->finished = true;
}
