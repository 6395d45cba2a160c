// What the files of the runtime's binding share.
#ifndef TILECC_NATIVE_RUNTIME_H
#define TILECC_NATIVE_RUNTIME_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tilecc.h"

typedef struct ExchangeApi ExchangeApi;

// _native.Launcher
typedef struct {
    PyObject_HEAD tilecc_kernel *kernel;
    int *places; // by parameter: its place among the inputs, or -1 - its place among the outputs
    int count, input_count;
    bool *is_written; // by parameter

    // Tensors of exactly these types are read through their library's C interface.
    PyObject *tensor_types[2];
    const ExchangeApi *exchange;
} Launcher;

// Raises the exception that suits the error, unless a callback has already raised one. Returns NULL.
PyObject *raise_error(const tilecc_error *error);

PyObject *tuple_of_integers(const int64_t *items, int count);

// Returns how many there are, or -1 with an exception set. Keeps only the first TILECC_MAX_RANK.
int read_integers(PyObject *sequence, int64_t *items);

// Lets a report that is made without the interpreter's lock ask Python for source files.
typedef struct {
    PyObject *read, *text; // a function from a file's name to its bytes, and what it last gave
    PyThreadState *thread;
} SourceReader;

const char *read_python_source(void *reader, const char *file, size_t *length);

// Takes the lock back, and gives the report as a str or raises the error. Frees the text.
PyObject *finish_reading(SourceReader *reader, char *text, const tilecc_error *error);

// ---- runtime_profile.c ----

// Takes the profile, whether or not it succeeds.
bool append_profile(PyObject *list, Launcher *launcher, tilecc_profile *profile);
PyObject *profile_report(PyObject *module, PyObject *arguments);

// ---- runtime_launch.c ----

// False, with no exception, for anything but None, a float or an int that fits 64 bits.
bool read_scalar(PyObject *object, tilecc_argument *argument);
bool read_argument(PyObject *object, tilecc_argument *argument);
PyObject *launcher_launch(Launcher *self, PyObject *arguments);
PyObject *launcher_run(Launcher *self, PyObject *allocate, tilecc_argument *arguments, tilecc_launch_options *options);
PyObject *launcher_shapes(Launcher *self, PyObject *arguments);
PyObject *launcher_sizes(Launcher *self, PyObject *inputs);

// ---- runtime_guards.c ----

// Compares only where that runs none of the user's code.
bool is_same_object(PyObject *given, PyObject *known);

// Its objects are borrowed from the tuple that Python made.
typedef struct {
    long kind;
    PyObject *holder, *name, *expected;
} Guard;

Guard guard_of(PyObject *tuple);

// Leaves an exception set only if it is one such as KeyboardInterrupt.
bool guard_holds(const Guard *guard);
PyObject *guards_hold(PyObject *module, PyObject *guards);

// ---- runtime_routes.c ----

int native_add_routes(PyObject *module);

// ---- runtime_dlpack.c ----

PyObject *launcher_adopt(Launcher *self, PyObject *arguments);
PyObject *describe_dlpack(PyObject *module, PyObject *capsule);

// False, with no exception, for anything but a GPU tensor with dimensions and a dtype that kernels have.
bool exchange_read(const ExchangeApi *exchange, PyObject *object, tilecc_argument *tensor);
bool exchange_stream(const ExchangeApi *exchange, int device, void **stream);

// ---- runtime_torch.c ----

// Gives what exchange_read would, sooner. False also for a tensor that needs a gradient now, or is a negated view.
bool torch_read(const ExchangeApi *exchange, PyObject *object, tilecc_argument *tensor);

// These two are for after torch_read has succeeded. The first says whether a tracer, a dispatch mode or
// forward-mode differentiation is active.
bool torch_is_tracing(void);
void torch_note_write(PyObject *object);

#endif
