// Reads .npy files, and writes their headers. A header is a Python dict literal:
//
//     {'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }
#include "npy.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char MAGIC[] = "\x93NUMPY";
static const char DAMAGED[] = "its header is damaged";

static const struct {
    const char *code, *dtype;
    int bytes;
} TYPES[] = {
    {"b1", "bool", 1},    {"i1", "int8", 1},    {"u1", "uint8", 1}, {"i2", "int16", 2},  {"u2", "uint16", 2},
    {"i4", "int32", 4},   {"u4", "uint32", 4},  {"i8", "int64", 8}, {"u8", "uint64", 8}, {"f2", "float16", 2},
    {"f4", "float32", 4}, {"f8", "float64", 8}, {"V1", NULL, 1},    {"V2", NULL, 2},     {"f1", "float8_e5m2", 1},
};

enum { TYPE_COUNT = sizeof TYPES / sizeof TYPES[0] };

// ---- Headers ----

typedef struct {
    const unsigned char *next, *end;
    NpyArray *array;
    bool is_swapped, is_fortran;
} Header;

static void skip_blanks(Header *header) {
    while (header->next < header->end && *header->next && strchr(" \t\r\n", *header->next)) header->next++;
}

static bool accept(Header *header, const char *text) {
    skip_blanks(header);
    size_t length = strlen(text);
    if ((size_t)(header->end - header->next) < length || memcmp(header->next, text, length) != 0) return false;
    header->next += length;
    return true;
}

// Keeps as much as fits.
static bool read_string(Header *header, char *text, size_t room) {
    accept(header, "u");
    if (!accept(header, "'") && !accept(header, "\"")) return false;
    const unsigned char *close = memchr(header->next, header->next[-1], (size_t)(header->end - header->next));
    if (!close) return false;
    size_t length = (size_t)(close - header->next) < room ? (size_t)(close - header->next) : room - 1;
    memcpy(text, header->next, length);
    text[length] = '\0';
    header->next = close + 1;
    return true;
}

static const char *read_descr(Header *header) {
    char descr[16];
    if (accept(header, "[")) return "it holds records with named fields, not numbers";
    if (!read_string(header, descr, sizeof descr)) return DAMAGED;
    const char *code = descr + (*descr && strchr("<>|=", *descr));
    header->is_swapped = *descr == (__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '>' : '<');
    for (int i = 0; i < TYPE_COUNT; i++) {
        if (strcmp(code, TYPES[i].code) != 0) continue;
        header->array->dtype = TYPES[i].dtype;
        header->array->item_bytes = TYPES[i].bytes;
        return NULL;
    }
    if (*code == 'O') return "it holds pickled Python objects, not numbers";
    return *code == 'c' ? "it holds complex numbers"
                        : "its elements are not bools, integers or floats of up to 64 bits";
}

static const char *read_order(Header *header) {
    header->is_fortran = accept(header, "True");
    return header->is_fortran || accept(header, "False") ? NULL : DAMAGED;
}

static bool read_size(Header *header, int64_t *size) {
    skip_blanks(header);
    const unsigned char *start = header->next;
    for (*size = 0; header->next < header->end && *header->next >= '0' && *header->next <= '9'; header->next++)
        if (__builtin_mul_overflow(*size, 10, size) || __builtin_add_overflow(*size, *header->next - '0', size))
            return false;
    bool found = header->next > start;
    accept(header, "L"); // as Python 2 wrote it
    return found;
}

static const char *read_shape(Header *header) {
    NpyArray *array = header->array;
    if (!accept(header, "(")) return DAMAGED;
    for (array->rank = 0; !accept(header, ")");) {
        if (array->rank == TILECC_MAX_RANK) return "it has more than 8 dimensions";
        if (!read_size(header, &array->shape[array->rank++])) return DAMAGED;
        if (!accept(header, ",")) return accept(header, ")") ? NULL : DAMAGED;
    }
    return NULL;
}

static const char *read_header(Header *header) {
    static const struct {
        const char *key;
        const char *(*read)(Header *header);
    } FIELDS[] = {{"descr", read_descr}, {"fortran_order", read_order}, {"shape", read_shape}};
    unsigned seen = 0;
    if (!accept(header, "{")) return DAMAGED;
    for (char key[16]; read_string(header, key, sizeof key) && accept(header, ":");) {
        int field = 0;
        while (field < 3 && strcmp(key, FIELDS[field].key) != 0) field++;
        const char *problem = field < 3 ? FIELDS[field].read(header) : DAMAGED;
        if (problem) return problem;
        seen |= 1U << field;
        if (!accept(header, ",")) break;
    }
    return seen == 7 && accept(header, "}") ? NULL : DAMAGED;
}

