// NumPy's .npy format, of any version, byte order and element order.
#ifndef TILECC_CLI_NPY_H
#define TILECC_CLI_NPY_H

#include "tilecc.h"

enum { NPY_HEADER_ROOM = 512 };

// Row-major and in the host's byte order.
typedef struct {
    const char *dtype; // tilecc's name; NULL for raw elements, which is how NumPy saves ml_dtypes' types but e5m2
    int item_bytes;
    int rank;
    int64_t shape[TILECC_MAX_RANK];
    size_t count;
    unsigned char *data; // for the caller to free
} NpyArray;

// Returns NULL, or what is wrong with the file.
const char *npy_parse(const unsigned char *bytes, size_t length, NpyArray *array);

bool npy_has_dtype(const char *dtype);

// Writes all that comes before the elements, and returns its length. The dtype is one that NumPy has.
size_t npy_header(char header[NPY_HEADER_ROOM], const char *dtype, int rank, const int64_t *shape);

#endif
