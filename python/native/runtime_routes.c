// Repeated calls with GPU tensors, which run no Python code.
//
// A kernel or a jit function keeps a tuple, `_routes`, of the calls that it knows how to launch. A call's values are
// its positional arguments followed by its keywords' values. For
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

// A keyword, a setting, a size or an input. Its object is borrowed from the route's tuple.
typedef struct {
    int place; // among the call's values; -1 for a default, and OUTPUT for a parameter that the launch allocates
    short axis, is_stride;
    int64_t number;
    PyObject *object;
} Part;

enum { OUTPUT = -2 };

// A route unpacked, since taking its tuples apart at each call would be a third of a launch's time outside the driver.
typedef struct {
    Launcher *launcher;
    PyObject *allocate;
    int count, keyword_count, setting_count, size_count, guard_count;
    const Part *keywords, *settings, *sizes, *parameters;
    const Guard *guards;
} Route;

// _native.Routed
typedef struct {
    PyObject_HEAD PyObject *table; // (the routes, bytes that hold them unpacked), or NULL
    const Route *routes;
    int route_count;
} Routed;

typedef struct {
    int positional, count;
    PyObject *values[MOST_VALUES], *keywords[MOST_VALUES];
    tilecc_argument *read; // by place, for those that `is_read` has a bit for
    uint64_t is_read;
} Values;

static PyObject *call_name; // set once, when the module loads

// ---- Unpacking ----

static int64_t number_at(PyObject *tuple, int index) {
    return PyLong_AsLongLong(PyTuple_GetItem(tuple, index));
}

static int length_at(PyObject *route, int item) {
    return (int)PyTuple_Size(PyTuple_GetItem(route, item));
}

static size_t unpacked_bytes(PyObject *route) {
    int parts = length_at(route, ROUTE_KEYWORDS) + length_at(route, ROUTE_SETTINGS) + length_at(route, ROUTE_SIZES) +
                ((Launcher *)PyTuple_GetItem(route, ROUTE_LAUNCHER))->count;
    return sizeof(Route) + (size_t)parts * sizeof(Part) + (size_t)length_at(route, ROUTE_GUARDS) * sizeof(Guard);
}

static Part part_of(int kind, PyObject *item) {
    switch (kind) {
    case ROUTE_KEYWORDS: return (Part){.object = item};
    case ROUTE_SETTINGS: return (Part){(int)number_at(item, 0), .object = PyTuple_GetItem(item, 1)};
    case ROUTE_SIZES:
        return (Part){(int)number_at(item, 0), (short)number_at(item, 1), (short)number_at(item, 2), number_at(item, 3),
                      NULL};
    default:
        return PyTuple_CheckExact(item) ? (Part){-1, .object = PyTuple_GetItem(item, 0)}
                                        : (Part){.place = (int)PyLong_AsLong(item)};
    }
}

static const Part *unpack_parts(PyObject *route, int kind, int *count, Part **next) {
    const Part *first = *next;
    *count = length_at(route, kind);
    for (int i = 0; i < *count; i++) *(*next)++ = part_of(kind, PyTuple_GetItem(PyTuple_GetItem(route, kind), i));
    return first;
}

// Returns the end of the room that it has used.
static void *unpack(PyObject *tuple, Route *route, void *room) {
    Launcher *launcher = (Launcher *)PyTuple_GetItem(tuple, ROUTE_LAUNCHER);
    Part *next = room;
    *route = (Route){launcher, PyTuple_GetItem(tuple, ROUTE_ALLOCATE), .count = (int)number_at(tuple, ROUTE_COUNT)};
    route->keywords = unpack_parts(tuple, ROUTE_KEYWORDS, &route->keyword_count, &next);
    route->settings = unpack_parts(tuple, ROUTE_SETTINGS, &route->setting_count, &next);
    route->sizes = unpack_parts(tuple, ROUTE_SIZES, &route->size_count, &next);
    route->parameters = next;
    for (const int *place = launcher->places; place < launcher->places + launcher->count; place++)
        *next++ = *place < 0 ? (Part){.place = OUTPUT}
                             : part_of(ROUTE_INPUTS, PyTuple_GetItem(PyTuple_GetItem(tuple, ROUTE_INPUTS), *place));
    Guard *guard = (Guard *)next;
    route->guards = guard;
    route->guard_count = length_at(tuple, ROUTE_GUARDS);
    for (int i = 0; i < route->guard_count; i++)
        *guard++ = guard_of(PyTuple_GetItem(PyTuple_GetItem(tuple, ROUTE_GUARDS), i));
    return guard;
}

