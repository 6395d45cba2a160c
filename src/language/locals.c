// Follows local names through the kernel's branches and loops.
//
// Each open scope lists the names that were assigned within it, with what they stood for before. When it ends, the
// bindings of the paths through it are joined.
//
// A loop's body is built on the hope that a name still has, at its top, the value from before the loop. Most do, and
// constants then stay constant. If the body read that value and then changed it, the loop is taken back and built again
// with the name carried, until the types of the carried names stop widening:
//
//     total = 0             first:  total is 0 at the top, and float32 at the end
//     for k in range(n):    second: total is any float32 at the top, and float32 at the end
//         total += X[k]
#include "language/locals.h"

static bool is_serial_loop(const Scope *scope) {
    return scope->kind == SCOPE_FOR || scope->kind == SCOPE_WHILE;
}

// ---- Assignment ----

Local *local_new(Builder *b, const char *name, int depth) {
    Local *local = NEW(&b->context, Local);
    *local = (Local){.name = name, .depth = depth, .skippable = b->skippable, .binding = binding_new(b, NULL)};
    return local;
}

// Lists the name in this scope and those around it, out to its own function.
static void note_change(Builder *b, Local *local, Scope *scope) {
    if (scope->depth <= local->depth || (local->change && local->change->depth == scope->depth)) return;
    note_change(b, local, scope->outer);
    Change *change = NEW(&b->context, Change);
    Binding *before = local->binding;
    *change = (Change){.local = local,
                       .outer = local->change,
                       .depth = scope->depth,
                       .before = before,
                       .first_arm = scope->flow.first_arm_jumps ? NULL : before,
                       .backs = scope->continued ? before : NULL,
                       .exits = scope->flow.breaks ? before : NULL};
    local->change = change;
    vec_push(&b->context, &scope->flow.changes, change);
}

// A store to a variable counts too, since the reads after it do not care which variable the name stood for before.
void local_assign(Builder *b, Local *local, Value *value) {
    if (b->skippable > local->skippable && local->binding->is_set)
        require_statement(b, format_string(&b->context, "changing '%s'", local->name));
    note_change(b, local, b->scope);
    for (Change *change = local->change; change && value->kind == TILECC_VARIABLE; change = change->outer)
        change->is_stored_to |= change->before->value == value;
    local->binding = binding_new(b, value);
}

// ---- Opening, `else` and jumps ----

static void carry_into(Builder *b, Scope *loop, Local *local) {
    note_change(b, local, loop);
    Binding *head = NEW(&b->context, Binding);
    *head = (Binding){.type = local->carried,
                      .has_negative = local->binding->has_negative,
                      .is_set = true,
                      .is_shared = true,
                      .at = local->binding->at,
                      .first = local->binding,
                      .joined_by = loop,
                      .selects = NO_SELECT};
    local->binding = local->change->head = head;
}

void locals_open(Builder *b, Scope *scope) {
    Flow *flow = &scope->flow;
    flow->loop = scope->outer ? scope->outer->flow.loop : 0;
    if (scope->kind == SCOPE_IF) {
        Block *outer = scope->outer->block;
        flow->before = (Point){outer, outer->count > 1 ? outer->items[outer->count - 2] : NULL, 0};
    }
    if (!is_serial_loop(scope) && scope->kind != SCOPE_PARALLEL) return;
    flow->loop = ++b->loop_count;
    flow->mark = (Mark){b->journal.count, b->warnings.count, *scope->kernel};
    vec_each (local, b->carried) carry_into(b, scope, *local);
    b->carried.count = 0;
}

// A name that the first arm was the first to set keeps its value, since buffers belong to the whole kernel.
void locals_else(Builder *b, const Scope *first, Scope *second) {
    second->flow = first->flow;
    second->flow.first_arm_jumps = first->flow.jumps;
    second->flow.jumps = false;
    vec_each (each, first->flow.changes) {
        Change *change = *each;
        Local *local = change->local;
        change->first_arm = first->flow.jumps ? NULL : local->binding;
        local->binding =
            change->before->is_set ? change->before : binding_join(b, change->before, local->binding, first);
    }
}

void locals_jump(Builder *b, Scope *loop, StmtKind kind) {
    vec_each (change, loop->flow.changes) {
        Binding **edges = kind == STMT_BREAK ? &(*change)->exits : &(*change)->backs, *now = (*change)->local->binding;
        if (!*edges || (*edges)->second != now) *edges = binding_join(b, *edges, now, loop);
    }
    loop->flow.breaks |= kind == STMT_BREAK;
}

