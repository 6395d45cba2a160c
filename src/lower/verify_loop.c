// Verifies a loop that moves data, by running its lowered addresses for every thread, slot and lane.
//
// Each iteration must be run by the thread and register that the loop's layout names, and all must be run. Each lane of
// each instruction must land on the element that its indices name, aligned, with a guard that is true just when that
// element exists. Values known only at run time take two samples.
#include "layout/transport.h"
#include "lower/locate.h"

enum { MOST_POINTS = 1 << 17 };

typedef struct {
    const Move *move;
    Locator where, thread;
    int *home; // fragments: each thread's number in the first replica
    const Column *address, *guard, **conditions;
    const Column **indices; // by lane and dimension
    const Column **registers;
    int count, lanes[MAX_LANES];
} Check;

typedef struct {
    Lowering *lowering;
    const Unfolding *loop;
    const Layout *layout;
    int threads, lanes;
    Sampler sampler;
    const Column **iteration, **valid;
    Locator thread;
    int *home;
    Vec(Check) checks;
    int64_t run;                // iterations in the first replica
    int64_t *offsets, *holders; // scratch, by thread
    Column rests[MAX_RANK];     // scratch, by dimension
    bool is_second_sample;
    Context scratch; // for all of the above, which a long kernel would otherwise pile up
} Verifier;

static const Column **add_columns(Verifier *verifier, const Values *values, int count) {
    const Column **columns = NEW_ARRAY(&verifier->scratch, const Column *, verifier->lanes *count);
    for (int lane = 0; lane < verifier->lanes; lane++)
        for (int i = 0; i < count; i++)
            columns[lane * count + i] = sampler_add(&verifier->sampler, lane_of(values[i], lane));
    return columns;
}

static int *homes_in(Verifier *verifier, const Layout *layout) {
    int *home = NEW_ARRAY(&verifier->scratch, int, verifier->threads);
    for (int thread = 0; thread < verifier->threads; thread++) {
        int64_t own = thread + verifier->layout->origin[AXIS_THREAD], within = own - layout->origin[AXIS_THREAD];
        for (int i = 0; i < layout->count; i++)
            if (layout->digits[i].dim == REPLICA && layout->digits[i].axis == AXIS_THREAD)
                own -= within / layout->digits[i].stride % layout->digits[i].extent * layout->digits[i].stride;
        home[thread] = (int)own;
    }
    return home;
}

static void add_check(Verifier *verifier, const Move *move) {
    Lowering *lowering = verifier->lowering;
    const Reach *reach = move->reach;
    Check check = {move, .count = 0};
    const Check *previous = verifier->checks.count ? &vec_last(verifier->checks) : NULL;
    if (previous && previous->move->reach == reach) {
        check = *previous;
        check.move = move;
    } else {
        check.where = locator_for(lowering, &verifier->sampler, reach->buffer, move->address ? AXIS_MEM : AXIS_REG);
        check.indices = add_columns(verifier, reach->indices, reach->buffer->rank);
        check.conditions = add_columns(verifier, &reach->condition, 1);
    }
    if (move->address) {
        check.address = sampler_add(&verifier->sampler, move->address);
        check.guard = sampler_add(&verifier->sampler, reach->guards[move->first]);
        check.count = move->matrix.matrices ? move->matrix.matrices * 32 / dtype_bits(reach->buffer->type)
                                            : grouping_width(move->grouping);
        for (int i = 0; i < check.count; i++)
            check.lanes[i] = move->matrix.matrices ? move->first + i : grouping_lane(move->grouping, move->first, i);
    } else {
        check.thread = locator_for(lowering, &verifier->sampler, reach->buffer, AXIS_THREAD);
        check.home = homes_in(verifier, check.thread.layout);
        check.registers = add_columns(verifier, &(Values){reach->lanes, reach->offsets}, 1);
        check.count = reach->lanes;
        for (int i = 0; i < check.count; i++) check.lanes[i] = i;
    }
    vec_push(&verifier->scratch, &verifier->checks, check);
}

static bool any_sampled(const Column *const *columns, int count) {
    for (int i = 0; i < count; i++)
        if (columns[i]->is_sampled) return true;
    return false;
}

