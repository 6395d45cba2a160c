// `with T.Kernel(...)`, and what a kernel can ask or say about its blocks and threads.
#include "language/operations.h"

#include <inttypes.h>

enum { MAX_GRID_X = INT32_MAX, MAX_GRID_Y = 65535, NAMED_BARRIERS = 16 };

static int read_sizes(Builder *b, const Args *args, const char *name, int absent, int limit, int sizes[3]) {
    const Value *given = value_as_tuple(b, arg(args, name) ? arg(args, name) : value_int(b, absent));
    if (given->count < 1 || given->count > 3) builder_refuse(b, "%s has 1 to 3 sizes, not %d", name, given->count);
    int total = 1;
    for (int d = 0; d < 3; d++)
        total *= sizes[d] = d < given->count ? (int)want_int(b, given->items[d], name, 1, limit) : 1;
    if (total > limit) builder_refuse(b, "%s comes to %d in all, and the limit is %d", name, total, limit);
    return total;
}

static void read_grid(Builder *b, const Value *blocks, Kernel *kernel) {
    if (blocks->count > 3) builder_refuse(b, "a grid has at most 3 dimensions, not %d", blocks->count);
    for (int d = 0; d < 3; d++) {
        Expr *size = d < blocks->count ? want_index(b, blocks->items[d], "each size of the grid") : expr_int(&b->ir, 1);
        int64_t limit = d ? MAX_GRID_Y : MAX_GRID_X;
        if (size->uses)
            builder_refuse(b, "the grid's size must be known at launch, so it cannot be read from a tensor");
        if (size->max < 0 || size->min > limit)
            builder_refuse(b, "dimension %d of the grid is %s, and must be from 0 to %" PRId64, d,
                           describe_extents(b, 1, &size), limit);
        if (expr_is_const(size) && size->value.integer % kernel->cluster[d])
            builder_refuse(b, "dimension %d of the grid is %" PRId64 ", which clusters of %d do not divide", d,
                           size->value.integer, kernel->cluster[d]);
        kernel->grid[d] = size;
    }
}

static void adopt_mesh(Builder *b, const Args *args, KernelNotes *notes, const Mesh *mesh) {
    Kernel *kernel = notes->kernel;
    int cluster = (int)max64(mesh->size[AXIS_CLUSTER], 1), threads = (int)mesh->size[AXIS_THREAD];
    if (threads && arg(args, "threads") && kernel->threads != threads)
        builder_refuse(b, "the mesh has %d threads, not %d", threads, kernel->threads);
    if (arg(args, "cluster_dims") && (kernel->cluster[0] != cluster || kernel_cluster_size(kernel) != cluster))
        builder_refuse(b, "the mesh already gives the cluster's size, which is %d", cluster);
    if (threads) {
        kernel->threads = notes->threads[0] = threads;
        notes->threads[1] = notes->threads[2] = 1;
    }
    kernel->cluster[0] = cluster;
    notes->mesh = mesh;
    vec_each (axis, mesh->axes) vec_push(&b->context, &kernel->mesh, *axis);
    read_grid(b, value_as_tuple(b, value_int(b, max64(mesh->size[AXIS_CTA], 1) * cluster)), kernel);
}

static Value *index_value(Builder *b, Expr *index) {
    Value *value = value_expr(b, index);
    if (index->op == EXPR_VAR) value->unnamed = index->var;
    return value;
}

Value *build_kernel(Builder *b, const Args *args) {
    if (b->scope->kernel) builder_refuse(b, "one kernel cannot stand inside another");
    KernelNotes *notes = NEW(&b->context, KernelNotes);
    Kernel *kernel = notes->kernel = NEW(&b->context, Kernel);
    kernel->at = b->at;
    kernel->threads = read_sizes(b, args, "threads", DEFAULT_THREADS, MAX_THREADS, notes->threads);
    read_sizes(b, args, "cluster_dims", 1, MAX_CLUSTER_BLOCKS, kernel->cluster);
    const Value *blocks = arg(args, "blocks");
    if (blocks->count == 1 && blocks->items[0]->kind == TILECC_MESH)
        adopt_mesh(b, args, notes, blocks->items[0]->mesh);
    else
        read_grid(b, blocks, kernel);
    if (arg(args, "prelude"))
        vec_push(&b->context, &b->function->sources, want_string(b, arg(args, "prelude"), "prelude"));

    scope_open(b, SCOPE_KERNEL, NULL, &kernel->body)->kernel = notes;
    Value *indices[3];
    for (int d = 0; d < 3; d++) {
        int64_t last = max64(min64(kernel->grid[d]->max, d ? MAX_GRID_Y : MAX_GRID_X) - 1, 0);
        kernel->block[d] = var_in_range(&b->ir, (const char *[]){"bx", "by", "bz"}[d], VAR_BLOCK, TYPE_I32, 0, last, 1);
        indices[d] = index_value(b, kernel->block[d]->expr);
    }
    kernel->thread = var_in_range(&b->ir, "tx", VAR_THREAD, TYPE_I32, 0, kernel->threads - 1, 1);
    block_append(&b->ir, &kernel->body, b->prologue);
    b->prologue = (Block){0};
    return blocks->count > 1 ? value_sequence(b, TILECC_TUPLE, indices, blocks->count) : indices[0];
}

