// Restates a function and its modules in the launcher's terms, so that their IR can be dropped.
#include "api/kernel.h"

#include "analysis/uses.h"
#include "base/integer.h"
#include "base/text.h"
#include "ir/print.h"
#include "ir/walk.h"

_Static_assert((int)MAX_RANK == (int)TILECC_MAX_RANK, "arguments have room for any tensor");

typedef struct {
    Ir *ir;
    Context *keep;
    const Function *function;
    Position at;
    Map formulas;                 // by expression
    const Derivation *derivation; // of the entry at hand
} Describer;

// ---- Formulas ----

static int slot_of(const Describer *describer, const Var *var) {
    const Function *function = describer->function;
    const Derivation *derivation = describer->derivation;
    for (int i = 0; i < function->parameters.count; i++)
        if (function->parameters.items[i].var == var) return i;
    for (int i = 0; i < function->symbols.count; i++)
        if (function->symbols.items[i] == var) return function->parameters.count + i;
    int offered = function->parameters.count + function->symbols.count;
    for (int i = 0; derivation && i < derivation->values.count; i++)
        if (derivation->values.items[i].var == var) return offered + 1 + i;
    return derivation && derivation->offered == var ? offered : -1;
}

static const Formula *leaf(Describer *describer, FormulaOp op, int64_t value) {
    int64_t symbol = op == FORMULA_SLOT ? value - describer->function->parameters.count : -1;
    bool is_symbol = symbol >= 0 && symbol < describer->function->symbols.count;
    Formula formula = {.op = op, .value = value, .symbols = is_symbol ? UINT64_C(1) << symbol : 0};
    return duplicate(describer->keep, &formula, sizeof formula);
}

static const Formula *node(Describer *describer, FormulaOp op, const Formula *a, const Formula *b, const Formula *c) {
    Formula formula = {.op = op, .symbols = a->symbols | b->symbols | (c ? c->symbols : 0), .operands = {a, b, c}};
    return duplicate(describer->keep, &formula, sizeof formula);
}

static const Formula *with_constant(Describer *describer, FormulaOp op, const Formula *a, int64_t constant) {
    return node(describer, op, a, leaf(describer, FORMULA_CONSTANT, constant), NULL);
}

static const Formula *narrowed(Describer *describer, DType type, const Formula *value) {
    int spare = 64 - dtype_bits(type);
    if (type == TYPE_BOOL)
        return with_constant(describer, FORMULA_EQUAL, with_constant(describer, FORMULA_EQUAL, value, 0), 0);
    if (!spare) return value;
    if (!dtype_is_signed(type)) return with_constant(describer, FORMULA_AND, value, dtype_max(type));
    return with_constant(describer, FORMULA_SHIFT_RIGHT, with_constant(describer, FORMULA_SHIFT_LEFT, value, spare),
                         spare);
}

// NULL for an operator that formulas lack.
static const Formula *operation(Describer *describer, const Expr *expr, const Formula *const *args) {
    static const FormulaOp DIRECT[EXPR_SELECT + 1] = {
        [EXPR_ADD] = FORMULA_ADD,
        [EXPR_MUL] = FORMULA_MULTIPLY,
        [EXPR_FLOORDIV] = FORMULA_FLOOR_DIVIDE,
        [EXPR_FLOORMOD] = FORMULA_FLOOR_MODULO,
        [EXPR_TRUNCDIV] = FORMULA_DIVIDE,
        [EXPR_TRUNCMOD] = FORMULA_MODULO,
        [EXPR_MIN] = FORMULA_MIN,
        [EXPR_MAX] = FORMULA_MAX,
        [EXPR_AND] = FORMULA_AND,
        [EXPR_OR] = FORMULA_OR,
        [EXPR_XOR] = FORMULA_XOR,
        [EXPR_SHL] = FORMULA_SHIFT_LEFT,
        [EXPR_SHR] = FORMULA_SHIFT_RIGHT,
        [EXPR_EQ] = FORMULA_EQUAL,
        [EXPR_LT] = FORMULA_LESS,
        [EXPR_SELECT] = FORMULA_SELECT,
    };
    switch (expr->op) {
    case EXPR_CAST: return args[0];
    case EXPR_NOT: return with_constant(describer, FORMULA_XOR, args[0], expr->type == TYPE_BOOL ? 1 : -1);
    case EXPR_NE:
        return with_constant(describer, FORMULA_XOR, node(describer, FORMULA_EQUAL, args[0], args[1], NULL), 1);
    case EXPR_LE:
        return with_constant(describer, FORMULA_XOR, node(describer, FORMULA_LESS, args[1], args[0], NULL), 1);
    default: break;
    }
    return expr->op <= EXPR_SELECT && DIRECT[expr->op] ? node(describer, DIRECT[expr->op], args[0], args[1], args[2])
                                                       : NULL;
}

