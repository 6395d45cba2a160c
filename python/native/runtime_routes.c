// Repeated calls with GPU tensors, which run no Python code.
//
// A kernel or a jit function keeps a list, `_routes`, of the calls that it knows how to launch. A call's values are its
// positional arguments followed by its keywords' values. For
//     scale(x, y, block=128)
// a route may say: two positional values and the keyword "block"; value 2 is 128; dimension 0 of value 0 is 4096; the
// kernel's inputs are values 0 and 1. A call that no route takes goes to the class's __call__, which is Python.
// So does one that PyTorch has to hear of, because a tracer is active or a tensor needs a gradient.
#include "runtime.h"

enum { MOST_VALUES = 64 };

// The items of a route, which Kernel._route makes.
enum {
    ROUTE_LAUNCHER,
    ROUTE_ALLOCATE,
    ROUTE_COUNT, // of values
    ROUTE_KEYWORDS,
    ROUTE_SETTINGS, // (place, value) for each compile-time value
    ROUTE_SIZES,    // (place, axis, is_stride, number) for each size that the kernel was compiled for
    ROUTE_INPUTS,   // for each of the kernel's inputs: its place, or (default,)
    ROUTE_GUARDS,   // on the closure variables, globals and compile-time objects that the kernel was built from
};

typedef struct {
    int positional, count;
    PyObject *values[MOST_VALUES], *keywords[MOST_VALUES];
    tilecc_argument *read; // by place, for those that `is_read` has a bit for
    uint64_t is_read;
} Values;

static PyObject *routes_name, *call_name; // set once, when the module loads

static int64_t number_at(PyObject *tuple, int index) {
    return PyLong_AsLongLong(PyTuple_GetItem(tuple, index));
}

// ---- Matching ----

static bool has_spelling(const Values *call, PyObject *route) {
    PyObject *keywords = PyTuple_GetItem(route, ROUTE_KEYWORDS), *settings = PyTuple_GetItem(route, ROUTE_SETTINGS);
    if (number_at(route, ROUTE_COUNT) != call->count) return false;
    if (PyTuple_Size(keywords) != call->count - call->positional) return false;
    for (int i = 0; i < call->count - call->positional; i++)
        if (!is_same_object(call->keywords[i], PyTuple_GetItem(keywords, i))) return false;
    for (Py_ssize_t i = PyTuple_Size(settings); i--;) {
        PyObject *setting = PyTuple_GetItem(settings, i);
        if (!is_same_object(call->values[number_at(setting, 0)], PyTuple_GetItem(setting, 1))) return false;
    }
    return true;
}

// False for anything but a scalar, or a GPU tensor of the library that the launcher has adopted.
static bool read_value(const Launcher *launcher, PyObject *value, tilecc_argument *argument) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    bool is_tensor = type == launcher->tensor_types[0] || type == launcher->tensor_types[1];
    return is_tensor ? torch_read(launcher->exchange, value, argument) : read_scalar(value, argument);
}

// Reads it once, however many routes ask.
static const tilecc_argument *value_at(Values *call, const Launcher *launcher, int64_t place) {
    if (!(call->is_read >> place & 1) && !read_value(launcher, call->values[place], &call->read[place])) return NULL;
    call->is_read |= UINT64_C(1) << place;
    return &call->read[place];
}

static bool has_sizes(Values *call, const Launcher *launcher, PyObject *sizes) {
    for (Py_ssize_t i = PyTuple_Size(sizes); i--;) {
        PyObject *size = PyTuple_GetItem(sizes, i);
        const tilecc_argument *tensor = value_at(call, launcher, number_at(size, 0));
        int64_t axis = number_at(size, 1);
        if (!tensor || tensor->kind != TILECC_ARGUMENT_TENSOR || axis >= tensor->rank) return false;
        if ((number_at(size, 2) ? tensor->strides : tensor->shape)[axis] != number_at(size, 3)) return false;
    }
    return true;
}

// ---- Launching ----

static bool read_inputs(Values *call, const Launcher *launcher, PyObject *inputs, tilecc_argument *arguments,
                        int *device) {
    for (int i = 0; i < launcher->count; i++) {
        arguments[i].kind = TILECC_ARGUMENT_OUTPUT;
        if (launcher->places[i] < 0) continue;
        PyObject *input = PyTuple_GetItem(inputs, launcher->places[i]);
        int64_t place = PyTuple_CheckExact(input) ? -1 : PyLong_AsLongLong(input);
        if (place >= 0 && call->is_read >> place & 1)
            arguments[i] = call->read[place];
        else if (!read_value(launcher, place < 0 ? PyTuple_GetItem(input, 0) : call->values[place], &arguments[i]))
            return false;
        if (arguments[i].kind == TILECC_ARGUMENT_TENSOR) *device = arguments[i].device;
    }
    return *device != TILECC_HOST;
}

static void note_writes(const Values *call, const Launcher *launcher, PyObject *inputs,
                        const tilecc_argument *arguments) {
    for (int i = 0; i < launcher->count; i++) {
        if (!launcher->is_written[i] || launcher->places[i] < 0 || arguments[i].kind != TILECC_ARGUMENT_TENSOR)
            continue;
        PyObject *input = PyTuple_GetItem(inputs, launcher->places[i]);
        torch_note_write(PyTuple_CheckExact(input) ? PyTuple_GetItem(input, 0) : call->values[PyLong_AsLong(input)]);
    }
}

