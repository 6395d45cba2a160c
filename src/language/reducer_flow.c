// Follows each reducer along the paths through its kernel.
//
// A reducer that is finalised in place is two buffers: the threads' partial results, and their merged result. Its name
// passes from one to the other in the order of the text, which is not the order in which a loop or a branch runs:
//
//     T.fill(total, 0)                  only the partial results hold its value
//     for k in range(n):
//         total[0] += x[k]              likewise; but in the second iteration they lack the halving
//         T.finalize_reducer(total)     both buffers hold it
//         total[0] /= 2                 only the result holds it
//
// A forward dataflow analysis finds the states in which each statement may find the reducer. A use of a buffer that may
// be out of date is refused. A reducer that some path leaves unstarted is started at the top of the kernel.
#include "analysis/uses.h"
#include "language/builder.h"

typedef unsigned States; // a set of these; empty where nothing gets to
enum { UNSTARTED = 1, IN_PARTS = 2, IN_BOTH = 4, IN_RESULT = 8 };

enum { TOUCHES_PARTS = 1, READS_RESULT = 2, WRITES_RESULT = 4 };

typedef struct {
    Builder *builder;
    Buffer *parts, *result;
    Map touches; // statement -> what it does itself
    Map tops;    // loop -> the States at the top of its body, so far
    States breaks, continues;
    bool needs_start;
} Follower;

static unsigned bits_at(const Map *map, const Stmt *stmt) {
    return (unsigned)(uintptr_t)map_get(map, stmt);
}

static void add_bits(Follower *follower, Map *map, const Stmt *stmt, unsigned bits) {
    map_put(&follower->builder->context, map, stmt, (void *)(uintptr_t)(bits_at(map, stmt) | bits));
}

static bool finalises_in_place(const Follower *follower, const Stmt *stmt) {
    return stmt->kind == STMT_REDUCE && stmt->reduce.source.buffer == follower->parts &&
           stmt->reduce.target.buffer == follower->result;
}

static bool starts(const Follower *follower, Stmt *stmt) {
    if (stmt->kind != STMT_STORE && stmt->kind != STMT_PARALLEL) return false;
    Ir *ir = &follower->builder->ir;
    if (stmt->kind == STMT_PARALLEL) return overwrites(ir, stmt, follower->parts);
    if (stmt->store.target->buffer != follower->parts || buffer_elements(follower->parts) > 1) return false;
    Uses uses = own_uses(ir, stmt);
    vec_each (use, uses)
        if (use->reads && use->buffer == follower->parts) return false;
    return true;
}

static States after_own_work(Follower *follower, const Stmt *stmt, States states) {
    Context *context = &follower->builder->context;
    unsigned touches = states ? bits_at(&follower->touches, stmt) : 0;
    const char *name = follower->parts->name;
    if (touches & TOUCHES_PARTS) {
        if (states & IN_RESULT)
            fail(context, stmt->at,
                 "the reducer '%s' may have been changed since it was finalised in place, and its partial results lack "
                 "that change; start it again, or finalise it into a fragment with T.finalize_reducer(%s, dst)",
                 name, name);
        follower->needs_start |= states & UNSTARTED;
        if (finalises_in_place(follower, stmt)) return IN_BOTH;
        return stmt->kind == STMT_REDUCE ? states : IN_PARTS;
    }
    if (touches && states & IN_PARTS)
        fail(context, stmt->at,
             "on some path to this line the reducer '%s' has not been finalised since it was last started or updated; "
             "call T.finalize_reducer on every path",
             name);
    return touches & WRITES_RESULT ? IN_RESULT : states;
}

static States follow_block(Follower *follower, Block block, States states);

static States follow_loop(Follower *follower, const Stmt *loop, States states) {
    States breaks = follower->breaks, continues = follower->continues, top, back = states;
    do {
        add_bits(follower, &follower->tops, loop, back);
        top = bits_at(&follower->tops, loop);
        follower->breaks = follower->continues = 0;
        back = follow_block(follower, loop->body, top);
        back |= follower->continues;
    } while (back & ~top);
    States after = follower->breaks | (loop->kind == STMT_FOREVER ? 0 : back | (loop->value->min > 0 ? 0 : states));
    follower->breaks = breaks;
    follower->continues = continues;
    return after;
}

static States follow_stmt(Follower *follower, Stmt *stmt, States states) {
    if (starts(follower, stmt)) return IN_PARTS;
    states = after_own_work(follower, stmt, states);
    if (stmt->kind == STMT_BREAK) follower->breaks |= states;
    if (stmt->kind == STMT_CONTINUE) follower->continues |= states;
    if (is_jump(stmt)) return 0;
    if (stmt_is_loop(stmt)) return follow_loop(follower, stmt, states);
    States first = follow_block(follower, stmt->body, states);
    return stmt->kind == STMT_IF ? first | follow_block(follower, stmt->otherwise, states) : first;
}

// A merge that does not clear follows the loop that gives the result its starting value, and the two are one step.
static States follow_block(Follower *follower, Block block, States states) {
    for (int i = 0; i < block.count && states; i++) {
        const Stmt *next = i + 1 < block.count ? block.items[i + 1] : NULL;
        if (!next || !finalises_in_place(follower, next) || next->reduce.clear)
            states = follow_stmt(follower, block.items[i], states);
    }
    return states;
}

static void note_touches(Follower *follower, const Map *by_buffer, const Buffer *buffer) {
    const Uses *uses = buffer ? map_get(by_buffer, buffer) : NULL;
    for (int i = 0; uses && i < uses->count; i++) {
        const Use *use = &uses->items[i];
        add_bits(follower, &follower->touches, use->stmt,
                 buffer == follower->parts ? TOUCHES_PARTS
                 : use->writes             ? WRITES_RESULT
                                           : READS_RESULT);
    }
}

void follow_reducers(Builder *b, const KernelNotes *notes) {
    if (!notes->reducers.count) return;
    Block *body = &notes->kernel->body;
    Map by_buffer = uses_by_buffer(&b->ir, block_uses(&b->ir, *body));
    Block first = {0};
    vec_each (reducer, notes->reducers) {
        Follower follower = {.builder = b, .parts = *reducer, .result = notes_of(b, *reducer)->merged};
        note_touches(&follower, &by_buffer, follower.parts);
        note_touches(&follower, &by_buffer, follower.result);
        follow_block(&follower, *body, UNSTARTED);
        if (follower.needs_start) reducer_start_in(b, *reducer, &first);
    }
    block_append(&b->ir, &first, *body);
    *body = first;
}
