// What each instruction costs: passes through shared memory, sectors of global memory, tensor-core cycles and waits.
#include "plan/select/vectors.h"
#include "report/predict/walk.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_BYTES = 128, GUESSED_VALUES = 1024, DEPTH_BY_HAND = 2 };

// An instruction whose operands have been evaluated.
typedef struct {
    Walk *walk;
    const Instruction *instruction;
    const char *text;
    uint32_t lanes;
    const Reading *addresses[3], *first; // `first`: of the other operands
    int address_count;
    Reading result; // which every written operand gets
} Issued;

static bool starts_with(const char *text, const char *prefix) {
    return !strncmp(text, prefix, strlen(prefix));
}

static int number_after(const char *text, const char *marker) {
    const char *at = strstr(text, marker);
    return at ? (int)strtol(at + strlen(marker), NULL, 10) : 0;
}

static void finish_after(Issued *issued, double cycles) {
    issued->result.ready = issued->walk->now + cycles;
}

// ---- Memory ----

// From the opcode, as in "red.global.add.v4.f32".
static int bytes_moved(const Issued *issued) {
    if (issued->instruction->transfer) return issued->instruction->transfer->bytes;
    const char *type = issued->text + strcspn(issued->text, " ");
    while (type > issued->text && type[-1] != '.') type--;
    char *end;
    long bits = strtol(type + strcspn(type, "0123456789 "), &end, 10);
    int count = strstr(issued->text, ".v4") ? 4 : strstr(issued->text, ".v2") ? 2 : 1;
    return (int)min64(max64(bits / 8, 1) * (*end == 'x' ? 2 : 1) * count, 16);
}

static const Argument *argument_at(const Walk *walk, int64_t address) {
    int64_t index = (address + (INT64_C(1) << (TENSOR_SHIFT - 1))) / (INT64_C(1) << TENSOR_SHIFT) - 1;
    return index >= 0 && index < walk->entry->arguments.count ? &walk->entry->arguments.items[index] : NULL;
}

static int parameter_at(const Walk *walk, int64_t address) {
    const Argument *argument = argument_at(walk, address & INT64_MAX >> 1);
    bool is_tensor = argument && (argument->kind == ARGUMENT_POINTER || argument->kind == ARGUMENT_TENSOR_MAP);
    return is_tensor ? argument->parameter : walk->function->parameters.count;
}

static const char *tensor_name(const Walk *walk, int parameter) {
    const Function *function = walk->function;
    const Buffer *tensor = parameter < function->parameters.count ? function->parameters.items[parameter].buffer : NULL;
    return tensor ? tensor->name : "global memory";
}

static const char *shared_name(const Issued *issued) {
    vec_each (slot, issued->walk->entry->shared)
        if (slot->id == issued->instruction->buffer) return slot->buffer->name;
    return "shared memory";
}

static AccessCost *count_request(const Issued *issued, AccessCost like) {
    Walk *walk = issued->walk;
    size_t length = strcspn(issued->text, " ");
    AccessCost *found = NULL;
    vec_each (access, walk->line->accesses)
        if ((*access)->buffer == like.buffer && (*access)->is_global == like.is_global &&
            !strncmp((*access)->instruction, issued->text, length) && !(*access)->instruction[length])
            found = *access;
    if (!found) {
        like.instruction = format_string(walk->context, "%.*s", (int)length, issued->text);
        vec_push(walk->context, &walk->line->accesses, found = duplicate(walk->context, &like, sizeof like));
    }
    found->requests += walk->copies * walk->repeats;
    return found;
}

static void count_passes(Walk *walk, AccessCost *access, int passes, int fewest) {
    access->passes += walk->copies * walk->repeats * passes;
    access->fewest_passes += walk->copies * walk->repeats * fewest;
    occupy(walk, UNIT_SHARED, passes);
    stall_until(walk, walk->now + passes - 1, walk->line, false);
}