// ---- Closing ----

// What the next iteration starts with, or NULL if there is none.
static Binding *back_edge(Builder *b, const Scope *loop, const Change *change) {
    return binding_join(b, change->backs, loop->flow.jumps ? NULL : change->local->binding, loop);
}

// The iterations of T.Parallel may use an outer buffer's name for numbers of their own, as published kernels do.
static bool is_only_hidden(const Binding *before, const Binding *back) {
    if (!before->value || before->type || before->value->kind == TILECC_NONE) return false;
    return !back->is_shared || back->shared == before->value;
}

static bool converts_otherwise(const Value *variable, const Value *other) {
    return other && other->kind == TILECC_VARIABLE && other->place->buffer->type != variable->place->buffer->type;
}

// Whether the body relied on something at its top that a later iteration does not find there.
static bool is_outdated(Builder *b, const Scope *loop, const Change *change, const Binding *back) {
    const Binding *before = change->before, *head = change->head ? change->head : before;
    if (!back || back == head) return false;
    if (change->is_stored_to && converts_otherwise(before->value, back->value)) return true;
    if (head->read_in < loop->flow.loop) return false;
    if (change->head) return type_for_both(head, back) != head->type || back->lost_in;
    if (is_only_hidden(before, back)) return false;
    return !is_same_value(b, before->is_set ? before->value : change->local->assumed, back->value);
}

static void require_carriable(Builder *b, const Scope *loop, const Change *change, const Binding *back) {
    const char *name = change->local->name;
    b->at = back->at;
    if (loop->kind == SCOPE_PARALLEL || (back->lost_in && change->before->type))
        builder_refuse(b,
                       "'%s' is changed inside a T.Parallel loop and read by another iteration, but they have no "
                       "order; use a new name, or T.reduce_sum and its kin to gather a result",
                       name);
    if (change->before->is_unset)
        builder_refuse(
            b, "'%s' may come from an earlier iteration of the loop at line %d; give it a value before the loop", name,
            loop->at.line);
    if (!type_for_both(change->before, back))
        builder_refuse(b,
                       "'%s' is changed here and read by the next iteration of the loop at line %d, but only a number "
                       "can be carried round a loop; choose with an index instead",
                       name, loop->at.line);
}

bool loop_needs_rebuilding(Builder *b) {
    const Scope *loop = b->scope;
    if (!is_serial_loop(loop)) return false;
    bool is_needed = false;
    vec_each (each, loop->flow.changes) {
        Change *change = *each;
        Local *local = change->local;
        const Binding *back = back_edge(b, loop, change);
        local->carried = change->head ? change->head->type : TYPE_VOID;
        if (!is_outdated(b, loop, change, back)) continue;
        require_carriable(b, loop, change, back);
        local->carried = type_for_both(change->head ? change->head : change->before, back);
        is_needed = true;
    }
    return is_needed;
}

static bool is_sure_to_run(const Scope *loop) {
    const Stmt *stmt = loop->stmt;
    if (loop->kind == SCOPE_WHILE) return true; // its condition is a `break`
    if (loop->block != &stmt->body || vec_last(*loop->outer->block) != stmt) return false;
    if (loop->kind == SCOPE_FOR) return stmt->value->min > 0;
    for (int d = 0; d < stmt->parallel.rank; d++)
        if (stmt->parallel.extents[d]->min < 1) return false;
    return true;
}

static Binding *after_loop(Builder *b, const Scope *loop, const Change *change) {
    Binding *back = back_edge(b, loop, change), *head = change->head;
    if (is_outdated(b, loop, change, back)) {
        require_carriable(b, loop, change, back);
        builder_refuse(b, "'%s' cannot be carried round this kind of loop; use `while`, or keep it in a T.alloc_var",
                       change->local->name);
    }
    if (head) head->second = back;
    // A name that ends each iteration as it began is not carried, but its variable may have changed in between.
    const Binding *top = head ? head : change->before;
    bool is_reread = head || (top->type && top->read_in >= loop->flow.loop);
    for (int type = 0; is_reread && back && type < TYPE_COUNT; type++)
        if (top->stored >> type & 1) binding_store(b, change->local, back, (DType)type);
    Binding *after = binding_join(b, change->exits, back, loop);
    if (!after) after = change->local->binding; // nothing gets here
    if (!is_sure_to_run(loop)) after = binding_join(b, change->before, after, loop);
    return loop->kind == SCOPE_PARALLEL ? binding_beyond(b, after, loop) : after;
}

