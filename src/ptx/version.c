// The oldest version of PTX that has a module's instructions, since a driver refuses any version newer than its own.
//
// Every driver for CUDA 12 reads 8.0, so the table starts after that. It covers inline PTX in the user's C++ too.
#include "ptx/writer.h"

#include "base/integer.h"

#include <string.h>

// An instruction matches if its name starts with `start` and has each of the parts.
static const struct {
    int version;
    const char *start, *parts[2];
} FEATURES[] = {
    {81, "st.async", {0}},
    {81, "red.async", {0}},
    {81, "multimem.", {0}},
    {81, "atom.", {".v"}},
    {81, "red.", {".v"}},
    {81, "fma.", {".oob"}},
    {81, "cvt.", {".satfinite"}},
    {81, "cvt.", {".e4m3x2"}},
    {81, "cvt.", {".e5m2x2"}},
    {82, "", {".mmio"}},
    {82, "wgmma.", {".sp."}},
    {82, "lop3.or", {0}},
    {82, "lop3.and", {0}},
    {82, "multimem.", {".acc::f32"}},
    {83, "", {".b128"}},
    {83, "", {".param::"}},
    {83, "tensormap.", {0}},
    {83, "fence.proxy.tensormap", {0}},
    {84, "", {".b128", ".sys"}},
    {84, "wgmma.", {".u8.s8"}},
    {84, "wgmma.", {".s8.u8"}},
    {84, "mma.", {".e4m3"}},
    {84, "mma.", {".e5m2"}},
    {85, "mma.sp::ordered_metadata", {0}},
    {86, "cp.async.bulk", {".shared::cta.global"}},
    {86, "fence.acquire", {0}},
    {86, "fence.release", {0}},
    {86, "fence.", {".sync_restrict"}},
    {86, "mbarrier.", {".relaxed"}},
    {87, "mma.", {".m16n8k16", ".e4m3"}},
    {87, "mma.", {".m16n8k16", ".e5m2"}},
    {87, "mma.", {".f16.e4m3"}},
    {87, "mma.", {".f16.e5m2"}},
    {87, "cvt.rs", {0}},
    {87, "st.async", {".release"}},
    {87, "red.async", {".release"}},
    {87, "tcgen05.mma", {".kind::mxf4nvf4"}},
    {88, "tcgen05.mma", {".block16"}},
    {88, "tcgen05.mma", {".block32"}},
    {88, "ld.", {".v8."}},
    {88, "st.", {".v8."}},
    {88, "ld.", {".v4.", "64"}},
    {88, "st.", {".v4.", "64"}},
    {91, "cvt.", {".s2f6x2"}},
};

enum { LONGEST_NAME = 255, THREE_WAY_MIN_MAX = 88, LONG_PARAMETERS = 81, SHORT_PARAMETER_BYTES = 4096 };

static bool is_three_way(const char *name, const char *operands) {
    if (strncmp(name, "min.", 4) != 0 && strncmp(name, "max.", 4) != 0) return false;
    int commas = 0;
    for (; *operands && *operands != ';'; operands++) commas += *operands == ',';
    return commas == 3;
}

static int version_with(int version, const char *name, const char *operands) {
    if (version < THREE_WAY_MIN_MAX && is_three_way(name, operands)) version = THREE_WAY_MIN_MAX;
    for (int i = COUNT_OF(FEATURES) - 1; i >= 0 && FEATURES[i].version > version; i--) {
        const char *start = FEATURES[i].start, *const *parts = FEATURES[i].parts;
        if ((!*start || (*start == *name && !strncmp(name, start, strlen(start)))) &&
            (!parts[0] || strstr(name, parts[0])) && (!parts[1] || strstr(name, parts[1])))
            return FEATURES[i].version;
    }
    return version;
}

// At most, given the padding.
static int64_t parameter_bytes(const Entry *entry) {
    int64_t bytes = 0;
    vec_each (argument, entry->arguments)
        bytes = argument->kind == ARGUMENT_TENSOR_MAP ? round_up(bytes, 64) + 128 : bytes + 8;
    return bytes;
}

int version_needed(const Entry *entry, const char *code, int version) {
    if (version < LONG_PARAMETERS && parameter_bytes(entry) > SHORT_PARAMETER_BYTES) version = LONG_PARAMETERS;
    for (const char *at = code; *at;) {
        at += strspn(at, " \t\n;{}");
        if (*at == '@') at += strcspn(at, " \t\n");
        at += strspn(at, " \t");
        size_t length = strcspn(at, " \t\n;");
        bool is_label = length && at[length - 1] == ':';
        if (*at >= 'a' && *at <= 'z' && length <= LONGEST_NAME) {
            char name[LONGEST_NAME + 1];
            memcpy(name, at, length);
            name[length] = '\0';
            version = version_with(version, name, at + length);
        }
        at += is_label ? length : strcspn(at, *at == '/' ? "\n" : ";\n");
    }
    return version;
}
