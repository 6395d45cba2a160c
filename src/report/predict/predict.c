// Samples blocks, and turns their costs into times for the grid.
#include "report/predict/walk.h"

#include <math.h>
#include <stdlib.h>

enum { RESERVED_SHARED = 1024 };
enum { FEWEST_SAMPLES = 3, MOST_SAMPLES = 15, SHORT_WALK = 2000 }; // blocks, and the statements of one

// Units overlap imperfectly: the time is this norm of theirs.
#define NORM 3.0

const char *bound_name(int bound) {
    return bound == BOUND_MEMORY ? "memory" : bound == BOUND_LATENCY ? "latency" : unit_name((Unit)bound);
}

const char *in_tenths(Context *context, double value) {
    long long tenths = llround(fmin(value, 1e15) * 10);
    return format_string(context, "%lld.%lld", tenths / 10, tenths % 10);
}

int percent(double share) {
    return (int)lround(100 * share);
}

static int64_t resident_blocks(const Walk *walk, const Target *target) {
    const Entry *entry = walk->entry;
    int64_t warps = ceil_div(entry->threads, LANES);
    int64_t registers = round_up(min64(walk->peak_words + INDEX_REGISTERS, MOST_REGISTERS), 8);
    int64_t by_registers =
        max64(SM_REGISTERS / SCHEDULERS / (registers * LANES) * SCHEDULERS / warps, entry->min_blocks);
    int64_t by_shared = (target->shared_limit + RESERVED_SHARED) / (entry->shared_bytes + RESERVED_SHARED);
    int64_t by_threads = min64(target->resident_warps / warps, target->resident_blocks);
    return max64(min64(min64(by_registers, by_shared), by_threads), 1);
}

static int64_t launch_value(Walk *walk, Expr *expr) {
    return max64(min64(walk_value(walk, expr)->common, INT64_C(1) << 40), 0);
}

// Blocks that draw tickets are walked as if each had one tile.
static void find_grid(Walk *walk, const Target *target) {
    const Stmt *tiles = walk->kernel->plan->tile_loop;
    double blocks = 1;
    for (int axis = 0; axis < 3; axis++) walk->grid[axis] = launch_value(walk, walk->entry->grid[axis]);
    if (walk->entry->persistent && tiles && tiles->kind == STMT_FOR) {
        int64_t cluster = walk->entry->cluster[0], fit = walk->costs->sms * resident_blocks(walk, target);
        walk->grid[0] = min64(walk->grid[0], fit / cluster * cluster);
    }
    walk->offered = walk->grid[0];
    if (walk->entry->derivation.blocks) walk->grid[0] = launch_value(walk, walk->entry->derivation.blocks);
    for (int axis = 0; axis < 3; axis++) blocks *= (double)walk->grid[axis];
    walk->prediction->blocks = (int64_t)fmin(blocks, 0x1p60);
}

static double tensor_bytes(Walk *walk, int parameter) {
    const Buffer *tensor =
        parameter < walk->function->parameters.count ? walk->function->parameters.items[parameter].buffer : NULL;
    if (!tensor) return INFINITY;
    double bytes = dtype_bits(tensor->type) / 8.0;
    for (int dim = 0; dim < tensor->rank; dim++) bytes *= (double)launch_value(walk, tensor->shape[dim]);
    const BufferPlan *plan = &walk->kernel->plan->tensors[parameter];
    return bytes * (plan->read && plan->written ? 2 : 1);
}

static void scale_access(AccessCost *access, double factor) {
    access->requests *= factor;
    access->passes *= factor, access->fewest_passes *= factor;
    access->sectors *= factor, access->fewest_sectors *= factor;
}

static void scale_lines(const Walk *walk, double factor) {
    vec_each (each, walk->prediction->lines) {
        LineCost *line = *each;
        for (Unit unit = 0; unit < UNIT_COUNT; unit++) line->cycles[unit] *= factor;
        for (int i = 0; i <= walk->function->parameters.count; i++) line->l2_bytes[i] *= factor;
        line->stall *= factor, line->stall_each_time *= factor;
        line->spill_stall *= factor, line->queued_cycles *= factor;
        vec_each (access, line->accesses) scale_access(*access, factor);
    }
}

typedef struct {
    double mean, longest;
} Latency;

static double walk_block_at(Walk *walk, double fraction, double weight) {
    for (int axis = 0; axis < 3; axis++) walk->block[axis] = (int64_t)(fraction * (double)walk->grid[axis]);
    return walk_sample_block(walk, weight);
}