static Binding *after_branch(Builder *b, const Scope *scope, const Change *change) {
    Binding *last = scope->flow.jumps ? NULL : change->local->binding;
    Binding *first = scope->kind == SCOPE_ELSE ? change->first_arm : last;
    Binding *second = scope->kind == SCOPE_ELSE ? last : change->before;
    Binding *joined = binding_join(b, first, second, scope);
    if (joined != first && joined != second && scope->kind != SCOPE_WITH) binding_offer_select(b, joined, scope);
    return joined && joined->is_set ? joined : binding_join(b, joined, change->local->binding, scope);
}

static Binding *after_scope(Builder *b, const Scope *scope, const Change *change) {
    Local *local = change->local;
    if (scope->transparent) return local->binding;
    if (is_serial_loop(scope) || scope->kind == SCOPE_PARALLEL) return after_loop(b, scope, change);
    if (scope->kind != SCOPE_KERNEL) return after_branch(b, scope, change);
    local->variables.count = 0;
    return binding_beyond(b, local->binding, scope);
}

void locals_close(Builder *b, const Scope *scope) {
    vec_each (change, scope->flow.changes) {
        Local *local = (*change)->local;
        local->binding = after_scope(b, scope, *change);
        local->change = (*change)->outer;
    }
}

// ---- Taking a loop back ----

// Notes are kept as they were before the latest loop began, the first time that it touches them.
void journal_notes(Builder *b, BufferNotes *notes) {
    if (notes->saved_in == b->loop_count) return;
    vec_push(&b->context, &b->journal, (SavedNotes){notes, *notes, notes->value ? notes->value->buffer : NULL});
    notes->saved_in = b->loop_count;
}

static void restore_notes(Builder *b, const Mark *mark) {
    while (b->journal.count > mark->journal) {
        const SavedNotes *saved = &b->journal.items[--b->journal.count];
        *saved->notes = saved->was;
        if (saved->named) saved->was.value->buffer = saved->named;
    }
    b->warnings.count = mark->warnings;
    Map safe_values = b->scope->kernel->safe_values;
    *b->scope->kernel = mark->kernel;
    b->scope->kernel->safe_values = safe_values;
}

static void abandon_scope(Builder *b) {
    vec_each (change, b->scope->flow.changes) {
        (*change)->local->binding = (*change)->before;
        (*change)->local->change = (*change)->outer;
    }
    b->scope->closed = true;
    b->scope = b->scope->outer;
}

// The names that were chosen are carried by the next loop to begin.
void loop_take_back(Builder *b) {
    vec_each (change, b->scope->flow.changes)
        if ((*change)->local->carried) vec_push(&b->context, &b->carried, (*change)->local);
    restore_notes(b, &b->scope->flow.mark);
    abandon_scope(b);
    b->scope->block->count--;
}

// Whether the loop took it for the number that it was before.
static bool is_suspect(const Scope *loop, const Local *local) {
    const Binding *before = local->binding;
    for (const Change *change = local->change; change && change->depth >= loop->depth; change = change->outer) {
        if (change->depth == loop->depth && change->head) return false;
        before = change->before;
    }
    return local->depth < loop->depth && before->type && before->value && before->read_in >= loop->flow.loop;
}

// A body may fail on the values from before the loop, as `total / count` does under `if k > 0`, before it gets to the
// assignment that would have shown them to change.
bool loop_retry(Builder *b, int depth, Local *const *assigned, int count) {
    Scope *loop = b->scope;
    while (loop->depth > depth + 1) loop = loop->outer;
    Vec(Local *) suspects = {0};
    for (int i = 0; i < count && loop->depth == depth + 1 && is_serial_loop(loop); i++)
        if (is_suspect(loop, assigned[i])) vec_push(&b->context, &suspects, assigned[i]);
    if (!suspects.count) return false;
    while (b->scope != loop) abandon_scope(b);
    vec_each (change, loop->flow.changes)
        (*change)->local->carried = (*change)->head ? (*change)->head->type : TYPE_VOID;
    vec_each (local, suspects) {
        note_change(b, *local, loop);
        (*local)->carried = (*local)->change->before->type;
    }
    b->skippable = 0;
    loop_take_back(b);
    return true;
}
