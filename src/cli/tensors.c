// Tensors in host memory: their elements, random values, and the way to and from .npy files.
#include "cli.h"

#include "npy.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bool is_float(const char *dtype) {
    return strstr(dtype, "float") != NULL;
}

size_t element_count(const tilecc_argument *tensor) {
    size_t count = 1;
    for (int d = 0; d < tensor->rank; d++) count *= (size_t)tensor->shape[d];
    return count;
}

size_t element_place(const tilecc_argument *tensor, size_t flat) {
    size_t place = 0;
    for (int d = tensor->rank - 1; d >= 0; flat /= (size_t)tensor->shape[d--])
        place += flat % (size_t)tensor->shape[d] * (size_t)tensor->strides[d];
    return place;
}

// How many elements from `first` on lie side by side, up to a batch.
static size_t run_length(const tilecc_argument *tensor, size_t first) {
    size_t run = 1;
    for (int d = tensor->rank - 1; d >= 0 && (tensor->shape[d] == 1 || (size_t)tensor->strides[d] == run); d--)
        run *= (size_t)tensor->shape[d];
    return run - first % run < BATCH ? run - first % run : BATCH;
}

size_t read_elements(const tilecc_argument *tensor, size_t first, double values[BATCH]) {
    if (first >= element_count(tensor)) return 0;
    size_t count = run_length(tensor, first);
    tilecc_decode(tensor->dtype, tensor->data, element_place(tensor, first), count, values);
    return count;
}

static void convert_elements(tilecc_argument *to, const tilecc_argument *from) {
    double values[BATCH];
    for (size_t first = 0, count; (count = read_elements(from, first, values)); first += count) {
        if (count > run_length(to, first)) count = run_length(to, first);
        tilecc_encode(to->dtype, to->data, element_place(to, first), count, values);
    }
}

void copy_elements(tilecc_argument *to, const tilecc_argument *from, int bits) {
    if (bits < 8 || strcmp(to->dtype, from->dtype) != 0) {
        convert_elements(to, from);
        return;
    }
    size_t size = (size_t)bits / 8;
    for (size_t first = 0, count; first < element_count(from); first += count) {
        count = run_length(to, first) < run_length(from, first) ? run_length(to, first) : run_length(from, first);
        memcpy((char *)to->data + element_place(to, first) * size,
               (char *)from->data + element_place(from, first) * size, count * size);
    }
}

// ---- Random values ----

static uint64_t next_random(uint64_t *state) {
    uint64_t mixed = *state += UINT64_C(0x9E3779B97F4A7C15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xBF58476D1CE4E5B9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94D049BB133111EB);
    return mixed ^ mixed >> 31;
}

// Floats from -1 to 1. Integers from 0 to 7, since they are often indices.
void fill_randomly(tilecc_argument *tensor, uint64_t seed, const char *name) {
    for (; *name; name++) seed = next_random(&seed) + (unsigned char)*name;
    bool floats = is_float(tensor->dtype);
    int shift = strcmp(tensor->dtype, "bool") ? 61 : 63;
    double values[BATCH];
    for (size_t first = 0, count; first < element_count(tensor); first += count) {
        count = run_length(tensor, first);
        for (size_t i = 0; i < count; i++) {
            uint64_t bits = next_random(&seed);
            values[i] = floats ? (double)(bits >> 11) * 0x1p-52 - 1 : (double)(bits >> shift);
        }
        tilecc_encode(tensor->dtype, tensor->data, element_place(tensor, first), count, values);
    }
}

// ---- Summaries ----

void print_summary(const char *name, const tilecc_argument *tensor) {
    enum { SHOWN = 4 };
    double values[BATCH], least = NAN, greatest = NAN, sum = 0;
    size_t total = element_count(tensor), nans = 0;
    printf("%s: %s, ", name, tensor->dtype);
    for (int d = 0; d < tensor->rank; d++) printf(d ? " x %lld" : "%lld", (long long)tensor->shape[d]);
    printf(": [");
    for (size_t first = 0, count; (count = read_elements(tensor, first, values)); first += count)
        for (size_t i = 0; i < count; i++) {
            if (first + i < SHOWN) printf(first + i ? ", %.6g" : "%.6g", values[i]);
            least = fmin(least, values[i]);
            greatest = fmax(greatest, values[i]);
            nans += isnan(values[i]) != 0;
            sum += isnan(values[i]) ? 0 : values[i];
        }
    printf(total > SHOWN ? ", ...]" : "]");
    if (total > SHOWN && nans < total)
        printf(", min %.6g, mean %.6g, max %.6g", least, sum / (double)(total - nans), greatest);
    if (nans) printf(", %zu NaN", nans);
    putchar('\n');
}

// ---- Files ----

// A type that NumPy has, and that holds every value of this one.
static const char *stand_in(const char *dtype) {
    return npy_has_dtype(dtype) ? dtype : is_float(dtype) ? "float32" : *dtype == 'u' ? "uint8" : "int8";
}

static tilecc_argument allocate_like(const tilecc_argument *tensor, const char *dtype) {
    tilecc_argument copy = tilecc_tensor(NULL, dtype, TILECC_HOST, tensor->rank, tensor->shape);
    copy.data = allocate_or_die(tilecc_tensor_bytes(&copy), 1);
    return copy;
}

