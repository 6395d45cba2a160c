// Makes every filling of a tile from global memory, in a pipelined loop, a plain move that can be issued early.
//
//     for i, j in T.Parallel(m, n):                      T.copy(X[k * m, 0], X_tile)
//         c[i, j] += X[k * m + i, j] * Scale[k]    ->    scale = Scale[k]
//                                                        for i, j in T.Parallel(m, n): c[i, j] += X_tile[i, j] * scale
//
// A loop that only moves elements into shared memory becomes one loop for each store, and a copy if its indices are a
// box. A loop of copies is unrolled. Any other tile that is read gets a shared buffer to wait in. An index that comes
// from a buffer on chip is replaced by what was stored there, so that a producer can work it out.
//
// Requires that no loop or copy has a layout of ours yet. Ensures nothing that later passes rely on.
#include "analysis/coverage.h"
#include "ir/linear.h"
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"
#include "plan/schedule/scheduler.h"
#include "plan/sweeps.h"

#include <stdlib.h>

enum { MOST_UNROLLED = 16, PREFETCHED_BYTES = 128, MOST_TILE_DIMENSIONS = 3, LONGEST_TILE_SIDE = 1 << 17 };

typedef struct {
    Planner *planner;
    Slice slice;
    Map definitions; // an on-chip buffer -> the loop whose one store says what it holds
    int64_t room;    // in shared memory, for more tiles
    Stmt *pipeline;  // the innermost loop, if it has stages
} Filler;

int stages_of(const Planner *planner, const Stmt *loop) {
    if (!is_pipelined(loop)) return 0;
    return (int)max64(loop->loop.stages - planner->restraint.fewer_stages, 1);
}

static bool has_no_bits(const Expr *value) {
    return expr_is_const(value) && !scalar_to_bits(value->type, value->value);
}

Expr *moved_element(const Stmt *loop) {
    const Stmt *store = only_store(loop);
    if (!store || store->store.target->buffer->space != SPACE_SHARED) return NULL;
    Expr *value = store->value;
    if (value->op == EXPR_SELECT && has_no_bits(value->args[2])) value = value->args[1];
    return value->op == EXPR_LOAD && value->buffer->space == SPACE_GLOBAL ? value : NULL;
}

// ---- Indices that come from a buffer on chip ----

static Expr *forward_element(Rewriter *rewriter, Expr *expr, Expr **args) {
    const Filler *filler = rewriter->data;
    const Stmt *loop = expr->op == EXPR_LOAD ? map_get(&filler->definitions, expr->buffer) : NULL;
    if (!loop) return NULL;
    const Stmt *store = only_store(loop);
    Rewriter at = {.ir = rewriter->ir};
    for (int dim = 0; dim < expr->count; dim++)
        if (store->store.target->args[dim]->op == EXPR_VAR)
            rewriter_bind(&at, store->store.target->args[dim]->var, args[dim]);
    return rewrite_expr(&at, store->value);
}

static Rewriter forwarder(Filler *filler) {
    return (Rewriter){.ir = filler->planner->ir, .node = forward_element, .data = filler};
}

static void forget_writes(Filler *filler, Stmt *stmt) {
    Uses uses = stmt_uses(filler->planner->ir, stmt);
    vec_each (use, uses)
        if (use->writes && map_get(&filler->definitions, buffer_root(use->buffer)))
            map_put(filler->planner->context, &filler->definitions, buffer_root(use->buffer), NULL);
}

static Stmt *loop_of_copy(Planner *planner, const Stmt *stmt) {
    Stmt twin = *stmt;
    give_copy_its_loop(planner, &twin);
    return twin.body.items[0];
}

static bool is_plain_load(const Stmt *stmt) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->mode == COPY_PLAIN && copy->source.buffer->space == SPACE_GLOBAL &&
           !copy->combine && !copy->im2col.kernel && !copy->rows[0] && !copy->loop_layout;
}

static bool reads_only_tensors(Ir *ir, Stmt *stmt) {
    Uses uses = stmt_uses(ir, stmt);
    vec_each (use, uses)
        if (use->reads && use->buffer->space != SPACE_GLOBAL) return false;
    return true;
}

