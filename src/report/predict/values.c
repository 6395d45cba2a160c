// Evaluates expressions for a warp, and charges for those whose operands have changed: the rest are hoisted or shared.
#include "report/predict/walk.h"

#include <math.h>
#include <string.h>

enum { LIKELY_SIZE = 4096 };

int64_t *vary_reading(Walk *walk, Reading *value) {
    if (!value->lanes) value->lanes = NEW_ARRAY(walk->context, int64_t, LANES);
    value->varies = true;
    return value->lanes;
}

static Reading *renewed(const Walk *walk, Reading *value) {
    *value = (Reading){.lanes = value->lanes, .run = walk->run};
    return value;
}

static int64_t size_of(Walk *walk, const Var *var) {
    vec_each (size, walk->conditions->sizes)
        if (!strcmp(size->name, var->name)) return size->value;
    int64_t likely = max64(var->expr->min, min64(LIKELY_SIZE, var->expr->max));
    vec_each (size, walk->prediction->assumed)
        if (!strcmp(size->name, var->name)) return likely;
    vec_push(walk->context, &walk->prediction->assumed, (NamedSize){var->name, likely});
    return likely;
}

static void read_special(Walk *walk, const char *name, Reading *value) {
    if (!strcmp(name, "%tid.x")) {
        int64_t *lanes = vary_reading(walk, value);
        for (int lane = 0; lane < LANES; lane++) lanes[lane] = (int64_t)walk->warp * LANES + lane;
        value->from = FROM_THREAD;
    } else if (!strncmp(name, "%ctaid.", 7)) {
        value->common = walk->block[name[7] - 'x'];
        value->from = FROM_BLOCK;
    } else if (!strncmp(name, "%nctaid.", 8)) {
        value->common = walk->grid[name[8] - 'x'];
    }
}

// An address, or a tensor map, tells in its high bits which argument it came from.
static void read_unbound(Walk *walk, const Var *var, Reading *value) {
    vec_each (argument, walk->entry->arguments)
        if (argument->var == var && argument->kind != ARGUMENT_SCALAR) {
            value->common = (int64_t)(argument - walk->entry->arguments.items + 1) << TENSOR_SHIFT;
            return;
        }
    vec_each (derived, walk->entry->derivation.values)
        if (derived->var == var) {
            value->common = walk_value(walk, derived->value)->common;
            return;
        }
    if (var == walk->entry->derivation.offered)
        value->common = walk->offered;
    else if (var->kind == VAR_SPECIAL)
        read_special(walk, var->name, value);
    else if (var->kind != VAR_BOUND && dtype_is_integer(var->expr->type) && var->expr->type != TYPE_U64)
        value->common = size_of(walk, var);
    else
        value->from = FROM_DATA;
}

Reading *written_reading(Walk *walk, const Expr *target) {
    Reading *value = target->op == EXPR_VAR ? NOTE_OF(walk->context, &walk->readings, Reading, target)
                                            : map_get(&walk->registers, target->buffer);
    if (!value) map_put(walk->context, &walk->registers, target->buffer, value = NEW(walk->context, Reading));
    if (value->run != walk->run) renewed(walk, value)->from = FROM_DATA;
    DType type = target->op == EXPR_VAR ? target->type : target->buffer->type;
    value->halves = type == TYPE_BOOL ? 0 : (int)ceil_div(dtype_bits(type), 16);
    return value;
}

// Lanes that are not active keep what they had.
void assign_reading(Walk *walk, Reading *target, const Reading *value) {
    Reading old = *target, fresh = *value;
    bool is_partial = walk->active != UINT32_MAX && !((old.from | fresh.from) & FROM_DATA);
    *target = fresh;
    target->lanes = old.lanes, target->halves = old.halves;
    if (!fresh.life && fresh.from & FROM_DATA && old.halves) {
        target->life = walk->lives.count;
        vec_push(walk->context, &walk->lives, (Life){old.halves, walk->step, walk->step});
    }
    if (!fresh.varies && (!is_partial || (!old.varies && old.common == fresh.common))) return;
    int64_t *lanes = vary_reading(walk, target);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = lane_value(is_partial && !(walk->active >> lane & 1) ? &old : &fresh, lane);
}

static const Reading *used(Walk *walk, Reading *value) {
    if (value->life) walk->lives.items[value->life].last = walk->step;
    return value;
}