static void use_shared(Issued *issued, const Reading *address, int bytes, int count, bool is_store) {
    int64_t addresses[LANES];
    int fewest = 0, last_group = -1;
    for (int lane = 0; lane < count; lane++) {
        addresses[lane] = issued->lanes >> lane & 1 ? lane_value(address, lane) & 0xFFFFFF : IDLE_LANE;
        int group = lane / lanes_served_together(bytes);
        if (addresses[lane] != IDLE_LANE && group != last_group) fewest++, last_group = group;
    }
    AccessCost *access = count_request(issued, (AccessCost){.buffer = shared_name(issued), bytes, false, is_store});
    int passes = address->varies ? bank_wavefronts(addresses, count, bytes) : 1;
    count_passes(issued->walk, access, passes, (int)min64(fewest, passes));
    // ptxas moves a load up, as far as its address and the last barrier allow.
    Walk *walk = issued->walk;
    issued->result.ready = fmax(fmax(walk->fence, address->ready) + walk->costs->shared_latency, walk->now);
}

// The distinct values of the active lanes' addresses over `unit`.
static int distinct_units(const Issued *issued, const Reading *address, int unit, int64_t *units) {
    int count = 0;
    for (int lane = 0; lane < LANES; lane++) {
        int64_t own = (lane_value(address, lane) & INT64_MAX >> 1) / unit;
        int at = count - 1;
        while (at >= 0 && units[at] != own) at--;
        if (at < 0 && issued->lanes >> lane & 1) units[count++] = own;
    }
    return count;
}

static void move_through_l2(Walk *walk, int parameter, double bytes) {
    walk->line->l2_bytes[parameter] += walk->copies * walk->repeats * bytes;
    occupy(walk, UNIT_L2, bytes / walk->costs->l2_bytes);
}

// L1 keeps what the block has read. What every block reads alike is found in L2.
static void use_global(Issued *issued, const Reading *address, int bytes, bool is_store) {
    Walk *walk = issued->walk;
    int64_t units[LANES];
    int lines = distinct_units(issued, address, LINE_BYTES, units);
    int needed = bytes * distinct_units(issued, address, bytes, units);
    int sectors = distinct_units(issued, address, SECTOR_BYTES, units), missed = 0;
    for (int i = 0; i < sectors; i++) {
        const void *key = (const void *)(uintptr_t)(units[i] + 1); // NOLINT(performance-no-int-to-ptr): only a key
        missed += is_store || !map_get(&walk->sectors, key);
        if (!is_store) map_put(walk->context, &walk->sectors, key, walk);
    }
    int parameter = parameter_at(walk, units[0] * SECTOR_BYTES);
    AccessCost *access =
        count_request(issued, (AccessCost){.buffer = tensor_name(walk, parameter), bytes, true, is_store});
    access->sectors += walk->copies * walk->repeats * sectors;
    access->fewest_sectors += walk->copies * walk->repeats * (double)ceil_div(needed, SECTOR_BYTES);
    const Costs *costs = walk->costs;
    if (!starts_with(issued->text, "cp.")) count_passes(walk, access, lines, (int)ceil_div(needed, LINE_BYTES));
    move_through_l2(walk, parameter, missed * SECTOR_BYTES);
    if (is_store && !starts_with(issued->text, "st.")) // an atomic reads each sector too
        occupy(walk, UNIT_L2, missed * SECTOR_BYTES / costs->l2_bytes);
    bool is_own = address->from & (FROM_BLOCK | FROM_DATA) || walk->prediction->blocks == 1;
    finish_after(issued, !missed               ? costs->shared_latency
                         : is_own && !is_store ? costs->memory_latency
                                               : costs->l2_latency);
    issued->result.from_memory = true;
}

// An integer that may be an index is made up from its address, so that lanes which read one element agree.
static void guess_loaded(Issued *issued, const Reading *address) {
    const Expr *target = issued->instruction->operands.items[0].expr;
    DType type = target->op == EXPR_VAR ? target->type : target->op == EXPR_ADDRESS ? target->buffer->type : TYPE_VOID;
    if (type != TYPE_I32 && type != TYPE_I64) return;
    int64_t *lanes = vary_reading(issued->walk, &issued->result);
    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] =
            (int64_t)((uint64_t)lane_value(address, lane) * UINT64_C(0x9E3779B97F4A7C15) >> 40) % GUESSED_VALUES;
}

