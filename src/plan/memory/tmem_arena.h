// Packs buffers into allocations of tensor memory, whose widths are powers of two from 32 columns up.
//
// Buffers of 192, 192 and 128 columns would take 256 + 256 + 128 on their own, but fit one allocation of 512. The
// packing has the fewest columns in all, and among those the most allocations. A buffer starts on a multiple of 32
// columns, or of 4 if it is narrower than 32; within an allocation the widest come first wherever that fits, and equals
// keep their order.
#ifndef TILECC_PLAN_MEMORY_TMEM_ARENA_H
#define TILECC_PLAN_MEMORY_TMEM_ARENA_H

#include "base/vec.h"

typedef struct {
    int width;
    bool alone;             // it shares its allocation with nothing
    int allocation, column; // the result
} Tenant;

typedef struct {
    Vec(int) widths; // of the allocations, widest first
    int total;       // which may be more than the hardware has
    bool is_exact;   // false if there were too many different widths to search
} Arena;

Arena arena_pack(Context *context, Tenant *tenants, int count);

#endif
