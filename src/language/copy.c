// T.copy and its kin: working out which elements pair up.
#include "language/operations.h"

#include <inttypes.h>

enum { MOST_HELD = 1 << 16 }; // elements that a transposition reads before it writes any

static bool is_point(const Window *window) {
    return window->indexed == (1u << window->region.buffer->rank) - 1;
}

static const char *describe_region(Builder *b, const Region *region) {
    return format_string(&b->context, "%s of '%s'", describe_extents(b, region->buffer->rank, region->extent),
                         region->buffer->name);
}

_Noreturn static void refuse_mismatch(Builder *b, const Region *source, const Region *target) {
    builder_refuse(b, "the shapes do not match: the source is %s, and the target is %s", describe_region(b, source),
                   describe_region(b, target));
}

// Where `window` has an index and `other` a longer extent, the index becomes a corner. They align at their last
// dimensions, and `other` loses extents of 1 if it has more dimensions.
static void spread_corner(Window *window, const Region *other) {
    int rank = window->region.buffer->rank, surplus = other->buffer->rank - (rank - window->hidden);
    Expr *extents[MAX_RANK];
    int count = 0;
    for (int d = 0; d < other->buffer->rank; d++)
        if (!expr_is(other->extent[d], 1) || surplus-- <= 0) extents[count++] = other->extent[d];
    for (int d = rank - 1; d >= window->hidden && count; d--) {
        Expr *extent = extents[--count];
        if (window->indexed >> d & 1) window->region.extent[d] = extent;
    }
}

// The side nearer to the threads sets the number of elements.
static int nearness(Space space) {
    return space == SPACE_GLOBAL ? 0 : space == SPACE_SHARED ? 1 : space == SPACE_TMEM ? 2 : 3;
}

// An extent that is known only at run time is overruled by an extent of 1, as by any other, unless it is 0.
static void follow_ones(Builder *b, Region *follower, Region *leader) {
    int dims[MAX_RANK], surplus = -region_squeeze(leader, dims), count = region_squeeze(follower, dims);
    surplus += count;
    for (int i = 0; i < count && surplus > 0; i++) {
        int dim = dims[i];
        if (expr_is_const(follower->extent[dim])) continue;
        Expr *one = expr_int(&b->ir, 1), *extent = extent_that_fits(b, follower, dim, one);
        if (extent != one && !expr_is(leader->extent[dim], 1)) continue;
        if (extent != one) leader->extent[dim] = extent;
        follower->extent[dim] = extent;
        surplus--;
    }
}

// The leader's extents are used, as far as the other side has room for them.
static void agree_on_extents(Builder *b, Region *source, Region *target, bool source_leads, bool both_whole) {
    Region *leader = source_leads ? source : target, *follower = source_leads ? target : source;
    int own[MAX_RANK], other[MAX_RANK];
    if (source->buffer->rank == target->buffer->rank) follow_ones(b, follower, leader);
    int count = region_squeeze(leader, own);
    if (region_squeeze(follower, other) != count) refuse_mismatch(b, source, target);
    bool overruled = false;
    for (int i = 0; i < count; i++) {
        Expr *excess = ix_sub(&b->ir, follower->extent[other[i]], leader->extent[own[i]]);
        bool differ = excess->min > 0 || excess->max < 0;
        if ((differ && both_whole) || (excess->min > 0 && !source_leads)) refuse_mismatch(b, source, target);
        overruled |= differ;
    }
    if (overruled)
        builder_warn(b, "the source is %s and the target is %s; %s", describe_region(b, source),
                     describe_region(b, target),
                     source_leads ? "what they have in common is copied" : "the rest of the target gets zeros");
    for (int i = 0; i < count; i++)
        leader->extent[own[i]] = follower->extent[other[i]] =
            extent_that_fits(b, follower, other[i], leader->extent[own[i]]);
}

