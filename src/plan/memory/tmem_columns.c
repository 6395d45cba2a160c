// A kernel's tensor memory as a whole: whether it may have any, the columns of each buffer, allocation and release.
#include "plan/layout/layouts.h"
#include "plan/select/tmem.h"

#include <string.h>

static bool is_declared_before(const Buffer *a, const Buffer *b) {
    if (!a->at.file || !b->at.file || strcmp(a->at.file, b->at.file) != 0) return false;
    return a->at.line != b->at.line ? a->at.line < b->at.line : a->at.column < b->at.column;
}

Buffers tmem_buffers(Planner *planner) {
    Buffers buffers = {0};
    Map seen = {0};
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses) {
        Buffer *root = buffer_root(use->buffer);
        if (root->space != SPACE_TMEM || map_get(&seen, root)) continue;
        map_put(planner->context, &seen, root, root);
        vec_push(planner->context, &buffers, root);
        for (Buffer **slot = &vec_last(buffers); slot > buffers.items && is_declared_before(root, slot[-1]); slot--) {
            slot[0] = slot[-1];
            slot[-1] = root;
        }
    }
    return buffers;
}

// ---- Before anything else is planned ----

static bool is_paired(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM ? stmt->gemm.paired : expr_is(vec_last(stmt->call.args), true);
}

typedef struct {
    Planner *planner;
    const Stmt *first; // of the statements that say whether they are for a pair
} Survey;

static void survey_stmt(Stmt *stmt, void *data) {
    Survey *survey = data;
    Planner *planner = survey->planner;
    if (is_call(stmt, CALL_TMEM_FREE)) buffer_plan(planner->ir, stmt->call.args.items[0]->buffer)->freed_by_hand = true;
    if (stmt->kind == STMT_COPY && stmt->group.divergent &&
        (stmt->copy.source.buffer->space == SPACE_TMEM || stmt->copy.target.buffer->space == SPACE_TMEM))
        fail(planner->context, stmt->at,
             "tensor memory is copied by whole warps, but a condition around this holds for only some threads");
    if (!(stmt->kind == STMT_GEMM && runs_on_tensor_memory(stmt)) && !is_call(stmt, CALL_SCALES_COPY)) return;
    if (!survey->first) survey->first = stmt;
    planner->plan->tmem->paired = is_paired(survey->first);
    if (is_paired(stmt) != is_paired(survey->first))
        fail(planner->context, stmt->at, "use_2cta must be the same throughout a kernel, and differs on line %d",
             survey->first->at.line);
    if (is_paired(stmt) && kernel_cluster_size(planner->kernel) % 2)
        fail(planner->context, stmt->at, "use_2cta needs a cluster with an even number of blocks");
}

static bool same_barrier(const Expr *a, const Expr *b) {
    return a->buffer == b->buffer && !memcmp(a->args, b->args, (size_t)a->count * sizeof(Expr *));
}

// A product that the next statement waits for is as good as a plain one, and can be pipelined like it.
static void join_waits(Planner *planner, Block *block) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each, *last = out.count ? vec_last(out) : NULL;
        if (is_call(stmt, CALL_WAIT) && last && last->kind == STMT_GEMM && last->gemm.mode == GEMM_TCGEN05 &&
            !last->gemm.paired && !last->group.divergent && last->gemm.barrier &&
            same_barrier(last->gemm.barrier, stmt->call.args.items[0])) {
            last->gemm.mode = GEMM_PLAIN;
            last->value = stmt->call.args.items[1];
            continue;
        }
        join_waits(planner, &stmt->body);
        join_waits(planner, &stmt->otherwise);
        add_stmt(planner, &out, stmt);
    }
    *block = out;
}

static bool waits_for_a_phase(const Stmt *stmt) {
    return is_call(stmt, CALL_WAIT);
}