// ml_dtypes keeps a narrower element in the low bits of a byte. False if some byte has more.
static bool pack_bits(NpyArray *array, unsigned bits) {
    unsigned pending = 0;
    for (size_t i = 0, byte = 0; i < array->count; i++) {
        if (array->data[i] >> bits) return false;
        pending |= (unsigned)array->data[i] << i * bits % 8;
        for (; byte < (i + 1) * bits / 8; pending >>= 8) array->data[byte++] = (unsigned char)pending;
        if ((i + 1) * bits % 8) array->data[byte] = (unsigned char)pending;
    }
    return true;
}

// The values that round to a finite one of a type of up to 16 bits: its own range, and half a step beyond each end.
static void rounding_range(const char *dtype, int bits, double *least, double *greatest) {
    double low = INFINITY, high = -INFINITY, below_high = -INFINITY, value;
    for (int pattern = 0; pattern < 1 << bits; pattern++) {
        tilecc_decode(dtype, &(uint16_t){(uint16_t)pattern}, 0, 1, &value);
        if (!isfinite(value) || value == high) continue;
        low = fmin(low, value);
        below_high = fmax(below_high, fmin(high, value));
        high = fmax(high, value);
    }
    *greatest = high + (high - below_high) / 2;
    *least = low < 0 ? low - (high - below_high) / 2 : 0;
}

// Conversion may round, but must not wrap, saturate, or turn an infinity or a NaN into something else.
static void check_conversion(const char *path, const tilecc_parameter_info *parameter, const tilecc_argument *given,
                             const tilecc_argument *converted) {
    double before[BATCH], after[BATCH], least = -INFINITY, greatest = INFINITY;
    if (parameter->bits <= 16) rounding_range(parameter->dtype, parameter->bits, &least, &greatest);
    for (size_t first = 0, count; (count = read_elements(given, first, before)); first += count) {
        read_elements(converted, first, after);
        for (size_t i = 0; i < count; i++) {
            bool fits = isfinite(before[i]) ? before[i] >= least && before[i] <= greatest && isfinite(after[i])
                                            : before[i] == after[i] || (isnan(before[i]) && isnan(after[i]));
            if (!fits)
                die(EXIT_FAULT, "%s is %s, which cannot hold %g, element %zu of %s", parameter->name, parameter->dtype,
                    before[i], first + i, path);
        }
    }
}

// Whether a file of raw elements can be of this type. Which of ml_dtypes' types of one size it holds, it does not say.
static bool is_saved_raw(const tilecc_parameter_info *parameter, int item_bytes) {
    return !npy_has_dtype(parameter->dtype) && strcmp(parameter->dtype, "float8_e5m2") != 0 &&
           item_bytes == (parameter->bits + 7) / 8;
}

static NpyArray read_npy(const char *path, const char *name) {
    size_t length;
    char *bytes = read_file(path, SIZE_MAX, &length);
    NpyArray array;
    const char *problem = npy_parse((unsigned char *)bytes, length, &array);
    free(bytes);
    if (problem) die(EXIT_FAULT, "cannot use %s for %s: %s", path, name, problem);
    return array;
}

static _Noreturn void die_of_dtype(const char *path, const tilecc_parameter_info *parameter, const char *held) {
    die(EXIT_FAULT, "%s is %s, but %s holds %s; save it as %s", parameter->name, parameter->dtype, path,
        held ? held : "another type of ml_dtypes", stand_in(parameter->dtype));
}

// The dtype of the file's elements, which is the parameter's or its stand-in. A pointer takes any.
static const char *dtype_in_file(const char *path, const tilecc_parameter_info *parameter, const NpyArray *array) {
    const char *held = array->dtype;
    if (!parameter->rank) return held ? held : array->item_bytes == 1 ? "uint8" : "uint16";
    if (held ? !strcmp(held, parameter->dtype) : is_saved_raw(parameter, array->item_bytes)) return parameter->dtype;
    if (!held || strcmp(held, stand_in(parameter->dtype)) != 0) die_of_dtype(path, parameter, held);
    return held;
}

tilecc_argument load_tensor(const char *path, const tilecc_parameter_info *parameter) {
    NpyArray array = read_npy(path, parameter->name);
    const char *dtype = dtype_in_file(path, parameter, &array);
    if (!array.dtype && parameter->rank && parameter->bits < 8 && !pack_bits(&array, (unsigned)parameter->bits))
        die_of_dtype(path, parameter, NULL);
    if (!array.rank) array.shape[array.rank++] = 1;
    tilecc_argument given = tilecc_tensor(array.data, dtype, TILECC_HOST, array.rank, array.shape);
    if (!parameter->rank || dtype == parameter->dtype) return given;
    tilecc_argument converted = allocate_like(&given, parameter->dtype);
    convert_elements(&converted, &given);
    check_conversion(path, parameter, &given, &converted);
    free(array.data);
    return converted;
}

OutputFile tensor_file(const char *directory, const char *name, const tilecc_argument *tensor) {
    tilecc_argument saved = allocate_like(tensor, stand_in(tensor->dtype));
    size_t bytes = tilecc_tensor_bytes(&saved);
    if (bytes) copy_elements(&saved, tensor, (int)(8 * (bytes / element_count(&saved))));
    char *header = allocate_or_die(NPY_HEADER_ROOM, 1);
    return (OutputFile){format_text("%s/%s.npy", directory, name), header, saved.data,
                        npy_header(header, saved.dtype, saved.rank, saved.shape), bytes};
}
