// Chooses each product's order of operands, and which tiles never leave the registers.
//
// C = A B is also C' = B' A', and nothing is moved to transpose C: only its layout differs. The MMAs are not symmetric.
// Their left operand has 16 or 64 rows and may come from registers; their right one has as few as 8 columns, and for
// wgmma is in shared memory. So a product of few rows, or whose B is computed, does better the other way round:
//
//     for n, k in T.Parallel(64, 128):                    d is a fragment in the layout of wgmma's A
//         d[n, k] = dequantise(w[n, k])           =>      c is 16 x 64, held as the transpose of a 64 x 16 accumulator
//     T.gemm(a, d, c, transpose_B=True)                   wgmma m64n16k16 of d and a
//
// A layout spreads to every fragment that shares a loop with it. So the products whose accumulators are linked in that
// way are swapped all together or not at all, and not if something else has a claim on those layouts.
#include "plan/memory/memory.h"
#include "plan/schedule/schedule.h"
#include "plan/select/gemm.h"
#include "target/costs.h"

enum { SPARE_REGISTERS = 48 }; // beside a product's accumulators and its left operand

// Fragments that share loops, as a forest.
typedef struct Family {
    struct Family *parent;
    Vec(Stmt *) sums; // the products that accumulate in one of them
    int claims;       // on their layouts: annotations, tensor memory, and each use as an operand
} Family;

typedef struct {
    Planner *planner;
    Map uses;     // by root buffer
    Map families; // by root buffer, and by parallel loop
    Map blocks;   // statement -> the block that holds it, or holds its copy
} Chooser;

static Family *family_of(Chooser *chooser, const void *member) {
    Family *family = map_get(&chooser->families, member);
    if (!family)
        map_put(chooser->planner->context, &chooser->families, member, family = NEW(chooser->planner->context, Family));
    while (family->parent) family = family->parent;
    return family;
}

static bool is_open_product(const Stmt *stmt) {
    return stmt->kind == STMT_GEMM && !stmt->gemm.plan && stmt->gemm.mode == GEMM_PLAIN;
}

static void find_families(Chooser *chooser, Uses uses) {
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT || !use->loop) continue;
        Family *own = family_of(chooser, buffer_root(use->buffer)), *loops = family_of(chooser, use->loop);
        if (own != loops) loops->parent = own;
    }
    vec_each (use, uses) {
        if (use->buffer->space != SPACE_FRAGMENT) continue;
        Family *family = family_of(chooser, buffer_root(use->buffer));
        if (is_open_product(use->stmt) && use->writes)
            vec_push(chooser->planner->context, &family->sums, use->stmt);
        else
            family->claims += use->region && use->stmt->kind != STMT_REDUCE && use->stmt->kind != STMT_SCAN;
        family->claims += buffer_governor(use->buffer)->layout || (use->loop && use->loop->parallel.layout);
    }
}

static void note_blocks(Chooser *chooser, Block *block, Block *holder) {
    vec_each (each, *block) {
        Stmt *stmt = *each;
        map_put(chooser->planner->context, &chooser->blocks, stmt, holder);
        note_blocks(chooser, &stmt->body, stmt->kind == STMT_COPY ? holder : &stmt->body);
        note_blocks(chooser, &stmt->otherwise, &stmt->otherwise);
    }
}

// ---- Tiles that are computed only to be multiplied ----

// A plain copy is left to TMA or cp.async, which cost the threads nothing.
static bool computes(const Use *write) {
    const Expr *value = write->stmt->value;
    return value->op == EXPR_LOAD ? value->buffer->space == SPACE_FRAGMENT
                                  : !(write->loop && moved_element(write->loop));
}

// The one loop that fills a shared tile, in the product's own block, if nothing but the product reads the tile.
static Stmt *loop_that_feeds(Chooser *chooser, const Stmt *product, const Region *operand) {
    Buffer *tile = operand->buffer;
    if (tile->space != SPACE_SHARED || tile->base || tile->layout || tile->rank != 2 || !region_is_whole(operand) ||
        chooser->planner->by_hand)
        return NULL;
    const Uses *uses = map_get(&chooser->uses, tile);
    const Use *write = uses->items;
    if (uses->count != 2 || write->buffer != tile || !write->loop || write->stmt->kind != STMT_STORE ||
        !computes(write) || write->loop->parallel.layout || !overwrites(chooser->planner->ir, write->loop, tile))
        return NULL;
    bool is_beside = map_get(&chooser->blocks, write->loop) == map_get(&chooser->blocks, product);
    return is_beside && group_equals(write->loop->group, product->group) ? write->loop : NULL;
}

