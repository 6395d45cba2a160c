// Sends a result straight to its tensor, where it only passes through a shared buffer and shared memory is short.
//
//     T.copy(c, c_shared);  T.copy(c_shared, C[...])    ->    T.copy(c, C[...])
//
// The pass `epilogues` then stages it in parts that fit beside the pipeline's stages, so that the blocks can persist.
#include "plan/memory/memory.h"
#include "plan/schedule/fills.h"

static bool is_plain_copy(const Stmt *stmt, Space source, Space target) {
    const Copy *copy = &stmt->copy;
    return stmt->kind == STMT_COPY && copy->mode == COPY_PLAIN && copy->source.buffer->space == source &&
           copy->target.buffer->space == target && !copy->rows[0] && !copy->loop_layout && !copy->prefer;
}

// The copy that takes a buffer to its tensor, if that and this one, which fills it, are all that use it; or NULL.
static Stmt *way_out(Planner *planner, const Map *uses, Stmt *in) {
    if (!is_plain_copy(in, SPACE_FRAGMENT, SPACE_SHARED)) return NULL;
    Buffer *buffer = in->copy.target.buffer;
    const Uses *all = map_get(uses, buffer_root(buffer));
    Stmt *out = vec_last(*all).stmt;
    bool only_passes = all->count == 2 && is_plain_copy(out, SPACE_SHARED, SPACE_GLOBAL) &&
                       out->copy.source.buffer == buffer && !buffer->base && !buffer->layout && !in->copy.combine &&
                       region_is_whole(&in->copy.target) && region_is_whole(&out->copy.source) &&
                       buffer->type == out->copy.target.buffer->type &&
                       (!out->copy.combine || buffer->type == in->copy.source.buffer->type);
    return only_passes && !is_personal(planner, in) && !is_personal(planner, out) ? out : NULL;
}

// Whether the block gets to that statement from this one without changing the fragment that this one copies.
static bool reaches_unchanged(Planner *planner, Block block, int from, const Stmt *wanted) {
    const Region *source = &block.items[from]->copy.source;
    for (int i = from + 1; i < block.count && block.items[i]->kind == STMT_COPY; i++) {
        if (block.items[i] == wanted) return true;
        if (any_writes(planner, stmt_uses(planner->ir, block.items[i]), source->buffer)) break;
    }
    return false;
}

static void bypass_in(Planner *planner, const Map *uses, Block *block) {
    int kept = 0;
    for (int i = 0; i < block->count; i++) {
        Stmt *stmt = block->items[i], *out = way_out(planner, uses, stmt);
        if (out && reaches_unchanged(planner, *block, i, out)) {
            note(planner, "epilogue", stmt->at, "`%s` would take room that the stages can use, so `%s` goes past it",
                 out->copy.source.buffer->name, stmt->copy.source.buffer->name);
            out->copy.source = stmt->copy.source;
            continue;
        }
        if (!is_tile_operation(stmt)) {
            bypass_in(planner, uses, &stmt->body);
            bypass_in(planner, uses, &stmt->otherwise);
        }
        block->items[kept++] = stmt;
    }
    block->count = kept;
}

void bypass_buffers(Planner *planner) {
    if (!planner->target->has_tma || planner->by_hand || planner->restraint.no_persistence ||
        2 * estimate_shared_bytes(planner) <= planner->target->shared_limit)
        return;
    Map uses = uses_by_buffer(planner->ir, block_uses(planner->ir, planner->kernel->body));
    bypass_in(planner, &uses, &planner->kernel->body);
}
