// The simulator, for tilecc.sim: parses PTX, encodes tensor maps, and launches without holding the GIL.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tilecc/sim.h"

static const char CAPSULE[] = "tilecc.sim.module";

static PyObject *raise_error(const tilecc_sim_error *error) {
    if (PyErr_Occurred()) return NULL;
    if (error->status == TILECC_SIM_NO_MEMORY) return PyErr_NoMemory();
    if (error->status == TILECC_SIM_INVALID) return PyErr_Format(PyExc_ValueError, "%s", error->message);
    PyObject *errors = PyImport_ImportModule("tilecc.errors");
    PyObject *type = errors ? PyObject_GetAttrString(errors, "KernelError") : NULL;
    PyObject *arguments =
        type ? Py_BuildValue("Ns", PyUnicode_FromFormat("%s", error->message), tilecc_sim_status_name(error->status))
             : NULL;
    if (arguments) PyErr_SetObject(type, arguments);
    Py_XDECREF(arguments);
    Py_XDECREF(type);
    Py_XDECREF(errors);
    return NULL;
}

static void free_module(PyObject *capsule) {
    tilecc_sim_free(PyCapsule_GetPointer(capsule, CAPSULE));
}

static PyObject *parse(PyObject *self, PyObject *arguments) {
    (void)self;
    const char *ptx;
    if (!PyArg_ParseTuple(arguments, "s", &ptx)) return NULL;
    tilecc_sim_error error;
    tilecc_sim_module *module = tilecc_sim_parse(ptx, &error);
    if (!module) return raise_error(&error);
    PyObject *capsule = PyCapsule_New(module, CAPSULE, free_module);
    if (!capsule) tilecc_sim_free(module);
    return capsule;
}

// Every list comes padded to its full length.
static PyObject *encode_tensor_map(PyObject *self, PyObject *arguments) {
    (void)self;
    tilecc_sim_tensor_map map = {0};
    unsigned long long address, dims[5], strides[4];
    uint32_t *box = map.box_dim, *steps = map.element_stride;
    int *lower = map.lower_corner, *upper = map.upper_corner, im2col;
    if (!PyArg_ParseTuple(arguments, "iiK(KKKKK)(KKKK)(iiiii)(iiiii)iiip(iii)(iii)ii", &map.data_type, &map.rank,
                          &address, dims, dims + 1, dims + 2, dims + 3, dims + 4, strides, strides + 1, strides + 2,
                          strides + 3, box, box + 1, box + 2, box + 3, box + 4, steps, steps + 1, steps + 2, steps + 3,
                          steps + 4, &map.interleave, &map.swizzle, &map.oob_fill, &im2col, lower, lower + 1, lower + 2,
                          upper, upper + 1, upper + 2, &map.channels_per_pixel, &map.pixels_per_column))
        return NULL;
    map.address = (void *)(uintptr_t)address;
    map.im2col = im2col;
    for (int i = 0; i < 5; i++) map.global_dim[i] = dims[i];
    for (int i = 0; i < 4; i++) map.global_stride_bytes[i] = strides[i];
    unsigned char encoded[TILECC_SIM_TENSOR_MAP_BYTES];
    tilecc_sim_error error;
    if (tilecc_sim_encode_tensor_map(&map, encoded, &error)) return raise_error(&error);
    return PyBytes_FromStringAndSize((const char *)encoded, sizeof encoded);
}

typedef struct {
    PyThreadState *thread;
    PyObject *progress;
} Caller;

static bool report_progress(void *user, uint64_t blocks_done, uint64_t blocks) {
    Caller *caller = user;
    PyEval_RestoreThread(caller->thread);
    if (PyErr_CheckSignals() == 0)
        Py_XDECREF(
            PyObject_CallFunction(caller->progress, "KK", (unsigned long long)blocks_done, (unsigned long long)blocks));
    bool goes_on = !PyErr_Occurred();
    caller->thread = PyEval_SaveThread();
    return goes_on;
}

static bool read_values(PyObject *tuple, tilecc_sim_argument *values, int count) {
    for (int i = 0; i < count; i++) {
        char *data;
        Py_ssize_t bytes;
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple, i), &data, &bytes) < 0) return false;
        values[i] = (tilecc_sim_argument){data, (size_t)bytes};
    }
    return true;
}

static bool read_ranges(PyObject *tuple, tilecc_sim_range *ranges, int count) {
    for (int i = 0; i < count; i++) {
        const char *name;
        unsigned long long start, bytes;
        int bits, read_only, earlier;
        if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "sKKipi", &name, &start, &bytes, &bits, &read_only, &earlier))
            return false;
        ranges[i] =
            (tilecc_sim_range){name, (void *)(uintptr_t)start, bytes, bits, read_only, (tilecc_sim_use)earlier, NULL};
    }
    return true;
}

static PyObject *run(const tilecc_sim_module *module, tilecc_sim_launch *request, Caller *caller) {
    tilecc_sim_error error;
    request->progress = report_progress;
    request->user = caller;
    caller->thread = PyEval_SaveThread();
    tilecc_sim_status status = tilecc_sim_run(module, request, &error);
    PyEval_RestoreThread(caller->thread);
    return status ? raise_error(&error) : Py_NewRef(Py_None);
}

static PyObject *launch(PyObject *self, PyObject *arguments) {
    (void)self;
    tilecc_sim_launch request = {0};
    uint32_t *grid = request.grid, *block = request.block, *cluster = request.cluster;
    PyObject *capsule, *value_tuple, *range_tuple;
    Caller caller;
    int shared_bytes, strict;
    unsigned long long seed;
    if (!PyArg_ParseTuple(arguments, "Os(iii)(iii)(iii)iO!O!pKiO", &capsule, &request.entry, grid, grid + 1, grid + 2,
                          block, block + 1, block + 2, cluster, cluster + 1, cluster + 2, &shared_bytes, &PyTuple_Type,
                          &value_tuple, &PyTuple_Type, &range_tuple, &strict, &seed, &request.threads,
                          &caller.progress))
        return NULL;
    const tilecc_sim_module *module = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!module) return NULL;
    request.shared_bytes = (size_t)shared_bytes;
    request.strict = strict;
    request.seed = seed;
    request.argument_count = (int)PyTuple_Size(value_tuple);
    request.range_count = (int)PyTuple_Size(range_tuple);
    tilecc_sim_argument *values = PyMem_New(tilecc_sim_argument, request.argument_count);
    tilecc_sim_range *ranges = PyMem_New(tilecc_sim_range, request.range_count);
    request.arguments = values;
    request.ranges = ranges;
    PyObject *result = NULL;
    if (!values || !ranges)
        PyErr_NoMemory();
    else if (read_values(value_tuple, values, request.argument_count) &&
             read_ranges(range_tuple, ranges, request.range_count))
        result = run(module, &request, &caller);
    PyMem_Free(values);
    PyMem_Free(ranges);
    return result;
}

static PyMethodDef functions[] = {
    {"sim_parse", parse, METH_VARARGS, "Parses a PTX module."},
    {"sim_encode_tensor_map", encode_tensor_map, METH_VARARGS, "The 128 bytes of a tensor map."},
    {"sim_launch", launch, METH_VARARGS, "Runs an entry of a parsed module."},
    {NULL, NULL, 0, NULL},
};

int native_add_sim(PyObject *module) {
    return PyModule_AddFunctions(module, functions);
}
