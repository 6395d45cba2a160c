// Checks tensor memory's addresses as they were emitted, against the layouts and the column map in plain numbers.
#include "lower/locate.h"
#include "lower/tmem.h"

void verify_columns(Lowering *lowering) {
    const TmemPlan *plan = lowering->kernel->plan->tmem;
    vec_each (a, plan->buffers) {
        const BufferPlan *own = (*a)->plan;
        int end = own->column + tmem_width(*a);
        if (end > plan->arena.widths.items[own->allocation])
            fail_verification(lowering, "`%s` runs past the end of its allocation", (*a)->name);
        vec_each (b, plan->buffers)
            if (a != b && (*b)->plan->allocation == own->allocation && own->column <= (*b)->plan->column &&
                (*b)->plan->column < end)
                fail_verification(lowering, "`%s` and `%s` share column %d", (*a)->name, (*b)->name,
                                  (*b)->plan->column);
    }
}

typedef struct {
    Lowering *lowering;
    Buffer *buffer;
    Sampler sampler;
    const Column *offset, *origin[MAX_RANK];
    Locator lanes, positions;
} Checker;

static void start_checker(Checker *checker, Expr *const *origin, Expr *offset) {
    Buffer *buffer = checker->buffer;
    checker->offset = sampler_add(&checker->sampler, offset);
    for (int dim = 0; dim < buffer->rank; dim++) checker->origin[dim] = sampler_add(&checker->sampler, origin[dim]);
    checker->lanes = locator_of_layout(checker->lowering, tmem_governor(buffer)->layout, AXIS_LANE);
    checker->positions = locator_of_layout(checker->lowering, tmem_governor(buffer)->layout, AXIS_COLUMN);
    checker->lanes.buffer = checker->positions.buffer = buffer;
}

static bool is_replica(const Layout *layout, int64_t lanes_apart) {
    int64_t coordinates[AXIS_COUNT];
    for (int64_t replica = 1; replica < layout_replicas(layout); replica++) {
        layout_locate(layout, (int64_t[MAX_RANK]){0}, replica, coordinates);
        if (coordinates[AXIS_LANE] - layout->origin[AXIS_LANE] == lanes_apart) return true;
    }
    return false;
}

// The instruction finds the element `index` of the region at this lane and bit from `address`. A sample may put the
// region outside its buffer, and then says nothing.
static void check_element(const Checker *checker, const int64_t *index, int64_t address, int64_t lane, int64_t bit) {
    Buffer *buffer = checker->buffer;
    int64_t own[MAX_RANK], wanted_lane, position;
    for (int dim = 0; dim < buffer->rank; dim++) own[dim] = column_at(checker->origin[dim], 0) + index[dim];
    if (!locate(&checker->lanes, own, &wanted_lane) || !locate(&checker->positions, own, &position)) return;
    int64_t wanted_bit = (int64_t)buffer_root(buffer)->plan->column * CELL_BITS + position * dtype_bits(buffer->type);
    lane += address / TMEM_LANE_STEP;
    bit += address % TMEM_LANE_STEP * CELL_BITS;
    if (bit != wanted_bit || (lane != wanted_lane && !is_replica(checker->lanes.layout, lane - wanted_lane)))
        fail_verification(checker->lowering,
                          "an element of `%s` at lane %lld, column %lld is sought at lane %lld, column %lld",
                          buffer->name, (long long)wanted_lane, (long long)(wanted_bit / CELL_BITS), (long long)lane,
                          (long long)(bit / CELL_BITS));
}

// Both layouts are sums over their dimensions, so the first row and the first column stand for the tile.
void verify_tmem_tile(Lowering *lowering, Buffer *buffer, Expr *const *indices, const int dims[2], const Layout *tile,
                      Expr *offset) {
    Checker checker = {lowering, buffer, .sampler = {.ir = lowering->ir, .threads = 1}};
    start_checker(&checker, indices, offset);
    for (int sample = 0; sampler_choose(&checker.sampler, sample) ? sample < 2 : !sample; sample++) {
        sampler_run(&checker.sampler);
        for (int side = 0; side < 2; side++)
            for (int64_t step = 0; step < tile->shape[side]; step++) {
                int64_t in_tile[MAX_RANK] = {0}, index[MAX_RANK] = {0}, coordinates[AXIS_COUNT];
                in_tile[side] = index[dims[side]] = step;
                layout_locate(tile, in_tile, 0, coordinates);
                check_element(&checker, index, column_at(checker.offset, 0), coordinates[AXIS_LANE],
                              coordinates[AXIS_COLUMN] * dtype_bits(buffer->type));
            }
    }
}

