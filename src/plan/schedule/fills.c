// Makes every filling of a tile from global memory, in a pipelined loop, a plain move that can be issued early.
//
//     for i, j in T.Parallel(m, n):                      T.copy(X[k * m, 0], X_tile)
//         c[i, j] += X[k * m + i, j] * Scale[k]    ->    scale = Scale[k]
//                                                        for i, j in T.Parallel(m, n): c[i, j] += X_tile[i, j] * scale
//
// What only moves elements into shared memory becomes one loop for each store (moves.c), and a copy if its indices are
// a box. Any other tile that is read gets a shared buffer to wait in. An index that comes from a buffer on chip is
// replaced by what was stored there (forward.c).
//
// Requires that no loop or copy has a layout of ours yet. Ensures nothing that later passes rely on.
#include "plan/schedule/fills.h"

#include "ir/linear.h"
#include "plan/layout/layouts.h"
#include "plan/memory/memory.h"
#include "plan/sweeps.h"

#include <stdlib.h>

enum { PREFETCHED_BYTES = 128, MOST_TILE_DIMENSIONS = 3, LONGEST_TILE_SIDE = 1 << 17 };
enum { LONGEST_COLUMN = 2048 }; // in bytes, of elements that are no neighbours, and take a cp.async each

typedef struct {
    Planner *planner;
    Definitions known;
    int64_t room;   // in shared memory, for more tiles
    Stmt *pipeline; // the innermost loop, if it has several stages, or one that a producer could fill
} Filler;

int stages_of(const Planner *planner, const Stmt *loop) {
    if (!is_pipelined(loop)) return 0;
    return (int)max64(loop->loop.stages - planner->restraint.fewer_stages, 1);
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
    if (moved_element(loop) == store->value && slice_has_operands(&filler->known.slice, loop) &&
        swept_region(planner->ir, &loop->parallel, store->value, &source) &&
        swept_region(planner->ir, &loop->parallel, store->store.target, &target))
        add_plain_copy(planner, out, loop, source, target);
    else
        add_stmt(planner, out, loop);
}

// ---- Tiles that are read in the midst of other work ----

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
    int width = 1, stages = stages_of(planner, filler->pipeline);
    bool is_column = move->parallel.rank == 1 && dtype_bits(element->type) >= 32 && bytes <= LONGEST_COLUMN &&
                     buffer_plan(planner->ir, element->buffer)->alignment >= 4;
    if (planner->restraint.no_staged_reads || planner->options->disable_async_copy || bytes * stages > filler->room ||
        filler->pipeline->value->max < 2 || element->buffer->safe_value ||
        (bytes <= (int64_t)PREFETCHED_BYTES * planner->kernel->threads && !stmt_contains(filler->pipeline, is_gemm)) ||
        (!is_column && contiguous_dimension(planner, &(Use){element->buffer, element, .loop = move}, &width) !=
                           move->parallel.rank - 1) ||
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
    if (!slice_has_value(&filler->known.slice, element) || decides(ir, loop, element)) return NULL;
    Expr *moved = element_in_tile(ir, &tile, element), *indices[MAX_RANK];
    const Parallel *move = &tile.move.parallel;
    if (!moved) return NULL;
    if (!move->rank) return block_let(ir, out, loop->at, element->buffer->name, element);
    if (!decides(ir, filler->pipeline, element)) return NULL;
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
        if (use->buffer->space != SPACE_GLOBAL || use->element->op != EXPR_LOAD || tensor_has_operands(use->buffer) ||
            map_get(&rewriter.done, use->element) || is_within_index(ir, uses, use))
            continue;
        Expr *staged = NULL;
        for (const Use *earlier = uses.items; earlier < use && !staged; earlier++)
            if (is_same_element(earlier->element, use->element)) staged = map_get(&rewriter.done, earlier->element);
        if (!staged) staged = stage_read(filler, loop, use->element, out);
        if (staged) map_put(ir->context, &rewriter.done, use->element, staged);
    }
    if (rewriter.done.count) rewrite_in_place(&rewriter, loop->body);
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

// cp.async moves neighbours to neighbours, and masks whole vectors.
static bool is_asynchronous(Planner *planner, Stmt *move) {
    Expr *element = moved_element(move), *value = only_store(move)->value;
    int width, last = move->parallel.rank - 1;
    return contiguous_dimension(planner, &(Use){element->buffer, element, .loop = move}, &width) == last &&
           (value == element || !expr_mentions(planner->ir, value->args[0], move->parallel.vars[last]));
}

static void fill_in(Filler *filler, Block *block);

static void enter(Filler *filler, Stmt *stmt) {
    Stmt *outer = filler->pipeline;
    if (stmt->kind != STMT_IF) {
        forget_writes(&filler->known, stmt);
        filler->pipeline = stages_of(filler->planner, stmt) > !filler->planner->target->has_tma ? stmt : NULL;
    }
    fill_in(filler, &stmt->body);
    forget_writes(&filler->known, stmt);
    fill_in(filler, &stmt->otherwise);
    filler->pipeline = outer;
}

// With one stage, only what TMA can load gains from being a load.
static bool add_copies(Filler *filler, Block moves, Block *out) {
    Block copies = {0};
    vec_each (move, moves) {
        add_move(filler, *move, &copies);
        if (vec_last(copies)->kind != STMT_COPY) return false;
    }
    block_append(filler->planner->ir, out, copies);
    return true;
}

// Whether the statement has been replaced by others in `out`.
static bool rewrite_fill(Filler *filler, Stmt *stmt, Block *out) {
    Block moves = {0};
    bool is_plain = is_plain_load(stmt) && !is_personal(filler->planner, stmt);
    bool only_moves = !is_plain && list_moves(&filler->known, stmt, &moves);
    if (stages_of(filler->planner, filler->pipeline) == 1) return only_moves && add_copies(filler, moves, out);
    for (int i = 0; only_moves && i < moves.count; i++) {
        if (!is_asynchronous(filler->planner, moves.items[i])) stage_reads(filler, moves.items[i], out);
        add_move(filler, moves.items[i], out);
    }
    if (only_moves) return true;
    if (stmt->kind == STMT_PARALLEL && !moved_element(stmt)) stage_reads(filler, stmt, out);
    if (is_plain_load(stmt)) stage_copy(filler, stmt, out);
    return false;
}

static void fill_in(Filler *filler, Block *block) {
    Block out = {0};
    vec_each (each, *block) {
        Stmt *stmt = *each, *definition = definition_by(&filler->known, stmt, filler->pipeline);
        if (!filler->pipeline || !is_whole_block(filler->planner, stmt->group) || !rewrite_fill(filler, stmt, &out)) {
            if (!is_tile_operation(stmt)) enter(filler, stmt);
            add_stmt(filler->planner, &out, stmt);
        }
        pass_statement(&filler->known, stmt, definition);
    }
    *block = out;
}

void plan_fills(Planner *planner) {
    if (planner->kernel->mesh.count || !block_contains(planner->kernel->body, is_pipelined)) return;
    Filler filler = {planner,
                     {planner, .slice = slice_kernel(planner, NULL)},
                     .room = min64(planner->target->shared_limit / 2,
                                   planner->target->shared_limit - estimate_shared_bytes(planner))};
    if (forward_scalars(&filler.known, planner->kernel->body, false)) {
        mark_thread_groups(planner);
        filler.known.slice = slice_kernel(planner, NULL);
    }
    filler.known.loops = (Map){0};
    fill_in(&filler, &planner->kernel->body);
}
