// TMA's instructions: bulk runs, tiled and im2col boxes, gathers and scatters.
#include "lower/lowering.h"
#include "plan/layout/layouts.h"
#include "plan/select/select.h"

#include <string.h>

typedef struct {
    Lowering *lowering;
    const Copy *copy;
    const CopyPlan *plan;
    bool is_load;
    Region near, far;
    Expr *barrier, *policy;
    Expr *offsets[2]; // im2col: the tap, in pixels across and down
    Issue issue;
    Expr *exact[TENSOR_MAP_RANK]; // its coordinates, before they are cut to 32 bits
} Engine;

static bool same_recipe(const TensorMapRecipe *a, const TensorMapRecipe *b) {
    const TensorMapFields *x = &a->fields, *y = &b->fields;
    return x->type == y->type && x->rank == y->rank && x->swizzle == y->swizzle && x->im2col == y->im2col &&
           !memcmp(x->box, y->box, sizeof x->box) &&
           !memcmp(x->element_strides, y->element_strides, sizeof x->element_strides) &&
           !memcmp(x->lower_corner, y->lower_corner, sizeof x->lower_corner) &&
           !memcmp(x->upper_corner, y->upper_corner, sizeof x->upper_corner) &&
           !memcmp(a->sizes, b->sizes, sizeof a->sizes) && !memcmp(a->strides, b->strides, sizeof a->strides);
}

Expr *map_argument_for(Lowering *lowering, Buffer *tensor, const TensorMapRecipe *map) {
    Argument argument = {ARGUMENT_TENSOR_MAP, NULL, parameter_of(lowering, tensor), map};
    vec_each (held, lowering->entry->arguments)
        if (held->map && held->parameter == argument.parameter && same_recipe(held->map, argument.map))
            return held->var->expr;
    return argument_for(lowering, argument, TYPE_U64);
}

static Expr *map_argument(const Engine *engine) {
    return map_argument_for(engine->lowering, engine->far.buffer, &engine->plan->map);
}

static void place_im2col(Engine *engine, Expr *const *moved) {
    Lowering *lowering = engine->lowering;
    Ir *ir = lowering->ir;
    const Im2col *how = &engine->copy->im2col;
    Expr *const *shape = engine->far.buffer->shape;
    Expr *pixel = ix_add(ir, lower_scalar(lowering, how->pixel), moved[0]),
         *k = ix_add(ir, lower_scalar(lowering, how->column), moved[1]);
    Expr *tap = ix_binary(ir, EXPR_FLOORDIV, k, shape[3]);
    engine->issue.coordinates[0] = ix_binary(ir, EXPR_FLOORMOD, k, shape[3]);
    for (int i = 0; i < 2; i++) {
        Expr *outputs = im2col_outputs(ir, how, shape[2 - i]);
        engine->issue.coordinates[1 + i] =
            ix_plus(ir, ix_times(ir, ix_binary(ir, EXPR_FLOORMOD, pixel, outputs), how->stride), -how->pad);
        engine->offsets[i] = expr_cast(
            ir, TYPE_U16, ix_times(ir, i ? ix_div(ir, tap, how->kernel) : ix_mod(ir, tap, how->kernel), how->dilation));
        pixel = ix_binary(ir, EXPR_FLOORDIV, pixel, outputs);
    }
    engine->issue.coordinates[3] = pixel;
}