// ---- Closing a kernel ----

// Programs name barriers by any number, but the hardware has 16. `ids` lists the number that each stands for.
typedef struct {
    Builder *builder;
    int64_t ids[NAMED_BARRIERS];
    bool assigning;
} BarrierNames;

static void rename_barrier(Stmt *stmt, void *data) {
    BarrierNames *names = data;
    bool is_named =
        stmt->kind == STMT_CALL && (stmt->call.callee == CALL_SYNC_THREADS || stmt->call.callee == CALL_NAMED_ARRIVE);
    if (!is_named || !stmt->call.args.count) return;
    Expr **id = &stmt->call.args.items[0];
    if (!names->assigning && (*id)->min >= 0 && (*id)->max < NAMED_BARRIERS)
        for (int64_t own = (*id)->min; own <= (*id)->max; own++) names->ids[own] = own;
    if (!names->assigning || !expr_is_const(*id) || (*id)->max < NAMED_BARRIERS) return;
    int slot = 1;
    while (slot < NAMED_BARRIERS && names->ids[slot] && names->ids[slot] != (*id)->max) slot++;
    if (slot == NAMED_BARRIERS)
        fail(&names->builder->context, stmt->at, "a kernel has only %d named barriers", NAMED_BARRIERS);
    names->ids[slot] = (*id)->max;
    *id = expr_int(&names->builder->ir, slot);
}

void kernel_close(Builder *b, KernelNotes *notes) {
    BarrierNames names = {.builder = b};
    block_visit(notes->kernel->body, rename_barrier, &names);
    names.assigning = true;
    block_visit(notes->kernel->body, rename_barrier, &names);
    drop_empty_branches(&notes->kernel->body);
    drop_idle_starts(b, &notes->kernel->body);
    follow_reducers(b, notes);
    mend_overruns(b, notes);
    if (notes->rings.count) rings_merge(b, notes);
    if (notes->reorderings.count) reorder_accesses(b, notes);
    vec_push(&b->context, &b->function->kernels, notes->kernel);
    vec_push(&b->context, &b->kernels, notes);
}

// ---- Questions ----

static Expr *launch_extent(Builder *b, int level, int dim) {
    const KernelNotes *notes = scope_kernel(b);
    int blocks = notes->kernel->cluster[dim];
    if (level == OF_CLUSTER) return ix_div(&b->ir, ix_plus(&b->ir, notes->kernel->grid[dim], blocks - 1), blocks);
    return level == OF_BLOCK ? notes->kernel->grid[dim] : expr_int(&b->ir, notes->threads[dim]);
}

static Expr *launch_index(Builder *b, int level, int dim) {
    const KernelNotes *notes = scope_kernel(b);
    if (level == OF_BLOCK) return notes->kernel->block[dim]->expr;
    if (level == OF_CLUSTER) return ix_div(&b->ir, notes->kernel->block[dim]->expr, notes->kernel->cluster[dim]);
    int64_t place = 1;
    for (int d = 0; d < dim; d++) place *= notes->threads[d];
    return ix_digit(&b->ir, notes->kernel->thread->expr, place, notes->threads[dim]);
}

Value *build_launch_query(Builder *b, const Args *args) {
    int level = args->row->variant, question = args->row->detail;
    Value *answers[3];
    for (int d = 0; d < 3; d++)
        answers[d] = question >= ASK_EXTENT ? value_size(b, launch_extent(b, level, d))
                                            : value_expr(b, launch_index(b, level, d));
    if (question == ASK_INDICES || question == ASK_EXTENTS) return value_sequence(b, TILECC_TUPLE, answers, 3);
    return answers[arg_int(b, args, "dim", 0, 0, 2)];
}

