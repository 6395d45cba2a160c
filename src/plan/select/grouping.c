// Reads vectors and matrices off the addresses of a thread's lanes.
#include "ir/linear.h"
#include "plan/select/vectors.h"

int grouping_lane(Grouping grouping, int first, int index) {
    for (int i = 0; i < grouping.count; i++) first |= (index >> i & 1) << grouping.bits[i];
    return first;
}

bool grouping_starts_at(Grouping grouping, int lane) {
    return !(lane & grouping_lane(grouping, 0, -1));
}

static bool extends(Grouping grouping, int bit, Expr *const *offsets, Expr *const *guards, int lanes) {
    int width = grouping_width(grouping);
    if (grouping_lane(grouping, 0, -1) >> bit & 1) return false;
    for (int lane = 0; lane < lanes; lane++) {
        int other = lane | 1 << bit;
        int64_t distance;
        if (other == lane || !grouping_starts_at(grouping, lane)) continue;
        if (guards[other] != guards[lane] || offsets[lane]->divisor % (INT64_C(2) * width) ||
            offsets[other]->type != offsets[lane]->type ||
            !linear_difference(offsets[other], offsets[lane], &distance) || distance != width)
            return false;
    }
    return true;
}

Grouping group_lanes(Expr *const *offsets, Expr *const *guards, int lanes, int limit) {
    Grouping grouping = {0};
    for (int bit = 0; 1 << bit < lanes && 2 * grouping_width(grouping) <= limit; bit++)
        if (extends(grouping, bit, offsets, guards, lanes)) {
            grouping.bits[grouping.count++] = bit;
            bit = -1;
        }
    return grouping;
}

typedef struct {
    Ir *ir;
    Expr *offset;
    const Var *thread, *lane;
} Addressing;

static Expr *offset_at(const Addressing *addressing, Expr *thread, Expr *lane) {
    Rewriter rewriter = {.ir = addressing->ir};
    rewriter_bind(&rewriter, addressing->thread, thread);
    rewriter_bind(&rewriter, addressing->lane, lane);
    return rewrite_expr(&rewriter, addressing->offset);
}

static Expr *any_below(Ir *ir, int64_t count) {
    return count > 1 ? var_counting(ir, "any", expr_int(ir, count))->expr : expr_int(ir, 0);
}

// Thread 4 * quad + pair of a warp holds part `pair` of row `quad`; transposed, element `quad` of rows 2 * pair + e.
static bool follows(const Addressing *addressing, int lanes, int word, bool transposed) {
    Ir *ir = addressing->ir;
    Expr *warp = ix_times(ir, any_below(ir, (addressing->thread->expr->max + 1) / WARP), WARP);
    Expr *quad = any_below(ir, 8), *pair = any_below(ir, 4), *element = any_below(ir, word);
    Expr *matrix = ix_times(ir, any_below(ir, lanes / word), word), *quads = ix_add(ir, warp, ix_times(ir, quad, 4));
    Expr *own = offset_at(addressing, ix_add(ir, quads, pair), ix_add(ir, matrix, element));
    Expr *row = transposed ? offset_at(addressing, ix_add(ir, warp, pair), ix_add(ir, matrix, element))
                           : offset_at(addressing, quads, matrix);
    Expr *within = transposed ? quad : ix_add(ir, ix_times(ir, pair, word), element);
    return row->divisor % (INT64_C(4) * word) == 0 && ix_sub(ir, own, row) == within;
}

MatrixAccess match_matrix(Ir *ir, Expr *offset, const Var *thread, const Var *lane, int lanes, int bits) {
    Addressing addressing = {ir, offset, thread, lane};
    int word = 32 / bits;
    MatrixAccess access = {0};
    if (!word || lanes < word) return access;
    if (!follows(&addressing, lanes, word, false)) {
        access.transposed = true;
        if (bits != 16 || !follows(&addressing, lanes, word, true)) return access;
    }
    access.matrices = (int)min64(lanes / word, 4);
    int together = access.matrices * word;
    access.first_lane = var_in_range(ir, "first", VAR_BOUND, TYPE_I32, 0, lanes - together, together);
    Expr *t = thread->expr, *warp = ix_times(ir, ix_div(ir, t, WARP), WARP);
    Expr *matrix = ix_add(ir, access.first_lane->expr, ix_times(ir, ix_digit(ir, t, 8, access.matrices), word));
    access.rows =
        access.transposed
            ? offset_at(&addressing, ix_add(ir, warp, ix_digit(ir, t, 2, 4)), ix_add(ir, matrix, ix_mod(ir, t, 2)))
            : offset_at(&addressing, ix_add(ir, warp, ix_times(ir, ix_mod(ir, t, 8), 4)), matrix);
    return access;
}
