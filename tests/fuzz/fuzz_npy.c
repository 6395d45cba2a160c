// Any file is refused, or gives an array that comes back unchanged when it is written and read again.
#include "cli/npy.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    NpyArray array, again;
    if (npy_parse(data, size, &array)) return 0;
    size_t bytes = array.count * (size_t)array.item_bytes;
    unsigned char *file = array.dtype ? malloc(NPY_HEADER_ROOM + bytes) : NULL;
    if (file) {
        size_t header = npy_header((char *)file, array.dtype, array.rank, array.shape);
        memcpy(file + header, array.data, bytes);
        if (npy_parse(file, header + bytes, &again) || again.dtype != array.dtype) abort();
        if (memcmp(again.shape, array.shape, sizeof array.shape[0] * (size_t)array.rank) != 0 ||
            memcmp(again.data, array.data, bytes) != 0)
            abort();
        free(again.data);
    }
    free(file);
    free(array.data);
    return 0;
}