static const Formula *formula_of(Describer *describer, Expr *expr);

static const Formula *translate(Describer *describer, Expr *expr) {
    if (dtype_is_float(expr->type) || expr->uses & USES_MEMORY || expr->count > 3) return NULL;
    if (expr_is_const(expr)) return leaf(describer, FORMULA_CONSTANT, expr->value.integer);
    if (expr->op == EXPR_VAR) {
        int slot = slot_of(describer, expr->var);
        return slot < 0 ? NULL : leaf(describer, FORMULA_SLOT, slot);
    }
    const Formula *args[3] = {0};
    for (int i = 0; i < expr->count; i++) args[i] = formula_of(describer, expr->args[i]);
    const Formula *formula = operation(describer, expr, args);
    bool is_exact = expr->op == EXPR_CAST ? expr->type == TYPE_I32 && expr->min > INT32_MIN
                                          : expr->type == TYPE_BOOL || expr->type == TYPE_I32;
    return formula && !is_exact ? narrowed(describer, expr->type, formula) : formula;
}

static const Formula *formula_of(Describer *describer, Expr *expr) {
    const Formula *formula = map_get(&describer->formulas, expr);
    if (!formula) formula = translate(describer, expr);
    if (!formula)
        fail(describer->ir->context, describer->at,
             "a grid, a shape or a stride may use only integer arithmetic on sizes and scalar arguments, not %s",
             expr_text(describer->ir, expr));
    map_put(describer->ir->context, &describer->formulas, expr, (void *)formula);
    return formula;
}

static Extent extent_of(Describer *describer, Expr *expr) {
    return (Extent){formula_of(describer, expr), copy_string(describer->keep, expr_text(describer->ir, expr))};
}

// ---- Which tensors the function touches ----

typedef struct {
    Ir *ir;
    Map buffers;
    Map added_to, assigned; // by atomic additions, and by anything else
} Touched;

static void touch_node(Expr *expr, void *data);

static void touch_slot(Expr **slot, void *data) {
    expr_visit(((Touched *)data)->ir, *slot, USES_MEMORY, touch_node, data);
}

static void touch_buffer(Touched *touched, Buffer *buffer) {
    Buffer *root = buffer_root(buffer);
    if (map_get(&touched->buffers, root)) return;
    map_put(touched->ir->context, &touched->buffers, root, root);
    if (root->pointer) touch_slot(&root->pointer, touched);
}

static void touch_node(Expr *expr, void *data) {
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) touch_buffer(data, expr->buffer);
}

static void touch_region(Region *region, bool written, void *data) {
    (void)written;
    touch_buffer(data, region->buffer);
}

static void note_write(Touched *touched, const Stmt *stmt) {
    bool is_atomic = stmt->kind == STMT_CALL && stmt->call.callee == CALL_ATOMIC;
    if (!is_atomic && stmt->kind != STMT_STORE && stmt->kind != STMT_COPY) return;
    Buffer *root = buffer_root(is_atomic                 ? stmt->call.args.items[0]->buffer
                               : stmt->kind == STMT_COPY ? stmt->copy.target.buffer
                                                         : stmt->store.target->buffer);
    Combine combine = is_atomic ? stmt->call.combine : stmt->kind == STMT_COPY ? stmt->copy.combine : COMBINE_NONE;
    map_put(touched->ir->context, combine == COMBINE_SUM ? &touched->added_to : &touched->assigned, root, root);
}

static void touch_statement(Stmt *stmt, void *data) {
    note_write(data, stmt);
    stmt_each_expr(stmt, touch_slot, data);
    stmt_each_region(stmt, touch_region, data);
}

// ---- The function ----

static Slot scalar_slot(const Var *var) {
    const Expr *expr = var->expr;
    return (Slot){.name = var->name,
                  .type = expr->type,
                  .bits = dtype_bits(expr->type),
                  .argument = -1,
                  .is_pointer = expr->type == TYPE_U64,
                  .is_used = true,
                  .min = expr->min,
                  .max = expr->max,
                  .wanted = 1};
}

static Slot tensor_slot(Describer *describer, Buffer *buffer, const Touched *touched) {
    Slot slot = {.name = buffer->name,
                 .type = buffer->type,
                 .rank = buffer->rank,
                 .argument = -1,
                 .bits = buffer->type == TYPE_E2M1_UNPACKED ? 4 : dtype_bits(buffer->type),
                 .is_constant = buffer->is_constant,
                 .is_used = map_get(&touched->buffers, buffer)};
    slot.is_sum = map_get(&touched->added_to, buffer) && !map_get(&touched->assigned, buffer);
    slot.wanted = slot.is_used ? BEST_ALIGNMENT : 1;
    describer->at = buffer->at;
    for (int dim = 0; dim < buffer->rank; dim++) {
        slot.shape[dim] = extent_of(describer, buffer->shape[dim]);
        slot.strides[dim] = extent_of(describer, buffer->strides[dim]);
    }
    return slot;
}