// Works out both ends of the instruction whose number is issue.number.
static void place_issue(Engine *engine) {
    Lowering *lowering = engine->lowering;
    Ir *ir = lowering->ir;
    const CopyPlan *plan = engine->plan;
    Expr *near = unswizzled_offset(ir, engine->near.buffer, engine->near.origin), *moved[MAX_RANK], *far[MAX_RANK];
    for (int dim = 0; dim < MAX_RANK; dim++) moved[dim] = expr_int(ir, 0);
    for (int64_t i = 0, place = 1; i < plan->repeat_count; place *= plan->repeats[i++].extent) {
        const Repeat *repeat = &plan->repeats[i];
        Expr *value = ix_digit(ir, engine->issue.number, place, repeat->extent);
        near = ix_add(ir, near, ix_times(ir, value, repeat->stride));
        moved[repeat->dim] = ix_add(ir, moved[repeat->dim], ix_times(ir, value, repeat->step));
    }
    engine->issue.near = byte_offset(lowering, engine->near.buffer, near);
    for (int dim = 0; dim < engine->far.buffer->rank; dim++) far[dim] = ix_add(ir, engine->far.origin[dim], moved[dim]);
    if (plan->kind == MOVE_BULK)
        engine->issue.far = byte_offset(lowering, engine->far.buffer, element_offset(ir, engine->far.buffer, far));
    for (int i = 0; plan->kind != MOVE_BULK && i < plan->map.fields.rank; i++)
        engine->issue.coordinates[i] = far[plan->dims[i]];
    for (int row = 0; plan->kind == MOVE_GATHER && row < 4; row++)
        engine->issue.coordinates[1 + row] = lower_scalar(lowering, engine->copy->rows[row]);
    if (plan->kind == MOVE_IM2COL) place_im2col(engine, moved);
    if (plan->kind != MOVE_BULK)
        engine->issue.coordinates[0] = ix_eighths(ir, engine->issue.coordinates[0], plan->eighths);
    for (int i = 0; i < TENSOR_MAP_RANK && engine->issue.coordinates[i]; i++) {
        engine->exact[i] = engine->issue.coordinates[i];
        engine->issue.coordinates[i] = expr_cast(ir, TYPE_I32, engine->exact[i]);
    }
}

// A coordinate has 32 bits. One that needs more lies outside the tensor, where its low bits might not. A store may not
// start at a negative one.
static void keep_outside(Engine *engine) {
    Ir *ir = engine->lowering->ir;
    Expr *outside = expr_int(ir, engine->is_load ? -TENSOR_MAP_BOX_LIMIT : INT32_MAX - (TENSOR_MAP_BOX_LIMIT - 1));
    for (int i = 0; i < TENSOR_MAP_RANK && engine->exact[i]; i++) {
        Expr *exact = engine->exact[i];
        if (dtype_bits(exact->type) < 64) continue;
        Expr *fits = ix_binary(ir, EXPR_LE, exact, expr_const(ir, exact->type, INT32_MAX));
        if (exact->type == TYPE_I64) fits = ix_and(ir, fits, ix_not(ir, ix_below(ir, exact, INT32_MIN)));
        engine->issue.coordinates[i] = expr_select(ir, fits, engine->issue.coordinates[i], outside);
    }
}

static const char *instruction_name(const Engine *engine, bool multicast) {
    static const char *const OPERATIONS[] = {"", ".add", ".max", ".min", ".and", ".or", ".xor"};
    static const char *const TYPES[TYPE_COUNT] = {
        [TYPE_I32] = ".s32", [TYPE_U32] = ".u32", [TYPE_F32] = ".f32", [TYPE_F16] = ".f16", [TYPE_BF16] = ".bf16"};
    const CopyPlan *plan = engine->plan;
    Combine combine = engine->copy->combine;
    DType type = engine->far.buffer->type;
    Text name = {.context = engine->lowering->context};
    text_add(&name, combine ? "cp.reduce.async.bulk" : "cp.async.bulk");
    if (plan->kind != MOVE_BULK) text_printf(&name, ".tensor.%dd", plan->map.fields.rank);
    // Where the hardware has no multicast, a load that might be for a peer becomes a call into the driver.
    const char *load = engine->lowering->target->has_multicast ? ".shared::cluster.global" : ".shared::cta.global";
    text_add(&name, engine->is_load      ? load
                    : engine->copy->peer ? ".shared::cluster.shared::cta"
                                         : ".global.shared::cta");
    if (plan->kind != MOVE_BULK) text_add(&name, OPERATIONS[combine]);
    if (plan->kind == MOVE_IM2COL) text_add(&name, ".im2col");
    if (plan->kind == MOVE_GATHER) text_add(&name, engine->is_load ? ".tile::gather4" : ".tile::scatter4");
    text_add(&name, engine->barrier ? ".mbarrier::complete_tx::bytes" : ".bulk_group");
    if (multicast) text_add(&name, ".multicast::cluster");
    if (plan->tells_leader) text_add(&name, ".cta_group::2");
    if (engine->policy) text_add(&name, ".L2::cache_hint");
    if (plan->kind == MOVE_BULK && combine)
        text_printf(&name, "%s%s%s", OPERATIONS[combine],
                    combine == COMBINE_SUM && dtype_bits(type) == 16 ? ".noftz" : "",
                    combine >= COMBINE_AND ? ".b32" : TYPES[type]);
    return text_string(&name);
}