// What lies beyond a source that is too short reads as it would beyond a tensor. The whole target is filled first,
// unless that might overwrite the source.
static void pad(Builder *b, const Region *whole, const Region *copied, const Region *source, Block *after) {
    Ir *ir = &b->ir;
    if (!memcmp(whole->extent, copied->extent, sizeof(Expr *) * (size_t)whole->buffer->rank)) return;
    if (whole->buffer->space == SPACE_TMEM) builder_refuse(b, "the source may be shorter than the target");
    Expr *place, *filler = expr_cast(ir, whole->buffer->type, value_outside(b, source->buffer));
    if (!regions_may_overlap(b, source, whole)) {
        region_fill(b, whole, filler);
        return;
    }
    Stmt *loop = parallel_over(b, whole, &place);
    loop->parallel.over_region = false;
    Expr *is_left = ix_not(ir, slice_holds(b, &(Slice){*copied, NULL}, place));
    block_store(ir, &block_if(ir, &loop->body, b->at, is_left)->body, b->at, place, filler);
    scope_block(b)->count--;
    if (scope_in_parallel(b) || region_names_thread(whole)) parallel_to_serial(b, loop, LOOP_SERIAL);
    vec_push(&b->context, after, loop);
}

static void require_inside(Builder *b, const Region *region) {
    const Buffer *buffer = region->buffer;
    for (int d = 0; d < buffer->rank && buffer->space != SPACE_GLOBAL; d++)
        if (max64(region->origin[d]->min, 0) > buffer->shape[d]->max - max64(region->extent[d]->min, 0))
            builder_refuse(b, "%s elements from %s reach outside dimension %d of %s",
                           describe_extents(b, 1, &region->extent[d]), describe_extents(b, 1, &region->origin[d]), d,
                           describe_buffer(b, buffer));
}

static Window tile_window(Builder *b, const Value *value, const char *what) {
    Window window = want_window(b, value, what);
    want_tile(b, value_window(b, &(Window){.region = window.region}), what);
    return window;
}

static Stmt *add_regions(Builder *b, const Region *source, const Region *target) {
    require_inside(b, source);
    require_inside(b, target);
    Stmt *stmt = scope_add(b, STMT_COPY);
    stmt->copy.source = *source;
    stmt->copy.target = *target;
    return stmt;
}

Stmt *copy_add(Builder *b, Value *source, Value *target, Combine combine, Block *after) {
    Window from = tile_window(b, source, "the source"), to = tile_window(b, target, "the target");
    int dims[MAX_RANK], surplus = region_squeeze(&from.region, dims) - region_squeeze(&to.region, dims);
    if (surplus < 0) spread_corner(&from, &to.region);
    if (surplus > 0) spread_corner(&to, &from.region);
    Region whole = to.region;
    bool source_leads = nearness(from.region.buffer->space) >= nearness(whole.buffer->space);
    agree_on_extents(b, &from.region, &to.region, source_leads,
                     source->kind == TILECC_BUFFER && target->kind == TILECC_BUFFER);
    if (source_leads) whole = to.region;
    clip_to_slice(b, to.slice, &whole, NULL);
    clip_to_slice(b, to.slice, &to.region, &from.region);
    clip_to_slice(b, from.slice, &from.region, &to.region);
    if (!combine) pad(b, &whole, &to.region, &from.region, after);
    Stmt *stmt = add_regions(b, &from.region, &to.region);
    stmt->copy.combine = combine;
    return stmt;
}