Value *build_thread_binding(Builder *b, const Args *args) {
    if (!arg(args, "thread")) builder_refuse(b, "'thread' is missing");
    int axis = arg_choice(b, args, "thread", "threadIdx.x threadIdx.y threadIdx.z blockIdx.x blockIdx.y blockIdx.z", 0);
    int level = axis < 3 ? OF_THREAD : OF_BLOCK;
    Expr *extent = launch_extent(b, level, axis % 3);
    Expr *start = arg(args, "stop") ? arg_index(b, args, "start", 0) : expr_int(&b->ir, 0);
    Expr *stop = arg_index(b, args, arg(args, "stop") ? "stop" : "start", 0);
    if (!expr_is(start, 0) || !expr_is(ix_sub(&b->ir, stop, extent), 0))
        builder_refuse(b, "%s runs from 0 to %s in this kernel", arg(args, "thread")->text,
                       describe_extents(b, 1, &extent));
    Value *value = value_expr(b, launch_index(b, level, axis % 3));
    value->iterable = true;
    return value;
}

// The variant is the number of warps in the unit that is counted, or 0 for the lane.
Value *build_worker_index(Builder *b, const Args *args) {
    Expr *thread = scope_kernel(b)->kernel->thread->expr;
    int64_t lanes = arg_int(b, args, "warp_size", WARP_THREADS, 1, MAX_THREADS);
    int64_t warps = arg_int(b, args, "warps_per_group", args->row->variant, 1, MAX_THREADS);
    return value_expr(b, warps ? ix_div(&b->ir, thread, lanes * warps) : ix_mod(&b->ir, thread, lanes));
}

// The variant says whether to multiply the dimensions together.
Value *build_cluster_shape(Builder *b, const Args *args) {
    const Kernel *kernel = scope_kernel(b)->kernel;
    Value *dims[3];
    for (int d = 0; d < 3; d++) dims[d] = value_int(b, kernel->cluster[d]);
    return args->row->variant ? value_int(b, kernel_cluster_size(kernel)) : value_sequence(b, TILECC_TUPLE, dims, 3);
}

Value *build_cluster_rank(Builder *b, const Args *args) {
    (void)args;
    return value_expr(b, kernel_cluster_rank(&b->ir, scope_kernel(b)->kernel));
}

Value *build_elect(Builder *b, const Args *args) {
    Expr *thread = scope_kernel(b)->kernel->thread->expr;
    int64_t group = arg_int(b, args, "thread_extent", 0, 0, MAX_THREADS);
    return value_expr(b, ix_is(&b->ir, group ? ix_mod(&b->ir, thread, group) : thread, 0));
}

// ---- Directions ----

Value *build_warpgroups(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    const Kernel *kernel = scope_kernel(b)->kernel;
    const Value *groups = arg(args, "groups");
    if (!groups->count) builder_refuse(b, "it needs the number of a warpgroup");
    unsigned chosen = 0;
    for (int i = 0; i < groups->count; i++)
        chosen |=
            1u << want_int(b, groups->items[i], "a warpgroup's number", 0, (kernel->threads - 1) / WARPGROUP_THREADS);
    Expr *thread = kernel->thread->expr, *condition = expr_bool(ir, false);
    for (int64_t first = 0, end = 0; chosen >> first; first = end + 1) {
        for (end = first; chosen >> end & 1;) end++;
        if (end == first) continue;
        Expr *inside = ix_and(ir, ix_not(ir, ix_below(ir, thread, first * WARPGROUP_THREADS)),
                              ix_below(ir, thread, end * WARPGROUP_THREADS));
        condition = expr_binary(ir, EXPR_OR, condition, inside);
    }
    scope_open_if(b, SCOPE_WITH, condition);
    return NULL;
}

Value *build_block_order(Builder *b, const Args *args) {
    Kernel *kernel = scope_kernel(b)->kernel;
    bool by_column = arg_choice(b, args, "order", "row column|col", 0);
    if (!arg_flag(b, args, "enable", true)) return NULL;
    kernel->panel = (int)arg_int(b, args, "panel_size", 0, 0, MAX_GRID_Y);
    kernel->panel_by_column = by_column;
    return NULL;
}

Value *build_min_blocks(Builder *b, const Args *args) {
    scope_kernel(b)->kernel->min_blocks = (int)arg_int(b, args, "n", 0, 1, 32);
    return NULL;
}
