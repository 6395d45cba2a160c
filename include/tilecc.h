// tilecc: compiles tile kernels to PTX, and runs them on an NVIDIA GPU or in a simulator.
//
//     tilecc_error error;
//     tilecc_kernel *kernel = tilecc_compile(function, NULL, &error);
//     tilecc_argument arguments[] = {tilecc_tensor(a, "float32", TILECC_HOST, 1, (int64_t[]){1000}), ...};
//     if (!kernel || !tilecc_launch(kernel, arguments, 3, NULL, &error)) puts(error.message);
//     tilecc_kernel_free(kernel);
//
// A call that fails returns NULL or false and fills in *error, unless `error` is NULL. Nothing exits or aborts. Any
// number of threads may compile and launch at once, on the same kernel too.
#ifndef TILECC_H
#define TILECC_H

#include "tilecc/builder.h"
#include "tilecc/launch.h"
#include "tilecc/sim.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define TILECC_VERSION "0.1.0"

// That of the library, which may be newer than this header.
const char *tilecc_version(void);

// ---- Errors ----

typedef enum {
    TILECC_OK,
    TILECC_ERROR_SOURCE,   // the kernel cannot be compiled
    TILECC_ERROR_TYPE,     // an argument has the wrong kind or dtype
    TILECC_ERROR_VALUE,    // an argument, an option or a file has the wrong shape, stride, device or contents
    TILECC_ERROR_KERNEL,   // the kernel went wrong while it ran
    TILECC_ERROR_SYSTEM,   // the driver or the operating system refused
    TILECC_ERROR_MEMORY,   // the host ran out of memory
    TILECC_ERROR_INTERNAL, // a bug in tilecc
} tilecc_status;

typedef struct {
    tilecc_status status;
    tilecc_sim_status fault; // for TILECC_ERROR_KERNEL: which kind
    char file[1024];         // empty when no place in the source is to blame
    int line, column;        // from 1; 0 if unknown
    char message[2048];
} tilecc_error;

// Frees what a function here is said to return for the caller to keep.
void tilecc_free(void *memory);

// ---- Compiling ----

// A builder that has been finished.
typedef tilecc_builder tilecc_function;
typedef struct tilecc_kernel tilecc_kernel;

// A switch, such as {"fast_math", "1"}. TileLang's pass options, such as "tl.disable_wgmma", are understood too.
typedef struct {
    const char *name, *value;
} tilecc_option;

// All zeros is a fine choice.
typedef struct {
    const char *arch; // such as "sm_90a". NULL or "cuda" means tilecc_default_arch().
    const tilecc_option *options;
    int option_count;
} tilecc_compile_options;

// That of the GPU present, else the environment's TILECC_ARCH, else "sm_90a".
const char *tilecc_default_arch(void);

// The kernel keeps its own reference to the function. `options` may be NULL.
tilecc_kernel *tilecc_compile(tilecc_function *function, const tilecc_compile_options *options, tilecc_error *error);
void tilecc_kernel_free(tilecc_kernel *kernel);

// These last as long as the kernel.
const char *tilecc_kernel_name(const tilecc_kernel *kernel);
const char *tilecc_kernel_arch(const tilecc_kernel *kernel);
const char *tilecc_kernel_ptx(const tilecc_kernel *kernel);

// Variant 0 is the one that tilecc_compile made. A launch adds another when its arguments are less well aligned,
// overlap or are empty, if that changes the code. NULL past the last.
const char *tilecc_variant_ptx(const tilecc_kernel *kernel, int variant);

// The arguments to be ready for. All zeros stands for any sizes, and tensors that are aligned, apart and not empty.
typedef struct {
    const tilecc_symbol *sizes; // a sample value for a run-time size
    int size_count;
    const tilecc_symbol *alignments; // for a tensor, the bytes of which its address will be an odd multiple
    int alignment_count;
    bool overlapping, empty;
} tilecc_precompile_options;

// Compiles the variants that such arguments need, and loads all variants on the current GPU. `options` may be NULL.
bool tilecc_precompile(tilecc_kernel *kernel, const tilecc_precompile_options *options, tilecc_error *error);