// The middle block, and if blocks take different ways, others at even steps along the grid's diagonal.
static Latency sample_blocks(Walk *walk) {
    int start = walk->step;
    double middle = walk_block_at(walk, 0.5, 1);
    if (!(walk->control_from & FROM_BLOCK) || walk->prediction->blocks == 1) return (Latency){middle, middle};
    int count = walk->step - start < SHORT_WALK ? MOST_SAMPLES : FEWEST_SAMPLES;
    Latency latency = {middle / count, middle};
    scale_lines(walk, 1.0 / count);
    for (int i = 0; i <= walk->function->parameters.count; i++) walk->tensors[i].guessed_bytes /= count;
    for (int i = 0; i < count; i++) {
        double own = i == count / 2 ? 0 : walk_block_at(walk, (i + 0.5) / count, 1.0 / count);
        latency = (Latency){latency.mean + own / count, fmax(latency.longest, own)};
    }
    return latency;
}

static double l2_bytes_of(const Walk *walk, int parameter) {
    double bytes = 0;
    vec_each (line, walk->prediction->lines) bytes += (*line)->l2_bytes[parameter];
    return bytes * (double)walk->prediction->blocks;
}

// A first walk, whose costs are thrown away. Blocks of one wave wait together for bytes that they share, and those of
// later waves find them in L2.
static void scout(Walk *walk, const Target *target) {
    Prediction *prediction = walk->prediction;
    int count = walk->function->parameters.count + 1;
    for (int i = 0; i < count; i++)
        walk->tensors[i] = (TensorFacts){.bytes = tensor_bytes(walk, i), .guessed_share = 1};
    walk->line = NULL;
    walk->is_scouting = true;
    sample_blocks(walk);
    walk->is_scouting = false;
    double blocks = (double)prediction->blocks, at_once = (double)(walk->costs->sms * resident_blocks(walk, target));
    for (int i = 0; i < count; i++) {
        TensorFacts *tensor = &walk->tensors[i];
        double bytes = tensor->bytes, moved = l2_bytes_of(walk, i);
        tensor->missing = fmin(fmax(bytes / fmax(moved, 1), at_once / blocks), 1);
        tensor->guessed_share = fmin(bytes / fmax(tensor->guessed_bytes * blocks, 1), 1);
    }
    prediction->lines.count = 0;
    walk->line = NULL;
}

// Each byte of a tensor is taken to cross from memory once, as L2 keeps it for any other block that wants it.
// Returns the bytes of the tensors that are only read.
static double count_memory(Walk *walk) {
    double read_bytes = 0;
    Prediction *prediction = walk->prediction;
    for (int i = 0; i <= walk->function->parameters.count; i++) {
        double moved = l2_bytes_of(walk, i);
        double crossing = moved ? fmin(moved, walk->tensors[i].bytes) : 0;
        prediction->l2_bytes += moved;
        prediction->memory_bytes += crossing;
        if (i < walk->function->parameters.count && !walk->kernel->plan->tensors[i].written) read_bytes += crossing;
        vec_each (line, prediction->lines)
            if (moved) (*line)->memory_bytes += (*line)->l2_bytes[i] * (double)prediction->blocks * crossing / moved;
    }
    return read_bytes;
}

// L2 serves an SM faster where few SMs ask, or where they ask for the same bytes.
static double l2_speedup(const Prediction *prediction, const Costs *costs) {
    double own = prediction->l2_bytes ? prediction->memory_bytes / prediction->l2_bytes : 1;
    own *= (double)prediction->blocks / (double)round_up(max64(prediction->blocks, 1), costs->sms);
    return 1 / (own + (1 - own) * costs->l2_bytes / costs->l2_common_bytes);
}

// Loads push out of L2 what the kernel before has left unwritten, which is taken to fill half of it.
static double memory_slowdown(const Walk *walk, double read_bytes) {
    double bytes = walk->prediction->memory_bytes;
    return bytes ? 1 + fmin(walk->costs->l2_capacity / 2 / bytes, 1) * read_bytes / bytes : 1;
}

