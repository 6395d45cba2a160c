// Works out liveness as sets of bits. Each loop is walked twice: once alone, for the reads that it exposes to its own
// head, and once in its place.
#include "analysis/liveness.h"

#include "analysis/coverage.h"
#include "base/integer.h"
#include "ir/walk.h"

#include <string.h>

typedef uint64_t *Set;

typedef struct {
    int number, registers;
    bool escapes;      // its address is taken, so it is live wherever it may be read later
    Coverage coverage; // of the writes between here and its next read
    int run;           // the run of statements that `coverage` is about
} Tracked;

typedef struct {
    Set before, after;
    Set exposed; // a loop's
} Facts;

struct Liveness {
    Ir *ir;
    Map by_root, facts;
    Vec(Tracked *) tracked;
    Set fragments; // those that take registers
    size_t words;
    int run; // counts the runs of statements with no branch or jump in them
};

typedef struct {
    Set at_break, at_continue;
    bool records;
} Exits;

int fragment_registers(const Buffer *buffer) {
    if (buffer->space != SPACE_FRAGMENT || !buffer->layout) return 0;
    return (int)min64(ceil_div(layout_span(buffer->layout, AXIS_REG) * dtype_bits(buffer->type), 32), 1024);
}

static Tracked *tracked(const Liveness *liveness, Buffer *buffer) {
    return map_get(&liveness->by_root, buffer_root(buffer));
}

static Set set_copy(const Liveness *liveness, const uint64_t *set) {
    Context *context = liveness->ir->context;
    return set ? duplicate(context, set, liveness->words * sizeof *set) : NEW_ARRAY(context, uint64_t, liveness->words);
}

static void set_join(const Liveness *liveness, Set set, const uint64_t *more) {
    for (size_t i = 0; more && i < liveness->words; i++) set[i] |= more[i];
}

static void set_put(Set set, const Tracked *member, bool is_in) {
    uint64_t bit = UINT64_C(1) << member->number % 64;
    set[member->number / 64] = is_in ? set[member->number / 64] | bit : set[member->number / 64] & ~bit;
}

static bool set_has(const uint64_t *set, const Tracked *member) {
    return member && set[member->number / 64] >> member->number % 64 & 1;
}

static Facts *facts_of(Liveness *liveness, const Stmt *stmt) {
    Facts *facts = map_get(&liveness->facts, stmt);
    if (!facts) map_put(liveness->ir->context, &liveness->facts, stmt, facts = NEW(liveness->ir->context, Facts));
    return facts;
}

bool kills(Ir *ir, Stmt *stmt, Buffer *buffer) {
    buffer = buffer_root(buffer);
    if (stmt->kind == STMT_GEMM)
        return expr_is(stmt->gemm.clear, true) && stmt->gemm.c.buffer == buffer && region_is_whole(&stmt->gemm.c) &&
               buffer_root(stmt->gemm.a.buffer) != buffer && buffer_root(stmt->gemm.b.buffer) != buffer;
    if (stmt->kind != STMT_STORE) return overwrites(ir, stmt, buffer);
    if (stmt->store.target->buffer != buffer || buffer->space != SPACE_LOCAL || buffer_elements(buffer) > 1)
        return false;
    Uses uses = own_uses(ir, stmt);
    vec_each (use, uses)
        if (use->reads && buffer_root(use->buffer) == buffer) return false;
    return true;
}

static bool completes_overwriting(Liveness *liveness, Stmt *stmt, Buffer *buffer, Tracked *own) {
    if (own->run != liveness->run) own->coverage = (Coverage){0};
    own->run = liveness->run;
    return coverage_add(liveness->ir->context, &own->coverage, stmt, buffer) &&
           coverage_is_whole(&own->coverage, buffer);
}

static void step_back(Liveness *liveness, Stmt *stmt, Uses uses, Set live) {
    vec_each (use, uses) {
        Tracked *own = tracked(liveness, use->buffer);
        if (own && use->writes && !own->escapes && set_has(live, own) &&
            (kills(liveness->ir, stmt, use->buffer) ||
             (use->buffer->space == SPACE_SHARED && completes_overwriting(liveness, stmt, use->buffer, own))))
            set_put(live, own, false);
    }
    vec_each (use, uses) {
        Tracked *own = tracked(liveness, use->buffer);
        if (!own || !use->reads) continue;
        set_put(live, own, true);
        own->run = 0;
    }
}

static void walk_back(Liveness *liveness, Block block, Set live, Exits exits);

// An accumulator is not live into a loop that is sure to begin by clearing it.
static void drop_cleared(Liveness *liveness, const Stmt *loop, Set live) {
    Ir *ir = liveness->ir;
    if (loop->kind != STMT_FOR || loop->value->min < 1) return;
    for (int i = 0; i < loop->body.count && !stmt_contains(loop->body.items[i], is_jump); i++) {
        const Stmt *stmt = loop->body.items[i];
        if (stmt->kind != STMT_GEMM || !stmt->gemm.clear || !region_is_whole(&stmt->gemm.c)) continue;
        Stmt first = *stmt, earlier = {.kind = STMT_IF, .body = {loop->body.items, i, i}};
        first.gemm.clear = expr_substitute(ir, stmt->gemm.clear, loop->var, expr_int(ir, 0));
        if (kills(ir, &first, stmt->gemm.c.buffer) && !stmt_touches(ir, &earlier, stmt->gemm.c.buffer))
            set_put(live, tracked(liveness, stmt->gemm.c.buffer), false);
    }
}

