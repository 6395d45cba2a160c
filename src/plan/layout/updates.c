// Iterations of a parallel loop that update one element, as in `total[(j + 4) // 8] += x[i, j]`. They may also
// meet through two stores, through an inner loop as in `y[j + k] += x[j] * w[k]`, or through a read.
//
// Where the layouts keep each element's iterations in the thread that holds it, they simply follow one another. Where
// they do not, the updates would race in memory. A sum, a maximum or a minimum then becomes an atomic, and any other
// loop is left to one thread. A fragment gets this unless its iterations are proved to be apart. Shared and global
// memory, where authors scatter on their own word, get it when collisions.c finds two iterations that meet.
#include "layout/transport.h"
#include "plan/layout/collisions.h"
#include "plan/layout/layouts.h"
#include "plan/sync/ownership.h"

// What `element = element op rest` merges into the element, if the load is an operand of the outermost operator.
static Expr *contribution(Ir *ir, Expr *value, Expr *load, Combine *combine) {
    static const Combine COMBINES[] = {
        [EXPR_ADD] = COMBINE_SUM, [EXPR_SUB] = COMBINE_SUM, [EXPR_MAX] = COMBINE_MAX, [EXPR_MIN] = COMBINE_MIN,
        [EXPR_AND] = COMBINE_AND, [EXPR_OR] = COMBINE_OR,   [EXPR_XOR] = COMBINE_XOR};
    if (value->op > EXPR_XOR || !(*combine = COMBINES[value->op])) return NULL;
    if (value->op == EXPR_SUB) return value->args[0] == load ? expr_unary(ir, EXPR_NEG, value->args[1]) : NULL;
    if (value->args[0] == load || value->args[1] == load) return value->args[value->args[0] == load];
    return NULL;
}

static bool reads(const Expr *value, const Expr *load) {
    for (int i = 0; value->newest >= load->newest && i < value->count; i++)
        if (reads(value->args[i], load)) return true;
    return value == load;
}

// What an atomic would merge into the element in place of this store; NULL if none can stand for it.
static Expr *atomic_operand(Planner *planner, const Use *write, Combine *combine) {
    Uses uses = own_uses(planner->ir, write->stmt);
    Expr *load = NULL;
    vec_each (use, uses) {
        if (use->writes || buffer_root(use->buffer) != buffer_root(write->buffer)) continue;
        if (load || !names_the_same(use, write)) return NULL;
        load = use->element;
    }
    Expr *rest =
        load && dtype_bits(load->type) >= 16 ? contribution(planner->ir, write->stmt->value, load, combine) : NULL;
    return rest && !reads(rest, load) ? rest : NULL;
}

// Whether the loop does nothing to the buffer but these stores, and they are all updates by one operator.
static bool can_be_atomic(Planner *planner, Uses own, Accesses stores) {
    Combine common = COMBINE_NONE, combine;
    vec_each (write, stores) {
        if (!atomic_operand(planner, *write, &combine) || (common && combine != common)) return false;
        common = combine;
    }
    return own.count == 2 * stores.count;
}

static void make_atomic(Planner *planner, const Use *write) {
    Stmt *store = write->stmt;
    ThreadGroup group = store->group;
    Combine combine;
    Expr *rest = atomic_operand(planner, write, &combine);
    *store = *add_call(planner, &(Block){0}, store->at, CALL_ATOMIC, write->element, rest);
    store->call.combine = combine;
    store->group = group;
    if (write->buffer->space == SPACE_GLOBAL && write->buffer->type == TYPE_F32 && combine == COMBINE_SUM)
        buffer_plan(planner->ir, write->buffer)->keeps_subnormals = true;
}

// Two stores that cannot be told apart are taken to meet only where that costs no more than atomics.
static bool races_in_fragment(Planner *planner, Uses own, Accesses stores) {
    const Use *first = stores.items[0];
    bool differ = false, is_held = first->buffer->space == SPACE_FRAGMENT;
    Accesses suspects = {0}, counted = {0};
    vec_each (write, stores) {
        if (!iterations_are_apart(planner, first->loop, (*write)->element))
            vec_push(planner->context, &suspects, *write);
        vec_push(planner->context, &counted, *write);
        differ |= !names_the_same(*write, first);
    }
    vec_each (use, own) {
        if (use->writes || names_the_same(use, first)) continue;
        if (!is_certain(use) || !is_unconditional(planner, use) || !is_unconditional(planner, first)) continue;
        vec_push(planner->context, &counted, use);
        differ = true;
    }
    if (!differ && !suspects.count) return false;
    vec_each (use, own) is_held = is_held && is_local(planner, use);
    if (is_held) return false;
    for (int i = 0; i < suspects.count; i++)
        if (compare_indices(planner, (Accesses){suspects.items + i, 1, 1}) != NEVER_MEET) return true;
    Finding together = differ ? compare_indices(planner, counted) : NEVER_MEET;
    return together == DO_MEET || (together == MAY_MEET && can_be_atomic(planner, own, stores));
}