// What the compiler chose, and why: as text for every variant, or as JSON for variant 0. For the caller to keep.
typedef enum { TILECC_REPORT_TEXT, TILECC_REPORT_JSON } tilecc_report_format;
char *tilecc_explain(tilecc_kernel *kernel, tilecc_report_format format, tilecc_error *error);
char *tilecc_explain_variant(tilecc_kernel *kernel, int variant, tilecc_report_format format, tilecc_error *error);

// What a predicted time is for. All zeros means likely sizes, on the architecture's usual card.
typedef struct {
    const tilecc_symbol *sizes; // run-time sizes and integer arguments
    int size_count;
    double memory_gb_per_s;
} tilecc_conditions;

// The report of variant 0, with its times predicted under those conditions.
char *tilecc_explain_at(tilecc_kernel *kernel, const tilecc_conditions *conditions, tilecc_report_format format,
                        tilecc_error *error);

// The same as one self-contained web page, with pictures. `read` is asked once for the text of each source file that
// the page quotes, which must last until it is next called or this returns. It may give NULL, or be NULL.
typedef const char *tilecc_source_reader(void *user, const char *file, size_t *length);
char *tilecc_explain_html(tilecc_kernel *kernel, tilecc_source_reader *read, void *user, tilecc_error *error);
char *tilecc_explain_variant_html(tilecc_kernel *kernel, int variant, tilecc_source_reader *read, void *user,
                                  tilecc_error *error);

// Machine code, made by the ptxas that TILECC_PTXAS names or PATH has. For the caller to keep.
void *tilecc_kernel_cubin(tilecc_kernel *kernel, size_t *bytes, tilecc_error *error);

// What one of the kernel's entries, one for each `with T.Kernel`, takes of a multiprocessor.
typedef struct {
    const char *entry;
    int threads, shared_bytes;
    int registers;   // for each thread, at launch
    int local_bytes; // for each thread: spilled registers and arrays that are indexed at run time
    int resident_blocks;
    const char *notes; // the assembler's remarks on lost performance, one to a line; usually empty
} tilecc_resources;

// Asks the GPU if it can run the kernel, or else ptxas. Fails if there is neither.
int tilecc_entry_count(const tilecc_kernel *kernel);
bool tilecc_entry_resources(tilecc_kernel *kernel, int entry, tilecc_resources *resources, tilecc_error *error);

// ---- Parameters ----

typedef struct {
    const char *name;
    const char *dtype;
    int bits;        // of one element in memory
    int rank;        // 0 for a scalar or a pointer
    bool is_output;  // made by T.empty, or declared so with tilecc_declare_output
    bool is_written; // of a pointer: the memory behind it may be
    bool is_row_major;
    int64_t shape[TILECC_MAX_RANK];        // -1 where it is known only at run time
    const char *formulas[TILECC_MAX_RANK]; // the same as text: "64", "M", "2 * N"
} tilecc_parameter_info;

// Both count from 0, and give false or NULL past the last.
int tilecc_parameter_count(const tilecc_kernel *kernel);
bool tilecc_parameter_at(const tilecc_kernel *kernel, int index, tilecc_parameter_info *info);
const char *tilecc_symbol_name(const tilecc_kernel *kernel, int index);

// Says that a tensor parameter holds nothing before a launch, as `out_idx` does in Python. Exported C then clears it if
// the kernel only adds to it. Call it before any other thread uses the kernel. False if the parameter is no tensor.
bool tilecc_declare_output(tilecc_kernel *kernel, int index);

// What a launch may do besides reading and writing its tensor parameters, as a sum of these.
enum {
    TILECC_FOLLOWS_ADDRESSES = 1, // it reaches memory through pointers
    TILECC_PRINTS = 2,            // or asserts
};
unsigned tilecc_side_effects(const tilecc_kernel *kernel);

// ---- Launching ----

