// Evaluates a layout's formula at every point, for layout_fit.
//
// The formula becomes a list of steps, operands first. Points are taken a row at a time, and a step is worked out for
// a whole row in one loop: once in all if only the last index reaches it, and once a row if that index does not.
#include "language/builder.h"

#include <inttypes.h>

enum { TMEM_LANES = 128 };

typedef struct Step {
    const Expr *expr;
    struct Step *operands[3];
    int index;           // of the variable that it reads, or -1
    bool along, between; // whether it changes along a row, and between rows
    Scalar *values;      // one for each point of the row, or else just one
} Step;

typedef struct {
    Builder *builder;
    int rank; // the replica is one more index
    const Var *vars[MAX_RANK + 1];
    int64_t shape[MAX_RANK + 1], row;
    Vec(Step *) steps;
    Map known;
} Program;

static Step *step_for(Program *program, const Expr *expr) {
    Builder *b = program->builder;
    Step *step = map_get(&program->known, expr);
    if (step) return step;
    step = NEW(&b->context, Step);
    *step = (Step){.expr = expr, .index = -1};
    for (int d = 0; d < program->rank; d++)
        if (program->vars[d]->expr == expr) step->index = d;
    bool is_foreign = expr->op == EXPR_VAR && step->index < 0 && expr->min != expr->max;
    if (is_foreign || expr->uses & USES_MEMORY)
        builder_refuse(b, "a layout may depend only on its indices, but this one reads %s",
                       is_foreign ? format_string(&b->context, "'%s'", expr->var->name) : "memory");
    step->along = step->index == program->rank - 1;
    step->between = step->index >= 0 && !step->along;
    for (int i = 0; i < expr->count; i++) {
        const Step *operand = step->operands[i] = step_for(program, expr->args[i]);
        step->along |= operand->along;
        step->between |= operand->between;
    }
    step->values = NEW_ARRAY(&b->context, Scalar, step->along ? program->row : 1);
    map_put(&b->context, &program->known, expr, step);
    vec_push(&b->context, &program->steps, step);
    return step;
}

static void run_step(const Step *step, const int64_t *index, int64_t row) {
    const Expr *expr = step->expr;
    Scalar *out = step->values;
    int64_t count = step->along ? row : 1;
    if (!expr->count) {
        Scalar first =
            expr_is_const(expr) ? expr->value : (Scalar){.integer = step->index < 0 ? expr->min : index[step->index]};
        for (int64_t k = 0; k < count; k++) out[k].integer = first.integer + k;
        return;
    }
    const Step *x = step->operands[0], *y = step->operands[expr->count > 1], *z = step->operands[expr->count - 1];
    const Scalar *left = x->values, *right = y->values;
    int64_t p = x->along, q = y->along, r = z->along;
    bool is_exact = expr->type == TYPE_I32 || expr->type == TYPE_I64;
    if (is_exact && expr->op == EXPR_ADD)
        for (int64_t k = 0; k < count; k++)
            out[k].integer = (int64_t)((uint64_t)left[k * p].integer + (uint64_t)right[k * q].integer);
    else if (is_exact && expr->op == EXPR_MUL)
        for (int64_t k = 0; k < count; k++)
            out[k].integer = (int64_t)((uint64_t)left[k * p].integer * (uint64_t)right[k * q].integer);
    else if (is_exact && expr->op == EXPR_XOR)
        for (int64_t k = 0; k < count; k++) out[k].integer = left[k * p].integer ^ right[k * q].integer;
    else
        for (int64_t k = 0; k < count; k++)
            out[k] = expr_apply(expr, (Scalar[]){left[k * p], right[k * q], z->values[k * r]});
}

// One result of the formula at every point.
typedef struct {
    const Step *step;
    int32_t *values;
    int64_t span;
} Column;

