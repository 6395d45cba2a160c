// Launches from Python.
//
// An argument is None, an int, a float, or a tensor's description: (address, dtype, device, read_only, shape, strides).
#include "runtime.h"

enum { MOST_SYMBOLS = 64 };

// The launch runs without the interpreter's lock, which each callback takes back for its own length.
typedef struct {
    Launcher *launcher;
    PyObject *allocate, *progress;
    PyObject *profiles;              // a list that takes the launch's profile, or NULL for an ordinary launch
    PyObject *outputs, *temporaries; // made when first needed
    PyThreadState *thread;
} Call;

// ---- Callbacks ----

// Takes the reference to `made`.
static bool keep(Call *call, int parameter, PyObject *made) {
    if (parameter >= 0) return PyTuple_SetItem(call->outputs, -1 - call->launcher->places[parameter], made) == 0;
    if (!call->temporaries) call->temporaries = PyList_New(0);
    bool kept = call->temporaries && PyList_Append(call->temporaries, made) == 0;
    Py_DECREF(made);
    return kept;
}

// allocate(dtype, device, shape, strides) returns the tensor and its address.
static bool allocate_in_python(void *user, int parameter, tilecc_argument *tensor) {
    Call *call = user;
    PyEval_RestoreThread(call->thread);
    PyObject *pair = PyObject_CallFunction(call->allocate, "siNN", tensor->dtype, tensor->device,
                                           tuple_of_integers(tensor->shape, tensor->rank),
                                           tuple_of_integers(tensor->strides, tensor->rank));
    PyObject *made;
    unsigned long long address = 0;
    bool succeeded = pair && PyArg_ParseTuple(pair, "OK", &made, &address) && keep(call, parameter, Py_NewRef(made));
    tensor->data = (void *)(uintptr_t)address;
    Py_XDECREF(pair);
    call->thread = PyEval_SaveThread();
    return succeeded;
}

static void print_in_python(void *user, const char *line) {
    Call *call = user;
    PyEval_RestoreThread(call->thread);
    PySys_FormatStdout("%s\n", line);
    call->thread = PyEval_SaveThread();
}

static bool report_progress(void *user, uint64_t blocks_done, uint64_t blocks) {
    Call *call = user;
    PyEval_RestoreThread(call->thread);
    if (!PyErr_Occurred() && PyErr_CheckSignals() == 0 && call->progress)
        Py_XDECREF(
            PyObject_CallFunction(call->progress, "KK", (unsigned long long)blocks_done, (unsigned long long)blocks));
    bool goes_on = !PyErr_Occurred();
    call->thread = PyEval_SaveThread();
    return goes_on;
}

// Returns None, the one output, or a list of them.
static PyObject *run(Call *call, tilecc_argument *arguments, tilecc_launch_options *options) {
    Launcher *self = call->launcher;
    int output_count = self->count - self->input_count;
    if (output_count && !(call->outputs = PyTuple_New(output_count))) return NULL;
    options->allocate = allocate_in_python;
    options->print = options->device == TILECC_HOST ? print_in_python : NULL; // with it, a GPU would be waited for
    options->progress = report_progress;
    options->user = call;
    tilecc_error error;
    call->thread = PyEval_SaveThread();
    tilecc_profile *profile =
        call->profiles ? tilecc_launch_profiled(self->kernel, arguments, self->count, options, &error) : NULL;
    bool succeeded =
        call->profiles ? profile != NULL : tilecc_launch(self->kernel, arguments, self->count, options, &error);
    PyEval_RestoreThread(call->thread);
    if (profile) succeeded = append_profile(call->profiles, self, profile);

    PyObject *result = !succeeded || PyErr_Occurred() ? raise_error(&error)
                       : output_count == 0            ? Py_NewRef(Py_None)
                       : output_count == 1            ? Py_NewRef(PyTuple_GetItem(call->outputs, 0))
                                                      : PySequence_List(call->outputs);
    Py_XDECREF(call->outputs);
    Py_XDECREF(call->temporaries);
    return result;
}

PyObject *launcher_run(Launcher *self, PyObject *allocate, tilecc_argument *arguments, tilecc_launch_options *options) {
    return run(&(Call){.launcher = self, .allocate = allocate}, arguments, options);
}

// ---- Arguments ----

bool read_scalar(PyObject *object, tilecc_argument *argument) {
    if (object == Py_None) {
        argument->kind = TILECC_ARGUMENT_ABSENT;
    } else if (PyLong_Check(object)) {
        int overflow;
        *argument = tilecc_integer(PyLong_AsLongLongAndOverflow(object, &overflow));
        return !overflow;
    } else if (PyFloat_Check(object)) {
        *argument = tilecc_real(PyFloat_AsDouble(object));
    } else {
        return false;
    }
    return true;
}

static bool read_description(PyObject *description, tilecc_argument *tensor) {
    unsigned long long address;
    int read_only;
    PyObject *shape, *strides;
    *tensor = (tilecc_argument){.kind = TILECC_ARGUMENT_TENSOR};
    if (!PyArg_ParseTuple(description, "KsipOO", &address, &tensor->dtype, &tensor->device, &read_only, &shape,
                          &strides))
        return false;
    tensor->data = (void *)(uintptr_t)address;
    tensor->read_only = read_only;
    tensor->rank = read_integers(shape, tensor->shape);
    return tensor->rank >= 0 && read_integers(strides, tensor->strides) >= 0;
}

