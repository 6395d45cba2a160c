// Evaluates integer expressions for all the threads of a block at once.
//
// Expressions are added once and run many times. Their leaves (variables, loads, anything not integer) take the values
// that the caller sets, else a sample value within their range; a run redoes only what depends on a changed leaf.
#ifndef TILECC_IR_SAMPLE_H
#define TILECC_IR_SAMPLE_H

#include "ir/expr.h"

// An expression's value in each thread.
typedef struct Column {
    Expr *expr;
    int64_t *values;
    int mask; // 0 if all threads share values[0], else all ones
    bool changed, is_leaf, is_set;
    bool is_sampled; // it depends on a leaf that `sampler_choose` gave its value
    struct Column *args[3];
} Column;

// Start one as `Sampler sampler = {.ir = ir, .threads = count}`.
typedef struct {
    Ir *ir;
    int threads;
    Map columns;
    Vec(Column *) order;
} Sampler;

// Thread t gives this variable the value first + t. Comes before any expression that mentions it is added.
void sampler_count_threads(Sampler *sampler, Expr *var, int64_t first);

const Column *sampler_add(Sampler *sampler, Expr *expr);
void sampler_set(Sampler *sampler, Expr *leaf, int64_t value);

// Gives a variable that counts threads any value in each.
void sampler_set_each(Sampler *sampler, Expr *var, const int64_t *values);

// Gives the leaves that were never set their values for sample 0 (small) or 1 (large). False if there are none.
bool sampler_choose(Sampler *sampler, int sample);

void sampler_run(Sampler *sampler);

static inline int64_t column_at(const Column *column, int thread) {
    return column->values[thread & column->mask];
}

#endif