// Whether the rows can be shared out so that no two warps compute the same, and their registers have room.
static bool fits_registers(const Product *product) {
    const Stmt *stmt = product->stmt;
    int threads = stmt->group.count;
    if (!group_is_aligned(stmt->group, WARP) || product->m % (INT64_C(1) * MMA_M * threads / WARP) ||
        stmt->gemm.policy == POLICY_FULL_COLUMN || stmt->gemm.c.buffer->layout)
        return false;
    int64_t bits = product->m * (product->k * dtype_bits(stmt->gemm.a.buffer->type) + product->n * 32);
    return bits / 32 / threads + SPARE_REGISTERS <= register_limit(product->planner->kernel->threads);
}

// In an operand's layout a thread has only two neighbours, so such a loop would lose its vectors.
static bool reads_a_tensors_tile(Ir *ir, Stmt *loop) {
    Uses uses = stmt_uses(ir, loop);
    vec_each (use, uses) {
        bool varies = use->buffer->space == SPACE_GLOBAL;
        for (int dim = 0; varies && dim < loop->parallel.rank; dim++)
            varies = expr_mentions(ir, use->element, loop->parallel.vars[dim]);
        if (varies) return true;
    }
    return false;
}

// Whether the fragments that the loop reads can lie as the product's A does. An accumulator can, if its rows are A's.
static bool can_follow(Chooser *chooser, Stmt *loop, const Product *product) {
    const Family *family = family_of(chooser, loop);
    if (reads_a_tensors_tile(chooser->planner->ir, loop)) return false;
    if (family->claims || !family->sums.count) return !family->claims;
    vec_each (each, family->sums) {
        const Gemm *earlier = &(*each)->gemm;
        if (earlier->transpose_c || earlier->policy == POLICY_FULL_COLUMN || earlier->c.buffer->rank != 2 ||
            earlier->c.buffer->shape[0]->max != product->m)
            return false;
    }
    const Use *write = ((Uses *)map_get(&chooser->uses, product->a.region->buffer))->items;
    Uses uses = stmt_uses(chooser->planner->ir, loop);
    vec_each (use, uses)
        if (use->buffer->space == SPACE_FRAGMENT && use->buffer->rank > 1 &&
            use->element->args[0] != write->element->args[product->a.outer_dim])
            return false;
    return true;
}

// ---- Costs ----

typedef struct {
    Product product;
    Stmt *feeder; // of A, if that is to move into registers
    int64_t cost; // roughly, in cycles of one SM
} Order;

static void swap_operands(Gemm *gemm) {
    Gemm old = *gemm;
    gemm->a = old.b;
    gemm->b = old.a;
    gemm->transpose_a = !old.transpose_b;
    gemm->transpose_b = !old.transpose_a;
    gemm->transpose_c = true;
    gemm->policy = POLICY_FULL_ROW;
}

static int64_t cycles_to_move(int64_t rows, const Product *product, const Matrix *matrix) {
    int64_t bytes = rows * product->k * dtype_bits(matrix->region->buffer->type) / 8;
    return bytes / (int64_t)target_costs(product->planner->target)->shared_bytes;
}

static bool is_free(Chooser *chooser, const Region *operand) {
    if (operand->buffer->space != SPACE_FRAGMENT) return true;
    const Family *family = family_of(chooser, buffer_root(operand->buffer));
    return !family->sums.count && family->claims == 1;
}

