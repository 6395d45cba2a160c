// The PTX simulator: runs a kernel on host memory and reports races, bad addresses, missing waits and deadlocks.
//
// Parse a module once, then launch its entries any number of times, from any number of threads. A device pointer is
// a host address, and every global access must fall inside one of the launch's ranges.
#ifndef TILECC_SIM_H
#define TILECC_SIM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum {
    TILECC_SIM_OK,
    // The kernel is at fault.
    TILECC_SIM_RACE,
    TILECC_SIM_BOUNDS,
    TILECC_SIM_MISALIGNED,
    TILECC_SIM_UNINITIALIZED,
    TILECC_SIM_ASYNC,
    TILECC_SIM_DEADLOCK,
    TILECC_SIM_TMEM,
    TILECC_SIM_ASSERT,      // it ran `trap`
    TILECC_SIM_UNSUPPORTED, // it ran something that is illegal or not modelled
    // The kernel is not.
    TILECC_SIM_INVALID,     // the PTX does not parse, or the launch does not suit the entry
    TILECC_SIM_INTERRUPTED, // the progress callback asked to stop
    TILECC_SIM_NO_MEMORY,
} tilecc_sim_status;

typedef struct {
    tilecc_sim_status status;
    char message[2048]; // starts with "file:line: " when an instruction is to blame
} tilecc_sim_error;

// "race", "bounds" and so on: the enumerator's last word, in lower case.
const char *tilecc_sim_status_name(tilecc_sim_status status);

typedef struct tilecc_sim_module tilecc_sim_module;

// Keeps no pointer to the text. NULL, with *error filled in, on failure.
tilecc_sim_module *tilecc_sim_parse(const char *ptx, tilecc_sim_error *error);
void tilecc_sim_free(tilecc_sim_module *module);

// One kernel parameter, as the bytes that the kernel reads: 8 for a pointer, 128 for a tensor map.
typedef struct {
    const void *data;
    size_t bytes;
} tilecc_sim_argument;

typedef enum { TILECC_SIM_UNUSED, TILECC_SIM_READ, TILECC_SIM_WRITTEN } tilecc_sim_use;

// Host memory that the kernel may reach. Ranges may overlap, and a pointer may lie anywhere inside one.
typedef struct {
    const char *name;
    void *start;
    size_t bytes;
    int element_bits; // for naming elements in reports; 0 counts in bytes
    bool read_only;
    // What earlier kernels may still be doing with it, until this one has run griddepcontrol.wait.
    tilecc_sim_use earlier;
    // Optional, for memory that starts with no values: a bit for each byte, lowest first, which writing it sets.
    // The other bytes are read as undefined.
    unsigned char *written;
} tilecc_sim_range;

// The arguments of cuTensorMapEncodeTiled and cuTensorMapEncodeIm2col: lists run from the innermost dimension, and
// enumerations have the driver's values.
typedef struct {
    int data_type, rank;
    void *address;
    uint64_t global_dim[5];
    uint64_t global_stride_bytes[4];
    uint32_t box_dim[5]; // tiled only
    uint32_t element_stride[5];
    int interleave, swizzle, oob_fill;
    bool im2col;
    int lower_corner[3], upper_corner[3]; // im2col only, like the next two
    uint32_t channels_per_pixel, pixels_per_column;
} tilecc_sim_tensor_map;

enum { TILECC_SIM_TENSOR_MAP_BYTES = 128 };

// Writes the bytes to pass as an argument, or to place in global memory. They are not the driver's encoding.
tilecc_sim_status tilecc_sim_encode_tensor_map(const tilecc_sim_tensor_map *map,
                                               unsigned char encoded[TILECC_SIM_TENSOR_MAP_BYTES],
                                               tilecc_sim_error *error);

typedef struct {
    const char *entry;
    uint32_t grid[3], block[3]; // the grid counts blocks, not clusters
    uint32_t cluster[3];        // zeros or ones: the entry's .reqnctapercluster, if it has one
    size_t shared_bytes;        // dynamic shared memory
    const tilecc_sim_argument *arguments;
    int argument_count;
    const tilecc_sim_range *ranges;
    int range_count;

    bool strict;   // also hold the kernel to the fence rules that tested code from other compilers ignores
    uint64_t seed; // 0 runs warps in order; any other value picks a different schedule
    int threads;   // host threads to use; 0 means one per core

    // Optional. Called on the launching thread about ten times a second. Returning false stops the launch.
    bool (*progress)(void *user, uint64_t blocks_done, uint64_t blocks);
    // Optional. Writes the name of the element that lies `offset` bytes into the shared buffer that a
    // `// tilecc.buffer` line declares, such as "A_shared[1, 3, 17]", or returns false. Called on any thread.
    bool (*name_element)(void *user, int buffer, size_t offset, char *name, size_t capacity);
    void *user;
} tilecc_sim_launch;

// Runs the kernel to its end or to its first fault. After a fault, memory holds whatever had been written so far.
tilecc_sim_status tilecc_sim_run(const tilecc_sim_module *module, const tilecc_sim_launch *launch,
                                 tilecc_sim_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
