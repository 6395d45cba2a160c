// Votes and matches across a warp.
#include "lower/lowering.h"

void lower_vote(Lowering *lowering, const Stmt *stmt) {
    static const char *const OPCODES[CALL_COUNT] = {
        [CALL_VOTE_ANY] = "vote.sync.any.pred", [CALL_VOTE_ALL] = "vote.sync.all.pred",
        [CALL_BALLOT] = "vote.sync.ballot.b32", [CALL_MATCH_ANY] = "match.any.sync.b",
        [CALL_MATCH_ALL] = "match.all.sync.b",
    };
    Callee callee = stmt->call.callee;
    Expr *answer =
        new_result(lowering, "vote", callee == CALL_VOTE_ANY || callee == CALL_VOTE_ALL ? TYPE_BOOL : TYPE_U32);
    if (callee == CALL_ACTIVE_MASK) {
        emit(lowering, "activemask.b32 %w", answer);
    } else {
        Expr *mask = lower_scalar(lowering, stmt->call.args.items[0]),
             *value = lower_scalar(lowering, stmt->call.args.items[1]);
        const char *width = value->type == TYPE_BOOL ? "" : value->type == TYPE_U64 ? "64" : "32";
        emit(lowering, "%s%s %w, %r, %v", OPCODES[callee], width, answer, value, mask);
    }
    if (stmt->var) bind_values(lowering, stmt->var, same_in_all(lowering, answer));
}