static int set_routes(PyObject *object, PyObject *tuples, void *Py_UNUSED(closure)) {
    Routed *self = (Routed *)object;
    Py_ssize_t count = PyTuple_Size(tuples);
    size_t bytes = 0;
    for (Py_ssize_t i = 0; i < count; i++) bytes += unpacked_bytes(PyTuple_GetItem(tuples, i));
    PyObject *memory = count < 0 ? NULL : PyBytes_FromStringAndSize(NULL, (Py_ssize_t)bytes);
    PyObject *table = memory ? Py_BuildValue("ON", tuples, memory) : NULL, *old = self->table;
    if (!table) return -1;
    Route *routes = (Route *)PyBytes_AsString(memory);
    void *room = routes + count;
    for (Py_ssize_t i = 0; i < count; i++) room = unpack(PyTuple_GetItem(tuples, i), &routes[i], room);
    self->table = table, self->routes = routes, self->route_count = (int)count;
    Py_XDECREF(old);
    return PyErr_Occurred() ? -1 : 0;
}

static PyObject *get_routes(PyObject *object, void *Py_UNUSED(closure)) {
    PyObject *table = ((Routed *)object)->table;
    return table ? Py_NewRef(PyTuple_GetItem(table, 0)) : PyTuple_New(0);
}

// ---- Matching ----

static bool has_spelling(const Values *call, const Route *route) {
    if (route->count != call->count || route->keyword_count != call->count - call->positional) return false;
    for (int i = 0; i < route->keyword_count; i++)
        if (!is_same_object(call->keywords[i], route->keywords[i].object)) return false;
    for (const Part *setting = route->settings; setting < route->settings + route->setting_count; setting++)
        if (!is_same_object(call->values[setting->place], setting->object)) return false;
    return true;
}

// False for anything but a scalar, or a GPU tensor of the library that the launcher has adopted.
static bool read_value(const Launcher *launcher, PyObject *value, tilecc_argument *argument) {
    PyObject *type = (PyObject *)Py_TYPE(value);
    bool is_tensor = type == launcher->tensor_types[0] || type == launcher->tensor_types[1];
    return is_tensor ? torch_read(launcher->exchange, value, argument) : read_scalar(value, argument);
}

// Reads it once, however many routes ask.
static const tilecc_argument *value_at(Values *call, const Launcher *launcher, int place) {
    if (!(call->is_read >> place & 1) && !read_value(launcher, call->values[place], &call->read[place])) return NULL;
    call->is_read |= UINT64_C(1) << place;
    return &call->read[place];
}

static bool has_sizes(Values *call, const Route *route) {
    for (const Part *size = route->sizes; size < route->sizes + route->size_count; size++) {
        const tilecc_argument *tensor = value_at(call, route->launcher, size->place);
        if (!tensor || tensor->kind != TILECC_ARGUMENT_TENSOR || size->axis >= tensor->rank) return false;
        if ((size->is_stride ? tensor->strides : tensor->shape)[size->axis] != size->number) return false;
    }
    return true;
}

// ---- Launching ----

static PyObject *input_of(const Values *call, const Part *parameter) {
    return parameter->place < 0 ? parameter->object : call->values[parameter->place];
}

static bool read_inputs(const Values *call, const Route *route, tilecc_argument *arguments, int *device) {
    for (int i = 0; i < route->launcher->count; i++) {
        int place = route->parameters[i].place;
        if (place == OUTPUT)
            arguments[i].kind = TILECC_ARGUMENT_OUTPUT;
        else if (place >= 0 && call->is_read >> place & 1)
            arguments[i] = call->read[place];
        else if (!read_value(route->launcher, input_of(call, &route->parameters[i]), &arguments[i]))
            return false;
        if (arguments[i].kind == TILECC_ARGUMENT_TENSOR) *device = arguments[i].device;
    }
    return *device != TILECC_HOST;
}