// What is stored into such a buffer is first converted to the buffer's own type.
static void convert_first(Planner *planner, Stmt *stmt, Block *out) {
    Region *source = &stmt->copy.source, *target = &stmt->copy.target;
    if (stmt->kind == STMT_COPY && target->buffer->space == SPACE_TMEM && dtype_is_bit_field(target->buffer->type) &&
        source->buffer->type != target->buffer->type) {
        Buffer *converted = buffer_for_region(planner, target, SPACE_FRAGMENT, target->buffer->type, "converted");
        Copy *first = &block_add(planner->ir, out, STMT_COPY, stmt->at)->copy;
        *first = (Copy){*source, .target = region_whole(planner->ir, converted)};
        *source = first->target;
    }
    add_stmt(planner, out, stmt);
}

// As with the hardware's own fp6, an element of a bit-field type takes a byte here, of a type that has all its values.
static void widen_bit_fields(Planner *planner) {
    replace_each(planner, &planner->kernel->body, convert_first);
    Uses uses = block_uses(planner->ir, planner->kernel->body);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_TMEM && dtype_is_bit_field(use->buffer->type))
            use->buffer->type = buffer_root(use->buffer)->type = dtype_in_bytes(use->buffer->type);
}

void survey_tmem(Planner *planner) {
    Buffers buffers = tmem_buffers(planner);
    planner->plan->tmem = NEW(planner->context, TmemPlan);
    if (!buffers.count) return;
    if (!planner->target->has_tmem)
        fail(planner->context, buffers.items[0]->at,
             "`%s` is in tensor memory, which needs sm_100a, and the target is %s", buffers.items[0]->name,
             planner->target->name);
    if (planner->kernel->threads < WARP)
        fail(planner->context, planner->kernel->at, "a kernel with tensor memory needs a whole warp, not %d threads",
             planner->kernel->threads);
    widen_bit_fields(planner);
    mark_thread_groups(planner);
    block_visit(planner->kernel->body, survey_stmt, &(Survey){.planner = planner});
    if (!block_contains(planner->kernel->body, waits_for_a_phase)) return;
    join_waits(planner, &planner->kernel->body);
    planner->by_hand = block_contains(planner->kernel->body, synchronizes_by_hand);
}

// ---- Columns ----

static Tenant *tenants_for(Planner *planner, Buffers buffers, int more) {
    Tenant *tenants = NEW_ARRAY(planner->context, Tenant, buffers.count + more);
    for (int i = 0; i < buffers.count; i++)
        tenants[i] = (Tenant){tmem_width(buffers.items[i]), .alone = buffers.items[i]->plan->freed_by_hand};
    return tenants;
}

bool tmem_has_room(Planner *planner, Buffers buffers, const int *widths, int count) {
    Tenant *tenants = tenants_for(planner, buffers, count);
    for (int i = 0; i < count; i++) tenants[buffers.count + i].width = widths[i];
    return arena_pack(planner->context, tenants, buffers.count + count).total <= TMEM_COLUMNS;
}

static _Noreturn void refuse_for_columns(Planner *planner, const TmemPlan *plan) {
    Text list = {.context = planner->context};
    Buffer *widest = plan->buffers.items[0];
    vec_each (buffer, plan->buffers) {
        if (tmem_width(*buffer) > tmem_width(widest)) widest = *buffer;
        if (list.length < 1000)
            text_printf(&list, "%s`%s` %d%s", list.length ? ", " : "", (*buffer)->name, tmem_width(*buffer),
                        (*buffer)->plan->freed_by_hand ? " (freed by hand, so on its own)" : "");
    }
    fail(planner->context, widest->at,
         "this kernel needs %d columns of tensor memory, in allocations that are powers of two, and there are %d: %s",
         plan->arena.total, TMEM_COLUMNS, text_string(&list));
}

void assign_tmem_columns(Planner *planner) {
    TmemPlan *plan = planner->plan->tmem;
    plan->buffers = tmem_buffers(planner);
    Tenant *tenants = tenants_for(planner, plan->buffers, 1);
    plan->arena = arena_pack(planner->context, tenants, plan->buffers.count);
    if (plan->arena.total > TMEM_COLUMNS) refuse_for_columns(planner, plan);
    if (!plan->arena.is_exact)
        note(planner, "tmem", planner->kernel->at,
             "too many widths to search for the best packing: the widest go first");
    for (int i = 0; i < plan->buffers.count; i++) {
        plan->buffers.items[i]->plan->allocation = tenants[i].allocation;
        plan->buffers.items[i]->plan->column = tenants[i].column;
    }
}

