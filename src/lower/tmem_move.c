// tcgen05.ld, tcgen05.st and tcgen05.cp.
#include "lower/tmem.h"

static void report(Lowering *lowering, const char *instruction, int bytes) {
    CopyPlan *reported = lowering->stmt->copy.plan->reported;
    if (!reported) return;
    if (reported->traffic.count && vec_last(reported->traffic).bytes == bytes)
        vec_last(reported->traffic).count++;
    else
        vec_push(lowering->context, &reported->traffic, (Traffic){instruction, bytes, 1, 0});
}

// Of the first element of the warp's first thread, in the warp's own quarter whichever replica that is.
static Expr *warp_offset(Lowering *lowering, const Region *region, const Layout *layout, Expr *warp) {
    Ir *ir = lowering->ir;
    Expr *registers[MAX_DIGITS], *offsets[MAX_RANK], *indices[MAX_RANK];
    for (int i = 0; i < layout->count; i++) registers[i] = expr_int(ir, 0);
    Worker worker = {.along[AXIS_THREAD] = ix_plus(ir, ix_times(ir, warp, WARP), -layout->origin[AXIS_THREAD])};
    iteration_of(ir, layout, &worker, registers, offsets);
    region_element(ir, region, offsets, indices);
    TmemPlace place = tmem_place(ir, region->buffer, indices);
    place.lane = ix_add(ir, ix_times(ir, ix_mod(ir, warp, 4), TMEM_QUARTER), ix_mod(ir, place.lane, TMEM_QUARTER));
    return tmem_offset(lowering, region->buffer, place);
}

static void emit_piece(Lowering *lowering, const TmemPiece *piece, Buffer *fragment, Expr *address, bool stores) {
    Ir *ir = lowering->ir;
    const TmemMove *move = lowering->stmt->copy.plan->tmem;
    Buffer *array =
        registers_of(lowering, fragment, dtype_bits(fragment->type) == CELL_BITS ? fragment->type : TYPE_U32);
    int count = piece->repeats * move->shape->words;
    Expr **words = NEW_ARRAY(lowering->context, Expr *, count);
    for (int i = 0; i < count; i++)
        words[i] = (stores ? register_value : register_address)(lowering, array, expr_int(ir, piece->words[i]));
    const char *packing = stores ? ".unpack::16b" : ".pack::16b";
    const char *name = format_string(lowering->context, "tcgen05.%s.sync.aligned.%s.x%d%s.b32", stores ? "st" : "ld",
                                     move->shape->name, piece->repeats, move->packs ? packing : "");
    const char *split = move->shape->splits ? format_string(lowering->context, ", %d", move->split) : "";
    address = ix_plus(ir, address, (int64_t)piece->from.lane * TMEM_LANE_STEP + piece->from.column);
    if (stores)
        emit(lowering, "%s %m%s, %R", name, address, split, count, words);
    else
        emit(lowering, "%s %W, %m%s", name, count, words, address, split);
    report(lowering, name, 4 * count);
}

static void move_registers(Lowering *lowering, const Copy *copy) {
    const TmemMove *move = copy->plan->tmem;
    bool stores = copy->target.buffer->space == SPACE_TMEM;
    Region region = lower_region(lowering, stores ? &copy->target : &copy->source);
    Buffer *fragment = stores ? copy->source.buffer : copy->target.buffer;
    const Layout *layout = fragment->layout;
    Expr *warp = uniform_warp(lowering), *offset = warp_offset(lowering, &region, layout, warp);
    verify_tmem_move(lowering, move, &region, fragment, warp, offset);
    Block *outer =
        enter_if(lowering, is_among(lowering, layout->origin[AXIS_THREAD], layout_span(layout, AXIS_THREAD)));
    vec_each (piece, move->pieces)
        emit_piece(lowering, piece, fragment, tmem_address(lowering, region.buffer, offset), stores);
    if (!copy->plan->shares_next_wait) emit(lowering, "tcgen05.wait::%s.sync.aligned", stores ? "st" : "ld");
    leave(lowering, outer);
}

static const char *copy_name(Lowering *lowering, const TmemMulticast *multicast, int row_bits) {
    return format_string(lowering->context, "tcgen05.cp.cta_group::%d.%dx%db%s", block_group(lowering), multicast->rows,
                         row_bits, multicast->suffix);
}

