// `tilecc tma`: from a row-major shape and box to the arguments of cuTensorMapEncodeTiled, or to the rule that they
// break.
#include "cli/cli.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static const char USAGE[] =
    "usage: tilecc tma --dtype TYPE --shape SIZES --box SIZES [options]\n"
    "\n"
    "Prints the arguments of cuTensorMapEncodeTiled and C that makes the map, or else the rule that is broken and the\n"
    "nearest legal choice. Lists are row-major, as in NumPy: the last dimension is the contiguous one.\n"
    "\n"
    "  --dtype TYPE             f16, bf16, f32, e4m3, e2m1, int8, ... or the driver's name, such as TFLOAT32\n"
    "  --shape 4096,4096        the tensor's sizes\n"
    "  --box 128,64             the sizes of one copy\n"
    "  --strides 4160,1         in elements; the final 1 may be left out (default: contiguous)\n"
    "  --element-strides 2,1    take every n-th element (default: all 1)\n"
    "  --swizzle none|32B|64B|128B\n"
    "  --interleave none|16B|32B\n"
    "  --l2 none|64B|128B|256B  L2 promotion\n"
    "  --oob zero|nan           what is read outside the tensor\n"
    "  --json                   print JSON\n";

typedef enum { DTYPE, SHAPE, BOX, STRIDES, ELEMENT_STRIDES, SWIZZLE, INTERLEAVE, L2, OOB, OPTION_COUNT } Option;

static const char *const OPTIONS[OPTION_COUNT] = {
    "--dtype", "--shape", "--box", "--strides", "--element-strides", "--swizzle", "--interleave", "--l2", "--oob"};

typedef struct {
    const char *values[OPTION_COUNT];
    bool json;
    int bits;
    tilecc_tensor_map map;
    tilecc_error fault; // its message is empty while the map is legal
} Request;

// ---- Reading the command line ----

static void read_words(Request *request, int count, char **words) {
    for (int i = 0; i < count; i++) {
        size_t length = strcspn(words[i], "=");
        int option = 0;
        while (option < OPTION_COUNT &&
               (strlen(OPTIONS[option]) != length || strncmp(OPTIONS[option], words[i], length) != 0))
            option++;
        if (!strcmp(words[i], "--json"))
            request->json = true;
        else if (option == OPTION_COUNT)
            die(EXIT_USAGE, "tma has no option '%s'; see tilecc tma --help", words[i]);
        else if (!words[i][length] && i + 1 == count)
            die(EXIT_USAGE, "%s needs a value", words[i]);
        else
            request->values[option] = words[i][length] ? words[i] + length + 1 : words[++i];
    }
    for (int option = DTYPE; option <= BOX; option++)
        if (!request->values[option]) die(EXIT_USAGE, "tma needs %s; see tilecc tma --help", OPTIONS[option]);
}

// Turns a row-major list into one that starts with the innermost dimension, and returns its length.
static int read_list(const Request *request, Option option, int64_t *items) {
    int64_t given[TILECC_MAX_RANK];
    int count = 0;
    for (const char *at = request->values[option];;) {
        char *end;
        errno = 0;
        given[count++] = strtoll(at, &end, 10);
        if (end == at || errno || (*end && (*end != ',' || count == TILECC_MAX_RANK)))
            die(EXIT_USAGE, "%s takes up to %d integers with commas between, not '%s'", OPTIONS[option],
                TILECC_MAX_RANK, request->values[option]);
        if (!*end) break;
        at = end + 1;
    }
    for (int i = 0; i < count; i++) items[i] = given[count - 1 - i];
    return count;
}

static void read_full_list(const Request *request, Option option, int64_t *items) {
    int count = read_list(request, option, items);
    if (count != request->map.rank)
        die(EXIT_USAGE, "%s has %d entries, but --shape has %d", OPTIONS[option], count, request->map.rank);
}

static int read_bytes(const Request *request, Option option, int least, int most) {
    const char *value = request->values[option];
    if (!value || !strcasecmp(value, "none") || !strcmp(value, "0")) return 0;
    char *end;
    long bytes = strtol(value, &end, 10);
    if (bytes < least || bytes > most || bytes & (bytes - 1) || (*end && strcasecmp(end, "B") != 0))
        die(EXIT_USAGE, "%s takes none, or a power of two from %dB to %dB, not '%s'", OPTIONS[option], least, most,
            value);
    return (int)bytes;
}

