// What a launch takes: its arguments and its options. The functions are in tilecc.h.
#ifndef TILECC_LAUNCH_H
#define TILECC_LAUNCH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    TILECC_MAX_RANK = 8,
    TILECC_HOST = -1, // as a device: host memory, on which kernels run in the simulator
};

typedef enum {
    TILECC_ARGUMENT_ABSENT, // allowed for a tensor that the function never touches, and for a null pointer
    TILECC_ARGUMENT_TENSOR, // also for a pointer parameter
    TILECC_ARGUMENT_OUTPUT, // a tensor for the launch to describe and the `allocate` option to provide
    TILECC_ARGUMENT_INTEGER,
    TILECC_ARGUMENT_REAL,
} tilecc_argument_kind;

// A 4-bit tensor is given either in its own dtype, or as the integers that it is packed into along its last dimension.
typedef struct {
    tilecc_argument_kind kind;
    int64_t integer;
    double real;

    void *data;
    const char *dtype; // "float16", "float8_e4m3fn" and so on; short names such as "f16" do too
    int device;        // TILECC_HOST, or a GPU's number
    bool read_only;
    int rank;
    int64_t shape[TILECC_MAX_RANK];
    int64_t strides[TILECC_MAX_RANK]; // in elements
} tilecc_argument;

// The value of a run-time size.
typedef struct {
    const char *name;
    int64_t value;
} tilecc_symbol;

// All zeros is a fine choice.
typedef struct {
    void *stream; // a CUstream or cudaStream_t
    bool on_gpu;  // where to run when no argument is a tensor: the simulator, or else GPU `device`
    int device;

    // Sizes that no argument gives, such as those of outputs alone.
    const tilecc_symbol *symbols;
    int symbol_count;

    // Sets `data` in a tensor that is otherwise filled in, 16-byte aligned, or returns false. `parameter` is the place
    // of a TILECC_ARGUMENT_OUTPUT, or -1 for temporary bytes, which may be freed in stream order once the launch has
    // returned. Without this option, temporaries come from the driver or the heap.
    bool (*allocate)(void *user, int parameter, tilecc_argument *tensor);

    // Takes each line of T.print, without its newline. A launch on a GPU then waits for a kernel that prints. The
    // default writes to standard output when the stream gets there.
    void (*print)(void *user, const char *line);

    // For the simulator, as in tilecc/sim.h.
    bool (*progress)(void *user, uint64_t blocks_done, uint64_t blocks);
    uint64_t seed;
    int threads;
    const tilecc_argument *reachable; // tensors that are no arguments, but whose addresses the kernel finds
    int reachable_count;

    void *user;
} tilecc_launch_options;

#endif
