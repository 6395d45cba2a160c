// Reads the preprocessor's flags, and follows a source's #include lines, so that the cache can tell when one changes.
#include "lower/headers.h"

#include "base/text.h"
#include "runtime/digest.h"
#include "runtime/files.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool is_tilelangs(const char *name) {
    return starts_with(name, "tl_templates/");
}

const char *find_header(Context *context, Words folders, const char *name) {
    struct stat status;
    vec_each (folder, folders) {
        const char *path = *name == '/' ? name : format_string(context, "%s/%s", *folder, name);
        if (!stat(path, &status) && S_ISREG(status.st_mode)) return path;
    }
    return NULL;
}

// ---- The user's flags ----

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

// nvcc takes a list, such as A=1,B=2.
static void add_values(Context *context, Words *values, const char *prefix, const char *list) {
    for (int length; *list; list += length + (list[length] == ',')) {
        int depth = 0;
        for (length = 0; list[length] && (depth || list[length] != ','); length++)
            depth += (list[length] == '(') - (list[length] == ')');
        vec_push(context, values, format_string(context, "%s%.*s", prefix, length, list));
    }
}

static void add_flags(Context *context, Preprocessing *to, Words words) {
    const struct {
        const char *brief, *whole, *prefix;
        Words *values;
    } known[] = {{"-D", "--define-macro", "-D", &to->macros},
                 {"-U", "--undefine-macro", "-U", &to->macros},
                 {"-I", "--include-path", "", &to->folders},
                 {"-isystem", "--include-path", "", &to->folders},
                 {"-include", "--pre-include", "", &to->firsts}};
    for (int i = 0; i < words.count; i++) {
        const char *word = words.items[i];
        i += !strcmp(word, "-Xcompiler") || !strcmp(word, "--compiler-options"); // the next is for host code
        for (int k = 0; k < COUNT_OF(known); k++) {
            const char *name = word[0] && word[1] == '-' ? known[k].whole : known[k].brief;
            if (!starts_with(word, name)) continue;
            const char *value = word + strlen(name);
            if (!*value && i + 1 < words.count) value = words.items[++i];
            add_values(context, known[k].values, known[k].prefix, value + (*value == '='));
            break;
        }
    }
}

// Programs include a header of TileLang's for the code that it generates, too, so one that is not there is left out.
Preprocessing read_flags(Context *context, const char *flags) {
    static const char *const VARIABLES[] = {"TL_TEMPLATE_PATH", "TL_CUTLASS_PATH"};
    Preprocessing result = {0};
    add_flags(context, &result, split_words(context, flags ? flags : ""));
    for (int i = 0; i < COUNT_OF(VARIABLES); i++) {
        const char *folder = getenv(VARIABLES[i]);
        if (folder && *folder) vec_push(context, &result.folders, copy_string(context, folder));
    }
    int kept = 0;
    vec_each (name, result.firsts)
        if (!is_tilelangs(*name) || find_header(context, result.folders, *name)) result.firsts.items[kept++] = *name;
    result.firsts.count = kept;
    return result;
}

// ---- What a source includes ----

// The toolkit has these as cuda/std/NAME. The others declare only what NVRTC has built in, or what only a host can use.
static const char *const IN_LIBCUDACXX[] = {"array",   "cassert", "cfloat", "climits",     "cmath",  "cstddef",
                                            "cstdint", "limits",  "tuple",  "type_traits", "utility"};
static const char *const EMPTY[] = {"assert.h", "cstdio",   "cstdlib", "cstring",  "math.h",
                                    "stddef.h", "stdint.h", "stdio.h", "stdlib.h", "string.h"};

typedef struct {
    Context *context;
    Words folders;
    Vec(struct stat) seen;
    Words own; // the names that a file of the user's answers to
    Reached reached;
} Search;

static bool is_new(Search *search, const char *path) {
    struct stat status;
    if (stat(path, &status)) return false;
    vec_each (seen, search->seen)
        if (seen->st_ino == status.st_ino && seen->st_dev == status.st_dev) return false;
    vec_push(search->context, &search->seen, status);
    return true;
}

