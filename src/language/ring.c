// Stage rings: a tuple of buffers under a run-time index.
//
// The first such index makes one buffer with a leading dimension, a stage for each member. When the kernel ends, every
// use of a member, earlier ones included, is pointed at its stage. Barriers, which have one dimension, lie end to end.
#include "language/builder.h"

typedef struct Ring {
    Buffer *whole;
    Vec(Buffer *) members;
} Ring;

static Buffer *want_member(Builder *b, const Value *item, const Buffer *first) {
    Buffer *member = value_place(item) && item->place->buffer->arrivals && buffer_elements(item->place->buffer) == 1
                         ? item->place->buffer
                         : want_buffer(b, item, "each item of a tuple under a run-time index");
    if (member->space == SPACE_GLOBAL || member->base || member->partial || member->rank == MAX_RANK)
        builder_refuse(b,
                       "%s cannot be chosen from a tuple at run time; a ring holds on-chip buffers that are not views",
                       describe_buffer(b, member));
    if (!first) return member;
    if (member->space != first->space || member->type != first->type || member->rank != first->rank ||
        !member->arrivals != !first->arrivals ||
        memcmp(member->shape, first->shape, sizeof(Expr *) * (size_t)first->rank))
        builder_refuse(b, "buffers chosen at run time must be alike, but %s differs from %s",
                       describe_buffer(b, member), describe_buffer(b, first));
    return member;
}

static const char *ring_name(Builder *b, const Ring *ring) {
    const char *first = ring->members.items[0]->name, *last = vec_last(ring->members)->name;
    int shared = 0;
    while (first[shared] && first[shared] == last[shared]) shared++;
    while (shared && (first[shared - 1] == '_' || first[shared - 1] & 0x80)) shared--;
    return shared ? format_string(&b->context, "%.*s", shared, first) : format_string(&b->context, "%s_ring", first);
}

static Buffer *stacked(Builder *b, const Ring *ring, const Buffer *member) {
    Expr *shape[MAX_RANK] = {expr_int(&b->ir, ring->members.count)};
    if (member->rank == MAX_RANK) builder_refuse(b, "a stage of a ring has at most %d dimensions", MAX_RANK - 1);
    memcpy(shape + 1, member->shape, sizeof(Expr *) * (size_t)member->rank);
    Buffer *whole = duplicate(&b->context, member, sizeof *member);
    memcpy(whole->shape, shape, sizeof shape);
    whole->rank++;
    whole->layout = NULL;
    return whole;
}

static Buffer *joined_barriers(Builder *b, const Ring *ring) {
    const Buffer *first = ring->members.items[0];
    int each = (int)buffer_elements(first), total = each * ring->members.count;
    Buffer *whole = buffer_new(&b->ir, first->name, first->at, SPACE_SHARED, TYPE_U64, 1, (int64_t[]){total});
    int *arrivals = NEW_ARRAY(&b->context, int, total);
    for (int i = 0; i < total; i++) arrivals[i] = ring->members.items[i / each]->arrivals[i % each];
    whole->arrivals = arrivals;
    return whole;
}

static Ring *ring_of(Builder *b, Buffer *const *members, int count) {
    Ring *ring = notes_of(b, members[0])->ring;
    for (int i = 0; i < count; i++)
        if (notes_of(b, members[i])->ring != ring)
            builder_refuse(b, "'%s' and '%s' were not in the same tuple when one of them was first chosen at run time",
                           members[0]->name, members[i]->name);
    if (ring) return ring;
    ring = NEW(&b->context, Ring);
    for (int i = 0; i < count; i++) {
        BufferNotes *notes = notes_of(b, members[i]);
        if (notes->ring) continue;
        notes->ring = ring;
        notes->stage = ring->members.count;
        vec_push(&b->context, &ring->members, members[i]);
    }
    ring->whole = members[0]->arrivals ? joined_barriers(b, ring) : stacked(b, ring, members[0]);
    ring->whole->name = ring_name(b, ring);
    notes_of(b, ring->whole)->half = half_in(b, members[0]);
    vec_push(&b->context, &scope_kernel(b)->rings, ring);
    return ring;
}

Value *ring_index(Builder *b, Value *tuple, Expr *index) {
    Ir *ir = &b->ir;
    Buffer **members = NEW_ARRAY(&b->context, Buffer *, tuple->count);
    for (int i = 0; i < tuple->count; i++) members[i] = want_member(b, tuple->items[i], i ? members[0] : NULL);
    const Ring *ring = ring_of(b, members, tuple->count);

    Expr *position = capture_expr(b, index, "stage"), *stage = position;
    for (int i = 0; i < tuple->count; i++) {
        int own = notes_of(b, members[i])->stage;
        if (own != i) stage = expr_select(ir, ix_is(ir, position, i), expr_const(ir, position->type, own), stage);
    }
    bool is_flat = ring->whole->arrivals;
    Window window = {.region = region_whole(ir, ring->whole), .indexed = !is_flat, .hidden = !is_flat};
    window.region.extent[0] = is_flat ? members[0]->shape[0] : expr_int(ir, 1);
    window.region.origin[0] = ix_mul(ir, stage, window.region.extent[0]);
    return value_window(b, &window);
}

