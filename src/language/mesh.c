// Meshes, which name axes over the blocks and threads, and shards, which deal a fragment out along them.
#include "language/operations.h"

#include <inttypes.h>

enum { MAX_MESH_AXES = 16, MAX_FACTORS = 24 };

static const MeshAxis *find_axis(const Mesh *mesh, const char *name) {
    vec_each (axis, mesh->axes)
        if (!strcmp(axis->name, name)) return axis;
    return NULL;
}

static void read_level(Builder *b, Mesh *mesh, const Value *axes, Axis level, int64_t limit) {
    const char *level_name = layout_axis_name(level);
    if (axes->kind != TILECC_DICT)
        builder_refuse(b, "%s must be a dict from names to extents, but is %s", level_name, describe_value(b, axes));
    int first = mesh->axes.count;
    int64_t size = 1;
    for (int i = 0; i < axes->count; i += 2) {
        const char *name = want_string(b, axes->items[i], "an axis's name");
        if (find_axis(mesh, name)) builder_refuse(b, "there are two axes named '%s'", name);
        if (mesh->axes.count == MAX_MESH_AXES) builder_refuse(b, "a mesh has at most %d axes", MAX_MESH_AXES);
        int64_t extent =
            want_int(b, axes->items[i + 1], format_string(&b->context, "the extent of '%s'", name), 1, limit);
        size *= extent;
        if (size > limit)
            builder_refuse(b, "with '%s' the %s level has %" PRId64 " workers, and the limit is %" PRId64, name,
                           level_name, size, limit);
        vec_push(&b->context, &mesh->axes, (MeshAxis){name, level, extent, 0});
    }
    mesh->size[level] = axes->count ? size : 0;
    for (int i = first; i < mesh->axes.count; i++) mesh->axes.items[i].stride = size /= mesh->axes.items[i].extent;
}

Value *build_mesh(Builder *b, const Args *args) {
    Mesh *mesh = NEW(&b->context, Mesh);
    if (arg(args, "cta")) read_level(b, mesh, arg(args, "cta"), AXIS_CTA, INT32_MAX);
    if (arg(args, "cluster")) read_level(b, mesh, arg(args, "cluster"), AXIS_CLUSTER, MAX_CLUSTER_BLOCKS);
    if (arg(args, "thread")) read_level(b, mesh, arg(args, "thread"), AXIS_THREAD, MAX_THREADS);
    Value *value = value_new(b, TILECC_MESH);
    value->mesh = mesh;
    return value;
}

Value *mesh_attribute(Builder *b, const Mesh *mesh, const char *name) {
    Value *value = value_new(b, TILECC_MESH_AXIS);
    value->axis = find_axis(mesh, name);
    if (value->axis) return value;
    Text known = {.context = &b->context};
    vec_each (axis, mesh->axes) text_printf(&known, "%s'%s'", known.length ? ", " : "", axis->name);
    builder_refuse(b, "the mesh has no axis '%s'; it has %s", name, known.length ? text_string(&known) : "none");
}

// The running kernel's axis that equals this one.
static const MeshAxis *own_axis(Builder *b, const MeshAxis *axis) {
    const Mesh *mesh = b->scope->kernel ? b->scope->kernel->mesh : NULL;
    const MeshAxis *own = mesh ? find_axis(mesh, axis->name) : NULL;
    if (!own || own->axis != axis->axis || own->extent != axis->extent || own->stride != axis->stride)
        builder_refuse(b, "the axis '%s' has a meaning only inside `with T.Kernel(mesh)` for its own mesh", axis->name);
    return own;
}

Expr *mesh_coordinate(Builder *b, const MeshAxis *axis) {
    own_axis(b, axis);
    const Kernel *kernel = b->scope->kernel->kernel;
    Expr *worker = axis->axis == AXIS_THREAD    ? kernel->thread->expr
                   : axis->axis == AXIS_CLUSTER ? kernel_cluster_rank(&b->ir, kernel)
                                                : ix_div(&b->ir, kernel->block[0]->expr, kernel->cluster[0]);
    return ix_digit(&b->ir, worker, axis->stride, axis->extent);
}

// ---- `with mesh.axis[start:stop]:` ----

static Value *enter_slice(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    const MeshAxis *axis = args->self->axis;
    const Value *index = args->slots[0].value;
    b->row = NULL;
    const char *what = format_string(&b->context, "a bound on the axis '%s'", axis->name);
    int64_t bounds[] = {0, axis->extent};
    if (index->kind == TILECC_SLICE) {
        if (index->items[2]->kind != TILECC_NONE)
            builder_refuse(b, "a slice of the axis '%s' cannot have a step", axis->name);
        for (int i = 0; i < 2; i++) {
            if (index->items[i]->kind != TILECC_NONE)
                bounds[i] = want_int(b, index->items[i], what, -axis->extent, axis->extent);
            if (bounds[i] < 0) bounds[i] += axis->extent;
        }
    } else {
        bounds[0] = floor_mod(want_int(b, index, what, -axis->extent, axis->extent - 1), axis->extent);
        bounds[1] = bounds[0] + 1;
    }
    if (bounds[0] >= bounds[1]) builder_refuse(b, "this slice of the axis '%s' is empty", axis->name);
    Expr *coordinate = mesh_coordinate(b, axis);
    scope_open_if(b, SCOPE_WITH,
                  ix_and(ir, ix_not(ir, ix_below(ir, coordinate, bounds[0])), ix_below(ir, coordinate, bounds[1])));
    return NULL;
}

