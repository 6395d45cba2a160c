// The table of costs.
#include "target/costs.h"

enum { MEGABYTE = 1 << 20 };

// clang-format off
//                                      SMs  GHz   issue  SFU  f64 shfl  smem  L2  MMA   sync  DRAM  L2 size
static const Costs AMPERE    = {false,  108, 1.41, 128,   16,  32, 32,   128,  40, 1024, 1024, 1750, 40 * MEGABYTE,
//                                      ALU  shfl  smem  barrier  L2   DRAM  MMA  launch
                                        4,   24,   24,   24,      240, 600,  32,  2.5};
static const Costs CONSUMER  = {false,  128, 2.50, 128,   16,  2,  32,   128,  16, 256,  256,  920,  72 * MEGABYTE,
                                        4,   24,   24,   24,      280, 600,  32,  2.5};
static const Costs HOPPER    = {false,  132, 1.75, 128,   16,  64, 32,   128,  40, 2048, 1280, 4300, 50 * MEGABYTE,
                                        4,   24,   24,   24,      280, 700,  80,  2.0};
static const Costs BLACKWELL = {false,  148, 1.80, 128,   16,  64, 32,   128,  48, 4096, 1024, 7000, 126 * MEGABYTE,
                                        4,   24,   24,   24,      320, 800,  120, 2.0};
// clang-format on

const Costs *target_costs(const Target *target) {
    if (target->has_tmem) return &BLACKWELL;
    if (target->has_wgmma) return &HOPPER;
    return target->sm == 80 ? &AMPERE : &CONSUMER;
}