// Without a producer there is nothing to gain from reading an index again that was on chip before the loop.
static bool may_hold_indices(const Filler *filler, const Buffer *buffer) {
    const Planner *planner = filler->planner;
    return (buffer->space == SPACE_SHARED || buffer->space == SPACE_FRAGMENT) && !buffer->base && !buffer->partial &&
           !dtype_is_float(buffer->type) && (filler->pipeline || planner->target->has_tma) && !planner->by_hand &&
           kernel_cluster_size(planner->kernel) == 1;
}

// A loop that gives every element of a buffer as a formula in its indices and in tensors that never change; or NULL.
static Stmt *definition_by(Filler *filler, Stmt *stmt) {
    Planner *planner = filler->planner;
    Buffer *buffer = is_plain_load(stmt) ? stmt->copy.target.buffer
                     : only_store(stmt)  ? only_store(stmt)->store.target->buffer
                                         : NULL;
    if (!buffer || !may_hold_indices(filler, buffer)) return NULL;
    Rewriter rewriter = forwarder(filler);
    Stmt *loop = rewrite_stmt(&rewriter, is_plain_load(stmt) ? loop_of_copy(planner, stmt) : stmt);
    int variables = 0;
    for (int dim = 0; dim < buffer->rank; dim++) {
        const Expr *index = only_store(loop)->store.target->args[dim];
        if (index->op != EXPR_VAR && !expr_is(index, 0)) return NULL;
        variables += index->op == EXPR_VAR;
    }
    Coverage coverage = {0};
    bool is_whole = variables == loop->parallel.rank && coverage_add(planner->context, &coverage, loop, buffer) &&
                    coverage_is_whole(&coverage, buffer);
    return is_whole && reads_only_tensors(planner->ir, loop) && slice_has_operands(&filler->slice, loop) ? loop : NULL;
}

// ---- Loops that only move ----

static bool is_same_element(const Expr *a, const Expr *b) {
    for (int dim = 0; a->buffer == b->buffer && dim < a->count; dim++)
        if (a->args[dim] != b->args[dim]) return false;
    return a->buffer == b->buffer;
}

static Expr *masked(Ir *ir, Expr *condition, Expr *a, Expr *b) {
    return has_no_bits(a) ? expr_select(ir, ix_not(ir, condition), b, a) : expr_select(ir, condition, a, b);
}

// Lists the block's stores, with its lets put in and its branches made choices. False if it has anything else.
static bool list_stores(Rewriter *rewriter, Block block, Block *stores) {
    Ir *ir = rewriter->ir;
    vec_each (each, block) {
        const Stmt *stmt = *each;
        Expr *value = stmt->value ? rewrite_expr(rewriter, stmt->value) : NULL;
        Block arms[2] = {{0}, {0}};
        if (stmt->kind == STMT_LET && !stores->count) {
            rewriter_bind(rewriter, stmt->var, value);
        } else if (stmt->kind == STMT_STORE) {
            if (value->op == EXPR_SELECT) value = masked(ir, value->args[0], value->args[1], value->args[2]);
            block_store(ir, stores, stmt->at, rewrite_expr(rewriter, stmt->store.target), value);
        } else if (stmt->kind != STMT_IF || !list_stores(rewriter, stmt->body, &arms[0]) ||
                   !list_stores(rewriter, stmt->otherwise, &arms[1]) || arms[0].count != arms[1].count) {
            return false;
        }
        for (int i = 0; i < arms[0].count; i++) {
            const Stmt *a = arms[0].items[i], *b = arms[1].items[i];
            if (!is_same_element(a->store.target, b->store.target)) return false;
            block_store(ir, stores, a->at, a->store.target, masked(ir, value, a->value, b->value));
        }
    }
    return true;
}

static bool add_dimension(Parallel *loop, Var *var, Expr *extent) {
    if (loop->rank == MAX_RANK || !expr_is_const(extent)) return false;
    loop->vars[loop->rank] = var;
    loop->extents[loop->rank++] = extent;
    return true;
}

