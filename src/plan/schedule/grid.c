// Maps the blocks that are launched to the blocks that the user wrote: in panels, in pairs, or several to each.
#include "plan/schedule/scheduler.h"

static Expr *size_in_pairs(Ir *ir, const GridPlan *grid, Expr *size, int axis) {
    size = ix_binary(ir, EXPR_MAX, expr_cast(ir, TYPE_I32, size), expr_int(ir, 0));
    return axis == grid->paired_axis ? ix_div(ir, ix_plus(ir, size, grid->has_ghosts), 2) : size;
}

Expr *count_tiles(Planner *planner, const GridPlan *grid) {
    Expr *tiles = expr_int(planner->ir, 1);
    for (int axis = 0; axis < 3; axis++)
        tiles = ix_mul(planner->ir, tiles, size_in_pairs(planner->ir, grid, planner->kernel->grid[axis], axis));
    return tiles;
}

// A sliver of a last panel would read the other operand all over again, for a few tiles.
static void balance_panels(Planner *planner, GridPlan *grid) {
    Expr *rows = size_in_pairs(planner->ir, grid, planner->kernel->grid[1], 1);
    int unit = grid->paired_axis == 1 ? 2 : 1;
    if (!grid->panel || planner->kernel->panel || !expr_is_const(rows) || !rows->max) return;
    grid->panel = unit * (int)ceil_div(rows->max, ceil_div(rows->max, grid->panel / unit));
}

void renumber_blocks(Planner *planner, GridPlan *grid) {
    Ir *ir = planner->ir;
    Kernel *kernel = planner->kernel;
    KernelPlan *plan = planner->plan;
    if (grid->paired_axis < 0 && grid->order == TILES_ONE_EACH && !grid->panel) return;
    if (grid->paired_axis >= 0) kernel->cluster[0] = 2;
    balance_panels(planner, grid);
    grid->tiles = count_tiles(planner, grid);
    Expr *launched = grid->split ? most_split_blocks(planner, grid) : grid->tiles;
    for (int axis = 0; axis < 3; axis++) {
        grid->user[axis] = kernel->block[axis];
        grid->grid[axis] = expr_cast(ir, TYPE_I32, kernel->grid[axis]);
        kernel->grid[axis] = axis ? expr_int(ir, 1) : ix_times(ir, launched, kernel->cluster[0]);
        kernel->block[axis] = var_in_range(ir, "launched", VAR_BLOCK, TYPE_I32, 0,
                                           max64(min64(kernel->grid[axis]->max, INT32_MAX) - 1, 0), 1);
    }
    plan->persistent = grid->order != TILES_ONE_EACH;
    plan->fills_card = grid->order == TILES_BY_TICKET || grid->order == TILES_SPLIT;
    if (plan->persistent)
        plan->derivation.offered =
            var_in_range(ir, "resident", VAR_ARGUMENT, TYPE_I32, kernel->cluster[0], 1 << 20, kernel->cluster[0]);
}

static bool writes_global(Ir *ir, Stmt *stmt) {
    Uses uses = (is_tile_operation(stmt) ? stmt_uses : own_uses)(ir, stmt);
    vec_each (use, uses)
        if (use->writes && use->buffer->space == SPACE_GLOBAL) return true;
    return false;
}

// Whether a tile operation leaves something on chip that is read later, perhaps as an index, so that a ghost needs it.
static bool leaves_values(Ir *ir, const Liveness *liveness, Stmt *stmt) {
    Uses uses = stmt_uses(ir, stmt);
    vec_each (use, uses)
        if (use->writes && is_live_after(liveness, stmt, use->buffer)) return true;
    return false;
}

// Inside a tile operation there is no liveness, and each store is guarded by itself.
static void guard_writes(Planner *planner, const Liveness *liveness, Block block, Expr *condition) {
    vec_each (each, block) {
        Stmt *stmt = *each;
        bool is_tile = is_tile_operation(stmt), writes = writes_global(planner->ir, stmt);
        bool is_opened =
            stmt->kind == STMT_PARALLEL && writes && (!liveness || leaves_values(planner->ir, liveness, stmt));
        if (writes && !is_opened) {
            *each = block_if(planner->ir, &(Block){0}, stmt->at, condition);
            (*each)->group = stmt->group;
            add_stmt(planner, &(*each)->body, stmt);
        } else if (!is_tile || is_opened) {
            guard_writes(planner, is_tile ? NULL : liveness, stmt->body, condition);
            guard_writes(planner, liveness, stmt->otherwise, condition);
        }
    }
}

void silence_ghosts(Planner *planner, GridPlan *grid) {
    Block body = planner->kernel->body;
    grid->is_real = var_new(planner->ir, "is_real", VAR_BOUND, TYPE_BOOL);
    guard_writes(planner, analyze_liveness(planner->ir, body), body, grid->is_real->expr);
}

// A panel is `height` blocks across one axis, which runs fastest, and all of the other; the last may be lower.
static void place_in_plane(Planner *planner, Block *out, Expr *number, Expr *const *sizes, int across, int64_t height,
                           Expr **place) {
    Ir *ir = planner->ir;
    Expr *area = ix_times(ir, expr_cast(ir, TYPE_I64, sizes[!across]), height);
    Division panel = divide(planner, out, number, ix_binary(ir, EXPR_MIN, area, expr_int(ir, INT32_MAX)));
    Division within = divide(planner, out, panel.rest, expr_int(ir, height));
    Expr *start = ix_times(ir, panel.quotient, height);
    if (sizes[across]->divisor % height) {
        Division low = divide(planner, out, panel.rest, ix_mod(ir, sizes[across], height));
        Expr *is_low = ix_below(ir, ix_sub(ir, sizes[across], start), height);
        within = (Division){expr_select(ir, is_low, low.quotient, within.quotient),
                            expr_select(ir, is_low, low.rest, within.rest)};
    }
    place[across] = ix_add(ir, start, within.rest);
    place[!across] = within.quotient;
}