static int64_t saturated_product(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static void read_strides(Request *request) {
    tilecc_tensor_map *map = &request->map;
    int64_t strides[TILECC_MAX_RANK + 1] = {1};
    for (int i = 1; i < map->rank; i++) strides[i] = saturated_product(strides[i - 1], map->sizes[i - 1]);
    if (request->values[STRIDES] && read_list(request, STRIDES, strides + 1) != map->rank - 1)
        read_full_list(request, STRIDES, strides);
    if (strides[0] != 1)
        snprintf(request->fault.message, sizeof request->fault.message,
                 "the last dimension has stride %" PRId64
                 ", but must be contiguous; list the contiguous dimension last",
                 strides[0]);
    for (int i = 1; i < map->rank; i++) {
        if (strides[0] != 1) strides[i] = saturated_product(i > 1 ? strides[i - 1] : 1, map->sizes[i - 1]);
        int64_t bits = saturated_product(strides[i], request->bits);
        map->strides[i - 1] = bits / 8 + (bits % 8 > 0);
        if (bits % 8 && bits != INT64_MAX)
            snprintf(request->fault.message, sizeof request->fault.message,
                     "a stride is %g bytes, but must be a multiple of 16", (double)bits / 8);
    }
}

static void read_map(Request *request) {
    tilecc_tensor_map *map = &request->map;
    const char *fill = request->values[OOB] ? request->values[OOB] : "zero";
    map->dtype = tilecc_tensor_map_dtype(request->values[DTYPE], &request->bits);
    if (!map->dtype) die(EXIT_USAGE, "there is no dtype '%s'", request->values[DTYPE]);
    if (strcasecmp(fill, "zero") != 0 && strcasecmp(fill, "nan") != 0)
        die(EXIT_USAGE, "--oob takes zero or nan, not '%s'", fill);
    map->nan_fill = !strcasecmp(fill, "nan");
    map->rank = read_list(request, SHAPE, map->sizes);
    read_full_list(request, BOX, map->box);
    for (int i = 0; i < map->rank; i++) map->element_strides[i] = 1;
    if (request->values[ELEMENT_STRIDES]) read_full_list(request, ELEMENT_STRIDES, map->element_strides);
    map->swizzle = read_bytes(request, SWIZZLE, 32, 128);
    map->interleave = read_bytes(request, INTERLEAVE, 16, 32);
    map->l2_promotion = read_bytes(request, L2, 64, 256);
    read_strides(request);
}

// ---- The driver's arguments ----

// An enumerator, a number, or else a list.
typedef struct {
    const char *name;
    char enumerator[64];
    const char *list_type;
    const int64_t *items;
    int count;
} Field;

enum { FIELD_COUNT = 10 };

static void name_choice(Field *field, const char *prefix, const char *infix, int bytes) {
    if (bytes)
        snprintf(field->enumerator, sizeof field->enumerator, "CU_TENSOR_MAP_%s_%s%dB", prefix, infix, bytes);
    else
        snprintf(field->enumerator, sizeof field->enumerator, "CU_TENSOR_MAP_%s_NONE", prefix);
}

static void list_fields(const tilecc_tensor_map *map, Field fields[FIELD_COUNT]) {
    const Field all[FIELD_COUNT] = {
        {.name = "tensorDataType"},
        {.name = "tensorRank", .count = map->rank},
        {"globalDim", "", "cuuint64_t", map->sizes, map->rank},
        {"globalStrides", "", "cuuint64_t", map->strides, map->rank - 1},
        {"boxDim", "", "cuuint32_t", map->box, map->rank},
        {"elementStrides", "", "cuuint32_t", map->element_strides, map->rank},
        {.name = "interleave"},
        {.name = "swizzle"},
        {.name = "l2Promotion"},
        {.name = "oobFill"},
    };
    memcpy(fields, all, sizeof all);
    snprintf(fields[0].enumerator, sizeof fields->enumerator, "CU_TENSOR_MAP_DATA_TYPE_%s", map->dtype);
    name_choice(&fields[6], "INTERLEAVE", "", map->interleave);
    name_choice(&fields[7], "SWIZZLE", "", map->swizzle);
    name_choice(&fields[8], "L2_PROMOTION", "L2_", map->l2_promotion);
    snprintf(fields[9].enumerator, sizeof fields->enumerator, "CU_TENSOR_MAP_FLOAT_OOB_FILL_%s",
             map->nan_fill ? "NAN_REQUEST_ZERO_FMA" : "NONE");
}

// `marks` are the brackets of a list and the quote of an enumerator.
static void print_value(const Field *field, const char *const marks[3]) {
    if (*field->enumerator) {
        printf("%s%s%s", marks[2], field->enumerator, marks[2]);
    } else if (!field->list_type) {
        printf("%d", field->count);
    } else {
        fputs(marks[0], stdout);
        for (int i = 0; i < field->count; i++) printf("%s%" PRId64, i ? ", " : "", field->items[i]);
        fputs(marks[1], stdout);
    }
}

static const char *const C_MARKS[] = {"{", "}", ""}, *const JSON_MARKS[] = {"[", "]", "\""};

static int address_alignment(const tilecc_tensor_map *map) {
    tilecc_tensor_map moved = *map;
    moved.address = 16;
    return tilecc_tensor_map_check(&moved, NULL) ? 16 : 32;
}

// Holds nothing but newlines that JSON would have to escape.
static void print_snippet(const tilecc_tensor_map *map, const Field *fields, const char *newline) {
    printf("#include <cuda.h>%s%s", newline, newline);
    printf("// `tensor` is in GPU memory, at a multiple of %d bytes.%s", address_alignment(map), newline);
    printf("CUresult make_tensor_map(CUtensorMap *map, void *tensor) {%s", newline);
    for (const Field *field = fields; field < fields + FIELD_COUNT; field++) {
        if (!field->list_type) continue;
        printf("    const %s %s[] = %s", field->list_type, field->name, field->count ? "" : "{0}");
        if (field->count) print_value(field, C_MARKS);
        printf(";%s", newline);
    }
    printf("    return cuTensorMapEncodeTiled(%s        map, %s, %d, tensor,%s", newline, fields[0].enumerator,
           map->rank, newline);
    printf("        globalDim, globalStrides, boxDim, elementStrides,%s", newline);
    printf("        %s, %s,%s", fields[6].enumerator, fields[7].enumerator, newline);
    printf("        %s, %s);%s}%s", fields[8].enumerator, fields[9].enumerator, newline, newline);
}

static void print_text(const tilecc_tensor_map *map) {
    Field fields[FIELD_COUNT];
    list_fields(map, fields);
    puts("cuTensorMapEncodeTiled takes these, innermost dimension first and strides in bytes:\n");
    for (const Field *field = fields; field < fields + FIELD_COUNT; field++) {
        printf("  %-16s", field->name);
        print_value(field, C_MARKS);
        if (field == fields + 1) printf("\n  %-16sa multiple of %d", "globalAddress", address_alignment(map));
        putchar('\n');
    }
    putchar('\n');
    print_snippet(map, fields, "\n");
}

static void print_json(const tilecc_tensor_map *map) {
    Field fields[FIELD_COUNT];
    list_fields(map, fields);
    printf("{\"legal\": true, \"arguments\": {");
    for (const Field *field = fields; field < fields + FIELD_COUNT; field++) {
        printf("%s\"%s\": ", field == fields ? "" : ", ", field->name);
        print_value(field, JSON_MARKS);
    }
    printf("}, \"alignment\": %d, \"c\": \"", address_alignment(map));
    print_snippet(map, fields, "\\n");
    puts("\"}");
}

// ---- A refusal ----

static void print_row_major(FILE *stream, Option option, const int64_t *items, int count) {
    fprintf(stream, " %s ", OPTIONS[option]);
    for (int i = count - 1; i >= 0; i--) fprintf(stream, "%" PRId64 "%s", items[i], i ? "," : "");
}

// As a command line.
static void print_choice(FILE *stream, const Request *request, const tilecc_tensor_map *map) {
    int64_t strides[TILECC_MAX_RANK] = {1};
    bool is_contiguous = true;
    for (int i = 1; i < map->rank; i++) {
        strides[i] = map->strides[i - 1] * 8 / request->bits;
        is_contiguous &= strides[i] == saturated_product(strides[i - 1], map->sizes[i - 1]);
    }
    fprintf(stream, "--dtype %s", request->values[DTYPE]);
    print_row_major(stream, SHAPE, map->sizes, map->rank);
    print_row_major(stream, BOX, map->box, map->rank);
    if (!is_contiguous) print_row_major(stream, STRIDES, strides, map->rank);
    if (request->values[ELEMENT_STRIDES]) print_row_major(stream, ELEMENT_STRIDES, map->element_strides, map->rank);
    if (map->swizzle) fprintf(stream, " --swizzle %dB", map->swizzle);
    if (map->interleave) fprintf(stream, " --interleave %dB", map->interleave);
    if (map->l2_promotion) fprintf(stream, " --l2 %dB", map->l2_promotion);
    if (map->nan_fill) fprintf(stream, " --oob nan");
}

static void print_refusal(const Request *request) {
    tilecc_tensor_map nearest = request->map;
    bool has_nearest = tilecc_tensor_map_nearest(&nearest);
    if (request->json) {
        printf("{\"legal\": false, \"reason\": \"%s\", \"nearest\": %s", request->fault.message,
               has_nearest ? "\"" : "null");
        if (has_nearest) print_choice(stdout, request, &nearest);
        puts(has_nearest ? "\"}" : "}");
        return;
    }
    fprintf(stderr, "tilecc: error: the driver would refuse this map: %s\n", request->fault.message);
    fputs(has_nearest ? "the nearest legal choice: "
                      : "merge dimensions that follow each other in memory until five are left",
          stderr);
    if (has_nearest) print_choice(stderr, request, &nearest);
    fputc('\n', stderr);
}

int tma_command(int count, char **words) {
    for (int i = 0; i < count; i++)
        if (!strcmp(words[i], "--help") || !strcmp(words[i], "-h")) return fputs(USAGE, stdout) < 0;
    Request request = {0};
    read_words(&request, count, words);
    read_map(&request);
    if (*request.fault.message || !tilecc_tensor_map_check(&request.map, &request.fault)) {
        print_refusal(&request);
        return EXIT_FAULT;
    }
    (request.json ? print_json : print_text)(&request.map);
    return EXIT_FINE;
}
