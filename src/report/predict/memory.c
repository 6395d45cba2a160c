// What accesses to memory cost: passes through shared memory, sectors of global memory, and the waits for copies.
#include "plan/select/vectors.h"
#include "report/predict/issued.h"

#include <math.h>

enum { LINE_BYTES = 128, GUESSED_VALUES = 1024, DEPTH_BY_HAND = 2 };
enum { SECTORS_OF_A_QUEUE = 8 }; // neighbours lie in one slice of L2, so their atomics wait for each other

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

// The most lanes that name one address. Their atomics take turns.
static int most_alike(const Issued *issued, const Reading *address) {
    int most = 0;
    for (int lane = 0; lane < LANES; lane++) {
        int alike = 0;
        for (int other = lane; other < LANES; other++)
            alike += issued->lanes >> other & 1 && lane_value(address, other) == lane_value(address, lane);
        most = (int)max64(most, alike);
    }
    return most;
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
    if (starts_with(issued->text, "atom") || starts_with(issued->text, "red")) // a read and a write, for each turn
        fewest = passes = 2 * (int)max64(passes, most_alike(issued, address));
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

static const void *key_of(int64_t number) {
    return (const void *)(uintptr_t)(number + 1); // NOLINT(performance-no-int-to-ptr): only a key
}

static void move_through_l2(Walk *walk, int parameter, double bytes) {
    walk->line->l2_bytes[parameter] += walk->copies * walk->repeats * bytes;
    occupy(walk, UNIT_L2, bytes / walk->costs->l2_bytes);
}

static double load_latency(const Walk *walk, int parameter) {
    const Costs *costs = walk->costs;
    return costs->l2_latency + walk->tensors[parameter].missing * (costs->memory_latency - costs->l2_latency);
}

// L2 does one atomic at a time on a sector. Those of all the blocks are taken to spread evenly over the tensor.
static void queue_atomics(const Issued *issued, const Reading *address, int parameter, int sectors) {
    Walk *walk = issued->walk;
    double reached = walk->tensors[parameter].bytes / SECTOR_BYTES;
    double turns = walk->copies * walk->repeats * sectors * most_alike(issued, address);
    walk->line->queued_cycles += turns * walk->costs->atomic_cycles / (1 + reached / SECTORS_OF_A_QUEUE);
}

// L1 keeps what the block has read.
static void use_global(Issued *issued, const Reading *address, int bytes, bool is_store) {
    Walk *walk = issued->walk;
    int64_t units[LANES];
    int lines = distinct_units(issued, address, LINE_BYTES, units);
    int needed = bytes * distinct_units(issued, address, bytes, units);
    int sectors = distinct_units(issued, address, SECTOR_BYTES, units), missed = 0;
    for (int i = 0; i < sectors; i++) {
        const void *key = key_of(units[i]);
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
    // L2 reads a sector too, for an atomic or to write only a part of it.
    if (is_store && (!starts_with(issued->text, "st.") || 2 * needed <= sectors * SECTOR_BYTES))
        occupy(walk, UNIT_L2, missed * SECTOR_BYTES / costs->l2_bytes);
    if (is_store && !starts_with(issued->text, "st.")) queue_atomics(issued, address, parameter, sectors);
    finish_after(issued, !missed    ? costs->shared_latency
                         : is_store ? costs->l2_latency
                                    : load_latency(walk, parameter));
    issued->result.from_memory = true;
    // ptxas issues a load from a read-only tensor before the wait for MMAs that precedes it.
    if (strstr(issued->text, ".nc") && walk->fence == walk->mma_fence && address->ready <= walk->now &&
        !(address->from & FROM_DATA))
        issued->result.ready -= walk->mma_stall;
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

// The lanes' words at one offset make one line of L1, which writes through to L2.
static void use_local(Issued *issued, bool is_store) {
    Walk *walk = issued->walk;
    int64_t units[LANES];
    int lines =
        strstr(issued->text, ".local") ? distinct_units(issued, issued->addresses[0], sizeof(int32_t), units) : 1;
    occupy(walk, UNIT_SHARED, lines);
    if (is_store) occupy(walk, UNIT_L2, fmax(LINE_BYTES, lines * SECTOR_BYTES) / walk->costs->l2_bytes);
    finish_after(issued, walk->costs->shared_latency + lines - 1);
}

// A kernel seldom writes an element twice, so the size of a tensor limits how often branches on data lead to it.
static void store_on_a_guess(Issued *issued) {
    Walk *walk = issued->walk;
    const Reading *address = issued->addresses[0];
    TensorFacts *tensor = &walk->tensors[parameter_at(walk, lane_value(address, __builtin_ctz(issued->lanes)))];
    double repeats = walk->repeats;
    tensor->guessed_bytes += walk->copies * repeats * __builtin_popcount(issued->lanes) * bytes_moved(issued);
    walk->repeats *= tensor->guessed_share;
    use_global(issued, address, bytes_moved(issued), true);
    walk->repeats = repeats;
}

void predict_plain_access(Issued *issued) {
    bool is_store = !starts_with(issued->text, "ld.");
    if (starts_with(issued->text, "st.global") && issued->is_guess)
        store_on_a_guess(issued);
    else if (strstr(issued->text, ".global"))
        use_global(issued, issued->addresses[0], bytes_moved(issued), is_store);
    else if (strstr(issued->text, ".shared"))
        use_shared(issued, issued->addresses[0], bytes_moved(issued), LANES, is_store);
    else
        use_local(issued, is_store);
    if (issued->addresses[0]->varies) issued->result.from |= FROM_THREAD;
    if (!starts_with(issued->text, "st.") && !starts_with(issued->text, "red."))
        guess_loaded(issued, issued->addresses[0]);
    if (issued->walk->iteration && (starts_with(issued->text, "atom.") || !issued->instruction->transfer))
        issued->walk->iteration->polls = true;
}

void predict_matrix_access(Issued *issued) {
    use_shared(issued, issued->addresses[0], 16, 8 * (int)min64(max64(number_after(issued->text, ".x"), 1), 4),
               issued->text[0] == 's');
}

void predict_copy_vector(Issued *issued) {
    int bytes = (int)max64(number_after(issued->text, "$, $, "), 4);
    if (issued->address_count < 2) return;
    use_global(issued, issued->addresses[1], bytes, false);
    Walk *walk = issued->walk; // whose warps all copy at once, and share the way from L2
    walk->copies_end = fmax(walk->copies_end, issued->result.ready) +
                       bytes * min64(walk->entry->threads, walk->kernel->threads) / walk->costs->l2_common_bytes;
    use_shared(issued, issued->addresses[0], bytes, LANES, true);
    walk->load_line = walk->line;
}

static double box_bytes(Walk *walk, const TensorMapRecipe *map) {
    double bytes = tensor_map_type_bits(map->fields.type) / 8.0;
    for (int dim = 0; dim < (map->fields.im2col ? 2 : map->fields.rank); dim++) {
        int64_t size = map->fields.im2col ? INT64_MAX : walk_value(walk, map->sizes[dim])->common;
        bytes *= (double)min64(map->fields.box[dim], max64(size, 1));
        if (!dim) bytes = fmax(bytes, SECTOR_BYTES);
    }
    return bytes;
}

static void expect_delivery(Walk *walk, int64_t barrier, double bytes, int parameter) {
    Delivery *delivery = map_get(&walk->deliveries, key_of(barrier));
    if (!delivery) map_put(walk->context, &walk->deliveries, key_of(barrier), delivery = NEW(walk->context, Delivery));
    if (delivery->round != walk->round) *delivery = (Delivery){.round = walk->round};
    delivery->bytes += bytes;
    delivery->latency = fmax(delivery->latency, load_latency(walk, parameter));
}

void predict_copy_by_tma(Issued *issued) {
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
    if (starts_with(issued->text, "cp.reduce")) occupy(walk, UNIT_L2, copies * bytes / walk->costs->l2_bytes);
    if (!is_load) {
        walk->stores_end = fmax(walk->stores_end, walk->now) + copies * bytes / walk->costs->l2_bytes;
        return;
    }
    walk->load_line = walk->line;
    walk->own_barrier = lane_value(issued->addresses[issued->address_count - 1], __builtin_ctz(issued->lanes));
    expect_delivery(walk, walk->own_barrier, copies * bytes, parameter);
}

// ---- Waits for loads ----

static void wait_for_own_load(Walk *walk, LineCost *line, double end) {
    stall_until(walk, end, line, true);
    walk->fence = walk->now;
}

// However many such waits an iteration has, they overlap.
static void wait_for_earlier_load(Walk *walk, LineCost *line, int depth, double cycles) {
    Iteration *iteration = walk->iteration;
    iteration->load_cycles = fmax(iteration->load_cycles, cycles);
    iteration->waits++;
    if (!iteration->waiting_line || depth < iteration->depth) {
        iteration->waiting_line = line;
        iteration->depth = depth;
    }
    walk->fence = walk->now;
}

static int stages_of_loop(const Walk *walk, int by_hand) {
    vec_each (loop, walk->kernel->plan->loops)
        if ((*loop)->at.line == walk->iteration->loop->at.line) return (*loop)->stages;
    return by_hand;
}

void predict_wait_for_group(Issued *issued) {
    Walk *walk = issued->walk;
    int pending = number_after(issued->text, " ");
    LineCost *line = walk->load_line;
    if (walk->iteration && (pending || !line)) {
        wait_for_earlier_load(walk, line ? line : walk->line, (int)max64(pending + 1, DEPTH_BY_HAND),
                              walk->costs->memory_latency);
    } else if (line) {
        wait_for_own_load(walk, line, walk->copies_end);
        if (!pending) walk->load_line = NULL;
    }
}

void predict_wait_for_stores(Issued *issued) {
    Walk *walk = issued->walk;
    if (!number_after(issued->text, " ")) stall_until(walk, walk->stores_end, walk->line, false);
}

// A warp that waits for its own last load has issued nothing ahead, and the other warps wait there as long.
void predict_wait_for_barrier(Issued *issued) {
    Walk *walk = issued->walk;
    stall_until(walk, walk->now + walk->costs->shared_latency, walk->line, false);
    if (!issued->address_count) return;
    const Reading *barrier = issued->addresses[0];
    const Delivery *delivery = map_get(&walk->deliveries, key_of(lane_value(barrier, 0)));
    Delivery load = delivery ? *delivery : (Delivery){.latency = walk->costs->memory_latency};
    if (lane_value(barrier, 0) == walk->own_barrier)
        map_put(walk->context, &walk->exposed_waits, issued->instruction, walk);
    if (map_get(&walk->exposed_waits, issued->instruction)) {
        wait_for_own_load(walk, walk->line, walk->now + load.latency + load.bytes / walk->costs->tma_bytes);
        walk->own_barrier = -1;
    } else if (walk->iteration) {
        int depth = (int)max64(stages_of_loop(walk, delivery && !barrier->changed ? 1 : DEPTH_BY_HAND), 1);
        double rate = depth > 1 ? walk->costs->l2_common_bytes : walk->costs->tma_bytes; // several fill the way
        wait_for_earlier_load(walk, walk->line, depth, load.latency + load.bytes / rate);
    }
}