Expr *add_let(Planner *planner, Block *out, Var *var, Expr *value) {
    Stmt *let = block_add(planner->ir, out, STMT_LET, planner->kernel->at);
    let->var = var;
    let->value = expr_cast(planner->ir, var->expr->type, value);
    return var->expr;
}

static void bind_user_blocks(Planner *planner, const GridPlan *grid, Expr *number, Block *out) {
    Ir *ir = planner->ir;
    Expr *sizes[3], *place[3];
    for (int axis = 0; axis < 3; axis++) sizes[axis] = size_in_pairs(ir, grid, grid->grid[axis], axis);
    Division plane = sizes[2]->max > 1 ? divide(planner, out, number, ix_mul(ir, sizes[0], sizes[1]))
                                       : (Division){expr_int(ir, 0), number};
    int across = grid->panel_by_column ? 0 : 1, paired = grid->paired_axis;
    int64_t height = max64(across == paired ? grid->panel / 2 : grid->panel, 1);
    place_in_plane(planner, out, plane.rest, sizes, across, min64(height, max64(sizes[across]->max, 1)), place);
    place[2] = plane.quotient;
    if (paired >= 0)
        place[paired] = ix_add(ir, ix_times(ir, place[paired], 2), kernel_cluster_rank(ir, planner->kernel));
    if (grid->is_real) {
        add_let(planner, out, grid->is_real, ix_binary(ir, EXPR_LT, place[paired], grid->grid[paired]));
        place[paired] = ix_binary(ir, EXPR_MIN, place[paired], ix_plus(ir, grid->grid[paired], -1));
    }
    for (int axis = 0; axis < 3; axis++) add_let(planner, out, grid->user[axis], place[axis]);
}

Var *new_tile_number(Planner *planner, const GridPlan *grid) {
    return var_in_range(planner->ir, "number", VAR_BOUND, TYPE_I32, 0, max64(min64(grid->tiles->max, INT32_MAX) - 1, 0),
                        1);
}

Expr *tiles_in_turn(Planner *planner, Expr *tiles) {
    Ir *ir = planner->ir;
    Expr *blocks = resident_clusters(planner), *waves = derive(planner, "waves", quotient(ir, tiles, blocks));
    Expr *rest = derive(planner, "rest", ix_binary(ir, EXPR_FLOORMOD, tiles, blocks));
    return ix_add(ir, waves, expr_cast(ir, TYPE_I32, ix_binary(ir, EXPR_LT, own_cluster(planner), rest)));
}

static Block *open_loop_in_turn(Planner *planner, const GridPlan *grid, Block *out, Expr **number) {
    Ir *ir = planner->ir;
    Stmt *loop = block_for(ir, out, planner->kernel->at, "tile", tiles_in_turn(planner, grid->tiles), LOOP_SERIAL);
    *number = add_let(planner, &loop->body, new_tile_number(planner, grid),
                      ix_add(ir, own_cluster(planner), ix_mul(ir, loop->var->expr, resident_clusters(planner))));
    return &loop->body;
}

Block in_user_blocks(Planner *planner, GridPlan *grid, Role role, Block body) {
    if (!grid->user[0]) return body;
    Block outer = {0}, *inner = &outer;
    Expr *number = own_cluster(planner);
    bool has_teams = grid->order == TILES_BY_TEAMS;
    if (has_teams && role == ROLE_CONSUMER) inner = open_team_loop(planner, grid, &body, &outer, &number);
    if (grid->order == TILES_IN_TURN || (has_teams && role == ROLE_PRODUCER))
        inner = open_loop_in_turn(planner, grid, &outer, &number);
    if (grid->order == TILES_BY_TICKET) inner = open_ticket_loop(planner, grid, role, &outer, &number);
    if (grid->order == TILES_SPLIT) inner = open_split_loop(planner, grid, &outer, &number);
    if (grid->order == TILES_SPLIT && role == ROLE_PRODUCER) body = watch_flags(planner, grid, body);
    if (inner != &outer && role == ROLE_CONSUMER) planner->plan->tile_loop = vec_last(outer);
    bind_user_blocks(planner, grid, number, inner);
    block_append(planner->ir, inner, body);
    if (grid->order == TILES_BY_TICKET) close_ticket_loop(planner, grid, role, inner);
    return outer;
}

Buffer *new_scratch(Planner *planner, const char *name, DType type, int64_t elements, bool is_counters) {
    KernelPlan *plan = planner->plan;
    Buffer *buffer = buffer_new(planner->ir, name, planner->kernel->at, SPACE_GLOBAL, type, 1, &elements);
    buffer->strides[0] = expr_int(planner->ir, 1);
    int64_t *used = is_counters ? &plan->counter_bytes : &plan->scratch_bytes;
    if (is_counters && !*used) *used = 128; // another kernel of the function may have a grid barrier there
    *buffer_plan(planner->ir, buffer) = (BufferPlan){.alignment = 16,
                                                     .read = true,
                                                     .written = true,
                                                     .is_scratch = true,
                                                     .is_counters = is_counters,
                                                     .offset = *used};
    *used += round_up(elements * dtype_bits(type) / 8, 128);
    ENSURE(planner->context, plan->counter_bytes <= COUNTER_BYTES);
    return buffer;
}