void copy_to_parallel(Builder *b, Stmt *stmt) {
    Ir *ir = &b->ir;
    Copy copy = stmt->copy;
    if (copy.transposes) copy.source = region_transposed(&copy.source);
    int from[MAX_RANK], to[MAX_RANK], rank = region_squeeze(&copy.source, from);
    region_squeeze(&copy.target, to);
    *stmt = (Stmt){.kind = STMT_PARALLEL, .at = stmt->at, .parallel.rank = (int)max64(rank, 1)};
    for (int i = 0; i < stmt->parallel.rank; i++) {
        Expr *extent = stmt->parallel.extents[i] = rank ? copy.source.extent[from[i]] : expr_int(ir, 1);
        Var *var = stmt->parallel.vars[i] = var_counting(ir, "i", extent);
        if (!rank) break;
        copy.source.origin[from[i]] = ix_add(ir, copy.source.origin[from[i]], var->expr);
        copy.target.origin[to[i]] = ix_add(ir, copy.target.origin[to[i]], var->expr);
    }
    if (copy.transposes) copy.source = region_transposed(&copy.source);
    Expr *place = expr_address(ir, copy.target.buffer, copy.target.origin);
    Expr *value = expr_cast(ir, copy.target.buffer->type, expr_load(ir, copy.source.buffer, copy.source.origin));
    if (copy.combine)
        block_call(ir, &stmt->body, stmt->at, CALL_ATOMIC, 2, (Expr *[]){place, value})->call.combine = copy.combine;
    else
        block_store(ir, &stmt->body, stmt->at, place, value);
}

static Buffer *home_buffer(Builder *b, Buffer *buffer) {
    Buffer *ring = ring_around(b, buffer_root(buffer));
    return ring ? ring : buffer_root(buffer);
}

// Two tensors may be given the same memory.
bool regions_may_overlap(Builder *b, const Region *source, const Region *target) {
    for (int d = 0; source->buffer == target->buffer && d < source->buffer->rank; d++) {
        Expr *shift = ix_sub(&b->ir, target->origin[d], source->origin[d]);
        if (ix_sub(&b->ir, shift, source->extent[d])->min >= 0 || ix_add(&b->ir, shift, target->extent[d])->max <= 0)
            return false;
    }
    if (source->buffer->space == SPACE_GLOBAL) return target->buffer->space == SPACE_GLOBAL;
    return home_buffer(b, source->buffer) == home_buffer(b, target->buffer);
}

// Whether a thread can read it all into registers.
static bool is_short(const Region *region) {
    enum { LONGEST = 64 };
    int64_t elements = 1;
    for (int d = 0; d < region->buffer->rank && elements <= LONGEST; d++)
        elements *= expr_is_const(region->extent[d]) ? min64(region->extent[d]->max, LONGEST + 1) : LONGEST + 1;
    return elements <= LONGEST;
}

Region region_saved(Builder *b, const Region *source, Space space) {
    const Buffer *buffer = source->buffer;
    Expr *room[MAX_RANK];
    for (int d = 0; d < buffer->rank; d++) {
        int64_t most = source->extent[d]->max;
        room[d] = expr_int(&b->ir, max64(buffer->space == SPACE_GLOBAL ? most : min64(most, buffer->shape[d]->max), 1));
    }
    Region held = region_whole(&b->ir, tile_new(b, space, buffer->type, buffer->rank, room));
    held.buffer->name = format_string(&b->context, "%s_held", buffer->name);
    memcpy(held.extent, source->extent, sizeof held.extent);
    Stmt *stmt = scope_add(b, STMT_COPY);
    stmt->copy = (Copy){.source = *source, .target = held};
    if (space == SPACE_LOCAL) copy_in_each_thread(b, stmt);
    return held;
}

// Replaces the last statement by a copy into a local buffer, and returns the copy out of it.
static Stmt *read_first(Builder *b, const Stmt *stmt) {
    Copy copy = stmt->copy;
    scope_block(b)->count--;
    copy.source = region_saved(b, &copy.source, SPACE_LOCAL);
    Stmt *rest = scope_add(b, STMT_COPY);
    rest->copy = copy;
    return rest;
}

// A long copy in memory that may overlap is left to planning, which knows whether two tensors do.
void copy_in_each_thread(Builder *b, Stmt *stmt) {
    if (regions_may_overlap(b, &stmt->copy.source, &stmt->copy.target)) {
        if (stmt->copy.source.buffer->space <= SPACE_SHARED && !is_short(&stmt->copy.source)) return;
        stmt = read_first(b, stmt);
    }
    copy_to_parallel(b, stmt);
    parallel_to_serial(b, stmt, LOOP_VECTORIZED);
}

