// What the files that lower tensor memory's instructions share.
#ifndef TILECC_LOWER_TMEM_H
#define TILECC_LOWER_TMEM_H

#include "lower/lowering.h"
#include "plan/select/tmem.h"

// The address of a cell, from the start of its buffer's allocation, and then in full. All addresses come from these.
Expr *tmem_offset(Lowering *lowering, Buffer *buffer, TmemPlace place);
Expr *tmem_address(Lowering *lowering, Buffer *buffer, Expr *offset);

// The address of an element, whose indices are in the lowered code's terms.
Expr *tmem_element(Lowering *lowering, Buffer *buffer, Expr *const *indices);

// 1, or 2 in a kernel of paired products.
int block_group(const Lowering *lowering);

// Enters a branch of the one thread that gives the tensor cores their orders: the same on every visit.
Block *enter_issuer(Lowering *lowering);

// Commits to the barrier, if there is one, leaves that branch, and waits if the statement has a parity.
void finish_issue(Lowering *lowering, Block *outer, Expr *barrier, bool tells_pair);

void lower_scales_copy(Lowering *lowering, const Stmt *stmt);
void lower_scales_shuffle(Lowering *lowering, const Stmt *stmt);

// ---- Verification (verify_tmem.c) ----

void verify_columns(Lowering *lowering);

// `offset` is that of each warp's first element, in terms of `warp`.
void verify_tmem_move(Lowering *lowering, const TmemMove *move, const Region *region, const Buffer *fragment,
                      Expr *warp, Expr *offset);

// That the tile from these indices on lies at `offset` as the instruction takes it to.
void verify_tmem_tile(Lowering *lowering, Buffer *buffer, Expr *const *indices, const int dims[2], const Layout *tile,
                      Expr *offset);

#endif