void plan_tmem_allocation(Planner *planner) {
    const TmemPlan *plan = planner->plan->tmem;
    Ir *ir = planner->ir;
    if (!plan->buffers.count) return;
    int64_t shape[] = {plan->arena.widths.count};
    Buffer *bases = buffer_new(ir, "tmem_addresses", planner->kernel->at, SPACE_SHARED, TYPE_I32, 1, shape);
    set_layout(planner, bases, layout_row_major(planner->context, 1, shape), "where tcgen05.alloc answers");
    Expr *zero = expr_int(ir, 0);
    add_call(planner, &planner->opening, planner->kernel->at, CALL_TMEM_ALLOCATE, expr_address(ir, bases, &zero), NULL);
    await_tensor_cores(planner);
    block_append(ir, &planner->opening, planner->kernel->body);
    planner->kernel->body = planner->opening;
}

// ---- Release: by one warp, once all who may be using the columns have met ----

static void add_barrier(Planner *planner, Block *out, Position at, bool is_whole_block) {
    bool needs_peer = planner->plan->tmem->paired && is_whole_block;
    add_call(planner, out, at, needs_peer ? CALL_SYNC_CLUSTER : CALL_SYNC_THREADS, NULL, NULL);
}

static bool must_precede_release(const Stmt *stmt) {
    return reaches_tensor_memory(stmt) || synchronizes_by_hand(stmt) || is_call(stmt, CALL_TMEM_FENCE) ||
           has_effect(stmt, EFFECT_OPAQUE);
}

// Whether all the user's threads, the first warp among them, meet after their last use of tensor memory anyway.
static bool ends_with_barrier(const Planner *planner) {
    if (planner->plan->tmem->paired) return false;
    Block body = planner->specialized ? vec_last(planner->kernel->body)->body : planner->kernel->body;
    for (int i = body.count; i-- > 0 && !stmt_contains(body.items[i], must_precede_release);) {
        const Stmt *stmt = body.items[i];
        if (is_call(stmt, CALL_SYNC_THREADS) && !stmt->call.args.count && !stmt->group.divergent &&
            group_covers(stmt->group, 0, planner->kernel->threads))
            return true;
    }
    return false;
}

static void release_all(Planner *planner, Block *out, Position at, bool have_met) {
    vec_each (buffer, planner->plan->tmem->buffers) {
        if ((*buffer)->plan->freed_by_hand || (*buffer)->plan->column) continue;
        if (!have_met) add_barrier(planner, out, at, true);
        have_met = true;
        Region whole = region_whole(planner->ir, *buffer);
        add_call(planner, out, at, CALL_TMEM_FREE, expr_address(planner->ir, *buffer, whole.origin), NULL);
    }
}

static void release_at(Planner *planner, Stmt *stmt, Block *out) {
    bool is_whole_block = !stmt->group.divergent && stmt->group.count == planner->plan->threads;
    if (is_call(stmt, CALL_TMEM_FREE)) {
        if (stmt->group.divergent || stmt->group.first % WARP || stmt->group.count < WARP)
            fail(planner->context, stmt->at, "tensor memory is freed by whole warps");
        add_barrier(planner, out, stmt->at, is_whole_block);
    } else if (stmt->kind == STMT_RETURN) {
        if (!is_whole_block)
            fail(planner->context, stmt->at,
                 "in a kernel with tensor memory all threads must return together, to release it");
        release_all(planner, out, stmt->at, false);
    }
    add_stmt(planner, out, stmt);
}

void plan_tmem_release(Planner *planner) {
    if (!planner->plan->tmem->buffers.count) return;
    replace_each(planner, &planner->kernel->body, release_at);
    release_all(planner, &planner->kernel->body, planner->kernel->at, ends_with_barrier(planner));
}