bool region_names_thread(const Region *region) {
    bool found = false;
    for (int d = 0; d < region->buffer->rank; d++) found |= (region->origin[d]->uses & USES_THREAD) != 0;
    return found;
}

// A copy that involves a local buffer, or that stands in a parallel loop, is each thread's own. But an atomic on a tile
// that all the threads name is made once, wherever its values are.
void copy_finish(Builder *b, Stmt *stmt) {
    const Region *source = &stmt->copy.source;
    Space from = source->buffer->space, to = stmt->copy.target.buffer->space;
    bool is_empty = false;
    for (int d = 0; d < source->buffer->rank; d++) is_empty |= expr_is(source->extent[d], 0);
    bool is_common = stmt->copy.combine && !region_names_thread(&stmt->copy.target);
    if (is_empty) {
        scope_block(b)->count--;
    } else if ((from == SPACE_LOCAL && !is_common) || to == SPACE_LOCAL || scope_in_parallel(b)) {
        if (from == SPACE_TMEM || to == SPACE_TMEM)
            builder_refuse(
                b, "tensor memory is copied by whole tiles: not to or from a local buffer, nor inside T.Parallel");
        copy_in_each_thread(b, stmt);
    }
}

static int64_t constant_elements(Builder *b, const Region *region) {
    int64_t elements = 1;
    for (int d = 0; d < region->buffer->rank; d++) {
        if (!expr_is_const(region->extent[d])) builder_refuse(b, "a copy to another block must have constant extents");
        elements *= region->extent[d]->value.integer;
    }
    return elements;
}

// Between blocks, only the numbers of elements must agree.
static Stmt *copy_to_peer(Builder *b, Value *source, Value *target) {
    Window from = tile_window(b, source, "the source"), to = tile_window(b, target, "the target");
    if (from.region.buffer->space != SPACE_SHARED || to.region.buffer->space != SPACE_SHARED)
        builder_refuse(b, "a copy to another block goes from shared memory to shared memory");
    if (is_point(&from)) spread_corner(&from, &to.region);
    if (is_point(&to)) spread_corner(&to, &from.region);
    if (constant_elements(b, &from.region) != constant_elements(b, &to.region))
        refuse_mismatch(b, &from.region, &to.region);
    require_within(b, from.slice, &from.region);
    require_within(b, to.slice, &to.region);
    return add_regions(b, &from.region, &to.region);
}

static Eviction read_eviction(Builder *b, const Args *args) {
    const Value *policy = arg(args, "eviction_policy");
    if (policy && policy->kind == TILECC_INT) return (Eviction)want_int(b, policy, "eviction_policy", 0, EVICT_LAST);
    return (Eviction)arg_choice(b, args, "eviction_policy", "evict_normal evict_first evict_last", EVICT_NORMAL);
}

static void read_hints(Builder *b, const Args *args, Copy *copy) {
    copy->prefer = (Preference)(1 + arg_choice(b, args, "prefer_instruction", "tma cp_async sync", -1));
    copy->disable_tma = arg_flag(b, args, "disable_tma", false);
    copy->eviction = read_eviction(b, args);
    copy->coalesced_width = (int)arg_int(b, args, "coalesced_width", 0, 1, MAX_TILE_ELEMENTS);
    copy->leader_threads = (int)arg_int(b, args, "leader_scope_threads", 0, 1, MAX_THREADS);
    copy->multicast = (Duplication)(1 + arg_choice(b, args, "multicast", "warpx4 warpx2_02_13 warpx2_01_23", -1));
    if (!arg(args, "loop_layout")) return;
    const Formula *formula = want_formula(b, arg(args, "loop_layout"), "loop_layout");
    int dims[MAX_RANK], rank = region_squeeze(&copy->source, dims);
    Expr *extents[MAX_RANK] = {expr_int(&b->ir, 1)};
    for (int i = 0; i < rank; i++) extents[i] = copy->source.extent[dims[i]];
    copy->loop_layout = formula_for_threads(b, formula, (int)max64(rank, 1), extents);
}

