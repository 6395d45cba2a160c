// cp.async, the bulk copies that need no tensor map, st.async and red.async.
#include "sim/isa/copy.h"

#include "sim/machine/clock.h"
#include "sim/machine/memory.h"
#include "sim/machine/report.h"
#include "sim/machine/undefined.h"

enum { BULK_ALIGNMENT = 16 };
enum { BULK_GROUPS = 1, READS_ONLY = 2, NO_INCREMENT = 1, IGNORES_SOURCE = 1 };

static Groups *groups_of(Warp *warp, uint32_t lane, bool bulk) {
    Groups **groups = bulk ? &warp->bulk_copies[lane] : &warp->copies[lane];
    if (!*groups) *groups = sim_allocate(warp->cluster, sizeof(Groups));
    return *groups;
}

static Transfer new_transfer(Warp *warp, uint32_t lane, uint32_t reader, uint32_t writer, uint32_t time, int reduction,
                             PtxType type) {
    warp->cluster->progressed = true;
    return (Transfer){
        sim_async_access(warp, lane, ACCESS_READ, reader, time),
        sim_async_access(warp, lane, reduction == NO_REDUCTION ? ACCESS_WRITE : ACCESS_STRONG_WRITE, writer, time),
        reduction, type};
}

Transfer sim_transfer_on(Warp *warp, uint32_t lane, Mbarrier *barrier, int reduction, PtxType type) {
    return new_transfer(warp, lane, barrier->agent, barrier->agent, barrier->time, reduction, type);
}

// Reading the source and writing the destination are waited for separately, so each has an agent.
Transfer sim_transfer_in_group(Warp *warp, uint32_t lane, int reduction, PtxType type) {
    Groups *groups = groups_of(warp, lane, true);
    if (!groups->agent) {
        groups->agent = sim_new_agent(warp, AGENT_BULK_READ, true);
        sim_new_agent(warp, AGENT_BULK_WRITE, true);
    }
    Agent *reader = &warp->cluster->agents[groups->agent];
    reader->busy_until = groups->time + 1;
    reader->last = warp->at;
    return new_transfer(warp, lane, groups->agent, groups->agent + 1, groups->time + 1, reduction, type);
}

void sim_transfer(Transfer *transfer, const Place *to, const Place *from, size_t bytes) {
    if (from->watched) sim_record(&transfer->read, from, bytes, NULL);
    sim_record(&transfer->write, to, bytes, from->data);
    if (from->undefined && !to->undefined)
        sim_require_bytes(transfer->read.warp, (uint32_t)transfer->read.lane, from, bytes, to);
    if (transfer->reduction != NO_REDUCTION) {
        sim_require_written(transfer->read.warp, (uint32_t)transfer->read.lane, to, bytes);
        sim_reduce_into(to->data, from->data, bytes, (AtomicOperation)transfer->reduction, transfer->type);
        for (size_t i = 0; to->undefined && from->undefined && i < bytes; i++) to->undefined[i] |= from->undefined[i];
        return;
    }
    memmove(to->data, from->data, bytes);
    if (to->undefined && from->undefined)
        memmove(to->undefined, from->undefined, bytes);
    else if (to->undefined && !find_unwritten(from, bytes, to->undefined))
        memset(to->undefined, 0, bytes);
}

// The sources are the destination, the source, and how many bytes to read or whether to read none.
static Step copy_async(Warp *warp, const Instruction *in, uint32_t lanes) {
    require_defined(warp, in->operands[0], lanes, "is used as an address");
    require_defined(warp, in->operands[2], lanes, "is used as a size");
    size_t size = (size_t)in->count;
    EACH_LANE (lane, lanes) {
        Groups *groups = groups_of(warp, lane, false);
        if (!groups->agent) groups->agent = sim_new_agent(warp, AGENT_COPY, true);
        size_t read = lane_of(warp, in->operands[2], lane);
        if (in->flags & IGNORES_SOURCE) read = read ? 0 : size;
        if (read > size)
            sim_fault(warp, (int)lane, TILECC_SIM_BOUNDS, "this reads %zu bytes for a copy of %zu", read, size);
        Access access = sim_async_access(warp, lane, ACCESS_READ, groups->agent, groups->time + 1);
        uint8_t data[16] = {0}, undefined[16] = {0};
        if (read) {
            require_defined(warp, in->operands[1], 1U << lane, "is used as an address");
            Place from =
                sim_locate(warp, lane, SPACE_GLOBAL, address_in(warp, in->operands[1], lane), read, size, LOCATE_READ);
            if (from.watched) sim_record(&access, &from, read, NULL);
            memcpy(data, from.data, read);
            find_unwritten(&from, read, undefined);
        }
        Place to =
            sim_locate(warp, lane, SPACE_SHARED, address_in(warp, in->operands[0], lane), size, size, LOCATE_WRITE);
        access.mark.kind = ACCESS_WRITE;
        sim_record(&access, &to, size, data);
        memcpy(to.data, data, size);
        memcpy(to.undefined, undefined, size);
    }
    warp->cluster->progressed = true;
    return STEP_NEXT;
}