// Takes the loops that end the body, after nothing but lets, as further dimensions.
static bool flatten(Filler *filler, Stmt *flat, Block body, Rewriter *rewriter) {
    Stmt *inner = body.count ? vec_last(body) : NULL;
    if (inner && is_plain_load(inner)) inner = loop_of_copy(filler->planner, inner);
    if (!inner || (inner->kind != STMT_FOR && inner->kind != STMT_PARALLEL))
        return list_stores(rewriter, body, &flat->body);
    if (!list_stores(rewriter, (Block){body.items, body.count - 1, 0}, &flat->body) || flat->body.count) return false;
    bool fits = inner->kind == STMT_PARALLEL || add_dimension(&flat->parallel, inner->var, inner->value);
    for (int dim = 0; fits && inner->kind == STMT_PARALLEL && dim < inner->parallel.rank; dim++)
        fits = add_dimension(&flat->parallel, inner->parallel.vars[dim], inner->parallel.extents[dim]);
    return fits && flatten(filler, flat, inner->body, rewriter);
}

static Stmt *add_plain_copy(Planner *planner, Block *out, const Stmt *beside, Region source, Region target) {
    for (int dim = 0; dim < source.buffer->rank; dim++)
        if (source.origin[dim]->uses & USES_MEMORY)
            source.origin[dim] = block_let(planner->ir, out, beside->at, "origin", source.origin[dim]);
    Stmt *stmt = block_add(planner->ir, out, STMT_COPY, beside->at);
    stmt->copy.source = source;
    stmt->copy.target = target;
    return stmt;
}

static void add_move(Filler *filler, Stmt *loop, Block *out) {
    Planner *planner = filler->planner;
    const Stmt *store = only_store(loop);
    Region source, target;
    if (moved_element(loop) == store->value && slice_has_operands(&filler->slice, loop) &&
        swept_region(planner->ir, &loop->parallel, store->value, &source) &&
        swept_region(planner->ir, &loop->parallel, store->store.target, &target))
        add_plain_copy(planner, out, loop, source, target);
    else
        add_stmt(planner, out, loop);
}

static bool writes_each_element_once(const Stmt *loop) {
    Box box;
    const Buffer *buffer = only_store(loop)->store.target->buffer;
    if (!written_box(loop, buffer, &box)) return false;
    double iterations = 1;
    for (int dim = 0; dim < loop->parallel.rank; dim++) iterations *= (double)loop->parallel.extents[dim]->max;
    for (int dim = 0; dim < buffer->rank; dim++) iterations /= (double)box.count[dim];
    return iterations < 1.5;
}

static bool rewrite_as_moves(Filler *filler, Stmt *stmt, Block *out) {
    Planner *planner = filler->planner;
    Stmt flat = {.kind = STMT_PARALLEL, .at = stmt->at, .group = stmt->group};
    Rewriter rewriter = forwarder(filler);
    if ((stmt->kind == STMT_PARALLEL && stmt->parallel.layout) ||
        !flatten(filler, &flat, (Block){&stmt, 1, 1}, &rewriter) || !flat.body.count)
        return false;
    Uses uses = stmt_uses(planner->ir, &flat);
    vec_each (use, uses)
        for (const Use *other = use + 1; other < uses.items + uses.count; other++)
            if ((use->writes || other->writes) && may_share_memory(planner, use->buffer, other->buffer)) return false;
    Block moves = {0};
    vec_each (store, flat.body) {
        Stmt one = flat;
        one.body = (Block){store, 1, 1};
        if (!moved_element(&one) || !writes_each_element_once(&one)) return false;
        add_move(filler, rewrite_stmt(&(Rewriter){.ir = planner->ir}, &one), &moves);
    }
    block_append(planner->ir, out, moves);
    return true;
}

static bool is_short_loop_of_copies(const Stmt *loop) {
    if (loop->kind != STMT_FOR || !expr_is_const(loop->value) || loop->value->max > MOST_UNROLLED) return false;
    int copies = 0;
    vec_each (inner, loop->body) {
        const Stmt *stmt = *inner;
        if (stmt->kind == STMT_LET) continue;
        if (!is_plain_load(stmt) || stmt->copy.target.buffer->space != SPACE_SHARED) return false;
        copies++;
    }
    return copies;
}

// ---- Tiles that are read in the midst of other work ----

static bool is_gemm(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM;
}