typedef struct {
    int64_t along[MAX_RANK]; // of the buffer
} Step;

// What each thread, or each register, adds to the index of its element.
static Step *steps_along(Context *context, const Layout *layout, Axis axis, const Region *region) {
    int dims[MAX_RANK] = {0};
    for (int dim = 0, kept = 0; dim < region->buffer->rank; dim++)
        if (!expr_is(region->extent[dim], 1)) dims[kept++] = dim;
    int64_t count = layout_span(layout, axis);
    Step *steps = NEW_ARRAY(context, Step, count);
    for (const Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++)
        for (int64_t i = 0; digit->axis == axis && digit->dim != REPLICA && i < count; i++)
            steps[i].along[dims[digit->dim]] += i / digit->stride % digit->extent * digit->place;
    return steps;
}

typedef struct {
    const TmemMove *move;
    const Step *threads, *registers;
    int first_warp;
} Holding;

// Every register of a warp's first and last thread is checked, and the first of each instruction in the others.
static void check_piece(const Checker *checker, const Holding *holding, const TmemPiece *piece, int thread) {
    const TmemMove *move = holding->move;
    int bits = dtype_bits(checker->buffer->type), lane = thread % WARP, warp = holding->first_warp + thread / WARP;
    int64_t address =
        column_at(checker->offset, thread / WARP) + (int64_t)piece->from.lane * TMEM_LANE_STEP + piece->from.column;
    for (int word = 0; word < (lane % (WARP - 1) ? 1 : piece->repeats * move->shape->words); word++) {
        Cell cell = tmem_shape_cell(move->shape, move->packs, move->split, lane, word);
        if ((address / TMEM_LANE_STEP + cell.lane) / TMEM_QUARTER != warp % 4)
            fail_verification(checker->lowering, "warp %d reaches outside its quarter of `%s`", warp,
                              checker->buffer->name);
        for (int bit = 0; bit < CELL_BITS; bit += bits) {
            int64_t index[MAX_RANK], from = (int64_t)piece->words[word] * CELL_BITS + bit;
            for (int dim = 0; dim < checker->buffer->rank; dim++)
                index[dim] = holding->threads[thread].along[dim] + holding->registers[from / bits].along[dim];
            check_element(checker, index, address, cell.lane,
                          cell.column * CELL_BITS + (bit << move->packs) - from % bits);
        }
    }
}

static void check_coverage(Lowering *lowering, const TmemMove *move, const Buffer *fragment) {
    int64_t words = layout_span(fragment->layout, AXIS_REG) * dtype_bits(fragment->type) / CELL_BITS;
    int *moved = NEW_ARRAY(lowering->context, int, words);
    vec_each (piece, move->pieces)
        for (int word = 0; word < piece->repeats * move->shape->words; word++) moved[piece->words[word]]++;
    for (int word = 0; word < words; word++)
        if (moved[word] != 1)
            fail_verification(lowering, "register %d of `%s` is moved %d times", word, fragment->name, moved[word]);
}

void verify_tmem_move(Lowering *lowering, const TmemMove *move, const Region *region, const Buffer *fragment,
                      Expr *warp, Expr *offset) {
    const Layout *layout = fragment->layout;
    int threads = (int)layout_span(layout, AXIS_THREAD);
    Holding holding = {move, steps_along(lowering->context, layout, AXIS_THREAD, region),
                       steps_along(lowering->context, layout, AXIS_REG, region),
                       (int)layout->origin[AXIS_THREAD] / WARP};
    Checker checker = {lowering, region->buffer, .sampler = {.ir = lowering->ir, .threads = threads / WARP}};
    if (!expr_is_const(warp)) sampler_count_threads(&checker.sampler, warp, holding.first_warp);
    start_checker(&checker, region->origin, offset);
    check_coverage(lowering, move, fragment);
    for (int sample = 0; sampler_choose(&checker.sampler, sample) ? sample < 2 : !sample; sample++) {
        sampler_run(&checker.sampler);
        for (int thread = 0; thread < threads; thread++)
            vec_each (piece, move->pieces) check_piece(&checker, &holding, piece, thread);
    }
}
