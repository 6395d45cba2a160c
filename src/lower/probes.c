// The clock reads of a profiled kernel, which base/trace.h describes.
//
// Each thread keeps the offset of its next record in one register. A probe only reads the clock, and the readings wait
// in registers until they fill a vector: a store for each would make the next probe wait until the memory pipe
// had taken it. The first store of a run tests the offset, makes an address of it and moves it on for the whole run. A
// thread that does not record has the offset of a track's last vector, so the one test serves for that too. Stores are
// predicated and have no branch, so that ptxas still sees the basic blocks that it would without them.
#include "plan/probes.h"

#include "base/trace.h"
#include "lower/lowering.h"

enum { WORD_BYTES = sizeof(TraceWord), END_OFFSET = TRACK_END * WORD_BYTES, NO_TRACK = -TRACE_VECTOR * WORD_BYTES };

typedef struct Tracer {
    Buffer *cursor;

    // The present run.
    const Probe *first;
    Expr *record, *has_room; // its address, and whether it is recorded
    Expr *words[LONGEST_RUN + 1];
    int stored;
} Tracer;

static Expr *read_register(Lowering *lowering, const char *name) {
    Expr *value = new_result(lowering, "special", TYPE_U32);
    emit(lowering, "mov.u32 %w, %s", value, name);
    return value;
}

static Expr *read_nanoseconds(Lowering *lowering) {
    Expr *time = new_result(lowering, "time", TYPE_U64);
    emit(lowering, "mov.u64 %w, %s", time, "%globaltimer");
    return expr_cast(lowering->ir, TYPE_U32, time);
}

static Expr *cursor_place(Lowering *lowering) {
    return expr_address(lowering->ir, lowering->tracer->cursor, (Expr *[]){expr_int(lowering->ir, 0)});
}

static Expr *read_cursor(Lowering *lowering) {
    Ir *ir = lowering->ir;
    return emit_let(lowering, "cursor", expr_load(ir, lowering->tracer->cursor, (Expr *[]){expr_int(ir, 0)}));
}

static Expr *bits_of(Ir *ir, ExprOp op, Expr *value, int64_t mask) {
    return ix_binary(ir, op, value, expr_const(ir, value->type, mask));
}

static Expr *address_of(Lowering *lowering, Expr *offset) {
    Ir *ir = lowering->ir;
    Expr *trace = argument_for(lowering, (Argument){.kind = ARGUMENT_TRACE}, TYPE_I64);
    return emit_let(lowering, "record", ix_add(ir, trace, expr_cast(ir, TYPE_I64, expr_cast(ir, TYPE_U32, offset))));
}

static void write_vector(Lowering *lowering, Expr *address, Expr **words, Expr *guard) {
    emit(lowering, "st.global.v4.u32 %m, %R", address, TRACE_VECTOR, words)->guard = guard;
}

static void write_mark(Lowering *lowering, Expr *offset, Expr *block) {
    Ir *ir = lowering->ir;
    Expr *time = read_nanoseconds(lowering), *clock = read_register(lowering, "%clock");
    Expr *words[TRACE_VECTOR] = {[MARK_CLOCK] = clock, [MARK_TIME] = time, [MARK_BLOCK] = block, block};
    write_vector(lowering, address_of(lowering, offset), words, ix_not(ir, ix_below(ir, offset, 0)));
}

// The block's number in the grid, and the number of blocks.
static Expr *block_number(Lowering *lowering, Expr **blocks) {
    static const char *const INDICES[] = {"%ctaid.z", "%ctaid.y", "%ctaid.x"};
    static const char *const EXTENTS[] = {"%nctaid.z", "%nctaid.y", "%nctaid.x"};
    Ir *ir = lowering->ir;
    Expr *number = expr_const(ir, TYPE_U32, 0);
    *blocks = expr_const(ir, TYPE_U32, 1);
    for (int axis = 0; axis < 3; axis++) {
        Expr *extent = read_register(lowering, EXTENTS[axis]);
        number = ix_add(ir, ix_mul(ir, number, extent), read_register(lowering, INDICES[axis]));
        *blocks = ix_mul(ir, *blocks, extent);
    }
    return number;
}