static void check_mode(Builder *b, const Copy *copy) {
    Space from = copy->source.buffer->space, to = copy->target.buffer->space;
    bool loads = from == SPACE_GLOBAL && to == SPACE_SHARED, stores = from == SPACE_SHARED && to == SPACE_GLOBAL;
    const char *ends = format_string(&b->context, "from %s to %s memory", space_name(from), space_name(to));
    if (copy->mode == COPY_ASYNC && !loads) builder_refuse(b, "it copies from global to shared memory, not %s", ends);
    if (copy->mode == COPY_TMA && !loads && !stores)
        builder_refuse(b, "it copies between global and shared memory, not %s", ends);
    if (copy->mode == COPY_TMA && loads && !copy->barrier)
        builder_refuse(b, "a load needs barrier=, to say when it has landed");
    if (copy->mode == COPY_CLUSTER && !copy->peer == !copy->cluster_mask)
        builder_refuse(b, "it needs either dst_block= or cluster_mask=");
    if (copy->cluster_mask && !loads) builder_refuse(b, "a multicast goes from global to shared memory, not %s", ends);
    if (copy->multicast && (from != SPACE_SHARED || to != SPACE_TMEM))
        builder_refuse(b, "multicast= is for copies from shared to tensor memory, not %s", ends);
}

Value *build_copy(Builder *b, const Args *args) {
    Value *source = arg(args, "src"), *target = arg(args, "dst");
    CopyMode mode = (CopyMode)args->row->variant;
    if (mode == COPY_PLAIN && value_place(source) && value_place(target)) {
        store_within(b, target->slice, target->place, element_within(b, source->slice, source->place));
        return NULL;
    }
    int blocks = kernel_cluster_size(scope_kernel(b)->kernel);
    Expr *barrier = arg(args, "barrier") ? want_barrier(b, arg(args, "barrier"), "the barrier") : NULL;
    Expr *peer = arg(args, "dst_block") ? arg_index(b, args, "dst_block", 0) : NULL;
    if (peer && (peer->min >= blocks || peer->max < 0))
        builder_refuse(b, "dst_block is %s, but the cluster has %d block%s", describe_extents(b, 1, &peer), blocks,
                       blocks == 1 ? "" : "s");
    Block after = {0};
    Stmt *stmt = peer ? copy_to_peer(b, source, target) : copy_add(b, source, target, COMBINE_NONE, &after);
    Copy *copy = &stmt->copy;
    copy->mode = mode;
    copy->barrier = copy->target.buffer->space == SPACE_GLOBAL ? NULL : barrier;
    copy->peer = peer;
    copy->cluster_mask = (int)arg_int(b, args, "cluster_mask", 0, 0, (1 << blocks) - 1);
    read_hints(b, args, copy);
    check_mode(b, copy);
    copy_finish(b, stmt);
    block_append(&b->ir, scope_block(b), after);
    return NULL;
}

// ---- Copies with a pattern of their own ----

static Region want_matrix(Builder *b, const Value *value, const char *what, Space space) {
    Region region = want_tile(b, value, what);
    int rank = region.buffer->rank;
    bool fits = rank >= 2 && region.buffer->space == space;
    for (int d = 0; d < rank - 2; d++) fits &= expr_is(region.extent[d], 1);
    if (!fits)
        builder_refuse(b, "%s must be a matrix in %s memory, but is %s", what, space_name(space),
                       describe_value(b, value));
    return region;
}