static void search_text(Search *search, const char *text, const char *folder);

// `beside` is the including file's folder, if the name is in quotes.
static const char *look_up(Search *search, const char *name, const char *beside) {
    Context *context = search->context;
    const char *path = beside ? find_header(context, (Words){&beside, 1, 1}, name) : NULL;
    if (!path) path = find_header(context, search->folders, name);
    text_printf(&search->reached.digests, "<%s>%d", name, path != NULL);
    return path;
}

static void search_header(Search *search, const char *name, const char *beside) {
    Context *context = search->context;
    const char *path = look_up(search, name, beside);
    if (!path) return;
    search->reached.names_tilelang |= is_tilelangs(name);
    if (!strchr(name, '/')) vec_push(context, &search->own, name);
    size_t bytes;
    const char *text = is_new(search, path) ? file_read(context, path, &bytes) : NULL;
    if (!text) return;
    text_add(&search->reached.digests, digest_of(text, bytes).hex);
    search_text(search, text, format_string(context, "%.*s", (int)(strrchr(path, '/') - path), path));
}

static const char *before_blanks(const char *text, const char *at) {
    while (at > text && strchr(" \t\f\v", at[-1])) at--;
    return at;
}

static bool follows(const char *text, const char *at, const char *mark) {
    return (size_t)(at - text) >= strlen(mark) && starts_with(at - strlen(mark), mark);
}

// A comment may hide the start of the line, or the #, so whatever follows one counts.
static bool is_directive(const char *text, const char *word) {
    static const char *const STARTS[] = {"\n", "\r", "*/"};
    word = before_blanks(text, word);
    if (!follows(text, word, "#")) return follows(text, word, "*/") || follows(text, word, "\\\n");
    word = before_blanks(text, word - 1);
    bool starts = word == text;
    for (int i = 0; i < COUNT_OF(STARTS); i++) starts |= follows(text, word, STARTS[i]);
    return starts;
}

static void search_text(Search *search, const char *text, const char *folder) {
    for (const char *at = text; (at = strstr(at, "include"));) {
        bool includes = is_directive(text, at), asks = follows(text, at, "__has_");
        at += strlen("include");
        at += strspn(at, " \t");
        if (!includes && !(asks && *at == '(')) continue;
        if (asks) at += strspn(at, "( \t");
        if (*at != '"' && *at != '<') {
            const char *toolkits = "CUDA_STD_HEADER("; // CUTLASS's macro
            search->reached.is_incomplete |= !starts_with(at, toolkits);
            continue;
        }
        const char *name = format_string(search->context, "%.*s", (int)strcspn(at + 1, "\">\n"), at + 1);
        if (asks)
            look_up(search, name, *at == '"' ? folder : NULL);
        else
            search_header(search, name, *at == '"' ? folder : NULL);
    }
}

static void add_stand_in(Search *search, const char *name, const char *text) {
    vec_each (own, search->own)
        if (!strcmp(*own, name)) return;
    vec_push(search->context, &search->reached.names, name);
    vec_push(search->context, &search->reached.texts, text);
}

Reached reach_headers(Context *context, const Preprocessing *preprocessing, const char *source) {
    Search search = {context, preprocessing->folders, .reached.digests.context = context};
    vec_each (name, preprocessing->firsts) search_header(&search, *name, ".");
    search_text(&search, source, ".");
    for (int i = 0; i < COUNT_OF(IN_LIBCUDACXX); i++)
        add_stand_in(&search, IN_LIBCUDACXX[i],
                     format_string(context, "#include <cuda/std/%s>\nnamespace std { using namespace ::cuda::std; }\n",
                                   IN_LIBCUDACXX[i]));
    for (int i = 0; i < COUNT_OF(EMPTY); i++) add_stand_in(&search, EMPTY[i], "\n");
    return search.reached;
}