static Step commit_group(Warp *warp, const Instruction *in, uint32_t lanes) {
    EACH_LANE (lane, lanes) {
        Groups *groups = groups_of(warp, lane, in->flags & BULK_GROUPS);
        sim_commit_group(groups, groups->time + 1);
    }
    return STEP_NEXT;
}

static Step wait_for_groups(Warp *warp, const Instruction *in, uint32_t lanes) {
    EACH_LANE (lane, lanes) {
        const Groups *groups = in->flags & BULK_GROUPS ? warp->bulk_copies[lane] : warp->copies[lane];
        if (!groups || !groups->agent) continue;
        uint32_t time = sim_finished_time(groups, in->count);
        learn(warp->clock, groups->agent, time);
        if (in->flags == BULK_GROUPS) learn(warp->clock, groups->agent + 1, time);
    }
    return STEP_NEXT;
}

static Step arrive_after_copies(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    bool completed = false;
    const Mbarrier *told = NULL;
    EACH_LANE (lane, lanes) {
        Mbarrier *barrier = sim_find_mbarrier(warp, lane, address_in(warp, in->operands[0], lane), LOCATE_WRITE);
        if (barrier != told) sim_publish_as(warp, lanes, ORDER_STRONG, barrier->gathering);
        told = barrier;
        Groups *groups = groups_of(warp, lane, false);
        groups->time++;
        if (groups->agent) learn(barrier->gathering, groups->agent, groups->time);
        if (in->flags & NO_INCREMENT) completed |= sim_arrive_on(warp, lane, barrier, 1);
    }
    return completed ? STEP_PAUSE : STEP_NEXT;
}

int sim_find_destinations(Warp *warp, const Instruction *in, uint32_t lane, Destination destinations[MAX_CLUSTER]) {
    uint32_t address = (uint32_t)address_in(warp, in->operands[0], lane),
             barrier = (uint32_t)address_in(warp, in->operands[1], lane);
    if (in->flags & COPY_TO_OWN_BLOCK && !shared_rank(address)) address |= shared_address(warp->block->rank, 0);
    if (in->flags & COPY_TO_OWN_BLOCK && !(in->flags & COPY_IN_PAIR) && !shared_rank(barrier))
        barrier |= shared_address(warp->block->rank, 0);
    if (!(in->flags & COPY_MULTICAST)) {
        if ((shared_rank(address) ^ shared_rank(barrier)) > (in->flags & COPY_IN_PAIR ? 1U : 0U))
            sim_fault(warp, (int)lane, TILECC_SIM_BOUNDS,
                      "this writes to the block of rank %u, but its mbarrier is in that of rank %u",
                      shared_rank(address), shared_rank(barrier));
        destinations[0] =
            (Destination){address, sim_find_mbarrier(warp, lane, barrier, LOCATE_WRITE | LOCATE_ANY_BUFFER)};
        return 1;
    }
    int count = 0;
    EACH_LANE (rank, (uint16_t)lane_of(warp, in->operands[2], lane)) {
        uint32_t signalled = in->flags & COPY_IN_PAIR ? (rank & ~1U) | (shared_rank(barrier) & 1) : rank;
        destinations[count++] =
            (Destination){shared_address((int)rank, shared_offset(address)),
                          sim_find_mbarrier(warp, lane, shared_address((int)signalled, shared_offset(barrier)),
                                            LOCATE_WRITE | LOCATE_ANY_BUFFER)};
    }
    return count;
}

static size_t bulk_size(const Warp *warp, Value size, uint32_t lane) {
    size_t bytes = lane_of(warp, size, lane);
    if (bytes % BULK_ALIGNMENT)
        sim_fault(warp, (int)lane, TILECC_SIM_MISALIGNED, "a bulk copy moves multiples of 16 bytes, not %zu", bytes);
    return bytes;
}