static void append_operand(Lowering *lowering, Instruction *instruction, const char *text, Expr *operand) {
    instruction->text = format_string(lowering->context, "%s%s", instruction->text, text);
    vec_push(lowering->context, &instruction->operands, (Operand){OPERAND_REGISTER, operand});
}

static void issue_one(const Engine *engine, bool multicast) {
    Lowering *lowering = engine->lowering;
    const CopyPlan *plan = engine->plan;
    const char *name = instruction_name(engine, multicast);
    Expr *near = address_in(lowering, engine->near.buffer, engine->issue.near);
    Instruction *instruction;
    if (plan->kind == MOVE_BULK) {
        Expr *far = address_in(lowering, engine->far.buffer, engine->issue.far);
        if (engine->copy->peer) far = in_peer(lowering, far, lower_scalar(lowering, engine->copy->peer));
        int bytes = (int)(plan->run * dtype_bits(engine->far.buffer->type) / 8);
        Expr *to = engine->is_load ? near : far, *from = engine->is_load ? far : near;
        instruction = engine->barrier ? emit(lowering, "%s %m, %m, %d, %m", name, to, from, bytes, engine->barrier)
                                      : emit(lowering, "%s %m, %m, %d", name, to, from, bytes);
    } else {
        int count = plan->kind == MOVE_GATHER ? 5 : plan->map.fields.rank;
        instruction = engine->is_load ? emit(lowering, "%s %m, [%r, %R], %m", name, near, map_argument(engine), count,
                                             engine->issue.coordinates, engine->barrier)
                                      : emit(lowering, "%s [%r, %R], %m", name, map_argument(engine), count,
                                             engine->issue.coordinates, near);
    }
    if (plan->kind == MOVE_IM2COL) {
        append_operand(lowering, instruction, ", {$", engine->offsets[0]);
        append_operand(lowering, instruction, ", $}", engine->offsets[1]);
    }
    if (multicast)
        append_operand(lowering, instruction, ", $", expr_const(lowering->ir, TYPE_U16, engine->copy->cluster_mask));
    if (engine->policy) append_operand(lowering, instruction, ", $", engine->policy);
    instruction->buffer = engine->copy->peer ? 0 : slot_of(engine->near.buffer);
}

static void issue_all(Engine *engine, Expr *condition, bool multicast) {
    Lowering *lowering = engine->lowering;
    int64_t count = issue_count(engine->plan);
    if (expr_is(condition, false)) return;
    Block *outer = enter_if(lowering, condition);
    enter_for(lowering, "part", expr_int(lowering->ir, count), count <= 16 ? LOOP_UNROLLED : LOOP_SERIAL,
              &engine->issue.number);
    place_issue(engine);
    verify_tma_copy(lowering, lowering->stmt, &engine->near, &engine->far, &engine->issue);
    keep_outside(engine);
    issue_one(engine, multicast);
    leave(lowering, outer);
    CopyPlan *reported = engine->plan->reported;
    if (reported && !reported->traffic.count)
        vec_push(lowering->context, &reported->traffic,
                 (Traffic){instruction_name(engine, multicast), (int)(engine->plan->bytes / count), count, 0});
}

// The even block of a pair expects the bytes of both.
static void announce_for_pair(Engine *engine) {
    Lowering *lowering = engine->lowering;
    Ir *ir = lowering->ir;
    Expr *rank = lower_scalar(lowering, kernel_cluster_rank(ir, lowering->kernel));
    Block *outer = enter_if(lowering, ix_is(ir, ix_mod(ir, rank, 2), 0));
    emit(lowering, "mbarrier.expect_tx.shared.b64 %m, %d", engine->barrier, 2 * (int)engine->plan->bytes);
    leave(lowering, outer);
    engine->barrier = in_peer(lowering, engine->barrier, ix_times(ir, ix_div(ir, rank, 2), 2));
}