static void walk_loop(Liveness *liveness, const Stmt *loop, Set live, bool records) {
    Facts *facts = facts_of(liveness, loop);
    if (!facts->exposed) {
        facts->exposed = set_copy(liveness, NULL);
        walk_back(liveness, loop->body, facts->exposed, (Exits){0});
    }
    Set after = set_copy(liveness, live);
    set_join(liveness, live, facts->exposed);
    if (records) walk_back(liveness, loop->body, set_copy(liveness, live), (Exits){after, live, true});
    drop_cleared(liveness, loop, live);
}

static void walk_control(Liveness *liveness, const Stmt *stmt, Set live, Exits exits) {
    if (is_jump(stmt)) {
        memset(live, 0, liveness->words * sizeof *live);
        if (stmt->kind != STMT_RETURN)
            set_join(liveness, live, stmt->kind == STMT_BREAK ? exits.at_break : exits.at_continue);
    } else if (stmt->kind == STMT_IF) {
        Set other = set_copy(liveness, live);
        walk_back(liveness, stmt->body, live, exits);
        walk_back(liveness, stmt->otherwise, other, exits);
        set_join(liveness, live, other);
    } else {
        walk_loop(liveness, stmt, live, exits.records);
    }
    liveness->run++;
}

static void walk_back(Liveness *liveness, Block block, Set live, Exits exits) {
    Set after = exits.records ? set_copy(liveness, live) : NULL;
    liveness->run++;
    for (int i = block.count - 1; i >= 0; i--) {
        Stmt *stmt = block.items[i];
        if (is_jump(stmt) || stmt->kind == STMT_IF || stmt->kind == STMT_FOR || stmt->kind == STMT_FOREVER)
            walk_control(liveness, stmt, live, exits);
        step_back(liveness, stmt, (is_tile_operation(stmt) ? stmt_uses : own_uses)(liveness->ir, stmt), live);
        if (!exits.records) continue;
        Facts *facts = facts_of(liveness, stmt);
        facts->after = after;
        if (memcmp(live, after, liveness->words * sizeof *live) != 0) after = set_copy(liveness, live);
        facts->before = after;
    }
}

Liveness *analyze_liveness(Ir *ir, Block body) {
    Liveness *liveness = NEW(ir->context, Liveness);
    liveness->ir = ir;
    Uses uses = block_uses(ir, body);
    vec_each (use, uses) {
        if (use->buffer->space == SPACE_GLOBAL) continue;
        Tracked *own = tracked(liveness, use->buffer);
        if (!own) {
            own = NEW(ir->context, Tracked);
            own->number = liveness->tracked.count;
            vec_push(ir->context, &liveness->tracked, own);
            map_put(ir->context, &liveness->by_root, buffer_root(use->buffer), own);
        }
        own->escapes |= use->escapes;
        if (!own->registers) own->registers = fragment_registers(use->buffer);
    }
    liveness->words = (size_t)liveness->tracked.count / 64 + 1;
    liveness->fragments = set_copy(liveness, NULL);
    vec_each (own, liveness->tracked) set_put(liveness->fragments, *own, (*own)->registers);
    walk_back(liveness, body, set_copy(liveness, NULL), (Exits){.records = true});
    return liveness;
}

static const Facts *recorded(const Liveness *liveness, const Stmt *stmt) {
    const Facts *facts = map_get(&liveness->facts, stmt);
    ENSURE(liveness->ir->context, facts && facts->after);
    return facts;
}

bool is_live_before(const Liveness *liveness, const Stmt *stmt, Buffer *buffer) {
    return set_has(recorded(liveness, stmt)->before, tracked(liveness, buffer));
}

bool is_live_after(const Liveness *liveness, const Stmt *stmt, Buffer *buffer) {
    return set_has(recorded(liveness, stmt)->after, tracked(liveness, buffer));
}

int registers_after(const Liveness *liveness, const Stmt *stmt) {
    const uint64_t *live = recorded(liveness, stmt)->after;
    int total = 0;
    for (size_t word = 0; word < liveness->words; word++)
        for (uint64_t bits = live[word] & liveness->fragments[word]; bits; bits &= bits - 1)
            total += liveness->tracked.items[64 * word + (size_t)__builtin_ctzll(bits)]->registers;
    return total;
}

int register_pressure(const Liveness *liveness, const Stmt *stmt) {
    int64_t most = registers_after(liveness, stmt);
    if (is_tile_operation(stmt)) return (int)most;
    vec_each (inner, stmt->body) most = max64(most, register_pressure(liveness, *inner));
    vec_each (inner, stmt->otherwise) most = max64(most, register_pressure(liveness, *inner));
    return (int)most;
}