static double integer_length(const Expr *expr) {
    bool by_constant = expr->count == 2 && expr_is_const(expr->args[1]);
    bool divides = expr->op >= EXPR_FLOORDIV && expr->op <= EXPR_TRUNCMOD;
    double words = dtype_bits(expr->type) > 32 ? 2 : 1;
    if (divides) return !by_constant ? 20 * words * words : is_power_of_two(expr->args[1]->min) ? words : 4 * words;
    return expr->op == EXPR_ADD && (by_constant || expr->args[1]->op == EXPR_MUL) ? words / 2 : words;
}

// Returns the cycles until its result can be used.
static double charge(Walk *walk, const Expr *expr) {
    const Costs *costs = walk->costs;
    double length = 1;
    if (expr->op == EXPR_MATH || expr->op == EXPR_DIV) {
        MathCall call = expr->op == EXPR_DIV ? (MathCall){MATH_DIV, ROUND_DEFAULT} : expr->math;
        FunctionCost cost = function_cost(call, walk->function->options.fast_math);
        issue_instructions(walk, cost.instructions * (expr->type == TYPE_F64 ? 4 : 1));
        occupy(walk, UNIT_SPECIAL, cost.specials * LANES / costs->specials);
        return cost.instructions * costs->alu_latency / 2.0 + cost.specials * costs->shuffle_latency;
    }
    if (expr->op == EXPR_REINTERPRET || expr->op == EXPR_NEG || expr->op == EXPR_EXTRACT) return 0;
    bool fuses = (expr->op == EXPR_ADD || expr->op == EXPR_SUB) && !walk->function->options.disable_fma &&
                 (expr->args[0]->op == EXPR_MUL || expr->args[1]->op == EXPR_MUL);
    if (!dtype_is_float(expr->type))
        length = expr->op == EXPR_PACK ? 0.5 : integer_length(expr);
    else if (fuses)
        return 0;
    else
        length = expr->type == TYPE_F64 ? costs->instructions / costs->doubles : dtype_bits(expr->type) <= 16 ? 0.5 : 1;
    issue_instructions(walk, length);
    return fmax(length, 1) * costs->alu_latency;
}

static void compute(Walk *walk, const Expr *expr, const Reading *const *args, Reading *value) {
    bool varies = false, is_integer = !dtype_is_float(expr->type) && expr->op != EXPR_INSTRUCTION;
    for (int i = 0; i < expr->count; i++) {
        varies |= args[i]->varies;
        is_integer &= !dtype_is_float(expr->args[i]->type);
    }
    if (!is_integer) {
        value->from |= FROM_DATA;
        return;
    }
    int64_t *results = varies ? vary_reading(walk, value) : &value->common;
    for (int lane = 0; lane < (varies ? LANES : 1); lane++) {
        Scalar scalars[MAX_EXPR_ARGS];
        for (int i = 0; i < expr->count; i++) scalars[i].integer = lane_value(args[i], lane);
        if (expr->op == EXPR_LOOKUP) scalars[0].integer = floor_mod(scalars[0].integer, expr->table->count);
        results[lane] = expr_apply(expr, scalars).integer;
    }
}

static void apply(Walk *walk, const Expr *expr, const Reading *const *args, Reading *value) {
    const Reading *latest = args[0];
    for (int i = 0; i < expr->count; i++) {
        if (args[i]->ready > latest->ready) latest = args[i];
        value->from |= args[i]->from;
        value->changed = max64(value->changed, args[i]->changed);
        value->sources += args[i]->changed;
    }
    if (latest->from_memory) stall_until(walk, latest->ready, latest->late_line, true);
    value->ready = fmax(latest->ready, latest->from_memory ? walk->now : walk->fence) + charge(walk, expr);
    value->late_line = walk->line;
    compute(walk, expr, args, value);
}

const Reading *walk_value(Walk *walk, Expr *expr) {
    if (expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS) return used(walk, written_reading(walk, expr));
    Reading *value = NOTE_OF(walk->context, &walk->readings, Reading, expr);
    bool is_new = value->run != walk->run;
    if (is_new && expr->op == EXPR_VAR) read_unbound(walk, expr->var, renewed(walk, value));
    if (is_new && expr->op != EXPR_VAR && !expr->count)
        renewed(walk, value)->common = expr_is_const(expr) && !dtype_is_float(expr->type) ? expr->value.integer : 0;
    if (expr->count < 1) return used(walk, value);
    if (!is_new && value->visited == walk->step) return value;
    const Reading *args[MAX_EXPR_ARGS];
    int64_t sources = 0;
    for (int i = 0; i < expr->count; i++) sources += (args[i] = walk_value(walk, expr->args[i]))->changed;
    if (is_new || value->sources != sources) apply(walk, expr, args, renewed(walk, value));
    value->visited = walk->step;
    return value;
}
