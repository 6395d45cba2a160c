// T.PersistentTileScheduler: an object that walks one worker through its share of a grid of tiles.
#include "language/operations.h"

enum { M_INDEX, N_INDEX, LINEAR_INDEX, ITERATION, STATE_COUNT };

typedef struct TileScheduler {
    Expr *along, *across; // tiles in the direction that is walked first, and in the other
    Expr *panel;          // tiles across that are walked together
    Expr *workers;
    bool column_major;
    Expr *state[STATE_COUNT]; // addresses; NULL unless it is stateful
} TileScheduler;

static const char *const STATE_NAMES[] = {"m_idx", "n_idx", "linear_idx", "current_iter"};

Value *build_scheduler(Builder *b, const Args *args) {
    Ir *ir = &b->ir;
    TileScheduler *scheduler = NEW(&b->context, TileScheduler);
    int64_t cluster = arg_int(b, args, "cluster_size", 1, 1, MAX_CLUSTER_BLOCKS);
    Expr *rows = ix_ceil_div(ir, arg_index(b, args, "num_m_tiles", 1), expr_int(ir, cluster));
    Expr *columns = arg_index(b, args, "num_n_tiles", 1);
    scheduler->column_major = arg_flag(b, args, "column_major", true);
    scheduler->along = scheduler->column_major ? rows : columns;
    scheduler->across = scheduler->column_major ? columns : rows;
    scheduler->panel = arg_index(b, args, "swizzle_size", 1);
    scheduler->workers = arg(args, "num_workers") ? arg_index(b, args, "num_workers", 1)
                                                  : ix_div(ir, scope_kernel(b)->kernel->grid[0], cluster);
    for (int i = 0; i < STATE_COUNT && arg_flag(b, args, "stateful", true); i++)
        scheduler->state[i] = variable_new(b, STATE_NAMES[i], expr_int(ir, 0));
    Value *value = value_new(b, TILECC_OBJECT);
    value->scheduler = scheduler;
    value->scope = b->scope;
    return value;
}

static Expr *state_of(Builder *b, const TileScheduler *scheduler, int which) {
    if (!scheduler->state[which]) builder_refuse(b, "a scheduler made with stateful=False has only coord()");
    return scheduler->state[which];
}

static Value *coordinates_of(Builder *b, const TileScheduler *scheduler, Expr *tile) {
    Ir *ir = &b->ir;
    Expr *panel_tiles = ix_mul(ir, scheduler->along, scheduler->panel),
         *within = ix_binary(ir, EXPR_FLOORMOD, tile, panel_tiles);
    Expr *first = ix_mul(ir, ix_binary(ir, EXPR_FLOORDIV, tile, panel_tiles), scheduler->panel);
    Expr *width = ix_binary(ir, EXPR_MIN, scheduler->panel, ix_sub(ir, scheduler->across, first));
    width = ix_binary(ir, EXPR_MAX, width, expr_int(ir, 1));
    Value *pair[2];
    pair[!scheduler->column_major] = value_expr(b, ix_binary(ir, EXPR_FLOORDIV, within, width));
    pair[scheduler->column_major] = value_expr(b, ix_add(ir, first, ix_binary(ir, EXPR_FLOORMOD, within, width)));
    return value_sequence(b, TILECC_TUPLE, pair, 2);
}

static Value *ask_coordinates(Builder *b, const Args *args) {
    return coordinates_of(b, args->self->scheduler, arg_index(b, args, "tile_id", 0));
}

static void move_to(Builder *b, const TileScheduler *scheduler, Expr *tile, Expr *iteration) {
    tile = capture_expr(b, tile, "tile");
    const Value *pair = coordinates_of(b, scheduler, tile);
    Value *values[] = {pair->items[0], pair->items[1], value_expr(b, tile), value_expr(b, iteration)};
    for (int i = 0; i < STATE_COUNT; i++) store_element(b, state_of(b, scheduler, i), values[i]);
}

static Value *begin_walk(Builder *b, const Args *args) {
    move_to(b, args->self->scheduler, arg_index(b, args, "worker_id", 0), expr_int(&b->ir, 0));
    return NULL;
}

static Value *advance_walk(Builder *b, const Args *args) {
    const TileScheduler *scheduler = args->self->scheduler;
    Expr *tile = load_element(b, state_of(b, scheduler, LINEAR_INDEX)),
         *iteration = load_element(b, state_of(b, scheduler, ITERATION));
    move_to(b, scheduler, ix_add(&b->ir, tile, scheduler->workers), ix_plus(&b->ir, iteration, 1));
    return NULL;
}

static Value *ask_validity(Builder *b, const Args *args) {
    const TileScheduler *scheduler = args->self->scheduler;
    Expr *tile = load_element(b, state_of(b, scheduler, LINEAR_INDEX));
    return value_expr(b, ix_binary(&b->ir, EXPR_LT, tile, ix_mul(&b->ir, scheduler->along, scheduler->across)));
}

Value *scheduler_attribute(Builder *b, Value *scheduler, const char *name) {
    static const Row METHODS[] = {
        {".init", ROLE_DEVICE, begin_walk, "worker_id", 0, 0},
        {".next_tile", ROLE_DEVICE, advance_walk, "", 0, 0},
        {".valid", ROLE_DEVICE, ask_validity, "", 0, 0},
        {".coord", ROLE_DEVICE, ask_coordinates, "tile_id", 0, 0},
    };
    for (int i = 0; i < COUNT_OF(METHODS); i++)
        if (!strcmp(METHODS[i].name + 1, name)) return value_operation(b, &METHODS[i], scheduler);
    for (int i = 0; i < STATE_COUNT; i++)
        if (!strcmp(STATE_NAMES[i], name)) return value_element(b, state_of(b, scheduler->scheduler, i));
    return strcmp(name, "num_workers") ? NULL : value_size(b, scheduler->scheduler->workers);
}
