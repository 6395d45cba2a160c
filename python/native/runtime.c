// _native.Launcher, which owns a compiled kernel, and the runtime's few free functions.
#include "runtime.h"

#include <string.h>

// ---- Conversions ----

static PyObject *decode(const char *text) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
}

static PyObject *raise_ours(const char *name, PyObject *arguments) {
    PyObject *errors = arguments ? PyImport_ImportModule("tilecc.errors") : NULL;
    PyObject *type = errors ? PyObject_GetAttrString(errors, name) : NULL;
    if (type) PyErr_SetObject(type, arguments);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    Py_XDECREF(arguments);
    return NULL;
}

static PyObject *raise_compile_error(const tilecc_error *error) {
    const char *preface = error->status == TILECC_ERROR_INTERNAL ? "this is a bug in tilecc: " : "";
    PyObject *file = *error->file ? PyUnicode_DecodeFSDefault(error->file) : Py_NewRef(Py_None);
    return raise_ours("CompileError", Py_BuildValue("NNii", PyUnicode_FromFormat("%s%s", preface, error->message), file,
                                                    error->line, error->column));
}

PyObject *raise_error(const tilecc_error *error) {
    if (PyErr_Occurred()) return NULL;
    if (error->status == TILECC_ERROR_SOURCE || error->status == TILECC_ERROR_INTERNAL)
        return raise_compile_error(error);
    PyObject *message = *error->file ? PyUnicode_FromFormat("%s:%d: %s", error->file, error->line, error->message)
                                     : decode(error->message);
    if (error->status == TILECC_ERROR_KERNEL)
        return raise_ours("KernelError", Py_BuildValue("Ns", message, tilecc_sim_status_name(error->fault)));
    PyObject *type = error->status == TILECC_ERROR_TYPE     ? PyExc_TypeError
                     : error->status == TILECC_ERROR_VALUE  ? PyExc_ValueError
                     : error->status == TILECC_ERROR_MEMORY ? PyExc_MemoryError
                                                            : PyExc_RuntimeError;
    if (message) PyErr_SetObject(type, message);
    Py_XDECREF(message);
    return NULL;
}

// Builds a tuple from item(source, i), which returns a new reference.
static PyObject *tuple_from(const void *source, int count, PyObject *(*item)(const void *source, int index)) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *made = item(source, i);
        if (!made || PyTuple_SetItem(tuple, i, made) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *integer_at(const void *items, int index) {
    return PyLong_FromLongLong(((const int64_t *)items)[index]);
}

PyObject *tuple_of_integers(const int64_t *items, int count) {
    return tuple_from(items, count, integer_at);
}

int read_integers(PyObject *sequence, int64_t *items) {
    Py_ssize_t count = PySequence_Size(sequence);
    for (Py_ssize_t i = 0; i < count && i < TILECC_MAX_RANK; i++) {
        PyObject *item = PySequence_GetItem(sequence, i);
        items[i] = item ? PyLong_AsLongLong(item) : -1;
        Py_XDECREF(item);
        if (items[i] == -1 && PyErr_Occurred()) return -1;
    }
    return (int)(count < INT_MAX ? count : INT_MAX);
}

// ---- Making a launcher ----

static bool compile_kernel(Launcher *self, tilecc_function *function, const char *arch, PyObject *pairs) {
    int count = (int)PyTuple_Size(pairs);
    tilecc_option *switches = PyMem_Calloc((size_t)count + 1, sizeof *switches);
    bool succeeded = switches || PyErr_NoMemory();
    for (int i = 0; succeeded && i < count; i++)
        succeeded = PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "ss", &switches[i].name, &switches[i].value);
    if (succeeded) {
        tilecc_error error;
        PyThreadState *thread = PyEval_SaveThread();
        self->kernel = tilecc_compile(function, &(tilecc_compile_options){arch, switches, count}, &error);
        PyEval_RestoreThread(thread);
        succeeded = self->kernel || raise_error(&error);
    }
    PyMem_Free(switches);
    return succeeded;
}

