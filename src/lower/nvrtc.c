// Finds NVRTC and CUDA's headers, and compiles one translation unit with them, unless the disk cache has it.
#define _GNU_SOURCE // for dladdr
#include "lower/nvrtc.h"

#include "runtime/cache.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPENING "tilecc_opening.h"

typedef struct NvrtcProgram *Program;

// Each gives 0 for success.
typedef struct {
    int (*create)(Program *, const char *, const char *, int, const char *const *, const char *const *);
    int (*compile)(Program, int, const char *const *);
    int (*ptx_size)(Program, size_t *), (*ptx)(Program, char *);
    int (*log_size)(Program, size_t *), (*log)(Program, char *);
    int (*destroy)(Program *);
    int (*version)(int *, int *);
} Nvrtc;

static void *open_in(Context *context, const char *folder) {
    static const char *const NAMES[] = {"libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    void *library = NULL;
    for (int i = 0; i < COUNT_OF(NAMES) && !library; i++)
        library = dlopen(format_string(context, "%s%s", folder, NAMES[i]), RTLD_NOW | RTLD_NODELETE);
    return library;
}

static void *open_in_toolkit(Context *context, int length, const char *root) {
    void *library = open_in(context, format_string(context, "%.*s/lib64/", length, root));
    return library ? library : open_in(context, format_string(context, "%.*s/lib/", length, root));
}

// TILECC_NVRTC names it. Otherwise it is in the toolkit of CUDA_HOME, or of a ptxas on PATH, or where libraries are.
static void *open_library(Context *context) {
    const char *named = getenv("TILECC_NVRTC"), *home = getenv("CUDA_HOME"), *path = getenv("PATH");
    if (named && *named) return dlopen(named, RTLD_NOW | RTLD_NODELETE);
    void *library = home ? open_in_toolkit(context, (int)strlen(home), home) : NULL;
    for (; path && *path && !library; path += *path == ':') {
        int length = (int)strcspn(path, ":");
        if (*path == '/' && !access(format_string(context, "%.*s/ptxas", length, path), X_OK))
            library = open_in_toolkit(context, length + 3, format_string(context, "%.*s/..", length, path));
        path += length;
    }
    if (!library) library = open_in(context, "");
    return library ? library : open_in(context, "/usr/local/cuda/lib64/");
}

static bool bind_functions(void *library, Nvrtc *nvrtc) {
    static const char *const NAMES[] = {
        "nvrtcCreateProgram",     "nvrtcCompileProgram", "nvrtcGetPTXSize",     "nvrtcGetPTX",
        "nvrtcGetProgramLogSize", "nvrtcGetProgramLog",  "nvrtcDestroyProgram", "nvrtcVersion"};
    void *functions[COUNT_OF(NAMES)];
    _Static_assert(sizeof functions == sizeof *nvrtc, "one name for each function");
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (!(functions[i] = dlsym(library, NAMES[i]))) return false;
    memcpy(nvrtc, functions, sizeof functions);
    return true;
}

// ---- Compiling ----

typedef struct {
    Context *context;
    Nvrtc nvrtc;
    Program program;
    NvrtcResult result;
} Job;

static void fetch_text(void *data) {
    Job *job = data;
    size_t size = 0;
    (job->result.succeeded ? job->nvrtc.ptx_size : job->nvrtc.log_size)(job->program, &size);
    char *text = allocate(job->context, size + 1);
    (job->result.succeeded ? job->nvrtc.ptx : job->nvrtc.log)(job->program, text);
    job->result.text = text;
}

// Those that say what is compiled and how, but not where its headers are.
static Words options_of(Context *context, const CxxUnit *unit) {
    const char *fixed[] = {format_string(context, "--gpu-architecture=compute_%s", unit->target->name + strlen("sm_")),
                           "--std=c++17", "--device-as-default-execution-space", "--disable-warnings"};
    Words options = {0};
    for (int i = 0; i < COUNT_OF(fixed); i++) vec_push(context, &options, fixed[i]);
    if (unit->options->fast_math) vec_push(context, &options, "--use_fast_math");
    vec_push(context, &options, unit->options->disable_fma ? "--fmad=false" : "--fmad=true");
    vec_each (macro, unit->preprocessing.macros) vec_push(context, &options, *macro);
    return options;
}

// The library's size and version stand for the toolkit's headers too.
static Digest key_of(const Job *job, const char *library, const CxxUnit *unit, Words options) {
    struct stat status = {0};
    int major = 0, minor = 0;
    job->nvrtc.version(&major, &minor);
    if (stat(library, &status)) status.st_size = 0;
    Text key = {.context = job->context};
    text_printf(&key, "NVRTC %d.%d %lld %d %s\n", major, minor, (long long)status.st_size,
                unit->preprocessing.firsts.count, text_string(&unit->reached.digests));
    const Words *lists[] = {&options, &unit->reached.names, &unit->reached.texts};
    for (int i = 0; i < COUNT_OF(lists); i++)
        vec_each (word, *lists[i]) text_append(&key, *word, strlen(*word) + 1);
    text_append(&key, unit->opening, strlen(unit->opening) + 1);
    text_add(&key, unit->source);
    return digest_of(key.data, key.length);
}

// The toolkit's headers lie beside its libraries.
static void add_paths(Context *context, Words *options, const char *library, const Preprocessing *preprocessing) {
    const char *slash = strrchr(library, '/');
    int length = slash ? (int)(slash + 1 - library) : 0;
    vec_push(context, options, format_string(context, "-I%.*s../include", length, library));
    vec_each (folder, preprocessing->folders) vec_push(context, options, format_string(context, "-I%s", *folder));
    vec_push(context, options, format_string(context, "-I%.*s../include/cccl", length, library));
    vec_push(context, options, "--pre-include=" OPENING);
    vec_each (name, preprocessing->firsts)
        vec_push(context, options, format_string(context, "--pre-include=%s", *name));
}

static void run(Job *job, const CxxUnit *unit, Words options) {
    Context *context = job->context;
    Words names = unit->reached.names, texts = unit->reached.texts;
    vec_push(context, &names, OPENING);
    vec_push(context, &texts, unit->opening);
    if (job->nvrtc.create(&job->program, unit->source, "source.cu", names.count, texts.items, names.items))
        fail_as(context, FAULT_SYSTEM, unit->at, "NVRTC could not start on %s", unit->function);
    job->result.succeeded = !job->nvrtc.compile(job->program, options.count, options.items);
    bool fetched = context_protect(context, fetch_text, job);
    job->nvrtc.destroy(&job->program);
    if (!fetched) fail_again(context);
}

NvrtcResult nvrtc_compile(Context *context, const CxxUnit *unit) {
    Job job = {.context = context};
    void *library = open_library(context);
    Dl_info found;
    if (!library || !bind_functions(library, &job.nvrtc) || !dladdr(dlsym(library, "nvrtcVersion"), &found))
        fail(context, unit->at,
             "calling the C++ function %s needs NVRTC, which was not found; install the CUDA toolkit, or set "
             "TILECC_NVRTC to libnvrtc's path",
             unit->function);
    dlclose(library); // it stays loaded
    Words options = options_of(context, unit);
    Digest key = key_of(&job, found.dli_fname, unit, options);
    size_t bytes;
    const char *known = unit->reached.is_incomplete ? NULL : cache_get(context, &key, &bytes);
    if (known) return (NvrtcResult){true, known};
    add_paths(context, &options, found.dli_fname, &unit->preprocessing);
    run(&job, unit, options);
    if (job.result.succeeded && !unit->reached.is_incomplete)
        cache_put(context, &key, job.result.text, strlen(job.result.text));
    return job.result;
}
