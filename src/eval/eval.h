// What a function means: its tile-level statements, run in program order on the host.
//
// This is the oracle for `--check` and for the random tests, so it knows nothing of planning or lowering. Blocks run
// one after another. Within one, each statement is finished by all the threads that reach it before the next begins,
// and a tile operation happens once. That is a possible schedule unless threads wait for one another in roles of their
// own, and such kernels are refused.
#ifndef TILECC_EVAL_EVAL_H
#define TILECC_EVAL_EVAL_H

#include "ir/function.h"

// What is passed for one parameter.
typedef struct {
    Scalar scalar;
    uint8_t *data; // a tensor, or the memory that a pointer points to
    size_t bytes;
    bool is_read_only;
    uint8_t *written; // optional, zeroed: bit i % 8 of written[i / 8] is set once data[i] holds its final value
} EvalArgument;

typedef struct {
    const Function *function;      // straight from the builder
    const EvalArgument *arguments; // by parameter, workspaces included
    const int64_t *symbols;

    // If not 0, the last kernel may stop after this much work, counted in elements touched, provided that its blocks
    // are independent. The first and last blocks always run, and the others in a scattered order.
    uint64_t work_limit;

    // Optional. Returning false stops the evaluation with a FAULT_SYSTEM.
    bool (*progress)(void *user, uint64_t blocks_done, uint64_t blocks);
    void *user;

    uint64_t blocks_run, blocks; // results, over all kernels
    bool has_failed_assertion;
} Evaluation;

// An invalid kernel is a FAULT_KERNEL, and one that has no meaning in program order a FAULT_SOURCE.
void evaluate_function(Context *context, Evaluation *evaluation);

#endif
