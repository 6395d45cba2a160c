// The buffers that each statement reads and writes.
#ifndef TILECC_ANALYSIS_USES_H
#define TILECC_ANALYSIS_USES_H

#include "analysis/effects.h"

typedef struct {
    Buffer *buffer;       // as named: it may be a view
    Expr *element;        // an EXPR_LOAD or EXPR_ADDRESS,
    const Region *region; // or else a region
    bool reads, writes, atomic;
    bool escapes; // its address is taken as a value
    Stmt *stmt;
    Stmt *loop; // the parallel loop around it, or NULL
} Use;

typedef Vec(Use) Uses;

// In program order. A copy that has a body is told by its body alone. Barriers, as barriers, are left out.
Uses own_uses(Ir *ir, Stmt *stmt);
Uses stmt_uses(Ir *ir, Stmt *stmt);
Uses block_uses(Ir *ir, Block block);

// By each buffer's root, a Uses * of those that name it or a view of it.
Map uses_by_buffer(Ir *ir, Uses uses);

// Whether an element is reached whenever its statement runs, and not only in one arm of an expression.
bool is_certain(const Use *use);

bool stmt_touches(Ir *ir, Stmt *stmt, Buffer *buffer);

// Whether the statement overwrites every element without reading any.
bool overwrites(Ir *ir, Stmt *stmt, Buffer *buffer);

#endif
