// Liveness: at each statement, the on-chip buffers whose contents may still be read.
//
// It is the usual backward flow, over structured statements. A break takes what is live after its loop, and a continue
// what is live at the loop's head. A buffer dies, going backward, where it is wholly overwritten, by one statement or
// by several in a row. Views count as their base. Answers hold until the kernel changes.
#ifndef TILECC_ANALYSIS_LIVENESS_H
#define TILECC_ANALYSIS_LIVENESS_H

#include "analysis/uses.h"

typedef struct Liveness Liveness;

Liveness *analyze_liveness(Ir *ir, Block body);

// These are for the body's statements, other than those inside a tile operation.
bool is_live_before(const Liveness *liveness, const Stmt *stmt, Buffer *buffer);
bool is_live_after(const Liveness *liveness, const Stmt *stmt, Buffer *buffer);

// The registers that the live fragments take in each thread, after a statement; and the most anywhere within one.
int registers_after(const Liveness *liveness, const Stmt *stmt);
int register_pressure(const Liveness *liveness, const Stmt *stmt);

// Of a buffer that governs its views' layout; 0 for any that is no fragment, or has no layout.
int fragment_registers(const Buffer *buffer);

// Whether the statement leaves nothing of what the buffer held, and reads none of it.
bool kills(Ir *ir, Stmt *stmt, Buffer *buffer);

#endif
