// Puts a kernel's calls of C++ into one translation unit, as headers such as CuTe's take many seconds to read.
//
// C++ that is written for TileLang counts on its names. The few that most of it uses are defined here. C++ that
// includes TileLang's headers, or does not compile without them, gets those instead, if the user has them.
#include "lower/cxx.h"

#include "ir/module.h"
#include "lower/nvrtc.h"
#include "lower/upper_products.h"

#include <string.h>

#define ENTRY "tilecc_snippet_%d"
#define CALL_FILE "call %d of the kernel"

// NVRTC has no headers for these.
#define INTEGERS                                                                                                       \
    "typedef unsigned char uint8_t; typedef unsigned short uint16_t; typedef unsigned uint32_t;\n"                     \
    "typedef signed char int8_t; typedef short int16_t; typedef int int32_t;\n"                                        \
    "typedef long long int64_t; typedef unsigned long long uint64_t;\n"

static const char OWN_NAMES[] = "typedef unsigned char uchar; typedef unsigned short ushort; typedef unsigned uint;\n"
                                "typedef uint64_t tilecc_barrier;\n"
                                "#define TL_DEVICE __forceinline__ __device__\n";

// Each is slow to read, so it is included only if the text has one of its words.
static const struct {
    const char *words[2], *text;
} OWN_HEADERS[] = {
    {{"half", "fp16"},
     "#include <cuda_fp16.h>\ntypedef __half half_t;\n"
     "TL_DEVICE unsigned __pack_half2(half_t a, half_t b) { return __half_as_ushort(a) | __half_as_ushort(b) << 16; "
     "}\n"},
    {{"bfloat", "bf16"}, "#include <cuda_bf16.h>\ntypedef __nv_bfloat16 bfloat16_t;\n"},
    {{"CUtensorMap", "CUtensorMap"}, "typedef struct CUtensorMap_st CUtensorMap;\n"},
    {{"fp8", "fp8"}, "#include <cuda_fp8.h>\ntypedef __nv_fp8_e4m3 fp8_e4_t;\ntypedef __nv_fp8_e5m2 fp8_e5_t;\n"},
};

// Under NVRTC, TileLang's headers expect these to have been read. Its macro `uint` would break <tuple> afterwards.
static const char BEFORE_TILELANG[] = INTEGERS "#include <cuda.h>\n#include <tuple>\n#include <type_traits>\n"
                                               "#include <utility>\n";

// Those that TileLang includes in its own kernels, where this version has them and the text has the word.
static const struct {
    const char *name, *word;
} TILELANG_HEADERS[] = {
    {"common", ""},
    {"cuda_fp8", ""},
    {"cuda_fp4", "fp4"},
    {"intrin", ""},
    {"atomic", "Atomic"},
    {"math", ""},
    {"barrier", ""},
    {"copy", ""},
    {"copy_sm90", ""},
    {"cluster", ""},
    {"reduce", ""},
    {"scan", ""},
    {"ldsm", ""},
    {"instruction/mma", "mma_sync"},
    {"instruction/wgmma", "wgmma_"},
};

static const char FOR_WRAPPERS[] =
    "extern __shared__ __align__(1024) char " SHARED_SYMBOL "[];\n"
    "struct tilecc_map { const void *at; template <class M> TL_DEVICE operator const M &() { return *(const M *)at; } "
    "};\n"
    "template <class To, class From> TL_DEVICE To tilecc_bits(From from) {\n"
    "    To to{}; memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from); return to;\n"
    "}\n"
    "template <class T, class F> TL_DEVICE auto tilecc_result(F f, int) -> decltype(T(f())) { return T(f()); }\n"
    "template <class T, class F> TL_DEVICE T tilecc_result(F f, long) { f(); return T(); }\n";

static const char *find_tilelangs(Context *context, const CxxUnit *unit, const char *name) {
    const char *path = format_string(context, "tl_templates/cuda/%s.h", name);
    return find_header(context, unit->preprocessing.folders, path) ? path : NULL;
}

static void set_source(Context *context, CxxUnit *unit, const char *opening, Text *names, const char *text) {
    text_add(names, text);
    unit->opening = opening;
    unit->source = text_string(names);
    unit->reached = reach_headers(context, &unit->preprocessing, unit->source);
}

static void use_own_names(Context *context, CxxUnit *unit, const char *text) {
    Text names = {.context = context};
    text_add(&names, OWN_NAMES);
    for (int i = 0; i < COUNT_OF(OWN_HEADERS); i++)
        if (strstr(text, OWN_HEADERS[i].words[0]) || strstr(text, OWN_HEADERS[i].words[1]))
            text_add(&names, OWN_HEADERS[i].text);
    set_source(context, unit, INTEGERS, &names, text);
}

