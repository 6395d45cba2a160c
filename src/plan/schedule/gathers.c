// Hands a cp.async load to the producer's threads.
//
// Its indices are read into registers first: before the loop if no iteration changes them, and else before the
// producer waits for a free stage, so that their latency is not added to the tile's.
#include "analysis/dependence.h"
#include "layout/transport.h"
#include "plan/layout/layouts.h"
#include "plan/schedule/pipeline.h"

enum { MOST_INDEX_REGISTERS = 16 };

typedef struct {
    Planner *planner;
    const Stmt *gather; // the parallel loop
    Stmt *loop;
    Block *before_loop, *out;
    Rewriter rewriter;
    int registers;
} Mover;

// The bounds of a tensor with operands mean nothing where no iteration comes to the read.
static bool stays_in(Ir *ir, Stmt *loop, Stmt *fill) {
    Uses uses = stmt_uses(ir, fill);
    vec_each (use, uses)
        if (tensor_has_operands(use->buffer)) return true;
    Footprint own = footprint_of(ir, (Block){&fill, 1, 1}), body = footprint_of(ir, (Block){&loop, 1, 1});
    vec_each (touch, own.touches)
        if (touch->root->space == SPACE_LOCAL) return true;
    vec_each (variable, own.mentions) {
        bool is_from_outside = false;
        vec_each (outer, body.mentions) is_from_outside |= *outer == *variable;
        if (!is_from_outside) return true;
    }
    return stmt_effects(loop) & EFFECT_ACQUIRES;
}

// A fragment over the dimensions that the index depends on, laid out so that each thread holds the ones it needs.
static void read_ahead(Mover *mover, Expr *index) {
    Planner *planner = mover->planner;
    Ir *ir = planner->ir;
    const Parallel *whole = &mover->gather->parallel;
    Stmt fill = {.kind = STMT_PARALLEL, .at = mover->gather->at};
    Parallel *part = &fill.parallel;
    Links links = {0};
    int64_t shape[MAX_RANK];
    Expr *indices[MAX_RANK];
    for (int dim = 0; dim < whole->rank; dim++) {
        if (!expr_mentions(ir, index, whole->vars[dim])) continue;
        links.items[links.count++] = (Link){{dim, 1}, {part->rank, 1}, layout_padded(whole->layout, dim)};
        shape[part->rank] = whole->layout->shape[dim];
        indices[part->rank] = whole->vars[dim]->expr;
        part->vars[part->rank] = whole->vars[dim];
        part->extents[part->rank++] = whole->extents[dim];
    }
    if (!part->rank || part->rank == whole->rank) return;
    part->layout = layout_transport(planner->context, whole->layout, &links, part->rank, shape, NULL);
    Buffer *held = buffer_new(ir, format_string(planner->context, "%s_ahead", index->buffer->name), fill.at,
                              SPACE_FRAGMENT, index->type, part->rank, shape);
    if (!part->layout) return;
    set_layout(planner, held, part->layout, "the indices of a gather");
    if ((mover->registers += fragment_registers(held)) > MOST_INDEX_REGISTERS) return;
    block_store(ir, &fill.body, fill.at, expr_address(ir, held, indices), index);
    add_stmt(planner, stays_in(ir, mover->loop, &fill) ? mover->out : mover->before_loop,
             rewrite_stmt(&(Rewriter){.ir = ir}, &fill));
    map_put(planner->context, &mover->rewriter.done, index, expr_load(ir, held, indices));
}

static void find_indices(Mover *mover, Expr *expr, const Expr *moved, Exprs *found) {
    if (!(expr->uses & USES_MEMORY) || map_get(&mover->rewriter.done, expr)) return;
    if (expr->op != EXPR_LOAD || expr == moved || expr->buffer->space != SPACE_GLOBAL) {
        for (int i = 0; i < expr->count; i++) find_indices(mover, expr->args[i], moved, found);
        return;
    }
    vec_each (earlier, *found)
        if (is_same_element(*earlier, expr)) {
            map_put(mover->planner->context, &mover->rewriter.done, expr, map_get(&mover->rewriter.done, *earlier));
            return;
        }
    vec_push(mover->planner->context, found, expr);
    read_ahead(mover, expr);
}

void move_gather(Planner *planner, Stmt *copy, ThreadGroup loaders, Stmt *loop, Block *before_loop, Block *out) {
    Stmt *gather = copy->body.items[0];
    int64_t shape[MAX_RANK];
    gather->group = loaders;
    gather->parallel.coalesced_width = 0;
    loop_shape(planner, gather, shape);
    gather->parallel.layout = spread_loop(planner, gather, shape, false);
    Mover mover = {planner, gather, loop, before_loop, out, .rewriter = {.ir = planner->ir}};
    Stmt *store = gather->body.items[0];
    find_indices(&mover, store->value, moved_element(gather), &(Exprs){0});
    store->value = rewrite_expr(&mover.rewriter, store->value);
}