Value *build_im2col(Builder *b, const Args *args) {
    Buffer *image = want_buffer(b, arg(args, "img"), "img");
    if (image->space != SPACE_GLOBAL || image->rank != 4)
        builder_refuse(b, "img must be a tensor of N x H x W x C, but is %s", describe_buffer(b, image));
    Region source = region_whole(&b->ir, image), target = want_matrix(b, arg(args, "col"), "col", SPACE_SHARED);
    Expr *const *extents = target.extent + target.buffer->rank - 2;
    Im2col pattern = {
        .kernel = (int)arg_int(b, args, "kernel", 1, 1, INT16_MAX),
        .stride = (int)arg_int(b, args, "stride", 1, 1, INT16_MAX),
        .dilation = (int)arg_int(b, args, "dilation", 1, 1, INT16_MAX),
        .pad = (int)arg_int(b, args, "pad", 0, 0, INT16_MAX),
    };
    pattern.pixel = ix_mul(&b->ir, arg_index(b, args, "nhw_step", 0), extents[0]);
    pattern.column = ix_mul(&b->ir, arg_index(b, args, "c_step", 0), extents[1]);
    Copy *copy = &add_regions(b, &source, &target)->copy;
    copy->im2col = pattern;
    copy->eviction = read_eviction(b, args);
    return NULL;
}

// The variant is true for a gather, and false for a scatter.
Value *build_four_rows(Builder *b, const Args *args) {
    bool gathers = args->row->variant;
    const char *far = gathers ? "src" : "dst", *near = gathers ? "dst" : "src";
    Region global = want_matrix(b, arg(args, far), far, SPACE_GLOBAL),
           shared = want_matrix(b, arg(args, near), near, SPACE_SHARED);
    const Value *rows = arg(args, "rows");
    Expr *const *extents = shared.extent + shared.buffer->rank - 2;
    if (global.buffer->rank != 2 || !region_is_whole(&global))
        builder_refuse(b, "%s must be a whole tensor of 2 dimensions", far);
    if (!expr_is(extents[0], 4) || tilecc_length(rows) != 4) builder_refuse(b, "it moves exactly 4 rows");
    if (global.buffer->type != shared.buffer->type) builder_refuse(b, "src and dst must have the same dtype");
    Copy copy = {.mode = COPY_TMA, .eviction = read_eviction(b, args)};
    for (int i = 0; i < 4; i++) copy.rows[i] = capture_expr(b, want_index(b, rows->items[i], "each row"), "row");
    if (gathers) copy.barrier = want_barrier(b, arg(args, "barrier"), "the barrier");
    global.origin[1] = arg_index(b, args, "col", 0);
    memcpy(global.extent, extents, 2 * sizeof(Expr *));
    copy.source = gathers ? global : shared;
    copy.target = gathers ? shared : global;
    scope_add(b, STMT_COPY)->copy = copy;
    return NULL;
}

Value *build_four_rows_bytes(Builder *b, const Args *args) {
    DType type = arg_dtype(b, args, "dtype", TYPE_F32);
    int bits = dtype_bits(type == TYPE_E2M1_UNPACKED ? TYPE_E2M1 : type);
    return value_int(b, ceil_div(4 * arg_int(b, args, "K_box", 1, 1, MAX_TILE_ELEMENTS) * bits, 8));
}

static bool is_too_long_to_hold(const Region *region) {
    double elements = 1;
    for (int d = 0; d < region->buffer->rank; d++) elements *= (double)region->extent[d]->max;
    return region->buffer->space == SPACE_GLOBAL && elements > MOST_HELD;
}

static void require_transposed(Builder *b, const Region *source, const Region *target) {
    int rank = source->buffer->rank, shift = target->buffer->rank - rank;
    if (rank < 2 || target->buffer->rank < 2) builder_refuse(b, "it needs at least 2 dimensions on each side");
    Region turned = region_transposed(source);
    Expr *one = expr_int(&b->ir, 1);
    for (int d = (int)min64(-shift, 0); d < rank; d++)
        if ((d < 0 ? one : turned.extent[d]) != (d + shift < 0 ? one : target->extent[d + shift]))
            refuse_mismatch(b, source, target);
}

