// What a condition that holds says about the ranges and divisors of the values within it.
//
// `0 <= start and start + 64 <= 4096 and (start + 128 * block) % 16 == 0` gives three facts about `start`: it is at
// least 0, it is at most 4032, and 16 divides it. A relation between two values gives what their ranges imply.
#ifndef TILECC_IR_FACTS_H
#define TILECC_IR_FACTS_H

#include "ir/expr.h"

// The subject is a term of a sum, such as a variable or a load. Each field is at least as tight as the subject's own.
typedef struct {
    Expr *subject;
    int64_t min, max, divisor;
} Fact;

typedef Vec(Fact) Facts;

// Adds to the facts, keeping one for each subject.
void facts_learn(Ir *ir, Facts *facts, Expr *condition);

// All that is known of the value, from the facts and from itself.
Fact facts_about(Facts facts, Expr *value);

// Whether the two read the same variable or, at the same moment, the same element.
bool is_same_subject(const Expr *a, const Expr *b);

#endif