// Whether the second sample would only repeat the first, as it does for most places in registers and shared memory.
static bool is_repeat(const Verifier *verifier, const Check *check, int lane) {
    const Buffer *buffer = check->move->reach->buffer;
    return verifier->is_second_sample && buffer->space != SPACE_GLOBAL && !verifier->valid[lane]->is_sampled &&
           !check->conditions[lane]->is_sampled &&
           !any_sampled(&check->indices[(ptrdiff_t)lane * buffer->rank], buffer->rank) &&
           !(check->address ? check->address : check->registers[lane])->is_sampled;
}

static void locate_lane(const Verifier *verifier, const Check *check, const Locator *locator, int lane,
                        int64_t *offsets) {
    locate_each(locator, &check->indices[(ptrdiff_t)lane * check->move->reach->buffer->rank], verifier->threads,
                offsets);
}

// Where the instruction puts, or finds, the element of a thread's i-th lane; and the address that says so.
static int64_t bit_reached(const Check *check, int thread, int i, int bits, int64_t *address) {
    const MatrixAccess *matrix = &check->move->matrix;
    int namer = thread, within = i;
    if (matrix->matrices) {
        int word = 32 / bits, quad = thread % WARP / 4, pair = thread % 4;
        namer = thread / WARP * WARP + i / word * 8 + (matrix->transposed ? 2 * pair + i % word : quad);
        within = matrix->transposed ? quad : pair * word + i % word;
    }
    *address = column_at(check->address, namer);
    return *address * 8 + INT64_C(1) * within * bits;
}

// That each of a vector's instructions moves.
static int piece_bytes(const Check *check) {
    int bits = (int)bit_of(check->move->reach->buffer, 1);
    return (int)max64(check->count * (bits & -bits) / 8, 1);
}

static void check_memory(const Verifier *verifier, const Check *check, int i) {
    Buffer *buffer = check->move->reach->buffer;
    int lane = check->lanes[i], bits = (int)bit_of(buffer, 1);
    int64_t size = check->move->matrix.matrices ? 16 : piece_bytes(check);
    const BufferPlan *storage = buffer->space == SPACE_SHARED ? buffer_root(buffer)->plan : NULL;
    int64_t base = storage ? storage->offset : 0;
    bool is_dense = buffer->type != TYPE_E2M1_UNPACKED;
    locate_lane(verifier, check, &check->where, lane, verifier->offsets);
    for (int thread = 0; thread < verifier->threads; thread++) {
        int64_t offset = verifier->offsets[thread], address;
        if (!column_at(verifier->valid[lane], thread) || !column_at(check->conditions[lane], thread)) continue;
        bool exists = offset != NO_ELEMENT;
        if (buffer->space == SPACE_GLOBAL && exists != column_at(check->guard, thread))
            fail_verification(verifier->lowering, "thread %d's guard on `%s` is wrong", thread, buffer->name);
        if (!exists) continue;
        int64_t reached = bit_reached(check, thread, i, bits, &address),
                wanted = is_dense ? offset * bits : bit_of(buffer, offset);
        if (check->count * bits % 8) wanted -= (wanted - INT64_C(1) * i * bits) % 8; // the group starts within its byte
        if (storage && reached >= 8 * storage->bytes)
            fail_verification(verifier->lowering, "thread %d reaches past the end of `%s`", thread, buffer->name);
        if (reached != wanted || (base + address) & (size - 1))
            fail_verification(verifier->lowering,
                              "thread %d reaches byte %lld of `%s` through an access of %lld bytes at %lld, and should "
                              "reach byte %lld",
                              thread, (long long)(reached / 8), buffer->name, (long long)size, (long long)address,
                              (long long)(wanted / 8));
    }
}