static void announce(Engine *engine) {
    Lowering *lowering = engine->lowering;
    const CopyPlan *plan = engine->plan;
    if (!engine->copy->barrier) fail(lowering->context, lowering->stmt->at, "a TMA load needs a barrier to tell");
    engine->barrier = lower_place(lowering, engine->copy->barrier).address;
    if (engine->copy->peer) {
        engine->barrier = in_peer(lowering, engine->barrier, lower_scalar(lowering, engine->copy->peer));
        emit(lowering, "mbarrier.arrive.expect_tx.shared::cluster.b64 _, %m, %d", engine->barrier, (int)plan->bytes);
    } else if (plan->tells_leader) {
        announce_for_pair(engine);
    } else if (plan->arrives) {
        emit(lowering, "mbarrier.arrive.expect_tx.shared.b64 _, %m, %d", engine->barrier, (int)plan->announced);
    } else if (!plan->scheduled && plan->kind != MOVE_GATHER) { // the user announces a gather's bytes
        emit(lowering, "mbarrier.expect_tx.shared.b64 %m, %d", engine->barrier, (int)plan->bytes);
    }
}

// The lowest rank of a multicast's mask issues it, and the blocks outside the mask load for themselves.
static void issue_multicast(Engine *engine) {
    Lowering *lowering = engine->lowering;
    Ir *ir = lowering->ir;
    int mask = engine->copy->cluster_mask;
    if (engine->plan->split) {
        issue_all(engine, expr_bool(ir, true), true);
        return;
    }
    Expr *rank = lower_scalar(lowering, kernel_cluster_rank(ir, lowering->kernel));
    issue_all(engine, ix_is(ir, rank, __builtin_ctz((unsigned)mask)), true);
    if (mask != (1 << kernel_cluster_size(lowering->kernel)) - 1)
        issue_all(engine, ix_is(ir, ix_mod(ir, ix_binary(ir, EXPR_SHR, expr_int(ir, mask), rank), 2), 0), false);
}

static Expr *is_issuer(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    int threads = stmt->copy.leader_threads;
    if (stmt->copy.plan->by_each_warp) return elect_in_warp(lowering);
    if (!threads || threads >= stmt->group.count) return is_leader(lowering);
    return ix_is(ir, ix_mod(ir, ix_plus(ir, lowering->thread, -stmt->group.first), threads), 0);
}

void lower_tma_copy(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    const Copy *copy = &stmt->copy;
    Engine engine = {lowering, copy, copy->plan, .is_load = copy->source.buffer->space == SPACE_GLOBAL};
    engine.near = lower_region(lowering, engine.is_load ? &copy->target : &copy->source);
    engine.far = lower_region(lowering, engine.is_load ? &copy->source : &copy->target);
    Block *outer = enter_if(lowering, is_issuer(lowering, stmt));
    if (copy->eviction && !copy->peer) {
        engine.policy = new_result(lowering, "policy", TYPE_U64);
        emit(lowering, "createpolicy.fractional.L2::evict_%s.b64 %w, 1.0",
             copy->eviction == EVICT_FIRST ? "first" : "last", engine.policy);
    }
    if (engine.is_load && copy->mode == COPY_PLAIN && !copy->plan->ordered &&
        buffer_root(copy->source.buffer)->plan->written)
        emit(lowering, "fence.proxy.async.global"); // a pipeline's later loads follow its first
    if (engine.is_load || copy->peer) announce(&engine);
    if (engine.is_load && copy->plan->scheduled) verify_announcement(lowering, copy->plan);
    if (copy->cluster_mask)
        issue_multicast(&engine);
    else
        issue_all(&engine, expr_bool(ir, true), false);
    leave(lowering, outer);
    if (!engine.barrier) emit(lowering, "cp.async.bulk.commit_group");
}
