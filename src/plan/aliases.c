// Which buffers may lie in the same memory.
#include "plan/planner.h"

bool may_share_memory(const Planner *planner, Buffer *a, Buffer *b) {
    a = buffer_root(a);
    b = buffer_root(b);
    if (a == b || a->space != b->space) return a == b;
    if (a->space == SPACE_GLOBAL) return planner->compilation->assumptions.overlapping || a->pointer || b->pointer;
    if (a->space != SPACE_SHARED || !a->plan || !b->plan) return false;
    return a->plan->offset < b->plan->offset + b->plan->bytes && b->plan->offset < a->plan->offset + a->plan->bytes;
}

bool any_writes(const Planner *planner, Uses uses, Buffer *buffer) {
    vec_each (use, uses)
        if (use->writes && may_share_memory(planner, use->buffer, buffer)) return true;
    return false;
}

bool has_repeatable_effects(const Planner *planner, Uses uses) {
    vec_each (use, uses) {
        bool in_memory = use->buffer->space == SPACE_GLOBAL || use->buffer->space == SPACE_SHARED;
        if (use->atomic ? use->stmt->var != NULL : in_memory && use->reads && any_writes(planner, uses, use->buffer))
            return false;
    }
    return true;
}