static void check_register(const Verifier *verifier, const Check *check, int lane) {
    const Buffer *buffer = check->move->reach->buffer;
    locate_lane(verifier, check, &check->where, lane, verifier->offsets);
    locate_lane(verifier, check, &check->thread, lane, verifier->holders);
    for (int thread = 0; thread < verifier->threads; thread++) {
        int64_t number = verifier->offsets[thread], holder = verifier->holders[thread];
        if (holder == check->home[thread] && number == column_at(check->registers[lane], thread)) continue;
        if (column_at(verifier->valid[lane], thread) && column_at(check->conditions[lane], thread) &&
            number != NO_ELEMENT && holder != NO_ELEMENT)
            fail_verification(verifier->lowering,
                              "thread %d takes an element of `%s` to be in its register %lld, but it is in register "
                              "%lld of thread %lld",
                              thread, buffer->name, (long long)column_at(check->registers[lane], thread),
                              (long long)number, (long long)holder);
    }
}

static const Column *within_round(Verifier *verifier, const Column *index, int dim) {
    Column *rest = &verifier->rests[dim];
    if (!rest->values)
        *rest = (Column){.values = NEW_ARRAY(&verifier->scratch, int64_t, verifier->threads), .mask = -1};
    for (int thread = 0; thread < verifier->threads; thread++)
        rest->values[thread] = column_at(index, thread) % verifier->layout->shape[dim];
    return rest;
}

static void check_iterations(Verifier *verifier, int lane) {
    const Layout *layout = verifier->layout;
    const Column *indices[MAX_RANK];
    for (int dim = 0; dim < layout->rank; dim++) {
        indices[dim] = verifier->iteration[lane * layout->rank + dim];
        if (verifier->loop->rounds[dim]) indices[dim] = within_round(verifier, indices[dim], dim);
    }
    locate_each(&verifier->thread, indices, verifier->threads, verifier->holders);
    for (int thread = 0; thread < verifier->threads; thread++) {
        if (!column_at(verifier->valid[lane], thread)) continue;
        if (verifier->holders[thread] != verifier->home[thread])
            fail_verification(verifier->lowering, "thread %d runs an iteration that is not its own", thread);
        verifier->run += verifier->home[thread] == thread + layout->origin[AXIS_THREAD];
    }
}

static void set_slots(Verifier *verifier, int64_t number) {
    const Unfolding *loop = verifier->loop;
    for (int i = 0; i < verifier->layout->count; i++) {
        if (!loop->slots[i] || expr_is_const(loop->slots[i])) continue;
        sampler_set(&verifier->sampler, loop->slots[i], number % (loop->slots[i]->max + 1));
        number /= loop->slots[i]->max + 1;
    }
    if (loop->table_slot && !expr_is_const(loop->table_slot)) sampler_set(&verifier->sampler, loop->table_slot, number);
}

static void check_slot(Verifier *verifier, int64_t number) {
    set_slots(verifier, number);
    sampler_run(&verifier->sampler);
    for (int lane = 0; !verifier->layout->table && lane < verifier->lanes; lane++) check_iterations(verifier, lane);
    vec_each (check, verifier->checks)
        for (int i = 0; i < check->count; i++)
            if (!is_repeat(verifier, check, check->lanes[i]))
                (check->address ? check_memory : check_register)(verifier, check, i);
}

static void check_sample(Verifier *verifier) {
    const Layout *layout = verifier->layout;
    int64_t slots = layout_span(layout, AXIS_REG) / verifier->lanes,
            stride = ceil_div(slots * verifier->lanes * verifier->threads, MOST_POINTS);
    verifier->run = 0;
    for (int64_t number = slots - 1; number >= 0; number -= stride) check_slot(verifier, number);
    int64_t expected = 1;
    for (int dim = 0; dim < layout->rank; dim++) {
        const Expr *extent = verifier->loop->stmt->parallel.extents[dim];
        if (!expr_is_const(extent) || stride > 1 || layout->table || verifier->lowering->kernel->mesh.count) return;
        expected *= max64(extent->max, 0);
    }
    if (verifier->run != expected)
        fail_verification(verifier->lowering, "%lld of %lld elements are moved", (long long)verifier->run,
                          (long long)expected);
}