static bool mark_output(Launcher *self, PyObject *index, int order) {
    long given = PyLong_AsLong(index), place = given < 0 ? given + self->count : given;
    tilecc_parameter_info info;
    if (PyErr_Occurred()) return false;
    if (place < 0 || place >= self->count || !tilecc_parameter_at(self->kernel, (int)place, &info))
        PyErr_Format(PyExc_ValueError, "out_idx has %ld, but %s has %d parameters", given,
                     tilecc_kernel_name(self->kernel), self->count);
    else if (self->places[place] || !tilecc_declare_output(self->kernel, (int)place))
        PyErr_Format(PyExc_ValueError, "out_idx lists %s, %s", info.name,
                     info.rank ? "and then lists it again" : "which is not a tensor");
    else
        self->places[place] = -1 - order;
    return !PyErr_Occurred();
}

static bool place_parameters(Launcher *self, PyObject *outputs) {
    self->count = tilecc_parameter_count(self->kernel);
    self->places = PyMem_Calloc((size_t)self->count + 1, sizeof *self->places);
    self->is_written = PyMem_Calloc((size_t)self->count + 1, sizeof *self->is_written);
    if (!self->places || !self->is_written) return PyErr_NoMemory();
    tilecc_parameter_info info;
    for (int i = 0; tilecc_parameter_at(self->kernel, i, &info); i++) self->is_written[i] = info.is_written;
    for (int i = 0; i < PyTuple_Size(outputs); i++)
        if (!mark_output(self, PyTuple_GetItem(outputs, i), i)) return false;
    for (int i = 0; i < self->count; i++)
        if (!self->places[i]) self->places[i] = self->input_count++;
    return true;
}

// Launcher(function, arch, ((option, value), ...), outputs)
static PyObject *launcher_new(PyTypeObject *type, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *capsule, *pairs, *outputs;
    const char *arch;
    if (!PyArg_ParseTuple(arguments, "OsO!O!", &capsule, &arch, &PyTuple_Type, &pairs, &PyTuple_Type, &outputs))
        return NULL;
    tilecc_function *function = PyCapsule_GetPointer(capsule, "tilecc.function");
    Launcher *self = function ? (Launcher *)PyType_GenericAlloc(type, 0) : NULL;
    if (self && !(compile_kernel(self, function, arch, pairs) && place_parameters(self, outputs))) Py_CLEAR(self);
    return (PyObject *)self;
}

static void launcher_free(Launcher *self) {
    PyObject *type = (PyObject *)Py_TYPE((PyObject *)self);
    tilecc_kernel_free(self->kernel);
    PyMem_Free(self->places);
    PyMem_Free(self->is_written);
    Py_XDECREF(self->tensor_types[0]);
    Py_XDECREF(self->tensor_types[1]);
    PyObject_Free(self);
    Py_DECREF(type);
}

// ---- Questions ----

// For a method with no arguments.
#define QUESTION(name) static PyObject *launcher_##name(Launcher *self, PyObject *Py_UNUSED(nothing))

QUESTION(identity) {
    return Py_BuildValue("Ns", decode(tilecc_kernel_name(self->kernel)), tilecc_kernel_arch(self->kernel));
}

QUESTION(side_effects) {
    return PyLong_FromUnsignedLong(tilecc_side_effects(self->kernel));
}

static PyObject *ptx_at(const void *kernel, int index) {
    return decode(tilecc_variant_ptx(kernel, index));
}

QUESTION(variants) {
    int count = 0;
    while (tilecc_variant_ptx(self->kernel, count)) count++;
    return tuple_from(self->kernel, count, ptx_at);
}

static PyObject *size_at(const void *data, int dim) {
    const tilecc_parameter_info *info = data;
    return info->shape[dim] < 0 ? decode(info->formulas[dim]) : PyLong_FromLongLong(info->shape[dim]);
}

