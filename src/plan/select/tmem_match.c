// Matches fragments to the five shapes of tcgen05.ld and tcgen05.st.
//
// Where two layouts cut their indices at places that divide one another, the cell behind a register is the sum of what
// its warp, its thread and its number add. The threads' part picks the shape, the warps' part must stay within each
// warp's quarter of the lanes, and the first thread's registers are then covered with the longest instructions.
#include "plan/select/tmem.h"

enum { MOST_WORDS = 32, LANE_GROUP = 8 }; // a longer vector could outgrow a kernel's registers

typedef struct {
    Context *context;
    const Layout *window, *fragment;
    int bits;
    int lane_slack; // the most that a warp's first element is into its quarter
    int words;
    short holder[TMEM_QUARTER / LANE_GROUP][TMEM_COLUMNS]; // the first thread's word in each cell, plus one
} Matcher;

typedef struct {
    int64_t lane, bit;
} Offset;

static Offset offset_of(const Matcher *matcher, int thread, int64_t reg) {
    const Layout *fragment = matcher->fragment;
    int64_t index[MAX_RANK] = {0}, coordinates[AXIS_COUNT];
    for (const Digit *digit = fragment->digits; digit < fragment->digits + fragment->count; digit++)
        if (digit->dim != REPLICA)
            index[digit->dim] +=
                (digit->axis == AXIS_REG ? reg : thread) / digit->stride % digit->extent * digit->place;
    layout_locate(matcher->window, index, 0, coordinates);
    return (Offset){coordinates[AXIS_LANE], coordinates[AXIS_COLUMN] * matcher->bits};
}

static bool is_plain(const Layout *fragment, int bits) {
    int64_t places = layout_span(fragment, AXIS_THREAD) * layout_span(fragment, AXIS_REG);
    for (int i = 0; i < fragment->count; i++)
        if (fragment->digits[i].axis > AXIS_THREAD) return false;
    return !fragment->table && fragment->origin[AXIS_THREAD] % WARP == 0 &&
           layout_span(fragment, AXIS_THREAD) % WARP == 0 && layout_span(fragment, AXIS_REG) * bits % CELL_BITS == 0 &&
           places == layout_elements(fragment) * layout_replicas(fragment);
}

// Besides its digits' edges, a fragment is cut between threads and warps, and between the elements of a word.
static bool cuts_agree(const Layout *window, const Layout *fragment) {
    for (const Digit *a = window->digits; a < window->digits + window->count; a++)
        for (const Digit *b = fragment->digits; b < fragment->digits + fragment->count; b++) {
            if (a->dim != b->dim || a->dim == REPLICA) continue;
            int64_t in_warp = b->axis == AXIS_THREAD && b->stride < WARP ? WARP / b->stride : 1;
            int64_t cut = b->place * (in_warp < b->extent ? in_warp : 1);
            if ((a->place % b->place && b->place % a->place) || (a->place % cut && cut % a->place)) return false;
        }
    return true;
}

static bool reaches(const Layout *window, int64_t lane, int64_t quarter) {
    int64_t coordinates[AXIS_COUNT];
    for (int64_t replica = 0; replica < layout_replicas(window); replica++) {
        layout_locate(window, (int64_t[MAX_RANK]){0}, replica, coordinates);
        if ((lane + coordinates[AXIS_LANE]) / TMEM_QUARTER == quarter) return true;
    }
    return false;
}

static bool warps_fit(Matcher *matcher, Ir *ir, TmemPlace origin) {
    Expr *quarter = ix_div(ir, origin.lane, TMEM_QUARTER), *within = ix_mod(ir, origin.lane, TMEM_QUARTER);
    if (!expr_is_const(quarter) || origin.lane->divisor % 16 || origin.bit->divisor % CELL_BITS) return false;
    for (int thread = 0; thread < layout_span(matcher->fragment, AXIS_THREAD); thread += WARP) {
        Offset warp = offset_of(matcher, thread, 0);
        int64_t own = (matcher->fragment->origin[AXIS_THREAD] + thread) / WARP % 4;
        if (warp.bit % CELL_BITS || warp.lane % 16 ||
            !reaches(matcher->window, quarter->max * TMEM_QUARTER + warp.lane, own))
            return false;
        matcher->lane_slack = (int)max64(matcher->lane_slack, within->max / 16 * 16 + warp.lane % TMEM_QUARTER);
    }
    return true;
}