// The tensor cores' time with padding, or shared memory's if that is longer. Nothing overlaps with a product whose
// operand the threads first write to shared memory.
static Order order_of(Chooser *chooser, const Stmt *original, bool swapped) {
    Stmt *stmt = duplicate(chooser->planner->context, original, sizeof *original);
    if (swapped) swap_operands(&stmt->gemm);
    Order order = {.product = product_of(chooser->planner, stmt)};
    const Product *product = &order.product;
    Stmt *left = loop_that_feeds(chooser, original, &stmt->gemm.a),
         *right = loop_that_feeds(chooser, original, &stmt->gemm.b);
    if (left && can_follow(chooser, left, product) && fits_registers(product)) order.feeder = left;

    const Costs *costs = target_costs(chooser->planner->target);
    bool by_wgmma = suits_wgmma(product);
    int64_t m = round_up(product->m, MMA_M), n = round_up(product->n, MMA_N),
            warps = max64(stmt->group.count / WARP, 1);
    int64_t across = by_wgmma ? m / WGMMA_M : min64(m / MMA_M, warps), beside = by_wgmma ? 1 : warps / across;
    int64_t moves = cycles_to_move(n, product, &product->b) * (across + (right != NULL));
    if (!order.feeder && stmt->gemm.a.buffer->space == SPACE_SHARED)
        moves += cycles_to_move(m, product, &product->a) * (beside + (left != NULL));
    int64_t multiplies = m * n * product->k * dtype_bits(stmt->gemm.a.buffer->type) / 16 /
                         (int64_t)(by_wgmma ? costs->mma_terms : costs->mma_sync_terms);
    order.cost = max64(multiplies, moves) + (left && !order.feeder ? moves : 0) + (right ? moves : 0);
    return order;
}

// Swapping must be called for by the MMAs' own asymmetry, as the costs are too rough to choose between equals.
static bool has_reason(const Order *as_written, const Order *swapped) {
    const Product *product = &as_written->product;
    return (swapped->feeder && !as_written->feeder) || (suits_wgmma(&swapped->product) && !suits_wgmma(product)) ||
           (product->m <= MMA_N && product->n >= MMA_M);
}

static bool gains_by_swapping(Chooser *chooser, const Family *family) {
    int64_t gain = 0;
    bool is_called_for = false;
    vec_each (each, family->sums) {
        const Gemm *gemm = &(*each)->gemm;
        if (!is_free(chooser, &gemm->a) || !is_free(chooser, &gemm->b) || gemm->scale_a.buffer || gemm->metadata.buffer)
            return false;
        Order as_written = order_of(chooser, *each, false), swapped = order_of(chooser, *each, true);
        if (suits_wgmma(&as_written.product) && !suits_wgmma(&swapped.product)) return false;
        is_called_for |= has_reason(&as_written, &swapped);
        gain += as_written.cost - swapped.cost;
    }
    return !family->claims && is_called_for && gain >= 0;
}

static void choose_order(Stmt *stmt, void *data) {
    Chooser *chooser = data;
    if (!is_open_product(stmt) || stmt->gemm.c.buffer->space != SPACE_FRAGMENT) return;
    const Family *family = family_of(chooser, buffer_root(stmt->gemm.c.buffer));
    if (family->sums.items[0] != stmt || !gains_by_swapping(chooser, family)) return;
    vec_each (each, family->sums) {
        swap_operands(&(*each)->gemm);
        note(chooser->planner, "gemm", (*each)->at, "its operands are swapped, and `%s` is held transposed",
             (*each)->gemm.c.buffer->name);
    }
}

static void keep_in_registers(Stmt *stmt, void *data) {
    Chooser *chooser = data;
    if (!is_open_product(stmt) || !order_of(chooser, stmt, false).feeder) return;
    stmt->gemm.a.buffer->space = SPACE_FRAGMENT;
    stmt->gemm.policy = POLICY_FULL_ROW;
    note(chooser->planner, "gemm", stmt->at, "`%s` is computed only for this product, so it stays in registers",
         stmt->gemm.a.buffer->name);
}

void choose_operands(Planner *planner) {
    Block *body = &planner->kernel->body;
    if (!block_contains(*body, is_open_product)) return;
    Uses uses = block_uses(planner->ir, *body);
    Chooser chooser = {planner, .uses = uses_by_buffer(planner->ir, uses)};
    find_families(&chooser, uses);
    note_blocks(&chooser, body, body);
    block_visit(*body, choose_order, &chooser);
    block_visit(*body, keep_in_registers, &chooser);
}