static void find_times(const Walk *walk, Latency latency, double read_bytes) {
    Prediction *prediction = walk->prediction;
    const Costs *costs = walk->costs;
    double per_sm = (double)ceil_div(prediction->blocks, costs->sms), cycle_us = 1e-3 / costs->ghz, stalls = 0;
    double waves = ceil(per_sm / (double)prediction->resident_blocks);
    double latency_cycles =
        fmax(fmax(waves * latency.mean, latency.longest), (double)prediction->blocks * costs->block_cycles);
    double rate =
        walk->conditions->memory_bytes_per_ns > 0 ? walk->conditions->memory_bytes_per_ns : costs->memory_bytes_per_ns;
    prediction->fills_card = per_sm >= (double)prediction->resident_blocks && prediction->blocks >= costs->sms;
    vec_each (line, prediction->lines) stalls += (*line)->stall;
    vec_each (each, prediction->lines) {
        LineCost *line = *each;
        for (Unit unit = 0; unit < UNIT_COUNT; unit++) line->us[unit] = line->cycles[unit] * per_sm * cycle_us;
        line->us[UNIT_L2] /= l2_speedup(prediction, costs);
        double queued_us = line->queued_cycles * (double)prediction->blocks * cycle_us;
        line->is_queued = queued_us > line->us[UNIT_L2];
        if (line->is_queued) line->us[UNIT_L2] = queued_us;
        line->us[BOUND_MEMORY] = line->memory_bytes * memory_slowdown(walk, read_bytes) / rate * 1e-3;
        line->us[BOUND_LATENCY] = stalls ? latency_cycles * cycle_us * line->stall / stalls : 0;
        for (int bound = 0; bound < BOUND_COUNT; bound++) prediction->bounds_us[bound] += line->us[bound];
    }
}

static int by_share(const void *left, const void *right) {
    const LineCost *a = *(LineCost *const *)left, *b = *(LineCost *const *)right;
    return a->share != b->share ? (a->share < b->share) - (a->share > b->share) : a->at.line - b->at.line;
}

// L2 and memory are two stages of one path, whose queues let the faster hide wholly behind the slower.
static double counted_us(const Prediction *prediction, int bound) {
    const double *us = prediction->bounds_us;
    return bound == (us[UNIT_L2] > us[BOUND_MEMORY] ? BOUND_MEMORY : UNIT_L2) ? 0 : us[bound];
}

static double sum_of_powers(const Prediction *prediction) {
    double sum = 0;
    for (int bound = 0; bound < BOUND_COUNT; bound++) sum += pow(counted_us(prediction, bound), NORM);
    return sum;
}

double gain_from_less_latency(const Prediction *prediction, double us) {
    Prediction faster = *prediction;
    faster.bounds_us[BOUND_LATENCY] = fmax(faster.bounds_us[BOUND_LATENCY] - us, 0);
    return pow(sum_of_powers(prediction), 1 / NORM) - pow(sum_of_powers(&faster), 1 / NORM);
}

// A line's share is its part of each bound's term in the norm, so the shares add up to 1.
static void combine(Prediction *prediction, const Costs *costs) {
    double sum = sum_of_powers(prediction);
    for (int bound = 0; bound < BOUND_COUNT; bound++)
        if (prediction->bounds_us[bound] > prediction->bounds_us[prediction->bound]) prediction->bound = bound;
    prediction->us = costs->launch_us + pow(sum, 1 / NORM);
    vec_each (line, prediction->lines)
        for (int bound = 0; sum && bound < BOUND_COUNT; bound++)
            (*line)->share += (*line)->us[bound] * pow(counted_us(prediction, bound), NORM - 1) / sum;
    if (prediction->lines.count)
        qsort((void *)prediction->lines.items, (size_t)prediction->lines.count, sizeof(LineCost *), by_share);
}

Prediction *predict_entry(const Compilation *compilation, const Kernel *kernel, const Entry *entry,
                          const Conditions *conditions) {
    Context *context = compilation->ir->context;
    Prediction *prediction = NEW(context, Prediction);
    Walk walk = {context,    kernel,     entry,    compilation->function,         target_costs(compilation->target),
                 conditions, prediction, .run = 1, .line = NEW(context, LineCost)};
    find_grid(&walk, compilation->target);
    walk.tensors = NEW_ARRAY(context, TensorFacts, walk.function->parameters.count + 1);
    if (prediction->blocks) scout(&walk, compilation->target);
    Latency latency = prediction->blocks ? sample_blocks(&walk) : (Latency){0};
    prediction->resident_blocks = resident_blocks(&walk, compilation->target);
    walk.line = NEW(context, LineCost);
    find_times(&walk, latency, count_memory(&walk));
    combine(prediction, walk.costs);
    find_costly_lines(context, kernel->plan, prediction);
    return prediction;
}