static bool sits_alone(const Buffer *governor) {
    const Layout *layout = governor->layout;
    for (int i = 0; i < layout->count; i++)
        if (layout->digits[i].axis == AXIS_COLUMN && layout->digits[i].stride % 2) return false;
    return dtype_bits(governor->type) == 16 && layout->origin[AXIS_COLUMN] % 2 == 0;
}

static bool find_words(Matcher *matcher, bool packs) {
    int bits = matcher->bits;
    matcher->words = (int)(layout_span(matcher->fragment, AXIS_REG) * bits / CELL_BITS);
    for (int word = 0; word < matcher->words; word++) {
        int64_t reg = word * CELL_BITS / bits;
        Offset first = offset_of(matcher, 0, reg);
        for (int i = 1; i < CELL_BITS / bits; i++) {
            Offset next = offset_of(matcher, 0, reg + i);
            if (next.lane != first.lane || next.bit != first.bit + i * (packs ? CELL_BITS : bits)) return false;
        }
        int64_t column = (first.bit + word * CELL_BITS % bits) / CELL_BITS;
        if (first.bit % CELL_BITS || first.lane % LANE_GROUP || first.lane >= TMEM_QUARTER || column >= TMEM_COLUMNS)
            return false;
        matcher->holder[first.lane / LANE_GROUP][column] = (short)(word + 1);
    }
    return true;
}

static bool threads_fit(const Matcher *matcher, TmemMove *move) {
    move->split = move->shape->splits ? (int)(offset_of(matcher, 16, 0).bit / CELL_BITS) : 0;
    for (int thread = 1; thread < WARP; thread++) {
        Cell cell = tmem_shape_cell(move->shape, move->packs, move->split, thread, 0);
        Offset offset = offset_of(matcher, thread, 0);
        if (offset.lane != cell.lane || offset.bit != (int64_t)cell.column * CELL_BITS) return false;
    }
    return true;
}

static short *holder_of(Matcher *matcher, const TmemMove *move, Cell from, int word) {
    Cell cell = tmem_shape_cell(move->shape, move->packs, 0, 0, word);
    if (from.column + cell.column >= TMEM_COLUMNS) return NULL;
    short *holder = &matcher->holder[(from.lane + cell.lane) / LANE_GROUP][from.column + cell.column];
    return *holder ? holder : NULL;
}

static void add_piece(Matcher *matcher, TmemMove *move, Cell from) {
    int count = 0;
    while (count < MOST_WORDS && holder_of(matcher, move, from, count)) count++;
    if (count < move->shape->words) return;
    count = 1 << floor_log2(count);
    int *words = NEW_ARRAY(matcher->context, int, count);
    for (int i = 0; i < count; i++) {
        short *holder = holder_of(matcher, move, from, i);
        words[i] = *holder - 1;
        *holder = 0;
    }
    matcher->words -= count;
    vec_push(matcher->context, &move->pieces, (TmemPiece){from, count / move->shape->words, words});
}

// A fragment's replicas reach other quarters only if they are other warps of one warpgroup.
static bool fills_every_replica(const Layout *fragment, const Layout *window) {
    for (const Digit *digit = fragment->digits; digit < fragment->digits + fragment->count; digit++)
        if (digit->dim == REPLICA &&
            (digit->stride * digit->extent > WARPGROUP || layout_span(fragment, AXIS_THREAD) % WARPGROUP))
            return false;
    return layout_replicas(fragment) == layout_replicas(window);
}