// The grid is cut into TRACED_BLOCKS runs, and the middle block of each records.
static Expr *track_offset(Lowering *lowering, Expr *number, Expr *blocks) {
    Ir *ir = lowering->ir;
    const Probes *probes = lowering->kernel->plan->probes;
    Expr *run = emit_let(lowering, "run", ix_div(ir, ix_plus(ir, blocks, TRACED_BLOCKS - 1), TRACED_BLOCKS));
    Expr *none = expr_int(ir, NO_TRACK), *block = none, *track = none;
    for (int i = 0; i < TRACED_BLOCKS; i++) {
        Expr *middle = ix_add(ir, ix_times(ir, run, i), ix_div(ir, run, 2));
        Expr *offset = expr_int(ir, lowering->module->trace_bytes + (int64_t)i * probes->tracks.count * TRACK_BYTES);
        block = expr_select(ir, ix_is(ir, ix_sub(ir, number, middle), 0), offset, block);
    }
    for (int i = 0; i < probes->tracks.count; i++)
        track = expr_select(ir, ix_is(ir, lowering->launched_thread, probes->tracks.items[i].thread),
                            expr_int(ir, (int64_t)i * TRACK_BYTES), track);
    Expr *records = ix_and(ir, ix_not(ir, ix_below(ir, block, 0)), ix_not(ir, ix_below(ir, track, 0)));
    return emit_let(lowering, "track", expr_select(ir, records, ix_add(ir, block, track), none));
}

void start_trace(Lowering *lowering) {
    const Probes *probes = lowering->kernel->plan->probes;
    if (!probes) return;
    Ir *ir = lowering->ir;
    Block *outer = lowering->out;
    lowering->out = &lowering->opening;
    Expr *blocks, *number = block_number(lowering, &blocks), *start = track_offset(lowering, number, blocks);
    write_mark(lowering, start, expr_cast(ir, TYPE_U32, ix_plus(ir, number, 1)));
    lowering->tracer = NEW(lowering->context, Tracer);
    lowering->tracer->cursor = buffer_new(ir, "cursor", lowering->kernel->at, SPACE_LOCAL, TYPE_I32, 1, &(int64_t){1});
    block_store(ir, lowering->out, lowering->kernel->at, cursor_place(lowering),
                expr_select(ir, ix_below(ir, start, 0), start, ix_plus(ir, start, (int64_t)TRACK_RUNS * WORD_BYTES)));
    lowering->out = outer;
    lowering->module->trace_bytes += (int64_t)TRACED_BLOCKS * probes->tracks.count * TRACK_BYTES;
    if (lowering->module->trace_bytes > INT32_MAX)
        fail(lowering->context, lowering->kernel->at, "this function has too many kernels to profile at once");
}

static void make_room(Lowering *lowering) {
    Ir *ir = lowering->ir;
    Tracer *tracer = lowering->tracer;
    Expr *offset = read_cursor(lowering), *within = bits_of(ir, EXPR_AND, offset, TRACK_BYTES - 1);
    tracer->has_room = emit_let(lowering, "has_room", ix_below(ir, within, (int64_t)TRACK_FULL * WORD_BYTES));
    tracer->record = address_of(lowering, offset);
    Expr *after = ix_plus(ir, offset, (int64_t)record_words(tracer->first->run_length) * WORD_BYTES);
    block_store(ir, lowering->out, tracer->first->at, cursor_place(lowering),
                expr_select(ir, tracer->has_room, after, offset));
}

static void store_words(Lowering *lowering, int count) {
    Tracer *tracer = lowering->tracer;
    if (!tracer->stored) make_room(lowering);
    for (; count % TRACE_VECTOR; count++) tracer->words[count] = tracer->words[count - 1];
    for (; tracer->stored < count; tracer->stored += TRACE_VECTOR)
        write_vector(lowering, ix_plus(lowering->ir, tracer->record, (int64_t)tracer->stored * WORD_BYTES),
                     tracer->words + tracer->stored, tracer->has_room);
}

void lower_probe(Lowering *lowering, const Stmt *stmt) {
    Tracer *tracer = lowering->tracer;
    if (!tracer) return;
    if (ends_thread(stmt)) end_trace(lowering);
    const Probe *probe = map_get(&lowering->kernel->plan->probes->before, stmt);
    if (!probe) return;
    if (!probe->place_in_run)
        *tracer = (Tracer){tracer->cursor, probe, .words = {expr_const(lowering->ir, TYPE_U32, probe->number + 1)}};
    int count = probe->place_in_run + 2;
    tracer->words[count - 1] = read_register(lowering, "%clock");
    if (count > tracer->first->run_length || count % TRACE_VECTOR == 0) store_words(lowering, count);
}

void end_trace(Lowering *lowering) {
    if (!lowering->tracer) return;
    Ir *ir = lowering->ir;
    write_mark(lowering, bits_of(ir, EXPR_OR, read_cursor(lowering), END_OFFSET), expr_const(ir, TYPE_U32, 1));
}