// Whether other iterations are sure to read what the store writes, as in `if x[i] > top[0]: top[0] = x[i]`.
static bool is_watched(Planner *planner, Uses own, const Use *write) {
    vec_each (use, own)
        if (!use->writes && names_the_same(use, write) && is_certain(use) && find_collision(planner, use) == DO_MEET)
            return true;
    return false;
}

// Where data may keep the iterations apart, it is only worth an atomic to be sure.
static bool races_in_memory(Planner *planner, Uses own, Accesses stores) {
    const Use *first = stores.items[0];
    bool is_cheap = can_be_atomic(planner, own, stores), differ = false;
    if (!is_cheap && block_effects(first->loop->body) & (EFFECT_WARP_WIDE | EFFECT_BARRIER | EFFECT_BY_HAND))
        return false; // one thread could not run it, and its author orders the iterations
    Accesses counted = {0};
    vec_each (write, stores) {
        vec_push(planner->context, &counted, *write);
        if (iterations_are_apart(planner, first->loop, (*write)->element)) continue;
        Finding finding = find_collision(planner, *write);
        if (finding == DO_MEET || (finding == MEET_UNLESS_SKIPPED && (is_cheap || is_watched(planner, own, *write))))
            return true;
    }
    vec_each (use, own)
        if (!use->writes && !use->atomic && is_certain(use)) vec_push(planner->context, &counted, use);
    vec_each (use, counted) differ |= !names_the_same(*use, first);
    if (!differ) return false;
    Accesses sure = {0};
    vec_each (write, stores)
        if (is_cheap && is_unconditional(planner, *write)) vec_push(planner->context, &sure, *write);
    return (sure.count > 1 && compare_indices(planner, sure) == DO_MEET) || always_collide(planner, counted);
}

// `own` has the loop's uses of one buffer.
static bool would_race(Planner *planner, Uses own, Accesses stores) {
    Buffer *buffer = stores.items[0]->buffer;
    bool is_fragment = buffer->space == SPACE_FRAGMENT || buffer_plan(planner->ir, buffer)->was_fragment;
    bool is_read = false;
    vec_each (use, own) is_read |= use->reads;
    return is_read && (is_fragment ? races_in_fragment : races_in_memory)(planner, own, stores);
}

static void leave_to_one_thread(Planner *planner, Stmt *loop) {
    Block nest = {0};
    Stmt whole = *loop;
    add_for_each_thread(planner, &whole, &nest);
    for (Stmt *serial = nest.items[0]; whole.parallel.rank--; serial = serial->body.items[0])
        serial->loop.kind = LOOP_SERIAL;
    *loop = *add_parallel(planner, &(Block){0}, whole.at, 0, NULL, (Expr *[1]){0});
    loop->parallel.layout = layout_everywhere(planner->context, 1, (int64_t[]){1}, whole.group.first, 1);
    loop->group = whole.group;
    loop->body = nest;
}

// Gives whether the loop is still shared among the threads.
static bool settle_buffer(Planner *planner, Stmt *loop, Uses own) {
    Accesses stores = {0};
    vec_each (use, own)
        if (use->writes && use->stmt->kind == STMT_STORE) vec_push(planner->context, &stores, use);
    if (!would_race(planner, own, stores)) return true;
    bool is_atomic = can_be_atomic(planner, own, stores);
    note(planner, "conflict", stores.items[0]->stmt->at,
         "iterations in different threads may update one element of `%s`, so %s", stores.items[0]->buffer->name,
         is_atomic ? "the update is atomic" : "one thread runs the whole loop");
    for (int i = 0; is_atomic && i < stores.count; i++) make_atomic(planner, stores.items[i]);
    if (!is_atomic) leave_to_one_thread(planner, loop);
    return is_atomic;
}

static void settle_updates(Stmt *loop, void *data) {
    Planner *planner = data;
    if (loop->kind != STMT_PARALLEL) return;
    Uses uses = stmt_uses(planner->ir, loop);
    Map unsettled = uses_by_buffer(planner->ir, uses);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        const Uses *own = map_get(&unsettled, root);
        if (!own || !use->writes || use->stmt->kind != STMT_STORE || root->partial || root->space > SPACE_FRAGMENT)
            continue;
        map_put(planner->context, &unsettled, root, NULL);
        if (!settle_buffer(planner, loop, *own)) return;
    }
}

void plan_updates(Planner *planner) {
    block_visit(planner->kernel->body, settle_updates, planner);
}