// A row-major tensor.
tilecc_argument tilecc_tensor(void *data, const char *dtype, int device, int rank, const int64_t *shape);
tilecc_argument tilecc_integer(int64_t value);
tilecc_argument tilecc_real(double value);

// From a tensor's first byte to its last. 0 if its dtype is unknown.
size_t tilecc_tensor_bytes(const tilecc_argument *tensor);

// Checks the arguments as a launch would, and fills in the dtype, device, shape and strides of each
// TILECC_ARGUMENT_OUTPUT. `symbols`, unless NULL, receives the value of each that tilecc_symbol_name lists.
bool tilecc_describe_outputs(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                             const tilecc_launch_options *options, int64_t *symbols, tilecc_error *error);

// Takes one argument for each parameter, and runs where the tensors are. On a GPU it returns once the work is in the
// stream, and an assertion that fails there is the error of the next launch or synchronisation. If an argument is
// refused, nothing runs. `options` may be NULL.
bool tilecc_launch(tilecc_kernel *kernel, tilecc_argument *arguments, int count, const tilecc_launch_options *options,
                   tilecc_error *error);

// Launches on a GPU `repeats` times, emptying the L2 cache before each, and gives the median time.
bool tilecc_time(tilecc_kernel *kernel, tilecc_argument *arguments, int count, int repeats, double *milliseconds,
                 tilecc_error *error);

// ---- Profiles ----

// Like tilecc_launch, but it runs a build of the kernel that reads the clock before each statement and wait, and it
// waits for the results. The profile must be freed before the kernel is.
typedef struct tilecc_profile tilecc_profile;
tilecc_profile *tilecc_launch_profiled(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                                       const tilecc_launch_options *options, tilecc_error *error);
void tilecc_profile_free(tilecc_profile *profile);

typedef enum {
    TILECC_PROFILE_TEXT, // the time of each source line, for each role
    TILECC_PROFILE_JSON,
    TILECC_PROFILE_TRACE, // every interval, in the Trace Event format that Perfetto opens
    TILECC_PROFILE_HTML,  // the page of tilecc_explain_html, with the timeline; only this uses `read`
} tilecc_profile_format;

// For the caller to keep.
char *tilecc_profile_report(const tilecc_profile *profile, tilecc_profile_format format, tilecc_source_reader *read,
                            void *user, tilecc_error *error);

// ---- .tile files ----

enum { TILECC_SOURCE_LIMIT = 4 << 20 }; // bytes

// All zeros is a fine choice.
typedef struct {
    const char *file;                 // for messages
    const char *function;             // which kernel, if the text has several
    const tilecc_option *definitions; // new values for the text's constants, such as {"M", "4096"}
    int definition_count;
} tilecc_parse_options;

// The result is freed with tilecc_builder_free. `options` may be NULL.
tilecc_function *tilecc_parse(const char *text, size_t length, const tilecc_parse_options *options,
                              tilecc_error *error);

// That line of the text with a caret under that column, to follow a message. For the caller to keep, or NULL.
char *tilecc_quote(const char *text, size_t length, int line, int column);

// Text that parses back to the same function. For the caller to keep.
char *tilecc_function_text(tilecc_function *function, tilecc_error *error);

// The compiler's passes in order, from "parse" on. NULL past the last.
const char *tilecc_pass_name(int index);

// Compiles as far as is needed to show the program after that pass, or after each if it is "all".
bool tilecc_dump(tilecc_function *function, const tilecc_compile_options *options, const char *pass,
                 void (*show)(void *user, const char *pass, const char *text), void *user, tilecc_error *error);

// ---- The reference evaluator ----

// All zeros runs every block.
typedef struct {
    // If the last kernel's blocks are independent, runs a sample of them that touches about this many elements.
    uint64_t work_limit;

    // Optional, by argument, and each optional: a zeroed bit for each of a tensor's bytes, from the low bit of the
    // first byte on. It is set for those that a sample has given their final values.
    uint8_t *const *written;

    uint64_t blocks_run, blocks; // results
} tilecc_evaluation;

