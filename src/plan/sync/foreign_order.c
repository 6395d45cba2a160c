// Finds the acquires, releases and fences that the user has written in inline PTX or C++.
//
// Such a call gets the memory order that its text names, so that the compiler's own loads and stores keep to it as they
// would to an atomic's. A C++ function may call any other, so all the C++ of the function counts as its text.
#include "plan/sync/sync.h"

#include <string.h>

enum { ACQUIRES = 1, RELEASES = 2, BOTH = ACQUIRES | RELEASES };

static const struct {
    const char *word;
    unsigned does;
    bool needs_scope; // PTX has it for shared memory too
} WORDS[] = {
    {".acquire", ACQUIRES, true},   {".release", RELEASES, true},       {".acq_rel", BOTH, true},
    {"fence.", BOTH, true},         {"membar.", BOTH, false},           {"threadfence", BOTH, false},
    {"thread_fence", BOTH, false},  {"order_acquire", ACQUIRES, false}, {"order_release", RELEASES, false},
    {"order_acq_rel", BOTH, false}, {"order_seq_cst", BOTH, false},
};

static unsigned ordering_in(const char *text) {
    bool has_scope = strstr(text, ".gpu") || strstr(text, ".sys");
    unsigned does = 0;
    for (int i = 0; i < COUNT_OF(WORDS); i++)
        if ((has_scope || !WORDS[i].needs_scope) && strstr(text, WORDS[i].word)) does |= WORDS[i].does;
    return does;
}

static void give_order(Stmt *stmt, void *in_sources) {
    static const MemoryOrder ORDERS[] = {ORDER_RELAXED, ORDER_ACQUIRE, ORDER_RELEASE, ORDER_ACQ_REL};
    if (is_call(stmt, CALL_ASM)) stmt->call.order = ORDERS[ordering_in(stmt->call.text)];
    if (is_call(stmt, CALL_EXTERN)) stmt->call.order = ORDERS[ordering_in(stmt->call.text) | *(unsigned *)in_sources];
}

void find_foreign_orders(Planner *planner) {
    unsigned in_sources = 0;
    vec_each (source, planner->compilation->function->sources) in_sources |= ordering_in(*source);
    block_visit(planner->kernel->body, give_order, &in_sources);
}