// The sources are the destination, the mbarrier, the mask, the source and the size. `space` is the source's.
static Step bulk_to_shared(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    bool completed = false;
    EACH_LANE (lane, lanes) {
        size_t bytes = bulk_size(warp, in->operands[4], lane);
        unsigned flags =
            in->space == SPACE_SHARED && !in->from->buffers[1] ? LOCATE_ANY_BUFFER : 0; // one name cannot cover both
        Destination destinations[MAX_CLUSTER];
        for (int i = 0, count = sim_find_destinations(warp, in, lane, destinations); i < count && bytes; i++) {
            Place from = sim_locate(warp, lane, in->space, address_in(warp, in->operands[3], lane), bytes,
                                    BULK_ALIGNMENT, flags);
            Place to = sim_locate(warp, lane, SPACE_CLUSTER, destinations[i].address, bytes, BULK_ALIGNMENT,
                                  flags | LOCATE_WRITE);
            Transfer transfer = sim_transfer_on(warp, lane, destinations[i].barrier, in->operation, in->type);
            sim_transfer(&transfer, &to, &from, bytes);
            completed |= sim_finish_copy(warp, lane, destinations[i].barrier, (int64_t)bytes);
        }
    }
    return completed ? STEP_PAUSE : STEP_NEXT;
}

static Step bulk_to_global(Warp *warp, const Instruction *in, uint32_t lanes) {
    sim_require_sources(warp, in, lanes);
    EACH_LANE (lane, lanes) {
        size_t bytes = bulk_size(warp, in->operands[2], lane);
        if (!bytes) continue;
        Place from = sim_locate(warp, lane, SPACE_SHARED, address_in(warp, in->operands[1], lane), bytes,
                                BULK_ALIGNMENT, LOCATE_READ);
        Place to = sim_locate(warp, lane, SPACE_GLOBAL, address_in(warp, in->operands[0], lane), bytes, BULK_ALIGNMENT,
                              LOCATE_WRITE);
        Transfer transfer = sim_transfer_in_group(warp, lane, in->operation, in->type);
        sim_transfer(&transfer, &to, &from, bytes);
    }
    return STEP_NEXT;
}

// The sources are the destination, the mbarrier, an unused mask, and the words to store.
static Step store_async(Warp *warp, const Instruction *in, uint32_t lanes) {
    for (int i = 0; i < 2; i++) require_defined(warp, in->operands[i], lanes, "is used as an address");
    bool completed = false;
    size_t bytes = 4 * (size_t)(in->operand_count - 3);
    EACH_LANE (lane, lanes) {
        _Alignas(8) uint8_t data[32], undefined[32];
        sim_pack_pieces(warp, in->operands + 3, in->operand_count - 3, 4, lane, data, undefined);
        Destination destinations[MAX_CLUSTER];
        sim_find_destinations(warp, in, lane, destinations);
        Place to = sim_locate(warp, lane, SPACE_CLUSTER, destinations[0].address, bytes, bytes, LOCATE_WRITE);
        Transfer transfer = sim_transfer_on(warp, lane, destinations[0].barrier, in->operation, in->type);
        transfer.write.async_proxy = false;
        sim_transfer(&transfer, &to, &(Place){.space = SPACE_LOCAL, .data = data, .undefined = undefined}, bytes);
        completed |= sim_finish_copy(warp, lane, destinations[0].barrier, (int64_t)bytes);
    }
    return completed ? STEP_PAUSE : STEP_NEXT;
}

void sim_decode_async_store(Decoder *decoder, bool reduces) {
    sim_take_one(decoder, "mbarrier::complete_tx::bytes");
    sim_take_order(decoder, ORDER_WEAK);
    sim_take(decoder, "shared::cluster");
    int count = sim_take_vector(decoder), reduction = reduces ? sim_take_one(decoder, REDUCTION_NAMES) : NO_REDUCTION;
    PtxType type = sim_take_type(decoder);
    if (type_bits(type) < 32 || type_bits(type) * count > 256) sim_reject(decoder, "it does not take this type");
    Values values = {0};
    sim_add(decoder, &values, sim_address(decoder, 0, NULL));
    sim_add(decoder, &values, sim_address(decoder, 2, NULL));
    sim_add(decoder, &values, sim_constant(decoder, 0, 32));
    sim_add_pieces(decoder, &values, sim_operand(decoder, 1), count, type);
    Instruction *in = sim_emit(decoder, store_async, 0, values.count, values.items);
    in->operation = reduction;
    in->type = type;
}