static const char *find_header(const unsigned char *bytes, size_t length, Header *header) {
    if (length == 0) return "it is empty";
    if (length >= 2 && !memcmp(bytes, "PK", 2))
        return "it is a zip archive, such as np.savez and torch.save write; save one array with np.save";
    if (length < 12 || memcmp(bytes, MAGIC, 6) != 0) return "it is not a .npy file";
    if (bytes[6] < 1 || bytes[6] > 3) return "its format version is not 1, 2 or 3";
    size_t start = bytes[6] == 1 ? 10 : 12, size = 0;
    for (size_t i = start; i-- > 8;) size = size << 8 | bytes[i];
    if (size > length - start) return "it is cut short";
    header->next = bytes + start;
    header->end = header->next + size;
    return NULL;
}

// ---- Elements ----

// Where the element that is at `flat` in row-major order lies in column-major order.
static size_t fortran_place(const NpyArray *array, size_t flat) {
    size_t place = 0;
    for (int d = array->rank - 1; d >= 0; d--) {
        place = place * (size_t)array->shape[d] + flat % (size_t)array->shape[d];
        flat /= (size_t)array->shape[d];
    }
    return place;
}

static void copy_elements(const Header *header) {
    const NpyArray *array = header->array;
    size_t size = (size_t)array->item_bytes;
    if (!header->is_fortran && !header->is_swapped) {
        memcpy(array->data, header->end, array->count * size);
        return;
    }
    for (size_t i = 0; i < array->count; i++) {
        const unsigned char *item = header->end + size * (header->is_fortran ? fortran_place(array, i) : i);
        for (size_t byte = 0; byte < size; byte++)
            array->data[i * size + byte] = item[header->is_swapped ? size - 1 - byte : byte];
    }
}

const char *npy_parse(const unsigned char *bytes, size_t length, NpyArray *array) {
    *array = (NpyArray){.count = 1};
    Header header = {.array = array};
    const char *problem = find_header(bytes, length, &header);
    if (!problem) problem = read_header(&header);
    if (problem) return problem;
    size_t available = (size_t)(bytes + length - header.end), needed = (size_t)array->item_bytes;
    for (int d = 0; d < array->rank; d++) {
        if (array->shape[d] && __builtin_mul_overflow(needed, (size_t)array->shape[d], &needed))
            return "its shape is too large";
        array->count *= (size_t)array->shape[d];
    }
    needed = array->count * (size_t)array->item_bytes;
    if (needed != available) return needed > available ? "it is cut short" : "it has more data than its shape says";
    array->data = malloc(needed + 1);
    if (!array->data) return "there is not enough memory for it";
    copy_elements(&header);
    return NULL;
}

// ---- Writing ----

static const char *code_of(const char *dtype) {
    for (int i = 0; i < TYPE_COUNT; i++)
        if (TYPES[i].dtype && !strcmp(dtype, TYPES[i].dtype)) return TYPES[i].code;
    return NULL;
}

bool npy_has_dtype(const char *dtype) {
    return code_of(dtype) && strcmp(code_of(dtype), "f1") != 0; // np.save writes that one, but np.load refuses it
}

size_t npy_header(char header[NPY_HEADER_ROOM], const char *dtype, int rank, const int64_t *shape) {
    const char *code = code_of(dtype);
    char order = code[1] == '1' ? '|' : __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ ? '<' : '>';
    size_t length = 10;
    length += (size_t)snprintf(header + length, NPY_HEADER_ROOM - length,
                               "{'descr': '%c%s', 'fortran_order': False, 'shape': (", order, code);
    for (int d = 0; d < rank; d++)
        length += (size_t)snprintf(header + length, NPY_HEADER_ROOM - length, "%lld, ", (long long)shape[d]);
    length += (size_t)snprintf(header + length, NPY_HEADER_ROOM - length, "), }");
    while (length % 64 != 63) header[length++] = ' ';
    header[length++] = '\n';
    memcpy(header, MAGIC, 6);
    memcpy(header + 6, (unsigned char[]){1, 0, (length - 10) & 0xFF, (unsigned char)((length - 10) >> 8)}, 4);
    return length;
}
