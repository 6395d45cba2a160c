// The table of architectures.
#include "target/target.h"

#include "base/context.h"

#include <string.h>

// clang-format off
static const Target TARGETS[] = {
    {"sm_80",   80,  "7.8", 163 * 1024, .has_tma = false},
    {"sm_86",   86,  "7.8", 99 * 1024,  .has_tma = false},
    {"sm_89",   89,  "8.4", 99 * 1024,  .has_fp8 = true},
    {"sm_90a",  90,  "8.4", 227 * 1024, .has_fp8 = true, .has_tma = true, .has_multicast = true,
                                        .has_setmaxnreg = true, .has_wgmma = true},
    {"sm_100a", 100, "8.8", 227 * 1024, .has_fp8 = true, .has_tma = true, .has_multicast = true,
                                        .has_setmaxnreg = true, .has_tmem = true, .has_fp4 = true},
    {"sm_120",  120, "8.7", 99 * 1024,  .has_fp8 = true, .has_tma = true},
};
// clang-format on

const char TARGET_NAMES[] = "sm_80, sm_86, sm_89, sm_90a, sm_100a, sm_120";

const Target *target_named(const char *name) {
    size_t length = strlen(name);
    length -= length && name[length - 1] == 'a';
    for (int i = 0; i < COUNT_OF(TARGETS); i++)
        if (strcspn(TARGETS[i].name, "a") == length && !strncmp(TARGETS[i].name, name, length)) return &TARGETS[i];
    return NULL;
}

const Target *target_for_gpu(int major, int minor) {
    int sm = 10 * major + minor;
    const Target *best = NULL;
    for (int i = 0; i < COUNT_OF(TARGETS); i++) {
        bool runs_on_later_gpus = !strchr(TARGETS[i].name, 'a');
        if (TARGETS[i].sm == sm || (TARGETS[i].sm < sm && runs_on_later_gpus)) best = &TARGETS[i];
    }
    return best;
}
