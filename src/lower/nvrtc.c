// Finds NVRTC and CUDA's headers, and compiles one translation unit with them.
#define _GNU_SOURCE // for dladdr
#include "lower/nvrtc.h"

#include "base/text.h"
#include "base/vec.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct NvrtcProgram *Program;

// Each gives 0 for success.
typedef struct {
    int (*create)(Program *, const char *, const char *, int, const char *const *, const char *const *);
    int (*compile)(Program, int, const char *const *);
    int (*ptx_size)(Program, size_t *), (*ptx)(Program, char *);
    int (*log_size)(Program, size_t *), (*log)(Program, char *);
    int (*destroy)(Program *);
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
    static const char *const NAMES[] = {"nvrtcCreateProgram", "nvrtcCompileProgram",    "nvrtcGetPTXSize",
                                        "nvrtcGetPTX",        "nvrtcGetProgramLogSize", "nvrtcGetProgramLog",
                                        "nvrtcDestroyProgram"};
    void *functions[COUNT_OF(NAMES)];
    _Static_assert(sizeof functions == sizeof *nvrtc, "one name for each function");
    for (int i = 0; i < COUNT_OF(NAMES); i++)
        if (!(functions[i] = dlsym(library, NAMES[i]))) return false;
    memcpy(nvrtc, functions, sizeof functions);
    return true;
}

// The toolkit's headers lie beside its libraries.
static const char *include_option(Context *context, void *library) {
    Dl_info found;
    const char *slash = dladdr(dlsym(library, "nvrtcCreateProgram"), &found) ? strrchr(found.dli_fname, '/') : NULL;
    return slash ? format_string(context, "-I%.*s/../include", (int)(slash - found.dli_fname), found.dli_fname) : "-I.";
}

// ---- The user's flags ----

typedef Vec(const char *) Words;

// Splits as a shell does.
static Words split_words(Context *context, const char *text) {
    Words words = {0};
    while (*(text += strspn(text, " \t\n"))) {
        Text word = {.context = context};
        for (char quote = 0; *text && (quote || !strchr(" \t\n", *text)); text++) {
            if (*text == quote || (!quote && strchr("'\"", *text))) {
                quote = quote ? '\0' : *text;
                continue;
            }
            text += *text == '\\' && quote != '\'' && text[1];
            text_append(&word, text, 1);
        }
        vec_push(context, &words, text_string(&word));
    }
    return words;
}

// nvcc takes a list, such as A=1,B=2. TileLang's own headers are left out, since tilecc supplies their functions.
static void add_values(Context *context, Words *options, const char *option, const char *list) {
    for (int length; *list; list += length + (list[length] == ',')) {
        int depth = 0;
        for (length = 0; list[length] && (depth || list[length] != ','); length++)
            depth += (list[length] == '(') - (list[length] == ')');
        if (strncmp(list, "tl_templates/", strlen("tl_templates/")) != 0)
            vec_push(context, options, format_string(context, "%s=%.*s", option, length, list));
    }
}

static void add_preprocessor_flags(Context *context, Words *options, const char *flags) {
    static const struct {
        const char *brief, *whole;
    } KNOWN[] = {{"-D", "--define-macro"},
                 {"-U", "--undefine-macro"},
                 {"-I", "--include-path"},
                 {"-isystem", "--include-path"},
                 {"-include", "--pre-include"}};
    Words words = split_words(context, flags);
    for (int i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        i += !strcmp(word, "-Xcompiler") || !strcmp(word, "--compiler-options"); // the next is for host code
        for (int k = 0; k < COUNT_OF(KNOWN); k++) {
            const char *name = word[0] && word[1] == '-' ? KNOWN[k].whole : KNOWN[k].brief;
            if (strncmp(word, name, strlen(name)) != 0) continue;
            const char *value = word + strlen(name);
            if (!*value && i + 1 < words.count) value = words.items[++i];
            add_values(context, options, KNOWN[k].whole, value + (*value == '='));
            break;
        }
    }
}

// ---- Compiling ----

typedef struct {
    Context *context;
    Nvrtc nvrtc;
    Program program;
    bool succeeded;
    char *text; // the PTX, or else the log
} Compilation;

static void fetch_text(void *data) {
    Compilation *job = data;
    size_t size = 0;
    (job->succeeded ? job->nvrtc.ptx_size : job->nvrtc.log_size)(job->program, &size);
    job->text = allocate(job->context, size + 1);
    (job->succeeded ? job->nvrtc.ptx : job->nvrtc.log)(job->program, job->text);
}

const char *nvrtc_compile(Context *context, Position at, const Target *target, const char *function, const char *source,
                          bool fuses, const char *flags) {
    Compilation job = {.context = context};
    void *library = open_library(context);
    if (!library || !bind_functions(library, &job.nvrtc))
        fail(context, at,
             "calling the C++ function %s needs NVRTC, which was not found; install the CUDA toolkit, or set "
             "TILECC_NVRTC to libnvrtc's path",
             function);
    const char *fixed[] = {format_string(context, "--gpu-architecture=compute_%s", target->name + strlen("sm_")),
                           "--std=c++17",
                           "--device-as-default-execution-space",
                           "--disable-warnings",
                           fuses ? "--fmad=true" : "--fmad=false",
                           include_option(context, library)};
    Words options = {0};
    for (int i = 0; i < COUNT_OF(fixed); i++) vec_push(context, &options, fixed[i]);
    if (flags) add_preprocessor_flags(context, &options, flags);
    if (job.nvrtc.create(&job.program, source, "source.cu", 0, NULL, NULL))
        fail_as(context, FAULT_SYSTEM, at, "NVRTC could not start on %s", function);
    job.succeeded = !job.nvrtc.compile(job.program, options.count, options.items);
    bool fetched = context_protect(context, fetch_text, &job);
    job.nvrtc.destroy(&job.program);
    dlclose(library);
    if (!fetched) fail_again(context);
    if (!job.succeeded) fail(context, at, "the call of the C++ function %s does not compile:\n%s", function, job.text);
    return job.text;
}