Value *mesh_slice(Builder *b, Value *axis, Value *index) {
    static const Row SLICE = {"Mesh", ROLE_FRAME, enter_slice, "index", 0, 0};
    return value_call(b, value_operation(b, &SLICE, axis), &index, NULL, 1);
}

// ---- Shards ----

Value *build_shard(Builder *b, const Args *args) {
    const Value *dimensions = arg(args, "dimensions");
    if (!dimensions->count || dimensions->count > MAX_RANK) builder_refuse(b, "it takes 1 to %d dimensions", MAX_RANK);
    Formula *formula = NEW(&b->context, Formula);
    *formula = (Formula){.kind = FORMULA_SHARD, .rank = dimensions->count, .factors = dimensions};
    for (int d = 0, count = 0; d < dimensions->count; d++) {
        const Value *factors = value_as_tuple(b, dimensions->items[d]);
        int64_t size = 1;
        for (int i = 0; i < factors->count; i++) {
            const Value *factor = factors->items[i];
            size *= factor->kind == TILECC_MESH_AXIS
                        ? factor->axis->extent
                        : want_int(b, factor, "a factor that is no mesh axis", 1, INT32_MAX);
            if (size > INT32_MAX || ++count > MAX_FACTORS) builder_refuse(b, "it has too many factors, or too large");
        }
        formula->shape[d] = expr_int(&b->ir, size);
    }
    Value *value = value_new(b, TILECC_LAYOUT);
    value->formula = formula;
    return value;
}

typedef struct {
    Builder *builder;
    Layout *layout;
    int64_t registers;
    Map used; // the kernel's axes
    bool spans_blocks;
} Dealer;

static void deal_dimension(Dealer *dealer, int dim, const Value *factors) {
    Builder *b = dealer->builder;
    const MeshAxis *outer = NULL; // an axis over blocks, already dealt, that every slower factor must be like
    for (int i = factors->count - 1; i >= 0; i--) {
        const Value *factor = factors->items[i];
        const MeshAxis *axis = factor->kind == TILECC_MESH_AXIS ? own_axis(b, factor->axis) : NULL;
        int64_t extent = axis ? axis->extent : want_int(b, factor, "a factor", 1, INT32_MAX);
        bool over_blocks = axis && axis->axis != AXIS_THREAD;
        if (outer && !over_blocks && extent > 1)
            builder_refuse(b,
                           "the axis '%s' splits dimension %d between blocks, so it must come before its other factors",
                           outer->name, dim);
        if (axis && map_get(&dealer->used, axis)) builder_refuse(b, "the shard uses the axis '%s' twice", axis->name);
        if (axis) map_put(&b->context, &dealer->used, axis, dealer);
        if (over_blocks) outer = axis;
        layout_add(&b->context, dealer->layout, dim, extent, axis ? axis->stride : dealer->registers,
                   axis ? axis->axis : AXIS_REG);
        if (!axis) dealer->registers *= extent;
    }
    dealer->spans_blocks |= outer != NULL;
}

static const char *describe_factors(Builder *b, const Value *factors) {
    Text text = {.context = &b->context};
    for (int i = 0; i < factors->count; i++) {
        const Value *factor = factors->items[i];
        int64_t extent = 1;
        if (i) text_add(&text, " x ");
        if (tilecc_as_int(factor, &extent))
            text_printf(&text, "%" PRId64, extent);
        else
            text_printf(&text, "%s (%" PRId64 ")", factor->axis->name, factor->axis->extent);
    }
    return text_string(&text);
}

const Layout *shard_layout(Builder *b, const Formula *formula, int rank, const int64_t *shape) {
    const KernelNotes *kernel = b->scope->kernel;
    if (formula->rank != rank)
        builder_refuse(b, "the shard has %d dimensions, but what it lays out has %d", formula->rank, rank);
    Dealer dealer = {.builder = b, .layout = layout_start(&b->context, rank, shape), .registers = 1};
    for (int d = rank - 1; d >= 0; d--) {
        const Value *factors = value_as_tuple(b, formula->factors->items[d]);
        if (formula->shape[d]->max != shape[d])
            builder_refuse(b, "dimension %d has %" PRId64 " elements, but its factors, %s, come to %" PRId64, d,
                           shape[d], describe_factors(b, factors), formula->shape[d]->max);
        deal_dimension(&dealer, d, factors);
    }
    if (!kernel->mesh) layout_add(&b->context, dealer.layout, REPLICA, kernel->kernel->threads, 1, AXIS_THREAD);
    for (int i = kernel->kernel->mesh.count - 1; i >= 0; i--) {
        const MeshAxis *axis = &kernel->mesh->axes.items[i];
        if (!map_get(&dealer.used, axis) && (axis->axis == AXIS_THREAD || dealer.spans_blocks))
            layout_add(&b->context, dealer.layout, REPLICA, axis->extent, axis->stride, axis->axis);
    }
    return layout_finish(dealer.layout);
}
