// The table of costs. Hopper's row was measured on an H100 SXM, and its clock is what the card holds under load. Two of
// its figures are not the benchmark's: L2's rate for common tiles is where multicast begins to pay in a GEMM, and a
// launch leaves out what CUDA events add. The last three are from an H200.
#include "target/costs.h"

enum { MEGABYTE = 1 << 20 };

// clang-format off
//                                     SMs  GHz   issue SFU f64 shfl smem  L2      MMA   sync  DRAM  L2 size
static const Costs AMPERE    = {false, 108, 1.41, 126,  16, 32, 32,  128,  26, 44, 1024, 1024, 1750, 40 * MEGABYTE,
//                                     ALU  shfl  smem  barrier L2   DRAM  MMA  launch TMA atomic block
                                       5,   24,   29,   29,     240, 600,  33,  2.5,   36, 3.2,   1.1};
static const Costs CONSUMER  = {false, 128, 2.50, 126,  16, 2,  32,  128,  16, 32, 256,  256,  920,  72 * MEGABYTE,
                                       5,   24,   29,   29,     280, 600,  33,  2.5,   36, 3.2,   1.1};
static const Costs HOPPER    = {true,  132, 1.75, 126,  16, 64, 32,  128,  29, 56, 2048, 1351, 3096, 50 * MEGABYTE,
                                       5,   24,   29,   29,     285, 690,  53,  2.0,   36, 3.2,   1.1};
static const Costs BLACKWELL = {false, 148, 1.80, 126,  16, 64, 32,  128,  36, 56, 4096, 1024, 7000, 126 * MEGABYTE,
                                       5,   24,   29,   29,     320, 800,  120, 2.0,   36, 3.2,   1.1};
// clang-format on

const Costs *target_costs(const Target *target) {
    if (target->has_tmem) return &BLACKWELL;
    if (target->has_wgmma) return &HOPPER;
    return target->sm == 80 ? &AMPERE : &CONSUMER;
}