// Like tilecc_launch on host tensors, but nothing is compiled: the function's own statements run in program order.
// Refuses a kernel whose threads or blocks wait for one another. `options` and `evaluation` may be NULL.
bool tilecc_evaluate(tilecc_function *function, tilecc_argument *arguments, int count,
                     const tilecc_launch_options *options, tilecc_evaluation *evaluation, tilecc_error *error);

// The same for a kernel's function. A float32 T.gemm that the kernel does in scalar code keeps its operands' bits, as
// it does there, where tilecc_evaluate would cut them to tf32.
bool tilecc_evaluate_kernel(tilecc_kernel *kernel, tilecc_argument *arguments, int count,
                            const tilecc_launch_options *options, tilecc_evaluation *evaluation, tilecc_error *error);

// Read and write `count` elements of a host array, from element `first` on. False if the dtype is unknown.
bool tilecc_decode(const char *dtype, const void *data, size_t first, size_t count, double *values);
bool tilecc_encode(const char *dtype, void *data, size_t first, size_t count, const double *values);

// ---- GPUs, for programs that do not use CUDA themselves ----

// 0 when there is no driver. It is libcuda.so.1, or the library that TILECC_LIBCUDA names.
int tilecc_gpu_count(void);

typedef struct {
    char name[256];
    int major, minor; // compute capability
    const char *arch; // NULL if tilecc has none for it
    int multiprocessors, shared_bytes_per_block, l2_bytes;
    bool is_known; // if not, `arch` is the newest of an older card that this one can run
} tilecc_gpu;

bool tilecc_gpu_info(int device, tilecc_gpu *gpu, tilecc_error *error);
bool tilecc_gpu_can_run(const tilecc_gpu *gpu, const char *arch);
void *tilecc_gpu_allocate(int device, size_t bytes, tilecc_error *error);
void tilecc_gpu_free(int device, void *memory);

// In any direction. It follows the work in the default stream, and has finished when it returns.
bool tilecc_gpu_copy(int device, void *to, const void *from, size_t bytes, tilecc_error *error);
bool tilecc_gpu_synchronize(int device, void *stream, tilecc_error *error);

// ---- Kernels without the compiler ----

// C that holds the PTX and launches it with the CUDA driver alone. The source includes "NAME.h" and defines the
// function NAME; a NULL name means the kernel's own. Both texts are for the caller to keep.
bool tilecc_export(tilecc_kernel *kernel, const char *name, char **source, char **header, tilecc_error *error);

// Writes a path that ends in ".c" and the header beside it, each whole or not at all. NAME is the file's stem.
bool tilecc_export_files(tilecc_kernel *kernel, const char *path, tilecc_error *error);

// ---- The disk cache ----

// Keeps text beside the machine code, within the same limit, for things such as a tuner's findings. What is loaded is
// for the caller to keep, and is NULL after any kind of miss.
char *tilecc_cache_load(const char *key);
void tilecc_cache_store(const char *key, const char *text);

// ---- Tensor maps ----

// The arguments of cuTensorMapEncodeTiled. Lists run from the innermost dimension.
typedef struct {
    const char *dtype; // the driver's, such as "FLOAT16", or an element type such as "e4m3"
    uint64_t address;
    int rank;
    int64_t sizes[TILECC_MAX_RANK];
    int64_t strides[TILECC_MAX_RANK]; // in bytes, without the innermost
    int64_t box[TILECC_MAX_RANK];
    int64_t element_strides[TILECC_MAX_RANK];
    int interleave, swizzle, l2_promotion; // in bytes; 0 for none
    bool nan_fill;
} tilecc_tensor_map;

// Whether the driver would accept it. If not, the error names the first rule that it breaks.
bool tilecc_tensor_map_check(const tilecc_tensor_map *map, tilecc_error *error);

// Changes as little as will make it legal. False if no map of its rank and dtype is.
bool tilecc_tensor_map_nearest(tilecc_tensor_map *map);

// The driver's name for a dtype, and the room that an element takes in global memory. NULL if it is unknown.
const char *tilecc_tensor_map_dtype(const char *dtype, int *bits);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