static void use_tilelangs_names(Context *context, CxxUnit *unit, const char *text) {
    Text names = {.context = context};
    for (int i = 0; i < COUNT_OF(TILELANG_HEADERS); i++) {
        const char *header = find_tilelangs(context, unit, TILELANG_HEADERS[i].name);
        if (header && strstr(text, TILELANG_HEADERS[i].word)) text_printf(&names, "#include <%s>\n", header);
    }
    text_printf(&names, "typedef %s tilecc_barrier;\n",
                find_tilelangs(context, unit, "barrier") ? "Barrier" : "uint64_t");
    set_source(context, unit, BEFORE_TILELANG, &names, text);
}

static int first_like(const Wrapped *calls, int number) {
    int first = 0;
    while (strcmp(calls[first].body, calls[number].body) != 0) first++;
    return first;
}

static const char *text_of(Context *context, const Function *function, const Wrapped *calls, int count) {
    Text text = {.context = context};
    vec_each (source, function->sources) text_printf(&text, "#line 1 \"source.cu\"\n%s\n", *source);
    text_printf(&text, "#line 1 \"tilecc\"\n%s", FOR_WRAPPERS);
    for (int i = 0; i < count; i++)
        if (first_like(calls, i) == i)
            text_printf(&text, "#line 1 \"" CALL_FILE "\"\nextern \"C\" __global__ void " ENTRY "() { %s }\n", i + 1, i,
                        calls[i].body);
    return text_string(&text);
}

static _Noreturn void refuse(Context *context, const Wrapped *calls, int count, const char *log, bool has_tilelang) {
    static const char *const SIGNS[] = {"file \"tl_templates/", "file \"cute/", "file \"cutlass/", "tl::"};
    int blamed = 0;
    while (blamed < count && !strstr(log, format_string(context, CALL_FILE, blamed + 1))) blamed++;
    bool needs_tilelang = false;
    for (int i = 0; i < COUNT_OF(SIGNS) && !has_tilelang; i++) needs_tilelang |= strstr(log, SIGNS[i]) != NULL;
    fail(context, calls[blamed % count].at, "the call of the C++ function %s does not compile%s:\n%s",
         calls[blamed % count].name,
         needs_tilelang ? ", and seems to need TileLang's or CUTLASS's headers; install TileLang, or give their "
                          "folders in TL_TEMPLATE_PATH and TL_CUTLASS_PATH or with -I"
                        : "",
         log);
}

static const char *compile_together(Context *context, const Function *function, const Target *target,
                                    const Wrapped *calls, int count) {
    CxxUnit unit = {calls->at, calls->name, target, &function->options,
                    .preprocessing = read_flags(context, function->options.compile_flags)};
    const char *text = text_of(context, function, calls, count);
    bool has_tilelang = find_tilelangs(context, &unit, "common") != NULL;
    use_own_names(context, &unit, text);
    NvrtcResult result = {0};
    if (!has_tilelang || !unit.reached.names_tilelang) result = nvrtc_compile(context, &unit);
    if (has_tilelang && !result.succeeded) {
        use_tilelangs_names(context, &unit, text);
        result = nvrtc_compile(context, &unit);
    }
    if (!result.succeeded) refuse(context, calls, count, result.text, has_tilelang);
    return without_upper_products(context, result.text);
}

static bool declares_shared_memory(const char *ptx) {
    const char *ours = ".shared .align 1024 .b8 " SHARED_SYMBOL "[";
    for (const char *at = ptx; (at = strstr(at, ".shared .align")); at++)
        if (strncmp(at, ours, strlen(ours)) != 0) return true;
    return false;
}

// NVRTC may keep a function that several wrappers call. Each of them is then compiled alone.
void compile_wrapped(Context *context, const Function *function, const Target *target, Wrapped *calls, int count) {
    const char *ptx = compile_together(context, function, target, calls, count);
    bool is_inlined = !strstr(ptx, ".func") && !declares_shared_memory(ptx);
    if (!is_inlined && count == 1)
        fail(context, calls->at, "%s must inline whole, so it cannot recurse, call printf or declare shared memory",
             calls->name);
    for (int i = 0; i < count; i++) {
        int first = first_like(calls, i);
        if (first < i) {
            calls[i].ptx = calls[first].ptx;
            calls[i].code = calls[first].code;
        } else if (is_inlined) {
            const char *entry = strstr(ptx, format_string(context, ".entry " ENTRY "(", i));
            ENSURE(context, entry && strchr(entry, '{'));
            calls[i].ptx = ptx;
            calls[i].code = strchr(entry, '{');
        } else {
            compile_wrapped(context, function, target, &calls[i], 1);
        }
    }
}
