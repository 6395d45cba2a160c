// The clock reads of a profiled kernel, which base/trace.h describes.
//
// Each thread keeps the offset of its next event in one register. The first probe of a run tests that offset, makes an
// address of it and moves it on for the whole run, so that the rest are a clock read and a store. A thread that does
// not record has the offset of a track's last place, so the one test serves for that too. Probes are predicated and
// have no branch, so that ptxas still sees the basic blocks that it would without them.
#include "plan/probes.h"

#include "base/trace.h"
#include "lower/lowering.h"

enum { EVENT_BYTES = sizeof(TraceEvent), END_OFFSET = TRACK_END * EVENT_BYTES, NO_TRACK = -EVENT_BYTES };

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
    return expr_address(lowering->ir, lowering->trace_cursor, (Expr *[]){expr_int(lowering->ir, 0)});
}

static Expr *read_cursor(Lowering *lowering) {
    Ir *ir = lowering->ir;
    return emit_let(lowering, "event", expr_load(ir, lowering->trace_cursor, (Expr *[]){expr_int(ir, 0)}));
}

static Expr *bits_of(Ir *ir, ExprOp op, Expr *value, int64_t mask) {
    return ix_binary(ir, op, value, expr_const(ir, value->type, mask));
}

static Expr *address_of(Lowering *lowering, Expr *offset) {
    Ir *ir = lowering->ir;
    Expr *trace = argument_for(lowering, (Argument){.kind = ARGUMENT_TRACE}, TYPE_I64);
    return emit_let(lowering, "events", ix_add(ir, trace, expr_cast(ir, TYPE_I64, expr_cast(ir, TYPE_U32, offset))));
}

static void write_event(Lowering *lowering, Expr *events, int place, Expr *value, Expr *guard) {
    Ir *ir = lowering->ir;
    Expr *words[] = {read_register(lowering, "%clock"), expr_cast(ir, TYPE_U32, value)};
    emit(lowering, "st.global.v2.u32 %m, %R", ix_plus(ir, events, (int64_t)place * EVENT_BYTES), 2, words)->guard =
        guard;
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
    Expr *records = ix_not(ir, ix_below(ir, start, 0));
    Expr *events = address_of(lowering, start);
    write_event(lowering, events, TRACK_BLOCK, ix_plus(ir, number, 1), records);
    write_event(lowering, events, TRACK_START, read_nanoseconds(lowering), records);
    lowering->trace_cursor = buffer_new(ir, "event", lowering->kernel->at, SPACE_LOCAL, TYPE_I32, 1, &(int64_t){1});
    block_store(ir, lowering->out, lowering->kernel->at, cursor_place(lowering),
                expr_select(ir, records, ix_plus(ir, start, (int64_t)TRACK_PROBES * EVENT_BYTES), start));
    lowering->out = outer;
    lowering->module->trace_bytes += (int64_t)TRACED_BLOCKS * probes->tracks.count * TRACK_BYTES;
    if (lowering->module->trace_bytes > INT32_MAX)
        fail(lowering->context, lowering->kernel->at, "this function has too many kernels to profile at once");
}

static void start_run(Lowering *lowering, const Probe *probe) {
    Ir *ir = lowering->ir;
    Expr *offset = read_cursor(lowering), *within = bits_of(ir, EXPR_AND, offset, TRACK_BYTES - 1);
    lowering->trace_room = emit_let(lowering, "has_room", ix_below(ir, within, (int64_t)TRACK_FULL * EVENT_BYTES));
    lowering->trace_run = address_of(lowering, offset);
    Expr *after = ix_plus(ir, offset, (int64_t)probe->run_length * EVENT_BYTES);
    block_store(ir, lowering->out, probe->at, cursor_place(lowering),
                expr_select(ir, lowering->trace_room, after, offset));
}

void lower_probe(Lowering *lowering, const Stmt *stmt) {
    if (!lowering->trace_cursor) return;
    if (ends_thread(stmt)) end_trace(lowering);
    const Probe *probe = map_get(&lowering->kernel->plan->probes->before, stmt);
    if (!probe) return;
    if (!probe->place_in_run) start_run(lowering, probe);
    write_event(lowering, lowering->trace_run, probe->place_in_run, expr_int(lowering->ir, probe->number + 1),
                lowering->trace_room);
}

void end_trace(Lowering *lowering) {
    if (!lowering->trace_cursor) return;
    Ir *ir = lowering->ir;
    Expr *offset = read_cursor(lowering);
    write_event(lowering, address_of(lowering, bits_of(ir, EXPR_OR, offset, END_OFFSET)), 0, read_nanoseconds(lowering),
                ix_not(ir, ix_below(ir, offset, 0)));
}