// It reads everything before it writes. If that is too much, it is left to planning, which knows whether two tensors
// overlap.
Value *build_transpose(Builder *b, const Args *args) {
    Region source = want_tile(b, arg(args, "src"), "the source"), target = want_tile(b, arg(args, "dst"), "the target");
    require_transposed(b, &source, &target);
    bool may_overlap = regions_may_overlap(b, &source, &target);
    if (may_overlap && is_too_long_to_hold(&source)) {
        if (buffer_root(source.buffer) == buffer_root(target.buffer))
            builder_refuse(b, "its sides may overlap, and have over %d elements; go through another tensor", MOST_HELD);
        scope_add(b, STMT_COPY)->copy = (Copy){.source = source, .target = target, .transposes = true};
        return NULL;
    }
    if (may_overlap)
        source = region_saved(b, &source, source.buffer->space == SPACE_LOCAL ? SPACE_LOCAL : SPACE_FRAGMENT);
    int rank = source.buffer->rank, shift = target.buffer->rank - rank;
    Expr *place;
    Stmt *loop = parallel_over(b, &target, &place);
    for (int d = 0; d < rank; d++) {
        int other = (d < rank - 2 ? d : 2 * rank - 3 - d) + shift;
        if (other >= 0)
            source.origin[d] =
                ix_add(&b->ir, source.origin[d], ix_sub(&b->ir, place->args[other], target.origin[other]));
    }
    Expr *value = load_element(b, expr_address(&b->ir, source.buffer, source.origin));
    block_store(&b->ir, &loop->body, b->at, place, expr_cast(&b->ir, target.buffer->type, value));
    return NULL;
}

// For the sizes that cp.async lacks, and for slices, whose edges it might cross.
static void copy_at_once(Builder *b, const Slice *slice, Expr *target, Expr *source, int64_t count, Expr *wanted) {
    Ir *ir = &b->ir;
    Stmt *loop = block_for(ir, scope_block(b), b->at, "i", expr_int(ir, count), LOOP_VECTORIZED);
    Expr *value = load_element(b, place_within(b, slice, place_offset(b, source, loop->var->expr)));
    value = expr_select(ir, wanted, value, expr_const(ir, value->type, 0));
    block_store(ir, &loop->body, b->at, place_offset(b, target, loop->var->expr), value);
}

// Until 0.1.9 the size was in bytes, which is what one must be that is too many elements.
static int64_t read_async_count(Builder *b, const Args *args, int bits) {
    if (!arg(args, "num_elems") == !arg(args, "bytes")) builder_refuse(b, "it needs either num_elems or bytes");
    int64_t size = arg_int(b, args, arg(args, "bytes") ? "bytes" : "num_elems", 1, 1, max64(128 / bits, 16));
    if (!arg(args, "bytes") && size * bits <= 128) return size;
    if (size > 16 || size * 8 % bits || !is_power_of_two(size))
        builder_refuse(b, "it copies up to 16 bytes, in whole elements, but the size is %d", (int)size);
    return size * 8 / bits;
}

Value *build_async_vector(Builder *b, const Args *args) {
    Expr *target = want_place(b, arg(args, "dst"), "the target"),
         *source = want_place(b, arg(args, "src"), "the source");
    if (target->buffer->space != SPACE_SHARED || source->buffer->space != SPACE_GLOBAL)
        builder_refuse(b, "it copies from global to shared memory");
    if (target->buffer->type != source->buffer->type) builder_refuse(b, "it cannot convert between dtypes");
    int bits = dtype_bits(source->buffer->type);
    int64_t count = read_async_count(b, args, bits);
    want_room(b, arg(args, "dst"), "the target", count);
    Expr *wanted =
        arg(args, "predicate") ? want_condition(b, arg(args, "predicate"), "predicate") : expr_bool(&b->ir, true);
    const Slice *slice = slice_of(arg(args, "src"));
    bool stays_inside = expr_is(slice_holds(b, slice, source), true) &&
                        expr_is(slice_holds(b, slice, place_offset(b, source, expr_int(&b->ir, count - 1))), true);
    if (count * bits >= 32 && is_power_of_two(count) && stays_inside)
        scope_call(b, CALL_ASYNC_COPY, 4, (Expr *[]){target, source, expr_int(&b->ir, count * bits / 8), wanted});
    else
        copy_at_once(b, slice, target, source, count, wanted);
    return NULL;
}