// Only a symbol on which some row's alignment depends is worth assuming anything of.
static void describe_symbols(Program *program, const Function *function) {
    uint64_t aligning = 0, optional = 0;
    for (const Slot *slot = program->slots; slot < program->slots + program->parameter_count; slot++) {
        for (int dim = 0; dim < slot->rank; dim++) {
            uint64_t in_shape = slot->shape[dim].formula->symbols, in_stride = slot->strides[dim].formula->symbols;
            if (slot->is_used)
                aligning |= in_stride | (dim == slot->rank - 1 ? in_shape : 0);
            else
                optional |= in_shape | in_stride;
        }
    }
    for (int i = 0; i < function->symbols.count; i++) {
        Slot *slot = &program->slots[program->parameter_count + i];
        *slot = scalar_slot(function->symbols.items[i]);
        slot->wanted = aligning >> i & 1 ? BEST_DIVISOR : 1;
        slot->is_used = !(optional >> i & 1);
    }
}

static void describe_parameters(Describer *describer, Program *program) {
    const Function *function = describer->function;
    Touched touched = {.ir = describer->ir};
    vec_each (kernel, function->kernels) block_visit((*kernel)->body, touch_statement, &touched);
    for (int i = 0; i < function->parameters.count; i++) {
        const Parameter *parameter = &function->parameters.items[i];
        Slot *slot = &program->slots[i];
        *slot = parameter->buffer ? tensor_slot(describer, parameter->buffer, &touched) : scalar_slot(parameter->var);
        slot->is_output = parameter->is_output || parameter->is_listed;
        if (!parameter->is_workspace) slot->argument = program->argument_count++;
    }
}

static void find_first_writers(Ir *ir, Program *program, const Function *function) {
    for (int i = 0; i < function->parameters.count; i++) program->slots[i].first_writer = function->kernels.count;
    for (int kernel = function->kernels.count - 1; kernel >= 0; kernel--) {
        Uses uses = block_uses(ir, function->kernels.items[kernel]->body);
        vec_each (use, uses)
            for (int i = 0; use->writes && i < function->parameters.count; i++)
                if (function->parameters.items[i].buffer == buffer_root(use->buffer))
                    program->slots[i].first_writer = kernel;
    }
}

void describe_function(Ir *ir, Program *program, const Function *function) {
    Describer describer = {.ir = ir, .keep = &program->memory, .function = function};
    if (function->parameters.count > MAX_PARAMETERS || function->symbols.count > MAX_SYMBOLS)
        fail(ir->context, function->at,
             "%s has %d parameters and %d run-time sizes, but at most %d and %d are supported", function->name,
             function->parameters.count, function->symbols.count, MAX_PARAMETERS, MAX_SYMBOLS);
    program->name = function->name;
    program->parameter_count = function->parameters.count;
    program->slot_count = function->parameters.count + function->symbols.count;
    program->slots = NEW_ARRAY(describer.keep, Slot, program->slot_count);
    describe_parameters(&describer, program);
    describe_symbols(program, function);
    find_first_writers(ir, program, function);
    describe_side_effects(ir, program, function);

    program->outgrowth = formula_of(&describer, function->outgrowth);
    program->requirements = NEW_ARRAY(describer.keep, Extent, function->requirements.count);
    vec_each (requirement, function->requirements) {
        Extent *test = &program->requirements[program->requirement_count++];
        *test = extent_of(&describer, requirement->condition);
        test->text = requirement->message
                         ? copy_string(describer.keep, requirement->message)
                         : format_string(describer.keep, "these arguments break T.assume(%s)", test->text);
    }

    program->kernel_count = function->kernels.count;
    program->grids = NEW_ARRAY(describer.keep, const Formula *, 3 * program->kernel_count);
    for (int i = 0; i < 3 * program->kernel_count; i++) {
        const Kernel *kernel = function->kernels.items[i / 3];
        describer.at = kernel->at;
        program->grids[i] = formula_of(&describer, kernel->grid[i % 3]);
    }
}

// ---- A module ----

typedef Vec(MapRecipe) MapRecipes;

