// Evaluates integer expressions for all the threads of a block at once.
#include "ir/sample.h"

#include "base/integer.h"

static Column *new_column(Sampler *sampler, Column shape) {
    Context *context = sampler->ir->context;
    Column *column = duplicate(context, &shape, sizeof shape);
    column->values = NEW_ARRAY(context, int64_t, shape.mask ? sampler->threads : 1);
    column->changed = true;
    map_put(context, &sampler->columns, shape.expr, column);
    vec_push(context, &sampler->order, column);
    return column;
}

void sampler_count_threads(Sampler *sampler, Expr *var, int64_t first) {
    Column *column = new_column(sampler, (Column){.expr = var, .mask = -1, .is_leaf = true, .is_set = true});
    for (int thread = 0; thread < sampler->threads; thread++) column->values[thread] = first + thread;
}

static bool is_opaque(const Expr *expr) {
    for (int i = 0; i < expr->count; i++)
        if (dtype_is_float(expr->args[i]->type)) return true;
    return !expr->count || expr->op == EXPR_LOAD || expr->op == EXPR_ADDRESS;
}

static Column *column_of(Sampler *sampler, Expr *expr) {
    Column *column = map_get(&sampler->columns, expr);
    if (column) return column;
    Column shape = {.expr = expr, .is_leaf = is_opaque(expr), .is_set = expr_is_const(expr)};
    for (int i = 0; !shape.is_leaf && i < expr->count; i++) {
        shape.args[i] = column_of(sampler, expr->args[i]);
        shape.mask |= shape.args[i]->mask;
    }
    column = new_column(sampler, shape);
    if (expr_is_const(expr)) column->values[0] = expr->value.integer;
    return column;
}

const Column *sampler_add(Sampler *sampler, Expr *expr) {
    return column_of(sampler, expr);
}

static void assign(Column *column, int64_t value) {
    column->changed |= column->values[0] != value;
    column->values[0] = value;
}

void sampler_set(Sampler *sampler, Expr *leaf, int64_t value) {
    Column *column = column_of(sampler, leaf);
    column->is_set = true;
    assign(column, value);
}

void sampler_set_each(Sampler *sampler, Expr *var, const int64_t *values) {
    Column *column = column_of(sampler, var);
    for (int thread = 0; thread < sampler->threads; thread++) column->values[thread] = values[thread];
    column->changed = true;
}

static int64_t sample_value(const Expr *leaf, int sample, bool extreme) {
    bool is_size = leaf->op == EXPR_VAR && leaf->var->kind == VAR_SYMBOL;
    int64_t unit = max64(leaf->divisor, 1), least = round_up(max64(leaf->min, 0), unit);
    int64_t wanted = is_size ? max64(round_up(sample ? 4099 : 75, unit), least) : sample ? least + 5 * unit : least;
    if (extreme && !is_size && leaf->max - least < 1 << 20) wanted = leaf->max;
    return floor_div(min64(wanted, leaf->max), unit) * unit;
}

static bool choose_leaves(Sampler *sampler, int sample, bool extreme) {
    bool any = false;
    vec_each (column, sampler->order) {
        (*column)->is_sampled = (*column)->is_leaf && !(*column)->is_set;
        for (int i = 0; !(*column)->is_leaf && i < (*column)->expr->count; i++)
            (*column)->is_sampled |= (*column)->args[i]->is_sampled;
        if (!(*column)->is_leaf || (*column)->is_set) continue;
        assign(*column, sample_value((*column)->expr, sample, extreme));
        any = true;
    }
    return any;
}

// Leaves whose ranges depend on each other cannot all be at their greatest: an index would overflow, or nearly.
static bool is_plausible(Sampler *sampler) {
    sampler_run(sampler);
    vec_each (each, sampler->order) {
        const Expr *expr = (*each)->expr;
        int64_t value = (*each)->values[0];
        if (expr->type == TYPE_I32 && expr->count && (value < expr->min || value > min64(expr->max, INT32_MAX / 2)))
            return false;
    }
    return true;
}

bool sampler_choose(Sampler *sampler, int sample) {
    bool any = choose_leaves(sampler, sample, sample > 0);
    if (any && sample && !is_plausible(sampler)) choose_leaves(sampler, sample, false);
    return any;
}

// The operators of address arithmetic, as plain loops. False for any other.
static bool compute_quickly(const Column *column, int count) {
    const Expr *expr = column->expr;
    if (expr->count != 2 || !column->args[0]->mask || (expr->type != TYPE_I32 && expr->type != TYPE_I64)) return false;
    const int64_t *a = column->args[0]->values, *b = column->args[1]->values;
    int64_t *out = column->values;
    int mask = column->args[1]->mask;
    bool by_power = !mask && is_power_of_two(*b);
    if (expr->op == EXPR_ADD)
        for (int t = 0; t < count; t++) out[t] = (int64_t)((uint64_t)a[t] + (uint64_t)b[t & mask]);
    else if (expr->op == EXPR_MUL)
        for (int t = 0; t < count; t++) out[t] = (int64_t)((uint64_t)a[t] * (uint64_t)b[t & mask]);
    else if (expr->op == EXPR_XOR)
        for (int t = 0; t < count; t++) out[t] = a[t] ^ b[t & mask];
    else if (expr->op == EXPR_FLOORDIV && by_power)
        for (int t = 0; t < count; t++) out[t] = a[t] >> floor_log2(*b);
    else if (expr->op == EXPR_FLOORMOD && by_power)
        for (int t = 0; t < count; t++) out[t] = a[t] & (*b - 1);
    else
        return false;
    for (int t = 0; expr->type == TYPE_I32 && t < count; t++) out[t] = (int32_t)out[t];
    return true;
}

static void compute(const Sampler *sampler, Column *column) {
    int count = column->mask ? sampler->threads : 1;
    if (compute_quickly(column, count)) return;
    for (int thread = 0; thread < count; thread++) {
        Scalar args[3];
        for (int i = 0; i < column->expr->count; i++) args[i].integer = column_at(column->args[i], thread);
        column->values[thread] = expr_apply(column->expr, args).integer;
    }
}

void sampler_run(Sampler *sampler) {
    vec_each (each, sampler->order) {
        Column *column = *each;
        if (column->is_leaf) continue;
        for (int i = 0; i < column->expr->count; i++) column->changed |= column->args[i]->changed;
        if (column->changed) compute(sampler, column);
    }
    vec_each (column, sampler->order) (*column)->changed = false;
}