Buffer *ring_around(Builder *b, const Buffer *member) {
    const Ring *ring = notes_of(b, member)->ring;
    return ring ? ring->whole : NULL;
}

// ---- Merging ----

typedef struct {
    Builder *builder;
    Map wholes; // a member, or a view of one -> what it is a stage of
} Merger;

// Gives the buffer that takes the place of `buffer`, and moves `indices` to match.
static Buffer *redirect(Merger *merger, Buffer *buffer, Expr **indices) {
    Builder *b = merger->builder;
    Buffer *whole = map_get(&merger->wholes, buffer);
    if (!whole) return NULL;
    int stage = notes_of(b, buffer_root(buffer))->stage;
    if (whole->arrivals) {
        indices[0] = ix_plus(&b->ir, indices[0], stage * buffer_elements(buffer));
    } else {
        memmove(indices + 1, indices, sizeof(Expr *) * (size_t)buffer->rank);
        indices[0] = expr_int(&b->ir, stage);
    }
    return whole;
}

static Expr *redirect_node(Rewriter *rewriter, Expr *expr, Expr **args) {
    if (expr->op != EXPR_LOAD && expr->op != EXPR_ADDRESS) return NULL;
    Expr *indices[MAX_RANK];
    memcpy(indices, args, sizeof(Expr *) * (size_t)expr->count);
    Buffer *whole = redirect(rewriter->data, expr->buffer, indices);
    if (!whole) return NULL;
    return expr->op == EXPR_LOAD ? expr_load(rewriter->ir, whole, indices) : expr_address(rewriter->ir, whole, indices);
}

static void redirect_region(Region *region, bool written, void *data) {
    Merger *merger = data;
    (void)written;
    Buffer *whole = redirect(merger, region->buffer, region->origin);
    if (!whole) return;
    memmove(region->extent + 1, region->extent, sizeof(Expr *) * (size_t)region->buffer->rank);
    region->extent[0] = expr_int(&merger->builder->ir, 1);
    region->buffer = whole;
}

static void redirect_stmt(Stmt *stmt, void *data) {
    Rewriter *rewriter = data;
    Merger *merger = rewriter->data;
    bool has_dim = stmt->kind == STMT_REDUCE || stmt->kind == STMT_SCAN;
    if (has_dim && map_get(&merger->wholes, stmt->reduce.source.buffer)) stmt->reduce.dim++;
    rewrite_operands(rewriter, stmt);
    stmt_each_region(stmt, redirect_region, merger);
}

// The members' annotations, which must agree, become one for the whole.
static void stack_layouts(Merger *merger, const Ring *ring) {
    Builder *b = merger->builder;
    const Buffer *chosen = NULL;
    vec_each (member, ring->members) {
        const Buffer *annotated = notes_of(b, *member)->annotated;
        ring->whole->cluster_visible |= (*member)->cluster_visible;
        if (annotated && chosen &&
            (annotated->type != chosen->type || !layout_equal(annotated->layout, chosen->layout)))
            fail(&b->context, annotated->at, "'%s' and '%s' are stages of one ring, so they must have the same layout",
                 chosen->name, annotated->name);
        if (annotated) chosen = annotated;
    }
    if (!chosen) return;
    Buffer *whole = map_get(&merger->wholes, chosen);
    whole->layout = layout_repeated(b, chosen->layout, ring->members.count, whole->space);
}

void rings_merge(Builder *b, KernelNotes *notes) {
    Merger merger = {.builder = b};
    vec_each (ring, notes->rings)
        vec_each (member, (*ring)->members) map_put(&b->context, &merger.wholes, *member, (*ring)->whole);
    vec_each (view, notes->views) {
        const Ring *ring = notes_of(b, (*view)->base)->ring;
        if (!ring) continue;
        Buffer *whole = stacked(b, ring, *view);
        whole->base = ring->whole;
        map_put(&b->context, &merger.wholes, *view, whole);
    }
    vec_each (ring, notes->rings) stack_layouts(&merger, *ring);
    block_visit(notes->kernel->body, redirect_stmt, &(Rewriter){.ir = &b->ir, .node = redirect_node, .data = &merger});
}