// False, having done nothing, if the route does not take the call.
static bool take_route(Values *call, PyObject *route, PyObject **result) {
    Launcher *launcher = (Launcher *)PyTuple_GetItem(route, ROUTE_LAUNCHER);
    if (!launcher->exchange || !has_spelling(call, route)) return false;
    if (!has_sizes(call, launcher, PyTuple_GetItem(route, ROUTE_SIZES))) return false;
    tilecc_argument arguments[launcher->count + 1];
    tilecc_launch_options options = {.device = TILECC_HOST};
    PyObject *inputs = PyTuple_GetItem(route, ROUTE_INPUTS);
    if (!read_inputs(call, launcher, inputs, arguments, &options.device) || torch_is_tracing()) return false;
    if (!guards_hold(PyTuple_GetItem(route, ROUTE_GUARDS))) return PyErr_Occurred();
    if (!exchange_stream(launcher->exchange, options.device, &options.stream)) return false;
    *result = launcher_run(launcher, PyTuple_GetItem(route, ROUTE_ALLOCATE), arguments, &options);
    if (*result) note_writes(call, launcher, inputs, arguments);
    return true;
}

static bool take_some_route(PyObject *self, PyObject *arguments, PyObject *keywords, PyObject **result) {
    Py_ssize_t positional = PyTuple_Size(arguments), count = positional + (keywords ? PyDict_Size(keywords) : 0),
               at = 0;
    if (count > MOST_VALUES) return false;
    tilecc_argument read[count + 1];
    Values call; // not cleared, which would show in a launch's time
    call.positional = (int)positional, call.count = (int)count, call.read = read, call.is_read = 0;
    for (int i = 0; i < positional; i++) call.values[i] = PyTuple_GetItem(arguments, i);
    for (int i = 0; positional + i < count; i++)
        PyDict_Next(keywords, &at, &call.keywords[i], &call.values[positional + i]);

    PyObject *routes = PyObject_GetAttr(self, routes_name);
    *result = NULL;
    if (!routes) return true;
    bool taken = false;
    for (Py_ssize_t i = 0; !taken && i < PyList_Size(routes); i++)
        taken = take_route(&call, PyList_GetItem(routes, i), result);
    Py_DECREF(routes);
    return taken;
}

static PyObject *call_routed(PyObject *self, PyObject *arguments, PyObject *keywords) {
    PyObject *result;
    if (take_some_route(self, arguments, keywords, &result)) return result;
    PyObject *method = PyObject_GetAttr(self, call_name);
    result = method ? PyObject_Call(method, arguments, keywords) : NULL;
    Py_XDECREF(method);
    return result;
}

// _take_route(*arguments) gives NotImplemented, having done nothing, if no route takes the call.
static PyObject *routed_take_route(PyObject *self, PyObject *arguments) {
    PyObject *result;
    return take_some_route(self, arguments, NULL, &result) ? result : Py_NewRef(Py_NotImplemented);
}

// ---- The base class ----

// `_generation` is what the method `_trace_generation` returns. torch.compile would follow a property into its code,
// but it takes this for data, and so reads it again before each run of a graph that it has compiled.
static PyObject *routed_generation(PyObject *self, void *Py_UNUSED(closure)) {
    return PyObject_CallMethod(self, "_trace_generation", NULL);
}

// routes_first(class), for a subclass of Routed that defines __call__.
//
// torch.compile can only follow a __call__ that is Python, but defining one replaces the slot that a call goes through.
// Deleting it brings Routed's slot back, and writing straight to the class's dictionary then leaves the slot alone.
static PyObject *routes_first(PyObject *module, PyObject *type) {
    (void)module;
    PyObject *method = PyObject_GetAttr(type, call_name);
    PyObject *members = method ? PyObject_GenericGetDict(type, NULL) : NULL;
    bool succeeded =
        members && PyObject_SetAttr(type, call_name, NULL) == 0 && PyDict_SetItem(members, call_name, method) == 0;
    if (succeeded) PyType_Modified((PyTypeObject *)type);
    Py_XDECREF(method);
    Py_XDECREF(members);
    return succeeded ? Py_NewRef(type) : NULL;
}

int native_add_routes(PyObject *module) {
    static PyMethodDef methods[] = {{"_take_route", routed_take_route, METH_VARARGS, NULL}, {0}};
    static PyMethodDef functions[] = {{"routes_first", routes_first, METH_O, NULL}, {0}};
    static PyGetSetDef attributes[] = {{"_generation", routed_generation, NULL, NULL, NULL}, {0}};
    static PyType_Slot slots[] = {
        {Py_tp_call, (void *)call_routed}, {Py_tp_methods, methods}, {Py_tp_getset, attributes}, {0}};
    static PyType_Spec spec = {"tilecc._native.Routed", 0, 0, Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    routes_name = PyUnicode_InternFromString("_routes");
    call_name = PyUnicode_InternFromString("__call__");
    PyObject *type = routes_name && call_name ? PyType_FromSpec(&spec) : NULL;
    int status = type ? PyModule_AddObjectRef(module, "Routed", type) : -1;
    Py_XDECREF(type);
    return status < 0 ? status : PyModule_AddFunctions(module, functions);
}
