// The packing of tensor memory, against trying every partition and every order.
#include "check.h"

#include "base/integer.h"
#include "plan/memory/tmem_arena.h"

enum { MOST = 6, CASES = 3000 };

static int alignment_of(int width) {
    return width < 32 ? 4 : 32;
}

// Where the buffers of the set end, in the best of all their orders.
static int shortest_end(const Tenant *tenants, unsigned set, int from) {
    int best = set ? INT32_MAX : from;
    for (int i = 0; i < MOST; i++) {
        if (!(set >> i & 1)) continue;
        int end = (int)round_up(from, alignment_of(tenants[i].width)) + tenants[i].width;
        best = (int)min64(best, shortest_end(tenants, set & ~(1U << i), end));
    }
    return best;
}

// The columns of the best partition, times MOST + 1, less its number of allocations.
static int best_score(const Tenant *tenants, unsigned set) {
    int best = set ? INT32_MAX : 0;
    for (unsigned part = set; part; part = (part - 1) & set) {
        bool is_allowed = part & set & -set;
        for (int i = 0; i < MOST; i++) is_allowed &= !(part >> i & 1) || !tenants[i].alone || part == 1U << i;
        if (!is_allowed) continue;
        int columns = (int)next_power_of_two(max64(shortest_end(tenants, part, 0), 32));
        best = (int)min64(best, columns * (MOST + 1) - 1 + best_score(tenants, set & ~part));
    }
    return best;
}

static void check_placement(Context *context, const Tenant *tenants, int count, Arena arena) {
    int total = 0;
    for (int i = 0; i < arena.widths.count; i++) {
        CHECK(arena.widths.items[i] >= 32 && is_power_of_two(arena.widths.items[i]));
        CHECK(!i || arena.widths.items[i] <= arena.widths.items[i - 1]);
        total += arena.widths.items[i];
    }
    CHECK(total == arena.total);
    for (const Tenant *a = tenants; a < tenants + count; a++) {
        CHECK(a->column % alignment_of(a->width) == 0 && a->column + a->width <= arena.widths.items[a->allocation]);
        for (const Tenant *b = a + 1; b < tenants + count; b++) {
            if (a->allocation != b->allocation) continue;
            CHECK(!a->alone && !b->alone);
            CHECK(a->column + a->width <= b->column || b->column + b->width <= a->column);
            CHECK(a->width != b->width || a->column < b->column);
        }
    }
}

static int random_below(uint64_t *state, int limit) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (int)((*state >> 33) % (uint64_t)limit);
}

static void packing_is_the_best_there_is(Context *context) {
    static const int USUAL[] = {4, 8, 12, 16, 32, 40, 48, 64, 80, 96, 112, 128, 144, 160, 192, 224, 240, 256, 320, 384};
    uint64_t state = 1;
    for (int each = 0; each < CASES; each++) {
        Tenant tenants[MOST] = {0};
        int count = 1 + random_below(&state, MOST), kinds = 4 + random_below(&state, COUNT_OF(USUAL) - 3);
        for (int i = 0; i < count; i++) {
            tenants[i].width =
                each % 3 ? USUAL[random_below(&state, kinds)] : 1 + random_below(&state, USUAL[kinds - 1]);
            tenants[i].alone = !random_below(&state, 12);
        }
        Arena arena = arena_pack(context, tenants, count);
        check_placement(context, tenants, count, arena);
        CHECK(arena.is_exact);
        CHECK(arena.total * (MOST + 1) - arena.widths.count == best_score(tenants, (1U << count) - 1));
    }
}

static void a_narrow_buffer_fills_the_gap_behind_a_wide_one(Context *context) {
    Tenant tenants[] = {{.width = 48}, {.width = 48}, {.width = 16}, {.width = 16}};
    Arena arena = arena_pack(context, tenants, COUNT_OF(tenants));
    CHECK(arena.total == 128 && arena.widths.count == 2 && tenants[2].column == 48 && tenants[3].column == 48);
}

static void many_buffers_still_get_places(Context *context) {
    Tenant alike[128], different[24];
    for (int i = 0; i < COUNT_OF(alike); i++) alike[i] = (Tenant){.width = 4};
    for (int i = 0; i < COUNT_OF(different); i++) different[i] = (Tenant){.width = i + 1};
    Arena arena = arena_pack(context, alike, COUNT_OF(alike));
    check_placement(context, alike, COUNT_OF(alike), arena);
    CHECK(arena.is_exact && arena.total == 512);
    arena = arena_pack(context, different, COUNT_OF(different));
    check_placement(context, different, COUNT_OF(different), arena);
    CHECK(!arena.is_exact && arena.total == 512);
}

int main(void) {
    const Test tests[] = {packing_is_the_best_there_is, a_narrow_buffer_fills_the_gap_behind_a_wide_one,
                          many_buffers_still_get_places};
    return run_tests(tests, COUNT_OF(tests));
}