bool read_argument(PyObject *object, tilecc_argument *argument) {
    return read_scalar(object, argument) || read_description(object, argument);
}

// With `absent_are_outputs`, a None that stands for a tensor is to be described too.
static bool read_described(const Launcher *self, PyObject *inputs, bool absent_are_outputs,
                           tilecc_argument *arguments) {
    for (int i = 0; i < self->count; i++) {
        arguments[i].kind = TILECC_ARGUMENT_OUTPUT;
        if (self->places[i] < 0) continue;
        PyObject *input = PyTuple_GetItem(inputs, self->places[i]);
        if (!input || !read_argument(input, &arguments[i])) return false;
        if (input == Py_None && absent_are_outputs) arguments[i].kind = TILECC_ARGUMENT_OUTPUT;
    }
    return true;
}

static PyObject *run_reaching(Call *call, tilecc_argument *arguments, tilecc_launch_options *options,
                              PyObject *reachable) {
    options->reachable_count = (int)PyTuple_Size(reachable);
    tilecc_argument *tensors = PyMem_Calloc((size_t)options->reachable_count + 1, sizeof *tensors);
    bool ready = tensors || PyErr_NoMemory();
    for (int i = 0; ready && i < options->reachable_count; i++)
        ready = read_description(PyTuple_GetItem(reachable, i), &tensors[i]);
    options->reachable = tensors;
    PyObject *result = ready ? run(call, arguments, options) : NULL;
    PyMem_Free(tensors);
    return result;
}

// launch(inputs, allocate, device, stream, progress, seed, reachable, profiles)
PyObject *launcher_launch(Launcher *self, PyObject *arguments) {
    Call call = {.launcher = self};
    PyObject *inputs, *reachable;
    int device;
    unsigned long long stream, seed;
    if (!PyArg_ParseTuple(arguments, "O!OiKOKO!O", &PyTuple_Type, &inputs, &call.allocate, &device, &stream,
                          &call.progress, &seed, &PyTuple_Type, &reachable, &call.profiles))
        return NULL;
    if (call.progress == Py_None) call.progress = NULL;
    if (call.profiles == Py_None) call.profiles = NULL;
    tilecc_launch_options options = {
        .stream = (void *)(uintptr_t)stream, .on_gpu = device != TILECC_HOST, .device = device, .seed = seed};
    tilecc_argument converted[self->count + 1];
    return read_described(self, inputs, false, converted) ? run_reaching(&call, converted, &options, reachable) : NULL;
}

static PyObject *list_shapes(const tilecc_argument *arguments, int count) {
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        const tilecc_argument *tensor = &arguments[i];
        PyObject *item = tensor->kind != TILECC_ARGUMENT_OUTPUT
                             ? Py_NewRef(Py_None)
                             : Py_BuildValue("NN", tuple_of_integers(tensor->shape, tensor->rank),
                                             tuple_of_integers(tensor->strides, tensor->rank));
        if (!item || PyList_SetItem(list, i, item) < 0) Py_CLEAR(list);
    }
    return list;
}

// shapes(inputs, {symbol: value}) gives, by parameter, the (shape, strides) of each output and each input left None.
PyObject *launcher_shapes(Launcher *self, PyObject *arguments) {
    PyObject *inputs, *sizes, *name, *value;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &inputs, &PyDict_Type, &sizes)) return NULL;
    tilecc_symbol symbols[MOST_SYMBOLS];
    tilecc_launch_options options = {.symbols = symbols};
    for (Py_ssize_t at = 0; options.symbol_count < MOST_SYMBOLS && PyDict_Next(sizes, &at, &name, &value);) {
        symbols[options.symbol_count++] =
            (tilecc_symbol){PyUnicode_AsUTF8AndSize(name, NULL), PyLong_AsLongLong(value)};
        if (PyErr_Occurred()) return NULL;
    }
    tilecc_argument converted[self->count + 1];
    tilecc_error error;
    if (!read_described(self, inputs, true, converted)) return NULL;
    if (!tilecc_describe_outputs(self->kernel, converted, self->count, &options, NULL, &error))
        return raise_error(&error);
    return list_shapes(converted, self->count);
}

// sizes(inputs) gives {symbol: value}.
PyObject *launcher_sizes(Launcher *self, PyObject *inputs) {
    tilecc_argument converted[self->count + 1];
    int64_t values[MOST_SYMBOLS];
    tilecc_error error;
    if (!read_described(self, inputs, false, converted)) return NULL;
    if (!tilecc_describe_outputs(self->kernel, converted, self->count, NULL, values, &error))
        return raise_error(&error);
    PyObject *sizes = PyDict_New();
    for (int i = 0; sizes && tilecc_symbol_name(self->kernel, i); i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyDict_SetItemString(sizes, tilecc_symbol_name(self->kernel, i), value) < 0) Py_CLEAR(sizes);
        Py_XDECREF(value);
    }
    return sizes;
}