const TmemMove *match_tmem_move(Planner *planner, const Region *region, const Layout *fragment, bool stores) {
    Matcher matcher = {planner->context, tmem_window(planner->ir, region), fragment,
                       .bits = dtype_bits(region->buffer->type)};
    if (!matcher.window || !fragment || !is_plain(fragment, matcher.bits) || !cuts_agree(matcher.window, fragment) ||
        !warps_fit(&matcher, planner->ir, tmem_place(planner->ir, region->buffer, region->origin)))
        return NULL;
    if (stores && !fills_every_replica(fragment, matcher.window)) return NULL;
    TmemMove move = {.shape = TMEM_SHAPES, .packs = sits_alone(tmem_governor(region->buffer))};
    if (!find_words(&matcher, move.packs)) return NULL;
    while (!threads_fit(&matcher, &move))
        if (++move.shape == TMEM_SHAPES + TMEM_SHAPE_COUNT) return NULL;
    for (int lane = 0; matcher.lane_slack + lane + move.shape->lanes <= TMEM_QUARTER; lane += move.shape->lanes)
        for (int column = 0; column < TMEM_COLUMNS && matcher.words; column++)
            add_piece(&matcher, &move, (Cell){lane, column});
    return matcher.words ? NULL : duplicate(planner->context, &move, sizeof move);
}

// ---- The layout that suits a region: a thread for each lane, and the columns in its registers ----

// Gives `parts` threads, `stride` apart, equal shares of the slowest run of columns that they divide.
static bool share_columns(Layout *layout, int parts, int stride, int64_t per_word) {
    Digit *chosen = NULL;
    for (Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        if (digit->axis != AXIS_COLUMN || digit->extent % parts) continue;
        if (digit->extent / parts * digit->stride % per_word == 0 && (!chosen || digit->stride > chosen->stride))
            chosen = digit;
    }
    if (!chosen || layout->count == MAX_DIGITS) return false;
    chosen->extent /= parts;
    Digit share = {chosen->dim, chosen->place * chosen->extent, parts, stride, AXIS_THREAD};
    *(chosen->extent == 1 ? chosen : &layout->digits[layout->count++]) = share;
    return true;
}

static void number_registers(Layout *layout) {
    for (int64_t stride = 1;;) {
        Digit *next = NULL;
        for (Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++)
            if (digit->axis == AXIS_COLUMN && (!next || digit->stride < next->stride)) next = digit;
        if (!next) return;
        next->axis = AXIS_REG;
        next->stride = stride;
        stride *= next->extent;
    }
}

const Layout *natural_tmem_fragment(Planner *planner, const Region *region, ThreadGroup group) {
    const Layout *window = tmem_window(planner->ir, region);
    if (!window) return NULL;
    Layout *layout = duplicate(planner->context, window, sizeof *window);
    bool fills_quarters = false;
    for (Digit *digit = layout->digits; digit < layout->digits + layout->count; digit++) {
        if (digit->axis != AXIS_LANE) continue;
        digit->axis = AXIS_THREAD;
        fills_quarters |= digit->stride <= 16 && digit->stride * digit->extent > 16;
    }
    int64_t lane = tmem_place(planner->ir, region->buffer, region->origin).lane->min;
    int64_t first = group.first + floor_mod(lane / TMEM_QUARTER * TMEM_QUARTER - group.first, WARPGROUP);
    int64_t threads = round_up(layout_span(layout, AXIS_THREAD), WARP);
    if (!group_covers(group, first, threads)) return NULL;
    int64_t per_word =
        sits_alone(tmem_governor(region->buffer)) ? 4 : ceil_div(CELL_BITS, dtype_bits(region->buffer->type));
    int groups = threads == WARPGROUP ? (int)(group.first + group.count - first) / WARPGROUP : 1;
    while (groups > 1 && !share_columns(layout, groups, WARPGROUP, per_word * (fills_quarters ? 1 : 2))) groups--;
    if (!fills_quarters && !share_columns(layout, 2, 16, per_word)) return NULL;
    number_registers(layout);
    layout->origin[AXIS_THREAD] = first;
    return layout_finish(layout);
}