// A tile in the making, for one read: a loop that fills it, and where the reading loop finds its element.
typedef struct {
    const Parallel *reader;
    Stmt move;
    Expr *places[MAX_RANK];
} Tile;

static Expr *add_tile_dimension(Ir *ir, Tile *tile, Expr *place) {
    Parallel *move = &tile->move.parallel;
    for (int dim = 0; dim < move->rank; dim++)
        if (tile->places[dim] == place) return move->vars[dim]->expr;
    if (move->rank == MOST_TILE_DIMENSIONS || place->min != 0 || place->max >= LONGEST_TILE_SIDE) return NULL;
    tile->places[move->rank] = place;
    Expr *extent = expr_int(ir, place->max + 1);
    add_dimension(move, var_counting(ir, "i", extent), extent);
    return move->vars[move->rank - 1]->expr;
}

// A term such as j // 2 is a dimension itself. One such as Rows[i] has the dimension of its only variable.
static Expr *term_in_tile(Ir *ir, Tile *tile, Expr *atom) {
    const Var *only = NULL;
    int count = 0;
    for (int dim = 0; dim < tile->reader->rank; dim++)
        if (expr_mentions(ir, atom, tile->reader->vars[dim]) && !count++) only = tile->reader->vars[dim];
    if (!count) return atom;
    Expr *whole = piece_of(atom).whole, *fresh = NULL;
    if (count == 1) fresh = add_tile_dimension(ir, tile, whole == only->expr ? atom : only->expr);
    return !fresh || whole == only->expr ? fresh : expr_substitute(ir, atom, only, fresh);
}

static int larger_factor_first(const void *a, const void *b) {
    int64_t left = ((const Term *)a)->factor, right = ((const Term *)b)->factor;
    return (left < right) - (left > right);
}

// The element that the tile's loop reads, or NULL.
static Expr *element_in_tile(Ir *ir, Tile *tile, const Expr *element) {
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < element->count; dim++) {
        Linear sum;
        linear_of(&sum, element->args[dim]);
        qsort(sum.terms, (size_t)sum.count, sizeof(Term), larger_factor_first);
        indices[dim] = expr_const(ir, sum.type, sum.constant);
        for (int i = 0; i < sum.count; i++) {
            Expr *term = term_in_tile(ir, tile, sum.terms[i].atom);
            if (!term) return NULL;
            indices[dim] = ix_add(ir, indices[dim], ix_times(ir, expr_cast(ir, sum.type, term), sum.terms[i].factor));
        }
    }
    return expr_load(ir, element->buffer, indices);
}

typedef struct {
    Ir *ir;
    Expr *element;
    bool found;
} BinderSearch;

static void find_binder(Stmt *stmt, void *data) {
    BinderSearch *search = data;
    search->found |= stmt->var && expr_mentions(search->ir, search->element, stmt->var);
    if (stmt->kind != STMT_STORE || stmt->store.target->buffer->space != SPACE_LOCAL) return;
    search->found |= stmt_touches(search->ir, &(Stmt){STMT_LET, .value = search->element}, stmt->store.target->buffer);
}

// Whether the statement gives a value to some variable that the element's indices read.
static bool decides(Ir *ir, Stmt *stmt, Expr *element) {
    BinderSearch search = {ir, element, false};
    block_visit((Block){&stmt, 1, 1}, find_binder, &search);
    return search.found;
}

// A tile is worth its barriers where the tensor cores would wait for it, or where it is more than each thread can load
// ahead into registers.
static bool is_worth_staging(Filler *filler, Stmt *move) {
    Planner *planner = filler->planner;
    Expr *element = moved_element(move);
    int64_t bytes = shared_bytes_of(only_store(move)->store.target->buffer);
    int width, stages = stages_of(planner, filler->pipeline);
    if (planner->restraint.no_staged_reads || planner->options->disable_async_copy || bytes * stages > filler->room ||
        filler->pipeline->value->max < 2 || element->buffer->safe_value ||
        (bytes <= (int64_t)PREFETCHED_BYTES * planner->kernel->threads && !stmt_contains(filler->pipeline, is_gemm)) ||
        contiguous_dimension(planner, &(Use){element->buffer, element, .loop = move}, &width) !=
            move->parallel.rank - 1 ||
        width * dtype_bits(element->type) < 32)
        return false;
    filler->room -= bytes * stages;
    return planner->staged_reads = true;
}