static void plain_access(Issued *issued) {
    bool is_store = !starts_with(issued->text, "ld.");
    if (strstr(issued->text, ".global"))
        use_global(issued, issued->addresses[0], bytes_moved(issued), is_store);
    else if (strstr(issued->text, ".shared"))
        use_shared(issued, issued->addresses[0], bytes_moved(issued), LANES, is_store);
    else
        occupy(issued->walk, UNIT_SHARED, 1), finish_after(issued, issued->walk->costs->shared_latency);
    if (!starts_with(issued->text, "st.") && !starts_with(issued->text, "red."))
        guess_loaded(issued, issued->addresses[0]);
    if (issued->walk->iteration && (starts_with(issued->text, "atom.") || !issued->instruction->transfer))
        issued->walk->iteration->polls = true;
}

static void matrix_access(Issued *issued) {
    use_shared(issued, issued->addresses[0], 16, 8 * (int)min64(max64(number_after(issued->text, ".x"), 1), 4),
               issued->text[0] == 's');
}

static void copy_vector(Issued *issued) {
    int bytes = (int)max64(number_after(issued->text, "$, $, "), 4);
    if (issued->address_count < 2) return;
    use_global(issued, issued->addresses[1], bytes, false);
    issued->walk->copies_end = fmax(issued->walk->copies_end, issued->result.ready);
    use_shared(issued, issued->addresses[0], bytes, LANES, true);
    issued->walk->load_line = issued->walk->line;
}

static double box_bytes(Walk *walk, const TensorMapRecipe *map) {
    double bytes = tensor_map_type_bits(map->fields.type) / 8.0;
    for (int dim = 0; dim < (map->fields.im2col ? 2 : map->fields.rank); dim++) {
        int64_t size = map->fields.im2col ? INT64_MAX : walk_value(walk, map->sizes[dim])->common;
        bytes *= (double)min64(map->fields.box[dim], max64(size, 1));
    }
    return bytes;
}

static void copy_by_tma(Issued *issued) {
    Walk *walk = issued->walk;
    if (!issued->address_count || strstr(issued->text, "prefetch")) return;
    bool is_load = strstr(issued->text, ".mbarrier"), by_map = strstr(issued->text, ".tensor.");
    const Reading *far = by_map ? issued->first : issued->addresses[is_load && issued->address_count > 1];
    int64_t address = lane_value(far, __builtin_ctz(issued->lanes));
    const Argument *argument = by_map ? argument_at(walk, address) : NULL;
    double bytes = argument && argument->map ? box_bytes(walk, argument->map) : number_after(issued->text, "$, $, ");
    if (strstr(issued->text, "4.")) bytes *= 4; // gather4 and scatter4
    int parameter = parameter_at(walk, address), copies = __builtin_popcount(issued->lanes);
    count_request(issued, (AccessCost){.buffer = tensor_name(walk, parameter), (int)bytes, true, !is_load});
    if (strstr(issued->text, ".global")) move_through_l2(walk, parameter, copies * bytes);
    if (!is_load) return;
    walk->load_line = walk->line;
    walk->own_barrier = lane_value(issued->addresses[issued->address_count - 1], __builtin_ctz(issued->lanes));
}

// ---- Waits for loads ----

static void wait_for_own_load(Walk *walk, LineCost *line, double end) {
    stall_until(walk, end, line, true);
    walk->fence = walk->now;
}

// However many such waits an iteration has, they overlap.
static void wait_for_earlier_load(Walk *walk, LineCost *line, int depth) {
    Iteration *iteration = walk->iteration;
    iteration->waits++;
    if (!iteration->waiting_line || depth < iteration->depth) {
        iteration->waiting_line = line;
        iteration->depth = depth;
    }
    walk->fence = walk->now;
}

static int stages_of_loop(const Walk *walk) {
    vec_each (loop, walk->kernel->plan->loops)
        if ((*loop)->at.line == walk->iteration->loop->at.line) return (*loop)->stages;
    return DEPTH_BY_HAND;
}

static void wait_for_group(Issued *issued) {
    Walk *walk = issued->walk;
    int pending = number_after(issued->text, " ");
    LineCost *line = walk->load_line;
    if (walk->iteration && (pending || !line)) {
        wait_for_earlier_load(walk, line ? line : walk->line, (int)max64(pending + 1, DEPTH_BY_HAND));
    } else if (line) {
        wait_for_own_load(walk, line, walk->copies_end);
        if (!pending) walk->load_line = NULL;
    }
}

