// Indexes blocks by the shared buffers that their statements touch, and remembers what each search found.
#include "plan/liveness.h"

typedef enum { FATE_UNKNOWN, FATE_READ, FATE_OVERWRITTEN, FATE_KEPT } Fate;

// A statement, and the first thing that happens to the buffer's contents from there on.
typedef struct {
    int at;
    Fate fate;
} Place;

typedef Vec(Place) Places;

typedef struct {
    Map places;   // by a buffer's root
    Places jumps; // the statements that hold a break or a continue
} Index;

static const Index *index_of(Liveness *liveness, Block block) {
    Context *context = liveness->planner->context;
    Index *index = map_get(&liveness->indexes, block.items);
    if (index) return index;
    map_put(context, &liveness->indexes, block.items, index = NEW(context, Index));
    for (int i = 0; i < block.count; i++) {
        if (stmt_contains(block.items[i], leaves_a_trip)) vec_push(context, &index->jumps, (Place){.at = i});
        Uses uses = stmt_uses(liveness->planner->ir, block.items[i]);
        vec_each (use, uses) {
            if (use->buffer->space != SPACE_SHARED) continue;
            Places *places = map_get(&index->places, buffer_root(use->buffer));
            if (!places) map_put(context, &index->places, buffer_root(use->buffer), places = NEW(context, Places));
            if (!places->count || vec_last(*places).at != i) vec_push(context, places, (Place){.at = i});
        }
    }
    return index;
}

// Those from that statement on. `places` may be NULL.
static Places places_from(const Places *places, int from) {
    int low = 0, high = places ? places->count : 0;
    if (!high) return (Places){0};
    while (low < high) {
        int middle = (low + high) / 2;
        if (places->items[middle].at < from)
            low = middle + 1;
        else
            high = middle;
    }
    return (Places){places->items + low, places->count - low, 0};
}

static Places users_from(Liveness *liveness, Block block, int from, Buffer *buffer) {
    return places_from(block.count ? map_get(&index_of(liveness, block)->places, buffer_root(buffer)) : NULL, from);
}

int next_user(Liveness *liveness, Block block, int from, Buffer *buffer) {
    Places users = users_from(liveness, block, from, buffer);
    return users.count ? users.items[0].at : block.count;
}

// What is held at a jump counts as read.
static bool jumps_between(Liveness *liveness, Block block, int from, int end) {
    Places jumps = places_from(from < end ? &index_of(liveness, block)->jumps : NULL, from);
    return jumps.count && jumps.items[0].at < end;
}

static Fate fate_in(Liveness *liveness, Stmt *stmt, Buffer *buffer) {
    if (overwrites(liveness->planner->ir, stmt, buffer)) return FATE_OVERWRITTEN;
    Uses uses = own_uses(liveness->planner->ir, stmt);
    vec_each (use, uses)
        if (use->reads && buffer_root(use->buffer) == buffer_root(buffer)) return FATE_READ;
    bool is_read =
        is_live(liveness, stmt->body, 0, buffer, false) || is_live(liveness, stmt->otherwise, 0, buffer, false);
    return is_read ? FATE_READ : FATE_KEPT;
}

bool is_live(Liveness *liveness, Block block, int from, Buffer *buffer, bool live_at_end) {
    Places users = users_from(liveness, block, from, buffer);
    if (jumps_between(liveness, block, from, users.count ? users.items[0].at : block.count)) return true;
    Fate fate = FATE_KEPT;
    int passed = 0;
    for (; passed < users.count && fate == FATE_KEPT; passed++) {
        const Place *user = &users.items[passed];
        if (user->fate) {
            fate = user->fate;
            break;
        }
        int next = passed + 1 < users.count ? user[1].at : block.count;
        fate = fate_in(liveness, block.items[user->at], buffer);
        if (fate == FATE_KEPT && jumps_between(liveness, block, user->at + 1, next)) fate = FATE_READ;
    }
    while (passed) users.items[--passed].fate = fate;
    return fate == FATE_READ || (fate == FATE_KEPT && live_at_end);
}
