// Kernels as C source, in memory or in files.
#include "api/kernel.h"

#include "base/text.h"
#include "runtime/export.h"
#include "runtime/files.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
    tilecc_kernel *kernel;
    const char *name;
    char *source, *header;
} Export;

static void give_texts(Context *context, void *data) {
    Export *request = data;
    Program *program = &request->kernel->program;
    Exported texts = export_program(context, program, request->name ? request->name : program->name);
    request->source = api_give(context, texts.source, strlen(texts.source));
    request->header = api_give(context, texts.header, strlen(texts.header));
}

bool tilecc_export(tilecc_kernel *kernel, const char *name, char **source, char **header, tilecc_error *error) {
    Export request = {.kernel = kernel, .name = name};
    bool succeeded = api_call(give_texts, &request, error);
    if (!succeeded) tilecc_free(request.source);
    *source = succeeded ? request.source : NULL;
    *header = request.header;
    return succeeded;
}

typedef struct {
    Context *context;
    const char *paths[2], *texts[2], *drafts[2];
} Pair;

static _Noreturn void refuse(const Pair *pair, int which, int cause) {
    fail_as(pair->context, FAULT_SYSTEM, NOWHERE, "cannot write %s: %s", pair->paths[which], strerror(cause));
}

// Neither file is replaced until both are written.
static void write_pair(void *data) {
    Pair *pair = data;
    for (int i = 0; i < 2; i++) {
        struct stat status;
        if (!stat(pair->paths[i], &status) && S_ISDIR(status.st_mode)) refuse(pair, i, EISDIR);
        pair->drafts[i] = file_draft(pair->context, pair->paths[i], pair->texts[i], strlen(pair->texts[i]));
        if (!pair->drafts[i]) refuse(pair, i, errno);
    }
    for (int i = 0; i < 2; i++)
        if (rename(pair->drafts[i], pair->paths[i])) refuse(pair, i, errno);
}

static void write_files(Context *context, void *data) {
    const Export *request = data;
    const char *path = request->name, *slash = strrchr(path, '/'), *file = slash ? slash + 1 : path;
    int stem_length = (int)strlen(file) - 2;
    if (stem_length < 1 || strcmp(file + stem_length, ".c") != 0)
        fail_as(context, FAULT_VALUE, NOWHERE, "a kernel is exported to a file whose name ends in .c, not to '%s'",
                path);
    Exported texts =
        export_program(context, &request->kernel->program, format_string(context, "%.*s", stem_length, file));
    Pair pair = {context,
                 {format_string(context, "%.*s.h", (int)strlen(path) - 2, path), path},
                 {texts.header, texts.source},
                 {0}};
    if (context_protect(context, write_pair, &pair)) return;
    for (int i = 0; i < 2; i++) file_discard(pair.drafts[i]);
    fail_again(context);
}

bool tilecc_export_files(tilecc_kernel *kernel, const char *path, tilecc_error *error) {
    return api_call(write_files, &(Export){.kernel = kernel, .name = path}, error);
}