// A warp that waits for its own last load has issued nothing ahead, and the other warps wait there as long.
static void wait_for_barrier(Issued *issued) {
    Walk *walk = issued->walk;
    stall_until(walk, walk->now + walk->costs->shared_latency, walk->line, false);
    bool is_own = issued->address_count && lane_value(issued->addresses[0], 0) == walk->own_barrier;
    if (is_own) map_put(walk->context, &walk->exposed_waits, issued->instruction, walk);
    if (map_get(&walk->exposed_waits, issued->instruction)) {
        wait_for_own_load(walk, walk->line, walk->now + walk->costs->memory_latency);
        walk->own_barrier = -1;
    } else if (walk->iteration) {
        wait_for_earlier_load(walk, walk->line, (int)max64(stages_of_loop(walk), 1));
    }
}

// ---- Tensor cores. Each takes 256 bits along k, and a sparse one skips as many more. ----

static void multiply(Walk *walk, double cycles, int units) {
    occupy(walk, UNIT_TENSOR, cycles / units);
    walk->mma_end = fmax(walk->mma_end, walk->now) + cycles;
    walk->mma_line = walk->line;
}

static void mma_sync(Issued *issued) {
    Walk *walk = issued->walk;
    stall_until(walk, walk->mma_end, walk->line, false);
    multiply(walk, 16 * 8 * 16 * SCHEDULERS / walk->costs->mma_sync_terms, SCHEDULERS);
    finish_after(issued, walk->costs->shared_latency);
}

// An instruction runs no faster than shared memory delivers its operands.
static void multiply_from_shared(Walk *walk, int m, int n, bool a_is_shared, int warps) {
    double shared = (n + a_is_shared * m) * SECTOR_BYTES / walk->costs->shared_bytes;
    occupy(walk, UNIT_SHARED, shared / warps);
    multiply(walk, fmax(m * n * 16.0 / walk->costs->mma_terms, shared), warps);
}

static void wgmma(Issued *issued) {
    multiply_from_shared(issued->walk, 64, number_after(issued->text, "m64n"), !strstr(issued->text, "}, {"),
                         SCHEDULERS);
}

static void tcgen05_mma(Issued *issued) {
    int64_t descriptor = lane_value(walk_value(issued->walk, issued->instruction->operands.items[3].expr), 0);
    int blocks = (int)max64(number_after(issued->text, "cta_group::"), 1);
    multiply_from_shared(issued->walk, 128 * blocks, (int)(descriptor >> 17 & 63) * 8, blocks == 1, 1);
}

static void commit_mma(Issued *issued) {
    Walk *walk = issued->walk;
    memmove(walk->mma_commits + 1, walk->mma_commits, sizeof(double[MMA_GROUPS - 1]));
    walk->mma_commits[0] = walk->mma_end + walk->costs->mma_latency;
}

static void wait_for_mma(Issued *issued) {
    Walk *walk = issued->walk;
    int pending = number_after(issued->text, " ");
    if (pending < MMA_GROUPS && walk->mma_line) stall_until(walk, walk->mma_commits[pending], walk->mma_line, false);
    walk->fence = walk->now;
}

// ---- The rest ----

// A shuffle of a number that all lanes share only tells ptxas that they do.
static void shuffle(Issued *issued) {
    Walk *walk = issued->walk;
    occupy(walk, UNIT_SHARED, LANES / walk->costs->shuffles);
    finish_after(issued, walk->costs->shuffle_latency);
    if (!issued->first || !starts_with(issued->text, "shfl.sync.idx")) return;
    issued->result.from = issued->first->from;
    issued->result.common = lane_value(issued->first, 0);
}

static void vote(Issued *issued) {
    bool is_any = strstr(issued->text, ".any."), found = false;
    if (!issued->first || !(is_any || strstr(issued->text, ".all."))) return;
    for (int lane = 0; lane < LANES; lane++)
        found |= issued->lanes >> lane & 1 && (lane_value(issued->first, lane) != 0) == is_any;
    issued->result.from = issued->first->from;
    issued->result.common = found == is_any;
}

static void elect(Issued *issued) {
    int64_t *lanes = vary_reading(issued->walk, &issued->result);
    for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane == __builtin_ctz(issued->lanes);
    issued->result.from = FROM_THREAD;
}