static PyObject *parameter_at(const void *kernel, int index) {
    tilecc_parameter_info info;
    tilecc_parameter_at(kernel, index, &info);
    return Py_BuildValue("NsNNN", decode(info.name), info.dtype, tuple_from(&info, info.rank, size_at),
                         PyBool_FromLong(info.is_written), PyBool_FromLong(info.is_row_major));
}

QUESTION(parameters) {
    return tuple_from(self->kernel, self->count, parameter_at);
}

static PyObject *resources_at(const void *kernel, int index) {
    tilecc_resources used;
    tilecc_error error;
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = tilecc_entry_resources((tilecc_kernel *)kernel, index, &used, &error);
    PyEval_RestoreThread(thread);
    if (!succeeded) return raise_error(&error);
    return Py_BuildValue("siiiiiN", used.entry, used.threads, used.shared_bytes, used.registers, used.local_bytes,
                         used.resident_blocks, decode(used.notes));
}

QUESTION(resources) {
    return tuple_from(self->kernel, tilecc_entry_count(self->kernel), resources_at);
}

QUESTION(cubin) {
    tilecc_error error;
    size_t bytes;
    PyThreadState *thread = PyEval_SaveThread();
    char *cubin = tilecc_kernel_cubin(self->kernel, &bytes, &error);
    PyEval_RestoreThread(thread);
    PyObject *result = cubin ? PyBytes_FromStringAndSize(cubin, (Py_ssize_t)bytes) : raise_error(&error);
    tilecc_free(cubin);
    return result;
}

const char *read_python_source(void *user, const char *file, size_t *length) {
    SourceReader *reader = user;
    PyEval_RestoreThread(reader->thread);
    Py_CLEAR(reader->text);
    if (!PyErr_Occurred()) reader->text = PyObject_CallFunction(reader->read, "y", file);
    char *bytes = NULL;
    Py_ssize_t size = 0;
    if (reader->text) PyBytes_AsStringAndSize(reader->text, &bytes, &size);
    *length = (size_t)size;
    reader->thread = PyEval_SaveThread();
    return bytes;
}

PyObject *finish_reading(SourceReader *reader, char *text, const tilecc_error *error) {
    PyEval_RestoreThread(reader->thread);
    Py_XDECREF(reader->text);
    PyObject *result = PyErr_Occurred() ? NULL : text ? decode(text) : raise_error(error);
    tilecc_free(text);
    return result;
}

// page(read, variant)
static PyObject *launcher_page(Launcher *self, PyObject *arguments) {
    PyObject *read;
    int variant;
    if (!PyArg_ParseTuple(arguments, "Oi", &read, &variant)) return NULL;
    tilecc_error error;
    SourceReader reader = {read, NULL, PyEval_SaveThread()};
    char *page = tilecc_explain_variant_html(self->kernel, variant, read_python_source, &reader, &error);
    return finish_reading(&reader, page, &error);
}

// explain(format[, variant])
static PyObject *launcher_explain(Launcher *self, PyObject *arguments) {
    int format, variant;
    if (!PyArg_ParseTuple(arguments, "i|i", &format, &variant)) return NULL;
    bool is_of_one = PyTuple_Size(arguments) > 1;
    tilecc_error error;
    PyThreadState *thread = PyEval_SaveThread();
    char *report = is_of_one ? tilecc_explain_variant(self->kernel, variant, (tilecc_report_format)format, &error)
                             : tilecc_explain(self->kernel, (tilecc_report_format)format, &error);
    PyEval_RestoreThread(thread);
    PyObject *result = report ? decode(report) : raise_error(&error);
    tilecc_free(report);
    return result;
}