// Returns what is to be read in the element's place, or NULL.
static Expr *stage_read(Filler *filler, Stmt *loop, Expr *element, Block *out) {
    Planner *planner = filler->planner;
    Ir *ir = planner->ir;
    Tile tile = {&loop->parallel, {STMT_PARALLEL, loop->at, loop->group, .parallel = {0}}, {0}};
    if (!slice_has_value(&filler->slice, element) || decides(ir, loop, element) ||
        !decides(ir, filler->pipeline, element))
        return NULL;
    Expr *moved = element_in_tile(ir, &tile, element), *indices[MAX_RANK];
    const Parallel *move = &tile.move.parallel;
    if (!moved) return NULL;
    if (!move->rank) return block_let(ir, out, loop->at, element->buffer->name, element);
    int64_t shape[MAX_RANK];
    for (int dim = 0; dim < move->rank; dim++) {
        indices[dim] = move->vars[dim]->expr;
        shape[dim] = move->extents[dim]->max;
    }
    Buffer *buffer = buffer_new(ir, format_string(planner->context, "%s_tile", element->buffer->name), loop->at,
                                SPACE_SHARED, element->type, move->rank, shape);
    buffer_plan(ir, buffer)->alignment = 16;
    block_store(ir, &tile.move.body, loop->at, expr_address(ir, buffer, indices), moved);
    if (!is_worth_staging(filler, &tile.move)) return NULL;
    add_move(filler, duplicate(planner->context, &tile.move, sizeof tile.move), out);
    note(planner, "schedule", loop->at, "what this reads of `%s` is loaded ahead, into shared memory",
         element->buffer->name);
    return expr_load(ir, buffer, tile.places);
}

static void replace_operands(Stmt *stmt, void *rewriter) {
    rewrite_operands(rewriter, stmt);
}

static bool is_within_index(Ir *ir, Uses uses, const Use *use) {
    vec_each (other, uses)
        if (other != use && other->element && other->buffer->space == SPACE_GLOBAL && other->reads &&
            expr_mentions(ir, other->element, &(Var){.expr = use->element}))
            return true;
    return false;
}

// A read that some iterations skip is made in all, so its tensor must have bounds that can be trusted.
static void stage_reads(Filler *filler, Stmt *loop, Block *out) {
    Ir *ir = filler->planner->ir;
    Rewriter rewriter = {.ir = ir};
    for (int dim = 0; dim < loop->parallel.rank; dim++)
        if (!expr_is_const(loop->parallel.extents[dim])) return;
    Uses uses = stmt_uses(ir, loop);
    vec_each (use, uses)
        if (!use->element) return; // a thread's own copy
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_GLOBAL || use->element->op != EXPR_LOAD || buffer_root(use->buffer)->pointer ||
            map_get(&rewriter.done, use->element) || is_within_index(ir, uses, use))
            continue;
        Expr *staged = NULL;
        for (const Use *earlier = uses.items; earlier < use && !staged; earlier++)
            if (is_same_element(earlier->element, use->element)) staged = map_get(&rewriter.done, earlier->element);
        if (!staged) staged = stage_read(filler, loop, use->element, out);
        if (staged) map_put(ir->context, &rewriter.done, use->element, staged);
    }
    if (rewriter.done.count) block_visit(loop->body, replace_operands, &rewriter);
}

// A copy into registers, or one that converts, becomes a load and a copy from shared memory.
static void stage_copy(Filler *filler, Stmt *stmt, Block *out) {
    Planner *planner = filler->planner;
    Copy *copy = &stmt->copy;
    const Buffer *target = copy->target.buffer;
    bool is_direct = target->space == SPACE_SHARED &&
                     dtype_bits(target->type) <= dtype_bits(copy->source.buffer->type) &&
                     (target->type == copy->source.buffer->type || dtype_bits(target->type) == 32);
    if (is_direct || (target->space != SPACE_SHARED && target->space != SPACE_FRAGMENT) ||
        copy->prefer == PREFER_SYNC || dtype_bits(copy->source.buffer->type) < 8)
        return;
    for (int dim = 0; dim < copy->source.buffer->rank; dim++)
        if (!expr_is_const(copy->source.extent[dim])) return;
    Stmt *loop = loop_of_copy(planner, stmt);
    Uses uses = stmt_uses(planner->ir, loop);
    vec_each (use, uses) {
        Expr *staged = use->buffer == copy->source.buffer && use->reads && region_elements(&copy->source) > 1
                           ? stage_read(filler, loop, use->element, out)
                           : NULL;
        if (staged) copy->source = region_whole(planner->ir, staged->buffer);
    }
}

