// Dependence: what forbids two statements to change places, within an iteration of a loop or between two.
#ifndef TILECC_ANALYSIS_DEPENDENCE_H
#define TILECC_ANALYSIS_DEPENDENCE_H

#include "analysis/uses.h"

// All that some statements do to one buffer and its views.
typedef struct {
    Buffer *root;
    bool reads, writes;
    bool through_view;
    int64_t first[MAX_RANK], last[MAX_RANK]; // bounds on the indices, in every iteration; unless through a view
} Touch;

typedef struct {
    Vec(Touch) touches;
    Exprs binds, mentions; // variables: those that outlive the statements, and those that come from outside
    Effects effects;
} Footprint;

Footprint footprint_of(Ir *ir, Block stmts);
const Touch *footprint_touch(const Footprint *footprint, const Buffer *root); // or NULL

typedef enum {
    DEPENDENCE_FLOW,   // a read after a write
    DEPENDENCE_ANTI,   // a write after a read
    DEPENDENCE_OUTPUT, // a write after a write
    DEPENDENCE_VALUE,  // on a variable
    DEPENDENCE_ORDER,  // one of them synchronises, jumps or has some other effect that keeps its place
} DependenceKind;

typedef struct {
    DependenceKind kind;
    Buffer *buffer; // the earlier one's root, for the first three kinds
} Dependence;

typedef Vec(Dependence) Dependences;

// Of `later` on `earlier`, which ran `distance` iterations before it. `overlapping` says that distinct tensors may
// share memory.
Dependences dependences_between(Ir *ir, const Footprint *earlier, const Footprint *later, int distance,
                                bool overlapping);

// Whether it has an effect that no statement may pass.
static inline bool keeps_its_place(Effects effects) {
    return effects & ~(Effects)(EFFECT_WARP_WIDE | EFFECT_ATOMIC | EFFECT_KEEPS_FIRST | EFFECT_KEEPS_OTHERS);
}

// The operator of an atomic that gives no result; COMBINE_NONE for any other use.
Combine blind_merge(const Use *use);

// Whether both are atomics that merge by one operator and give no result, so that their order cannot matter.
bool atomics_commute(const Use *a, const Use *b);

#endif