static int add_map(Describer *describer, const Argument *argument, MapRecipes *maps) {
    const TensorMapRecipe *map = argument->map;
    MapRecipe recipe = {.slot = argument->parameter, .fields = map->fields};
    for (int i = 0; i < map->fields.rank; i++) recipe.sizes[i] = formula_of(describer, map->sizes[i]);
    for (int i = 0; i < map->fields.rank - 1; i++) recipe.strides[i] = formula_of(describer, map->strides[i]);
    vec_push(describer->keep, maps, recipe);
    return maps->count - 1;
}

static Passed describe_argument(Describer *describer, const Argument *argument, MapRecipes *maps) {
    switch (argument->kind) {
    case ARGUMENT_POINTER: return (Passed){PASS_SLOT, argument->parameter, 8};
    case ARGUMENT_TENSOR_MAP: return (Passed){PASS_MAP, add_map(describer, argument, maps), MAP_BYTES};
    case ARGUMENT_COUNTERS: return (Passed){PASS_COUNTERS, 0, 8};
    case ARGUMENT_SCRATCH: return (Passed){PASS_SCRATCH, 0, 8};
    case ARGUMENT_TRACE: return (Passed){PASS_TRACE, 0, 8};
    case ARGUMENT_LOG: return (Passed){PASS_LOG, 0, 8};
    case ARGUMENT_MESSAGES: return (Passed){PASS_MESSAGES, 0, 8};
    default: break;
    }
    int slot = slot_of(describer, argument->var);
    ENSURE(describer->ir->context, slot >= 0);
    return (Passed){PASS_SLOT, slot, (int)ceil_div(dtype_bits(argument->var->expr->type), 8)};
}

static void describe_derivation(Describer *describer, const Derivation *derivation, Stage *stage) {
    ENSURE(describer->ir->context, derivation->values.count < DERIVED_SLOTS);
    const Formula **formulas = NEW_ARRAY(describer->keep, const Formula *, derivation->values.count);
    describer->derivation = derivation;
    vec_each (each, derivation->values) formulas[stage->derived_count++] = formula_of(describer, each->value);
    stage->derived = formulas;
    if (derivation->blocks) stage->blocks = formula_of(describer, derivation->blocks);
}

static Stage describe_entry(Describer *describer, const Entry *entry, MapRecipes *maps) {
    Passed *passed = NEW_ARRAY(describer->keep, Passed, entry->arguments.count);
    Stage stage = {.name = copy_string(describer->keep, entry->name),
                   .at = entry->at,
                   .threads = entry->threads,
                   .shared_bytes = (int)entry->shared_bytes,
                   .persistent = entry->persistent,
                   .fills_card = entry->fills_card,
                   .cooperative = entry->cooperative,
                   .overlaps = entry->overlaps,
                   .waits_by_hand = entry->waits_by_hand,
                   .passed = passed,
                   .passed_count = entry->arguments.count};
    describer->at = entry->at;
    describe_derivation(describer, &entry->derivation, &stage);
    for (int axis = 0; axis < 3; axis++) {
        stage.grid[axis] = formula_of(describer, entry->grid[axis]);
        stage.cluster[axis] = (int)max64(entry->cluster[axis], 1);
    }
    for (int i = 0; i < entry->arguments.count; i++) {
        passed[i] = describe_argument(describer, &entry->arguments.items[i], maps);
    }
    return stage;
}

void describe_module(Ir *ir, Program *program, const Module *module, Variant *variant) {
    Describer describer = {.ir = ir, .keep = &program->memory, .function = module->function};
    Stage *stages = NEW_ARRAY(describer.keep, Stage, module->entries.count);
    LogMessage *messages = duplicate(describer.keep, module->messages.items, module->messages.count * sizeof *messages);
    MapRecipes maps = {0};
    for (int i = 0; i < module->entries.count; i++) {
        stages[i] = describe_entry(&describer, module->entries.items[i], &maps);
        for (int j = 0; j < stages[i].passed_count; j++)
            if (stages[i].passed[j].kind == PASS_COUNTERS) variant->counter_bytes = COUNTER_BYTES;
        variant->scratch_bytes =
            (size_t)max64((int64_t)variant->scratch_bytes, module->entries.items[i]->scratch_bytes);
    }
    for (int i = 0; i < module->messages.count; i++) messages[i].text = copy_string(describer.keep, messages[i].text);
    variant->trace_bytes = (size_t)module->trace_bytes;
    variant->stages = stages;
    variant->stage_count = module->entries.count;
    variant->maps = maps.items;
    variant->map_count = maps.count;
    variant->messages = messages;
    variant->message_count = module->messages.count;

    // Every variant writes the same tensors. The first says which, before any launch can be reading the slots.
    for (int i = 0; !program->variants && i < module->written.count && i < program->parameter_count; i++)
        program->slots[i].is_written |= module->written.items[i];
}