static void copy_from_shared(Lowering *lowering, const Copy *copy) {
    Ir *ir = lowering->ir;
    const TmemMove *move = copy->plan->tmem;
    Region source = lower_region(lowering, &copy->source), target = lower_region(lowering, &copy->target);
    Matrix matrix = matrix_within(&target);
    int64_t step = move->row_bits / dtype_bits(target.buffer->type);
    const Layout *tile = tmem_layout_copy(lowering->context, move->multicast, step);
    const char *name = copy_name(lowering, move->multicast, move->row_bits);
    Block *outer = enter_issuer(lowering);
    for (int64_t column = 0; column < target.extent[matrix.k_dim]->max; column += step) {
        Expr *offsets[] = {expr_int(ir, 0), expr_int(ir, column)}, *from[MAX_RANK], *to[MAX_RANK];
        region_element(ir, &source, offsets, from);
        region_element(ir, &target, offsets, to);
        Expr *offset = tmem_offset(lowering, target.buffer, tmem_place(ir, target.buffer, to));
        verify_tmem_tile(lowering, target.buffer, to, (int[]){matrix.outer_dim, matrix.k_dim}, tile, offset);
        emit(lowering, "%s %m, %r", name, tmem_address(lowering, target.buffer, offset),
             matrix_descriptor(lowering, source.buffer, from, &move->view, TMEM_DESCRIPTOR_VERSION));
        report(lowering, name, move->multicast->rows * move->row_bits / 8);
    }
    finish_issue(lowering, outer, copy->barrier, false);
}

void lower_tmem_copy(Lowering *lowering, const Stmt *stmt) {
    (stmt->copy.plan->tmem->shape ? move_registers : copy_from_shared)(lowering, &stmt->copy);
}

// ---- Scale factors: a word for each of 128 rows, which tensor memory wants as 32 lanes of 4 columns ----

enum { SCALE_BYTES = 4 * SCALE_ROWS };

static void lower_indices(Lowering *lowering, const Expr *element, Expr **indices) {
    for (int dim = 0; dim < element->count; dim++) indices[dim] = lower_scalar(lowering, element->args[dim]);
}

void lower_scales_copy(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Expr *const *args = stmt->call.args.items;
    Expr *from[MAX_RANK], *to[MAX_RANK];
    lower_indices(lowering, args[0], from);
    lower_indices(lowering, args[1], to);
    MatrixView view = {true, 16, 0, 128};
    Expr *descriptor = matrix_descriptor(lowering, args[0]->buffer, from, &view, TMEM_DESCRIPTOR_VERSION);
    Block *outer = enter_issuer(lowering);
    for (int64_t part = 0; part < args[2]->max / SCALE_ROWS; part++)
        emit(lowering, "%s %m, %r", copy_name(lowering, &TMEM_MULTICASTS[DUPLICATE_WARPX4], 128),
             ix_plus(ir, tmem_element(lowering, args[1]->buffer, to), part * SCALE_COLUMNS),
             expr_binary(ir, EXPR_ADD, descriptor, expr_const(ir, descriptor->type, part * SCALE_BYTES / 16)));
    finish_issue(lowering, outer, NULL, false);
}

// Word 32 i + lane goes to 4 lane + i. The thread group's first warp does it.
void lower_scales_shuffle(Lowering *lowering, const Stmt *stmt) {
    Ir *ir = lowering->ir;
    Place place = lower_place(lowering, stmt->call.args.items[0]);
    Expr *lane = ix_mod(ir, lowering->thread, WARP);
    Block *outer = enter_if(lowering, is_among(lowering, stmt->group.first, WARP));
    for (int64_t part = 0; part < stmt->call.args.items[1]->max / SCALE_ROWS; part++) {
        Expr *start = ix_plus(ir, place.address, part * SCALE_BYTES), *words[SCALE_COLUMNS];
        for (int i = 0; i < SCALE_COLUMNS; i++) {
            words[i] = new_result(lowering, "scales", TYPE_U32);
            Expr *address = ix_add(ir, start, ix_times(ir, ix_plus(ir, lane, (int64_t)WARP * i), 4));
            emit(lowering, "ld.shared.b32 %w, %m", words[i], address)->buffer = place.slot;
        }
        emit(lowering, "bar.warp.sync -1");
        emit(lowering, "st.shared.v4.b32 %m, %R", ix_add(ir, start, ix_times(ir, lane, 16)), SCALE_COLUMNS, words)
            ->buffer = place.slot;
    }
    leave(lowering, outer);
}