static void record_row(Builder *b, Column *column, int64_t first, int64_t row) {
    const Step *step = column->step;
    for (int64_t k = 0; k < row; k++) {
        int64_t value = step->values[k * step->along].integer;
        if (value < 0 || value >= 4 * MAX_TILE_ELEMENTS)
            builder_refuse(b, "the layout gives the coordinate %" PRId64 ", which is %s", value,
                           value < 0 ? "negative" : "too large");
        column->values[first + k] = (int32_t)value;
        column->span = max64(column->span, value + 1);
    }
}

static void run(Program *program, Column *columns, int count, int64_t points) {
    int64_t index[MAX_RANK + 1] = {0};
    for (int64_t first = 0; first < points; first += program->row) {
        vec_each (step, program->steps)
            if (!first || (*step)->between) run_step(*step, index, program->row);
        for (int i = 0; i < count; i++) record_row(program->builder, &columns[i], first, program->row);
        for (int d = program->rank - 2; d >= 0 && ++index[d] == program->shape[d]; d--) index[d] = 0;
    }
}

// Joins several results into one number, the last changing fastest.
static const int32_t *flattened(Builder *b, const Column *columns, int count, int64_t points) {
    int32_t *flat = columns[0].values;
    int64_t span = columns[0].span;
    for (const Column *column = columns + 1; column < columns + count; column++) {
        span *= column->span;
        if (span > 4 * MAX_TILE_ELEMENTS)
            builder_refuse(b, "the layout spreads over more than %d places", 4 * MAX_TILE_ELEMENTS);
        for (int64_t k = 0; k < points; k++) flat[k] = flat[k] * (int32_t)column->span + column->values[k];
    }
    return flat;
}

static int64_t read_domain(Program *program, const Formula *formula) {
    int64_t points = 1;
    program->rank = formula->rank + (formula->replicas > 1);
    for (int d = 0; d < program->rank; d++) {
        program->vars[d] = d < formula->rank ? formula->indices[d] : formula->replica;
        program->row = program->shape[d] = d < formula->rank ? formula->shape[d]->max : formula->replicas;
        if (program->row < 1 || program->row > MAX_TILE_ELEMENTS / points)
            builder_refuse(program->builder, "a layout has 1 to %d points, replicas included", MAX_TILE_ELEMENTS);
        points *= program->row;
    }
    return points;
}

const Layout *formula_fit(Builder *b, const Formula *formula, Space space, int rank, const int64_t *shape) {
    Program program = {.builder = b};
    int64_t points = read_domain(&program, formula);
    int outputs = formula->outputs.count, count = outputs + (formula->thread != NULL);
    if (space == SPACE_TMEM && outputs != 2)
        builder_refuse(b, "a layout of tensor memory gives [lane, position], but this one gives %d values", outputs);
    Column *columns = NEW_ARRAY(&b->context, Column, count);
    for (int i = 0; i < count; i++) {
        columns[i].step = step_for(&program, i < outputs ? formula->outputs.items[i] : formula->thread);
        columns[i].values = NEW_ARRAY(&b->context, int32_t, points);
    }
    run(&program, columns, count, points);

    LayoutTable table = {.replicas = (int)formula->replicas};
    if (space == SPACE_TMEM) {
        if (columns[0].span > TMEM_LANES)
            builder_refuse(b, "the layout reaches lane %" PRId64 ", but tensor memory has %d", columns[0].span - 1,
                           TMEM_LANES);
        table.coordinates[AXIS_LANE] = columns[0].values;
        table.coordinates[AXIS_COLUMN] = columns[1].values;
    } else if (outputs) {
        table.coordinates[formula->thread ? AXIS_REG : AXIS_MEM] = flattened(b, columns, outputs, points);
    }
    if (formula->thread) {
        int threads = b->scope->kernel->kernel->threads;
        if (columns[outputs].span > threads)
            builder_refuse(b, "the layout reaches thread %" PRId64 ", but the kernel has %d", columns[outputs].span - 1,
                           threads);
        table.coordinates[AXIS_THREAD] = columns[outputs].values;
    }
    return layout_fit(&b->context, b->at, rank, shape, &table);
}
