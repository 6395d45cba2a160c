// Loads of bytes that neighbouring threads take in turn, as those of an MMA take packed weights.
//
// Thread t wants byte t % 4 of each of four words. It loads all four as one vector, which its neighbours' loads share,
// and shifts its own byte down. A conversion of weights needs a prmt anyway, and that takes the shift in.
//
//     ld.shared.u8 b0, [p + t % 4]                  ld.shared.v4.b32 {w0, w1, w2, w3}, [p]
//     ld.shared.u8 b1, [p + t % 4 + 4]      =>      b0 = w0 >> 8 * (t % 4)
//     ...                                           ...
#include "lower/lowering.h"

enum { WORD_BYTES = 4, MOST_WORDS = 4 };

// The other threads' bytes are then as settled as a thread's own.
static bool is_only_filled_by_tma(Lowering *lowering, Buffer *buffer) {
    vec_each (use, *uses_in_kernel(lowering, buffer_root(buffer)))
        if (use->escapes || (use->writes && (use->stmt->kind != STMT_COPY || use->stmt->copy.plan->kind == MOVE_LOOP)))
            return false;
    return true;
}

// The place within a word that all lanes have, if only the kernel's run knows it. Else NULL.
static Expr *common_byte(Lowering *lowering, const Reach *reach) {
    Buffer *buffer = reach->buffer;
    if (buffer->space != SPACE_SHARED || buffer->base || !buffer->plan->is_ring || reach->peers.count ||
        (buffer->type != TYPE_U8 && buffer->type != TYPE_I8))
        return NULL;
    Expr *byte = ix_mod(lowering->ir, reach->offsets[0], WORD_BYTES);
    for (int lane = 0; lane < reach->lanes; lane++)
        if (!expr_is(reach->guards[lane], true) || ix_mod(lowering->ir, reach->offsets[lane], WORD_BYTES) != byte)
            return NULL;
    return expr_is_const(byte) || !is_only_filled_by_tma(lowering, buffer) ? NULL : byte;
}

bool load_interleaved(Lowering *lowering, const Reach *reach, Expr **values) {
    Ir *ir = lowering->ir;
    Expr *byte = common_byte(lowering, reach), *words[MAX_LANES];
    if (!byte) return false;
    for (int lane = 0; lane < reach->lanes; lane++) words[lane] = ix_div(ir, reach->offsets[lane], WORD_BYTES);
    Grouping grouping = group_lanes(words, reach->guards, reach->lanes, MOST_WORDS);
    int count = grouping_width(grouping);
    if (count == 1) return false;

    const char *name = count == 2 ? "ld.shared.v2.b32" : "ld.shared.v4.b32";
    Expr *shift = expr_cast(ir, TYPE_U32, ix_times(ir, byte, 8));
    Map by_start = {0};
    for (int first = 0; first < reach->lanes; first++) {
        if (!grouping_starts_at(grouping, first)) continue;
        Expr *start = ix_times(ir, words[first], WORD_BYTES), **loaded = map_get(&by_start, start);
        if (!loaded) {
            map_put(lowering->context, &by_start, start, loaded = NEW_ARRAY(lowering->context, Expr *, count));
            for (int i = 0; i < count; i++) loaded[i] = new_result(lowering, reach->buffer->name, TYPE_U32);
            Instruction *load =
                emit(lowering, "%s %W, %m", name, count, loaded, address_in(lowering, reach->buffer, start));
            load->buffer = slot_of(reach->buffer);
            load->removable = true;
        }
        for (int i = 0; i < count; i++) {
            int lane = grouping_lane(grouping, first, i);
            Expr *address = ix_add(ir, ix_plus(ir, start, INT64_C(1) * i * WORD_BYTES), byte);
            record_move(lowering, (Move){reach, .first = lane, .address = address, .instruction = name});
            values[lane] = expr_extract(ir, reach->buffer->type, expr_binary(ir, EXPR_SHR, loaded[i], shift), 0);
        }
    }
    return true;
}