// Records the first warp's access for the report, and returns its conflicts.
static int report_banks(const Verifier *verifier, const Check *check, int bytes) {
    Lowering *lowering = verifier->lowering;
    const Move *move = check->move;
    int matrices = move->matrix.matrices, fewest = 0, last_group = -1;
    BankAccess access = {move->at,
                         move->reach->buffer,
                         move->instruction,
                         .in_copy = lowering->copy != NULL,
                         .count = matrices ? 8 * matrices : (int)min64(verifier->threads, WARP),
                         .bytes = matrices ? 16 : bytes};
    for (int lane = 0; lane < access.count; lane++) {
        int64_t address = buffer_root(move->reach->buffer)->plan->offset + column_at(check->address, lane);
        bool is_idle = address < 0 || !column_at(verifier->valid[check->lanes[0]], lane);
        int group = lane / lanes_served_together(access.bytes);
        access.addresses[lane] = is_idle ? IDLE_LANE : address;
        if (!is_idle && group != last_group) fewest++, last_group = group;
    }
    access.conflicts =
        fewest ? (int)ceil_div(bank_wavefronts(access.addresses, access.count, access.bytes), fewest) : 1;
    vec_push(lowering->context, &lowering->kernel->plan->bank_accesses, access);
    return access.conflicts;
}

static void report_traffic(const Verifier *verifier) {
    CopyPlan *plan = verifier->lowering->copy ? verifier->lowering->copy->copy.plan->reported : NULL;
    const Reach *last = NULL;
    vec_each (check, verifier->checks) {
        const Move *move = check->move;
        if (!move->instruction || move->reach == last) continue;
        last = move->reach;
        int bytes = piece_bytes(check);
        Traffic traffic = {move->instruction, bytes, layout_span(verifier->layout, AXIS_REG) / check->count, 0};
        traffic.count *= dtype_bits(last->buffer->type) / dtype_grain(last->buffer->type);
        if (last->buffer->space == SPACE_SHARED) traffic.conflicts = report_banks(verifier, check, bytes);
        if (plan) vec_push(verifier->lowering->context, &plan->traffic, traffic);
    }
}

static void verify(void *data) {
    Verifier *verifier = data;
    Lowering *lowering = verifier->lowering;
    const Unfolding *loop = verifier->loop;
    const Layout *layout = verifier->layout;
    verifier->scratch.escape = lowering->context->escape; // so that running out of either memory releases the scratch
    verifier->sampler = (Sampler){.ir = &(Ir){.context = &verifier->scratch}, .threads = verifier->threads};
    sampler_count_threads(&verifier->sampler, loop->thread->expr, 0);
    verifier->iteration = add_columns(verifier, loop->iteration, layout->rank);
    verifier->valid = add_columns(verifier, &loop->valid, 1);
    verifier->thread = locator_of_layout(lowering, layout, AXIS_THREAD);
    verifier->home = homes_in(verifier, layout);
    verifier->offsets = NEW_ARRAY(&verifier->scratch, int64_t, 2 * verifier->threads);
    verifier->holders = verifier->offsets + verifier->threads;
    vec_each (move, loop->moves)
        if (move->address || (!buffer_governor(move->reach->buffer)->layout->table &&
                              !(move->reach->element->uses & (USES_THREAD | USES_BLOCK))))
            add_check(verifier, move);
    set_slots(verifier, 0);
    for (int sample = 0; (sampler_choose(&verifier->sampler, sample) && sample < 2) || !sample; sample++) {
        verifier->is_second_sample = sample;
        check_sample(verifier);
    }
    if (!lowering->is_repeat) report_traffic(verifier);
}

void verify_loop(Lowering *lowering, const Unfolding *loop) {
    const Layout *layout = loop->stmt->parallel.layout;
    bool reaches_memory = false;
    vec_each (move, loop->moves) reaches_memory |= move->address != NULL;
    if (!reaches_memory && !lowering->copy) return;
    vec_each (move, loop->moves)
        if (move->reach->buffer->space == SPACE_SHARED) verify_one_to_one(lowering, move->reach->buffer);
    Verifier verifier = {lowering, loop, layout, (int)layout_span(layout, AXIS_THREAD), .lanes = loop->frame->lanes};
    bool succeeded = context_protect(lowering->context, verify, &verifier);
    context_release(&verifier.scratch);
    if (verifier.scratch.fault.kind) lowering->context->fault = verifier.scratch.fault;
    if (!succeeded) fail_again(lowering->context);
}