// explain_at(format, {name: value}, gigabytes a second)
static PyObject *launcher_explain_at(Launcher *self, PyObject *arguments) {
    int format;
    PyObject *sizes, *name, *value;
    tilecc_conditions conditions = {0};
    if (!PyArg_ParseTuple(arguments, "iO!d", &format, &PyDict_Type, &sizes, &conditions.memory_gb_per_s)) return NULL;
    tilecc_symbol *symbols = PyMem_Calloc((size_t)PyDict_Size(sizes) + 1, sizeof *symbols);
    if (!symbols) return PyErr_NoMemory();
    for (Py_ssize_t at = 0; !PyErr_Occurred() && PyDict_Next(sizes, &at, &name, &value); conditions.size_count++) {
        symbols[conditions.size_count].name = PyUnicode_AsUTF8AndSize(name, NULL);
        if (!PyErr_Occurred()) symbols[conditions.size_count].value = PyLong_AsLongLong(value);
    }
    conditions.sizes = symbols;
    tilecc_error error;
    char *report =
        PyErr_Occurred() ? NULL : tilecc_explain_at(self->kernel, &conditions, (tilecc_report_format)format, &error);
    PyObject *result = report ? decode(report) : PyErr_Occurred() ? NULL : raise_error(&error);
    tilecc_free(report);
    PyMem_Free(symbols);
    return result;
}

// precompile(((name, value), ...), how many of those are sizes and not alignments, overlapping, empty)
static PyObject *launcher_precompile(Launcher *self, PyObject *arguments) {
    PyObject *pairs;
    int sizes, overlapping, empty;
    if (!PyArg_ParseTuple(arguments, "O!ipp", &PyTuple_Type, &pairs, &sizes, &overlapping, &empty)) return NULL;
    int count = (int)PyTuple_Size(pairs);
    tilecc_symbol *values = PyMem_Calloc((size_t)count + 1, sizeof *values);
    bool succeeded = values || PyErr_NoMemory();
    for (int i = 0; succeeded && i < count; i++) {
        long long value = 0;
        succeeded = PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "sL", &values[i].name, &value);
        values[i].value = value;
    }
    if (succeeded) {
        tilecc_error error;
        tilecc_precompile_options options = {values, sizes, values + sizes, count - sizes, overlapping, empty};
        PyThreadState *thread = PyEval_SaveThread();
        succeeded = tilecc_precompile(self->kernel, &options, &error);
        PyEval_RestoreThread(thread);
        if (!succeeded) raise_error(&error);
    }
    PyMem_Free(values);
    return succeeded ? Py_NewRef(Py_None) : NULL;
}

static PyObject *launcher_export(Launcher *self, PyObject *path) {
    PyObject *bytes;
    tilecc_error error;
    if (!PyUnicode_FSConverter(path, &bytes)) return NULL;
    const char *name = PyBytes_AsString(bytes);
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = tilecc_export_files(self->kernel, name, &error);
    PyEval_RestoreThread(thread);
    Py_DECREF(bytes);
    return succeeded ? Py_NewRef(Py_None) : raise_error(&error);
}

// ---- Free functions ----

static PyObject *gpu_at(const void *nothing, int device) {
    (void)nothing;
    tilecc_gpu gpu;
    tilecc_error error;
    if (!tilecc_gpu_info(device, &gpu, &error)) return raise_error(&error);
    return Py_BuildValue("N(ii)ziiiN", decode(gpu.name), gpu.major, gpu.minor, gpu.arch, gpu.multiprocessors,
                         gpu.shared_bytes_per_block, gpu.l2_bytes, PyBool_FromLong(gpu.is_known));
}

static PyObject *gpus(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return tuple_from(NULL, tilecc_gpu_count(), gpu_at);
}

static PyObject *default_arch(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return decode(tilecc_default_arch());
}

// synchronize(device, stream)
static PyObject *synchronize(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    unsigned long long stream;
    tilecc_error error;
    if (!PyArg_ParseTuple(arguments, "iK", &device, &stream)) return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool succeeded = tilecc_gpu_synchronize(device, (void *)(uintptr_t)stream, &error);
    PyEval_RestoreThread(thread);
    return succeeded ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *cache_load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *key;
    if (!PyArg_ParseTuple(arguments, "s", &key)) return NULL;
    char *text = tilecc_cache_load(key);
    PyObject *result = text ? decode(text) : Py_NewRef(Py_None);
    tilecc_free(text);
    return result;
}