static void map_to_peer(Issued *issued) {
    if (issued->first) assign_reading(issued->walk, &issued->result, issued->first);
}

static void meet(Issued *issued) {
    Walk *walk = issued->walk;
    stall_until(walk, walk->now + walk->costs->barrier_latency, walk->line, false);
    walk->fence = walk->now;
}

static void meet_across_the_card(Issued *issued) {
    stall_until(issued->walk, issued->walk->now + issued->walk->costs->l2_latency, issued->walk->line, false);
}

// By how an instruction starts.
static const struct {
    const char *mark;
    void (*run)(Issued *);
    bool needs_address;
} KINDS[] = {
    {"ld.", plain_access, true},
    {"st.", plain_access, true},
    {"atom.", plain_access, true},
    {"red.", plain_access, true},
    {"ldmatrix", matrix_access, true},
    {"stmatrix", matrix_access, true},
    {"cp.async.c", copy_vector, true},
    {"cp.async.wait", wait_for_group, false},
    {"cp.async.bulk.", copy_by_tma, true},
    {"cp.reduce", copy_by_tma, true},
    {"mma.", mma_sync, false},
    {"wgmma.mma", wgmma, false},
    {"wgmma.commit", commit_mma, false},
    {"wgmma.wait", wait_for_mma, false},
    {"tcgen05.mma", tcgen05_mma, true},
    {"shfl.", shuffle, false},
    {"redux.", shuffle, false},
    {"vote.", vote, false},
    {"elect.", elect, false},
    {"mapa.", map_to_peer, false},
    {"bar.sync", meet, false},
    {"bar.red", meet, false},
    {"barrier.cluster.wait", meet_across_the_card, false},
    {"fence.sc", meet_across_the_card, false},
};

static void read_operands(Issued *issued) {
    Walk *walk = issued->walk;
    vec_each (operand, issued->instruction->operands) {
        bool is_chained = operand->role == OPERAND_UPDATED && !starts_with(issued->text, "mma.");
        if (operand->role == OPERAND_WRITTEN || operand->role == OPERAND_DEFAULT) continue;
        const Reading *value = walk_value(walk, operand->expr);
        if (!is_chained) stall_until(walk, value->ready, value->late_line, value->from_memory);
        if (operand->role == OPERAND_MEMORY && issued->address_count < COUNT_OF(issued->addresses))
            issued->addresses[issued->address_count++] = value;
        else if (!issued->first)
            issued->first = value;
    }
}

static uint32_t guarded_lanes(Walk *walk, Expr *guard) {
    const Reading *value = guard ? walk_value(walk, guard) : NULL;
    if (!value) return walk->active;
    stall_until(walk, value->ready, value->late_line, value->from_memory);
    uint32_t lanes = 0;
    for (int lane = 0; lane < LANES; lane++) lanes |= (uint32_t)(lane_value(value, lane) != 0) << lane;
    return value->from & FROM_DATA ? walk->active : walk->active & lanes;
}

void walk_instruction(Walk *walk, const Instruction *instruction) {
    if (!instruction->text[0]) return;
    Issued issued = {walk, instruction, instruction->text, .lanes = guarded_lanes(walk, instruction->guard)};
    read_operands(&issued);
    issue_instructions(walk, 1);
    issued.result = (Reading){.lanes = (int64_t[LANES]){0}, .from = FROM_DATA};
    finish_after(&issued, walk->costs->alu_latency);
    int kind = 0;
    while (kind < COUNT_OF(KINDS) && !starts_with(issued.text, KINDS[kind].mark)) kind++;
    if (kind < COUNT_OF(KINDS) && issued.lanes && (issued.address_count || !KINDS[kind].needs_address))
        KINDS[kind].run(&issued);
    else if (issued.lanes && strstr(issued.text, "_wait."))
        wait_for_barrier(&issued);
    else if (issued.lanes && strstr(issued.text, "elect."))
        elect(&issued);
    issued.result.run = walk->run, issued.result.changed = ++walk->changes, issued.result.late_line = walk->line;
    vec_each (operand, instruction->operands)
        if (operand->role == OPERAND_WRITTEN || operand->role == OPERAND_UPDATED)
            assign_reading(walk, written_reading(walk, operand->expr), &issued.result);
}