// ---- The walk ----

static bool feeds_a_load(Ir *ir, Block block, const Stmt *let) {
    vec_each (each, block)
        for (int dim = 0; is_plain_load(*each) && dim < (*each)->copy.source.buffer->rank; dim++)
            if (expr_mentions(ir, (*each)->copy.source.origin[dim], let->var)) return true;
    return false;
}

static void fill_in(Filler *filler, Block *block);

static void enter(Filler *filler, Stmt *stmt) {
    Stmt *outer = filler->pipeline;
    if (stmt->kind != STMT_IF) {
        forget_writes(filler, stmt);
        filler->pipeline = stages_of(filler->planner, stmt) > 1 ? stmt : NULL;
    }
    fill_in(filler, &stmt->body);
    forget_writes(filler, stmt);
    fill_in(filler, &stmt->otherwise);
    filler->pipeline = outer;
}

static Block unrolled(Ir *ir, const Stmt *loop) {
    Block all = {0};
    for (int64_t trip = 0; trip < loop->value->max; trip++) {
        Rewriter rewriter = {.ir = ir};
        rewriter_bind(&rewriter, loop->var, expr_int(ir, trip));
        block_append(ir, &all, rewrite_block(&rewriter, loop->body));
    }
    return all;
}

// Whether the statement has been replaced by others in `out`.
static bool rewrite_fill(Filler *filler, Block block, Stmt *stmt, Block *out) {
    Planner *planner = filler->planner;
    if (is_short_loop_of_copies(stmt)) {
        Block copies = unrolled(planner->ir, stmt);
        slice_extend(&filler->slice, copies);
        fill_in(filler, &copies);
        block_append(planner->ir, out, copies);
        return true;
    }
    bool is_loop_of_copies = stmt->kind == STMT_FOR && stmt->body.count && is_plain_load(vec_last(stmt->body));
    if ((stmt->kind == STMT_PARALLEL || is_loop_of_copies) && rewrite_as_moves(filler, stmt, out)) return true;
    Rewriter rewriter = forwarder(filler);
    if (stmt->kind == STMT_LET && stmt->value->uses & USES_MEMORY && feeds_a_load(planner->ir, block, stmt))
        stmt->value = rewrite_expr(&rewriter, stmt->value);
    if (stmt->kind == STMT_PARALLEL && !moved_element(stmt)) stage_reads(filler, stmt, out);
    if (is_plain_load(stmt)) stage_copy(filler, stmt, out);
    return false;
}

static void fill_in(Filler *filler, Block *block) {
    Planner *planner = filler->planner;
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each;
        Stmt *definition = definition_by(filler, stmt);
        bool is_of_all = !stmt->group.divergent && stmt->group.count == planner->kernel->threads;
        if (!filler->pipeline || !is_of_all || !rewrite_fill(filler, *block, stmt, &out)) {
            if (!is_tile_operation(stmt)) enter(filler, stmt);
            add_stmt(planner, &out, stmt);
        }
        forget_writes(filler, stmt);
        if (definition && is_of_all)
            map_put(planner->context, &filler->definitions, only_store(definition)->store.target->buffer, definition);
    }
    *block = out;
}

void plan_fills(Planner *planner) {
    if (planner->kernel->mesh.count || !block_contains(planner->kernel->body, is_pipelined)) return;
    Filler filler = {planner, slice_kernel(planner, NULL),
                     .room = min64(planner->target->shared_limit / 2,
                                   planner->target->shared_limit - estimate_shared_bytes(planner))};
    fill_in(&filler, &planner->kernel->body);
}
