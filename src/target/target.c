// The table of architectures.
#include "target/target.h"

#include "base/text.h"

#include <string.h>

// clang-format off
#define ADA       .has_fp8 = true
#define HOPPER    ADA, .has_tma = true, .has_multicast = true, .has_setmaxnreg = true, .has_wgmma = true
#define BLACKWELL ADA, .has_tma = true, .has_multicast = true, .has_setmaxnreg = true, .has_fp4 = true, .has_tmem = true
#define GEFORCE   ADA, .has_tma = true, .has_setmaxnreg = true, .has_fp4 = true, .has_scaled_mma = true

// A card gets the last row that it can run.
// The figures are the compute capability, the family, the PTX version, shared memory, and resident warps and blocks.
static const Target TARGETS[] = {
    {"sm_80",   80,  0,  78, 163 * 1024, 64, 32, .has_tma = false},
    {"sm_86",   86,  0,  78, 99 * 1024,  48, 16, .has_tma = false},
    {"sm_87",   87,  0,  78, 163 * 1024, 48, 16, .has_tma = false},
    {"sm_88",   88,  0,  90, 99 * 1024,  48, 16, .has_tma = false},
    {"sm_89",   89,  0,  78, 99 * 1024,  48, 24, ADA},
    {"sm_90a",  90,  0,  80, 227 * 1024, 64, 32, HOPPER},
    {"sm_100f", 100, 10, 88, 227 * 1024, 64, 32, BLACKWELL},
    {"sm_100a", 100, 10, 86, 227 * 1024, 64, 32, BLACKWELL, .has_tmem_int8 = true},
    {"sm_101a", 101, 11, 86, 227 * 1024, 48, 24, BLACKWELL, .has_tmem_int8 = true}, // sm_110a before CUDA 13
    {"sm_103f", 103, 10, 88, 227 * 1024, 64, 32, BLACKWELL},
    {"sm_103a", 103, 10, 88, 227 * 1024, 64, 32, BLACKWELL},
    {"sm_110f", 110, 11, 90, 227 * 1024, 48, 24, BLACKWELL},
    {"sm_110a", 110, 11, 90, 227 * 1024, 48, 24, BLACKWELL, .has_tmem_int8 = true},
    {"sm_120",  120, 12, 87, 99 * 1024,  48, 24, ADA, .has_tma = true},
    {"sm_120f", 120, 12, 88, 99 * 1024,  48, 24, GEFORCE},
    {"sm_120a", 120, 12, 87, 99 * 1024,  48, 24, GEFORCE},
    {"sm_121f", 121, 12, 88, 99 * 1024,  48, 24, GEFORCE},
    {"sm_121a", 121, 12, 88, 99 * 1024,  48, 24, GEFORCE},
};
// clang-format on

const char *target_names(Context *context) {
    Text names = {.context = context};
    for (int i = 0; i < COUNT_OF(TARGETS); i++) text_printf(&names, "%s%s", i ? ", " : "", TARGETS[i].name);
    return text_string(&names);
}

const Target *target_named(const char *name) {
    size_t length = strlen(name);
    const Target *specific = NULL;
    for (const Target *target = TARGETS; target < TARGETS + COUNT_OF(TARGETS); target++) {
        if (strncmp(target->name, name, length) != 0) continue;
        if (!target->name[length]) return target;
        if (!strcmp(target->name + length, "a")) specific = target;
    }
    return specific;
}

static char suffix_of(const Target *target) {
    return target->name[strlen(target->name) - 1];
}

bool target_is_for_one_card(const Target *target) {
    return suffix_of(target) == 'a';
}

// The last row of that compute capability, or NULL.
static const Target *own_row(int sm) {
    const Target *row = NULL;
    for (int i = 0; i < COUNT_OF(TARGETS); i++)
        if (TARGETS[i].sm == sm) row = &TARGETS[i];
    return row;
}

bool target_runs_on(const Target *target, int sm) {
    if (target_is_for_one_card(target)) return sm == target->sm;
    int family = own_row(sm) ? own_row(sm)->family : sm / 10;
    return sm >= target->sm && (suffix_of(target) != 'f' || family == target->family);
}

const Target *target_for_gpu(int sm) {
    const Target *best = NULL;
    for (int i = 0; i < COUNT_OF(TARGETS); i++)
        if (target_runs_on(&TARGETS[i], sm)) best = &TARGETS[i];
    return best;
}
