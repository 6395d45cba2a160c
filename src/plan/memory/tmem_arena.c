// The exact packing of tensor memory, by dynamic programming over sets of buffers.
//
// Buffers of one width are interchangeable, so a set is a count for each width, written as one mixed-radix number.
#include "plan/memory/tmem_arena.h"

#include "base/integer.h"

enum { NARROWEST = 32, MOST_STEPS = 1 << 21 };

typedef struct {
    int width, count;
    int place; // what one of them adds to a set's number
} Class;

typedef struct {
    int need;               // the fewest columns that hold the set, ending on a multiple of 32
    int total, allocations; // of its best partition
    int first;              // the part of that which has its widest buffer
} Best;

typedef struct {
    Context *context;
    Tenant *tenants;
    int count;
    Vec(Class) classes; // widest first
    Best *best;
    Arena arena;
} Packer;

static int alignment_of(int width) {
    return width < NARROWEST ? 4 : NARROWEST;
}

static int allocation_for(int columns) {
    return (int)next_power_of_two(max64(columns, NARROWEST));
}

static int members(const Class *class, int set) {
    return set / class->place % (class->count + 1);
}

// Returns the number of sets, or 0 if searching them would take too long.
static int classify(Packer *packer) {
    for (int below = INT32_MAX;;) {
        Class class = {0};
        for (const Tenant *tenant = packer->tenants; tenant < packer->tenants + packer->count; tenant++) {
            if (tenant->alone || tenant->width >= below || tenant->width < class.width) continue;
            class = (Class){tenant->width, tenant->width == class.width ? class.count + 1 : 1, 0};
        }
        if (!class.count) break;
        vec_push(packer->context, &packer->classes, class);
        below = class.width;
    }
    int64_t sets = 1, steps = 1;
    for (int i = packer->classes.count - 1; i >= 0; i--) {
        Class *class = &packer->classes.items[i];
        class->place = (int)sets;
        sets *= class->count + 1;
        steps *= (class->count + INT64_C(1)) * (class->count + 2) / 2;
        if (steps > MOST_STEPS) return 0;
    }
    return (int)sets;
}

// The subset of `set` that has the next smaller number.
static int previous_subset(const Packer *packer, int set, int subset) {
    for (int i = packer->classes.count - 1;; i--) {
        const Class *class = &packer->classes.items[i];
        if (members(class, subset)) return subset - class->place;
        subset += members(class, set) * class->place;
    }
}

static void solve(Packer *packer, int set) {
    Best *best = &packer->best[set];
    *best = (Best){.need = INT32_MAX, .total = INT32_MAX};
    int widest = 0;
    vec_each (class, packer->classes) {
        if (!members(class, set)) continue;
        if (!widest) widest = class->place;
        int rest = packer->best[set - class->place].need;
        best->need = (int)min64(best->need, round_up(rest + class->width, alignment_of(class->width)));
    }
    for (int part = set; part >= widest; part = previous_subset(packer, set, part)) {
        const Best *rest = &packer->best[set - part];
        int total = allocation_for(packer->best[part].need) + rest->total, allocations = rest->allocations + 1;
        if (total < best->total || (total == best->total && allocations > best->allocations))
            *best = (Best){best->need, total, allocations, part};
    }
}

// Puts the first homeless buffer of that width into the allocation being filled. Returns where it ends.
static int house(Packer *packer, int width, int from) {
    Tenant *tenant = packer->tenants;
    while (tenant->alone || tenant->width != width || tenant->allocation >= 0) tenant++;
    tenant->allocation = packer->arena.widths.count;
    tenant->column = (int)round_up(from, alignment_of(width));
    return tenant->column + width;
}

static void fill_allocation(Packer *packer, int set) {
    int size = allocation_for(packer->best[set].need);
    for (int column = 0; set;) {
        const Class *class = packer->classes.items;
        while (!members(class, set) || round_up(column, alignment_of(class->width)) + class->width >
                                           size - packer->best[set - class->place].need)
            class ++;
        column = house(packer, class->width, column);
        set -= class->place;
    }
    vec_push(packer->context, &packer->arena.widths, size);
}

static void fill_one_allocation(Packer *packer) {
    int column = 0;
    vec_each (class, packer->classes)
        for (int i = 0; i < class->count; i++) column = house(packer, class->width, column);
    vec_push(packer->context, &packer->arena.widths, allocation_for(column));
}

// No allocation may be wider than one made before it.
static void order_widest_first(Packer *packer) {
    int count = packer->arena.widths.count, *widths = packer->arena.widths.items;
    int *unordered = duplicate(packer->context, widths, (size_t)count * sizeof(int));
    int *ranks = NEW_ARRAY(packer->context, int, count);
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < count; j++)
            ranks[i] += unordered[j] > unordered[i] || (unordered[j] == unordered[i] && j < i);
        widths[ranks[i]] = unordered[i];
        packer->arena.total += unordered[i];
    }
    for (int i = 0; i < packer->count; i++) packer->tenants[i].allocation = ranks[packer->tenants[i].allocation];
}

Arena arena_pack(Context *context, Tenant *tenants, int count) {
    Packer packer = {context, tenants, .count = count};
    for (Tenant *tenant = tenants; tenant < tenants + count; tenant++) {
        tenant->column = 0;
        tenant->allocation = tenant->alone ? packer.arena.widths.count : -1;
        if (tenant->alone) vec_push(context, &packer.arena.widths, allocation_for(tenant->width));
    }
    int sets = classify(&packer);
    packer.arena.is_exact = sets > 0;
    packer.best = NEW_ARRAY(context, Best, sets + 1);
    for (int set = 1; set < sets; set++) solve(&packer, set);
    for (int set = sets - 1; set > 0; set -= packer.best[set].first) fill_allocation(&packer, packer.best[set].first);
    if (!sets) fill_one_allocation(&packer);
    if (count) order_widest_first(&packer);
    return packer.arena;
}