static PyObject *cache_store(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *key, *text;
    if (!PyArg_ParseTuple(arguments, "ss", &key, &text)) return NULL;
    tilecc_cache_store(key, text);
    Py_RETURN_NONE;
}

// tensor_map_fault(dtype, address, sizes, strides, box, element_strides, interleave, swizzle, l2_promotion, nan_fill)
static PyObject *tensor_map_fault(PyObject *Py_UNUSED(module), PyObject *arguments) {
    tilecc_tensor_map map = {0};
    PyObject *sizes, *strides, *box, *steps;
    unsigned long long address;
    int nan_fill;
    if (!PyArg_ParseTuple(arguments, "sKOOOOiiip", &map.dtype, &address, &sizes, &strides, &box, &steps,
                          &map.interleave, &map.swizzle, &map.l2_promotion, &nan_fill))
        return NULL;
    map.address = address;
    map.nan_fill = nan_fill;
    map.rank = read_integers(sizes, map.sizes);
    if (map.rank < 0 || read_integers(strides, map.strides) < 0 || read_integers(box, map.box) < 0 ||
        read_integers(steps, map.element_strides) < 0)
        return NULL;
    tilecc_error error;
    if (tilecc_tensor_map_check(&map, &error)) Py_RETURN_NONE;
    return error.status == TILECC_ERROR_VALUE ? decode(error.message) : raise_error(&error);
}

#define METHOD(name, flags)                                                                                            \
    { #name, (PyCFunction)(void (*)(void))launcher_##name, flags, NULL }

static PyMethodDef methods[] = {
    METHOD(launch, METH_VARARGS),     METHOD(adopt, METH_VARARGS),
    METHOD(shapes, METH_VARARGS),     METHOD(sizes, METH_O),
    METHOD(identity, METH_NOARGS),    METHOD(side_effects, METH_NOARGS),
    METHOD(variants, METH_NOARGS),    METHOD(parameters, METH_NOARGS),
    METHOD(resources, METH_NOARGS),   METHOD(cubin, METH_NOARGS),
    METHOD(explain, METH_VARARGS),    METHOD(explain_at, METH_VARARGS),
    METHOD(precompile, METH_VARARGS), METHOD(page, METH_VARARGS),
    METHOD(export, METH_O),           {0},
};

static PyMethodDef functions[] = {
    {"gpus", gpus, METH_NOARGS, NULL},
    {"default_arch", default_arch, METH_NOARGS, NULL},
    {"synchronize", synchronize, METH_VARARGS, NULL},
    {"cache_load", cache_load, METH_VARARGS, NULL},
    {"cache_store", cache_store, METH_VARARGS, NULL},
    {"profile_report", profile_report, METH_VARARGS, NULL},
    {"guards_hold", guards_hold, METH_O, NULL},
    {"describe_dlpack", describe_dlpack, METH_O, NULL},
    {"tensor_map_fault", tensor_map_fault, METH_VARARGS, NULL},
    {0},
};

static PyType_Slot launcher_slots[] = {
    {Py_tp_new, (void *)launcher_new}, {Py_tp_dealloc, (void *)launcher_free}, {Py_tp_methods, methods}, {0}};
static PyType_Spec launcher_spec = {"tilecc._native.Launcher", sizeof(Launcher), 0, Py_TPFLAGS_DEFAULT, launcher_slots};

int native_add_runtime(PyObject *module) {
    PyObject *type = PyType_FromSpec(&launcher_spec);
    int status = type ? PyModule_AddObjectRef(module, "Launcher", type) : -1;
    Py_XDECREF(type);
    return status < 0 || native_add_routes(module) < 0 ? -1 : PyModule_AddFunctions(module, functions);
}