static void note_writes(const Values *call, const Route *route, const tilecc_argument *arguments) {
    for (int i = 0; i < route->launcher->count; i++)
        if (route->launcher->is_written[i] && route->parameters[i].place != OUTPUT &&
            arguments[i].kind == TILECC_ARGUMENT_TENSOR)
            torch_note_write(input_of(call, &route->parameters[i]));
}

// False, having done nothing, if the route does not take the call.
static bool take_route(Values *call, const Route *route, PyObject **result) {
    Launcher *launcher = route->launcher;
    if (!launcher->exchange || !has_spelling(call, route) || !has_sizes(call, route)) return false;
    tilecc_argument arguments[launcher->count + 1];
    tilecc_launch_options options = {.device = TILECC_HOST};
    if (!read_inputs(call, route, arguments, &options.device) || torch_is_tracing()) return false;
    for (int i = 0; i < route->guard_count; i++)
        if (!guard_holds(&route->guards[i])) return PyErr_Occurred();
    if (!exchange_stream(launcher->exchange, options.device, &options.stream)) return false;
    *result = launcher_run(launcher, route->allocate, arguments, &options);
    if (*result) note_writes(call, route, arguments);
    return true;
}

static bool take_some_route(PyObject *object, PyObject *arguments, PyObject *keywords, PyObject **result) {
    Py_ssize_t positional = Py_SIZE(arguments), count = positional + (keywords ? PyDict_Size(keywords) : 0), at = 0;
    Routed self = *(Routed *)object; // another thread may replace the table during the launch
    if (count > MOST_VALUES || !self.table) return false;
    tilecc_argument read[count + 1];
    Values call; // not cleared, which would show in a launch's time
    call.positional = (int)positional, call.count = (int)count, call.read = read, call.is_read = 0;
    for (int i = 0; i < positional; i++) call.values[i] = PyTuple_GetItem(arguments, i);
    for (int i = 0; positional + i < count; i++)
        PyDict_Next(keywords, &at, &call.keywords[i], &call.values[positional + i]);

    Py_INCREF(self.table);
    *result = NULL;
    bool taken = false;
    for (int i = 0; !taken && i < self.route_count; i++) taken = take_route(&call, &self.routes[i], result);
    Py_DECREF(self.table);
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

static int routed_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(Py_TYPE(self));
    Py_VISIT(((Routed *)self)->table);
    return 0;
}

static int routed_clear(PyObject *self) {
    Py_CLEAR(((Routed *)self)->table);
    return 0;
}

static void routed_free(PyObject *self) {
    PyObject *type = (PyObject *)Py_TYPE(self);
    PyObject_GC_UnTrack(self);
    routed_clear(self);
    PyObject_GC_Del(self);
    Py_DECREF(type);
}

int native_add_routes(PyObject *module) {
    static PyMethodDef methods[] = {{"_take_route", routed_take_route, METH_VARARGS, NULL}, {0}};
    static PyMethodDef functions[] = {{"routes_first", routes_first, METH_O, NULL}, {0}};
    static PyGetSetDef attributes[] = {
        {"_routes", get_routes, set_routes, NULL, NULL}, {"_generation", routed_generation, NULL, NULL, NULL}, {0}};
    static PyType_Slot slots[] = {{Py_tp_call, (void *)call_routed},
                                  {Py_tp_methods, methods},
                                  {Py_tp_traverse, (void *)routed_traverse},
                                  {Py_tp_clear, (void *)routed_clear},
                                  {Py_tp_dealloc, (void *)routed_free},
                                  {Py_tp_getset, attributes},
                                  {0}};
    static PyType_Spec spec = {"tilecc._native.Routed", sizeof(Routed), 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_BASETYPE, slots};
    call_name = PyUnicode_InternFromString("__call__");
    PyObject *type = call_name ? PyType_FromSpec(&spec) : NULL;
    int status = type ? PyModule_AddObjectRef(module, "Routed", type) : -1;
    Py_XDECREF(type);
    return status < 0 ? status : PyModule_AddFunctions(module, functions);
}