static void decode_bulk(Decoder *decoder, int reduction) {
    Space to = sim_take_space(decoder), from = sim_take_space(decoder);
    sim_take(decoder, "noftz");
    PtxType type = reduction == NO_REDUCTION ? PTX_NONE : sim_take_type(decoder);
    if (type && (type_bits(type) < 16 || type_bits(type) > 64 || is_pair(type)))
        sim_reject(decoder, "it does not take this type");
    Value destination = sim_address(decoder, 0, NULL), source = sim_address(decoder, 1, NULL),
          size = sim_source(decoder, 2, PTX_U32);
    Instruction *in;
    if (to == SPACE_GLOBAL) {
        sim_take_one(decoder, "bulk_group");
        in = sim_emit(decoder, bulk_to_global, 0, VALUES(destination, source, size));
        in->flags = FLAG_STORES;
    } else {
        sim_take_one(decoder, "mbarrier::complete_tx::bytes");
        bool multicast = sim_take(decoder, "multicast::cluster");
        Value mask = multicast ? sim_source(decoder, 4, PTX_B16) : size;
        in = sim_emit(decoder, bulk_to_shared, 0,
                      VALUES(destination, sim_address(decoder, 3, NULL), mask, source, size));
        in->flags = (multicast ? COPY_MULTICAST : 0) | (to == SPACE_SHARED ? COPY_TO_OWN_BLOCK : 0);
        in->space = from;
    }
    in->operation = reduction;
    in->type = type;
}

static void decode_plain(Decoder *decoder) {
    if (sim_take_space(decoder) != SPACE_SHARED || sim_take_space(decoder) != SPACE_GLOBAL)
        sim_reject(decoder, "it copies from global to shared memory");
    int64_t size = sim_immediate(decoder, 2);
    if (size != 4 && size != 8 && size != 16) sim_reject(decoder, "it copies 4, 8 or 16 bytes");
    int last = decoder->operand_count > 3 ? 3 : 2;
    Instruction *in = sim_emit(
        decoder, copy_async, 0,
        VALUES(sim_address(decoder, 0, NULL), sim_address(decoder, 1, NULL), sim_source(decoder, last, PTX_U32)));
    in->count = (int)size;
    in->flags = sim_operand(decoder, last)->type == PTX_PRED ? IGNORES_SOURCE : 0;
}

static void decode_group_operation(Decoder *decoder, int operation, bool bulk) {
    enum { COMMIT, WAIT, WAIT_ALL };
    unsigned flags = (bulk ? BULK_GROUPS : 0) | (sim_take(decoder, "read") ? READS_ONLY : 0);
    if (operation != WAIT) sim_emit(decoder, commit_group, 0, 0, NULL)->flags = flags;
    if (operation == COMMIT) return;
    uint64_t pending = operation == WAIT ? (uint64_t)sim_immediate(decoder, 0) : 0;
    if (pending >= GROUP_HISTORY) sim_reject(decoder, "it leaves too many groups pending");
    Instruction *in = sim_emit(decoder, wait_for_groups, 0, 0, NULL);
    in->flags = flags;
    in->count = (int)pending;
}

void sim_decode_copy(Decoder *decoder) {
    sim_take_one(decoder, "async");
    sim_take_cache_hints(decoder);
    bool bulk = sim_take(decoder, "bulk");
    int reduction = sim_take(decoder, "reduce") ? sim_take_one(decoder, REDUCTION_NAMES) : NO_REDUCTION;
    int group_operation = sim_take_any(decoder, "commit_group wait_group wait_all");
    decoder->kernel->uses |= bulk ? USES_BULK_GROUPS : USES_COPY_GROUPS;
    if (group_operation >= 0) {
        decode_group_operation(decoder, group_operation, bulk);
    } else if (sim_take(decoder, "prefetch")) {
        sim_decode_hint(decoder);
    } else if (sim_take(decoder, "mbarrier")) {
        sim_take_space(decoder);
        while (sim_take_any(decoder, "arrive b64") >= 0) continue;
        sim_emit(decoder, arrive_after_copies, 0, VALUES(sim_address(decoder, 0, NULL)))->flags =
            sim_take(decoder, "noinc") ? NO_INCREMENT : 0;
    } else if (sim_take(decoder, "tensor")) {
        sim_decode_tensor_copy(decoder, reduction);
    } else if (bulk) {
        decode_bulk(decoder, reduction);
    } else {
        decode_plain(decoder);
    }
}
