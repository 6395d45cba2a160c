// Defines _native.Builder, whose methods are the functions of tilecc/builder.h on Python's objects.
#include "builder.h"

enum { MAX_ARGUMENTS = 64 };

#define VALUE(index) from_python(self, arguments[index])

// Every method takes its arguments by position.
#define METHOD(name) static PyObject *builder_##name(BuilderObject *self, PyObject *const *arguments, Py_ssize_t count)

static bool takes(Py_ssize_t wanted, PyObject *const *Py_UNUSED(arguments), Py_ssize_t count) {
    if (count != wanted) PyErr_Format(PyExc_TypeError, "expected %zd arguments, got %zd", wanted, count);
    return count == wanted;
}

#define TAKES(wanted)                                                                                                  \
    if (!takes(wanted, arguments, count)) return NULL

static const char *text_of(PyObject *object) {
    const char *text = PyErr_Occurred() ? NULL : PyUnicode_AsUTF8AndSize(object, NULL);
    return text ? text : "";
}

// An int from 0 to `most`.
static int small_int(PyObject *object, int most) {
    long number = PyErr_Occurred() ? 0 : PyLong_AsLong(object);
    if (number >= 0 && number <= most) return (int)number;
    if (!PyErr_Occurred()) PyErr_Format(PyExc_ValueError, "%ld is not between 0 and %d", number, most);
    return 0;
}

// ---- Life and position ----

static PyObject *builder_new(PyTypeObject *type, PyObject *arguments, PyObject *Py_UNUSED(keywords)) {
    const char *name;
    PyObject *value_class, *dtype_class, *adapt;
    if (!PyArg_ParseTuple(arguments, "sO!OO", &name, &PyType_Type, &value_class, &dtype_class, &adapt)) return NULL;
    BuilderObject *self = (BuilderObject *)PyType_GenericAlloc(type, 0);
    if (!self) return NULL;
    self->value_class = Py_NewRef(value_class);
    self->dtype_class = Py_NewRef(dtype_class);
    self->adapt = Py_NewRef(adapt);
    self->builder = tilecc_builder_new(name);
    if (self->builder) return (PyObject *)self;
    Py_DECREF(self);
    return PyErr_NoMemory();
}

static void builder_free(BuilderObject *self) {
    PyTypeObject *type = Py_TYPE((PyObject *)self);
    free_callbacks(self);
    if (self->builder) tilecc_builder_free(self->builder);
    Py_XDECREF(self->value_class);
    Py_XDECREF(self->dtype_class);
    Py_XDECREF(self->adapt);
    Py_XDECREF(self->file);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(self);
    Py_DECREF(type);
}

METHOD(at) {
    TAKES(3);
    int line = small_int(arguments[1], INT_MAX), column = small_int(arguments[2], INT_MAX);
    PyObject *file = PyErr_Occurred() ? NULL : PyUnicode_EncodeFSDefault(arguments[0]);
    if (!file) return NULL;
    Py_XDECREF(self->file);
    self->file = file;
    self->line = line;
    self->column = column;
    tilecc_builder_at(self->builder, PyBytes_AsString(file), line, column);
    Py_RETURN_NONE;
}

METHOD(warning) {
    TAKES(1);
    tilecc_builder_message warning;
    int index = small_int(arguments[0], INT_MAX);
    if (PyErr_Occurred() || !tilecc_builder_warning(self->builder, index, &warning))
        return none_unless_failed(self, true);
    return Py_BuildValue("sNi", warning.message, PyUnicode_DecodeFSDefault(warning.file ? warning.file : "<unknown>"),
                         warning.line);
}

METHOD(release_callbacks) {
    TAKES(0);
    release_callbacks(self);
    Py_RETURN_NONE;
}

static void release_function(PyObject *capsule) {
    tilecc_builder_free(PyCapsule_GetPointer(capsule, "tilecc.function"));
}

METHOD(finish) {
    TAKES(0);
    if (!tilecc_builder_finish(self->builder)) return none_unless_failed(self, false);
    PyObject *capsule = PyCapsule_New(self->builder, "tilecc.function", release_function);
    if (capsule) tilecc_builder_retain(self->builder);
    return capsule;
}

// ---- Expressions ----

METHOD(lookup) {
    TAKES(1);
    return to_python(self, tilecc_lookup(self->builder, text_of(arguments[0])));
}

METHOD(function) {
    TAKES(2);
    int arity = arguments[1] == Py_None ? -1 : small_int(arguments[1], INT_MAX);
    return to_python(self, lambda_from_python(self, arguments[0], arity));
}

METHOD(binary) {
    TAKES(3);
    tilecc_binary_operator op = (tilecc_binary_operator)small_int(arguments[0], TILECC_IN);
    return to_python(self, tilecc_binary(self->builder, op, VALUE(1), VALUE(2)));
}

METHOD(unary) {
    TAKES(2);
    tilecc_unary_operator op = (tilecc_unary_operator)small_int(arguments[0], TILECC_NOT);
    return to_python(self, tilecc_unary(self->builder, op, VALUE(1)));
}

METHOD(select) {
    TAKES(3);
    return to_python(self, tilecc_select(self->builder, VALUE(0), VALUE(1), VALUE(2)));
}

METHOD(index) {
    TAKES(2);
    return to_python(self, tilecc_index(self->builder, VALUE(0), VALUE(1)));
}

METHOD(attribute) {
    TAKES(2);
    return to_python(self, tilecc_attribute(self->builder, VALUE(0), text_of(arguments[1])));
}

// call(callee, positional arguments, keyword arguments). A string as the callee is a name under `T.`.
METHOD(call) {
    TAKES(3);
    PyObject *positional = arguments[1], *named = arguments[2], *key, *item;
    if (!PyTuple_Check(positional) || !PyDict_Check(named))
        return PyErr_Format(PyExc_TypeError, "expected a tuple and a dict");
    if (PyTuple_Size(positional) + PyDict_Size(named) > MAX_ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "an operation takes at most %d arguments", MAX_ARGUMENTS);
    tilecc_value *values[MAX_ARGUMENTS];
    const char *keywords[MAX_ARGUMENTS] = {0};
    int used = 0;
    for (; used < PyTuple_Size(positional); used++)
        if (!(values[used] = from_python(self, PyTuple_GetItem(positional, used)))) return to_python(self, NULL);
    for (Py_ssize_t at = 0; used < MAX_ARGUMENTS && PyDict_Next(named, &at, &key, &item); used++) {
        keywords[used] = text_of(key);
        if (!(values[used] = from_python(self, item))) return to_python(self, NULL);
    }
    tilecc_value *callee =
        PyUnicode_Check(arguments[0]) ? tilecc_lookup(self->builder, text_of(arguments[0])) : VALUE(0);
    return to_python(self, tilecc_call(self->builder, callee, values, keywords, used));
}

// ---- Names ----

METHOD(parameter) {
    TAKES(2);
    return to_python(self, tilecc_parameter(self->builder, text_of(arguments[0]), VALUE(1)));
}

METHOD(move_parameter) {
    TAKES(2);
    int place = small_int(arguments[1], INT_MAX);
    return none_unless_failed(self, tilecc_move_parameter(self->builder, text_of(arguments[0]), place));
}

METHOD(bind) {
    TAKES(3);
    tilecc_value *value = VALUE(1), *previous = arguments[2] == Py_None ? NULL : VALUE(2);
    if (PyErr_Occurred()) return NULL;
    tilecc_value *bound = tilecc_bind(self->builder, text_of(arguments[0]), value, previous);
    bool is_kept = bound && bound == value && (PyObject *)Py_TYPE(arguments[1]) == self->value_class &&
                   ((ValueObject *)arguments[1])->owner == self;
    return is_kept ? Py_NewRef(arguments[1]) : to_python(self, bound);
}

static tilecc_local *local_of(PyObject *capsule) {
    return PyErr_Occurred() ? NULL : PyCapsule_GetPointer(capsule, "tilecc.local");
}

METHOD(local) {
    TAKES(2);
    int depth = small_int(arguments[1], INT_MAX);
    tilecc_local *local = tilecc_local_new(self->builder, text_of(arguments[0]), depth);
    return local && !PyErr_Occurred() ? PyCapsule_New(local, "tilecc.local", NULL) : to_python(self, NULL);
}

METHOD(assign) {
    TAKES(2);
    return none_unless_failed(self, tilecc_assign(self->builder, local_of(arguments[0]), VALUE(1)));
}

METHOD(read) {
    TAKES(1);
    return to_python(self, tilecc_read(self->builder, local_of(arguments[0])));
}

METHOD(variable_of) {
    TAKES(1);
    tilecc_value *variable = tilecc_variable_of(local_of(arguments[0]));
    return variable ? to_python(self, variable) : none_unless_failed(self, true);
}

METHOD(unpack) {
    TAKES(2);
    tilecc_value *items[MAX_ARGUMENTS];
    int wanted = small_int(arguments[1], MAX_ARGUMENTS);
    if (!tilecc_unpack(self->builder, VALUE(0), items, wanted)) return to_python(self, NULL);
    return to_python(self, tilecc_tuple(self->builder, items, wanted));
}

METHOD(reference) {
    TAKES(1);
    return to_python(self, tilecc_reference(self->builder, VALUE(0)));
}

// ---- Statements ----

METHOD(store) {
    TAKES(3);
    return none_unless_failed(self, tilecc_store(self->builder, VALUE(0), VALUE(1), VALUE(2)));
}

METHOD(begin_for) {
    TAKES(1);
    return to_python(self, tilecc_begin_for(self->builder, VALUE(0)));
}

METHOD(begin_with) {
    TAKES(1);
    return to_python(self, tilecc_begin_with(self->builder, VALUE(0)));
}

METHOD(check) {
    TAKES(2);
    return none_unless_failed(self, tilecc_assert(self->builder, VALUE(0), VALUE(1)));
}

METHOD(depth) {
    TAKES(0);
    return PyLong_FromLong(tilecc_builder_depth(self->builder));
}

METHOD(control) {
    TAKES(0);
    return PyLong_FromLong(tilecc_builder_control(self->builder));
}

METHOD(skippable) {
    TAKES(1);
    tilecc_skippable(self->builder, arguments[0] == Py_True);
    Py_RETURN_NONE;
}

METHOD(is_skippable) {
    TAKES(0);
    return PyBool_FromLong(tilecc_builder_is_skippable(self->builder));
}

// Gives whether the loop must be built again.
METHOD(end_loop) {
    TAKES(0);
    bool again;
    return tilecc_end_loop(self->builder, &again) ? PyBool_FromLong(again) : to_python(self, NULL);
}

METHOD(retry_loop) {
    TAKES(2);
    int depth = small_int(arguments[0], INT_MAX), length = (int)PyList_Size(arguments[1]);
    if (PyErr_Occurred()) return NULL;
    tilecc_local **locals = PyMem_Malloc(sizeof(tilecc_local *) * ((size_t)length + 1));
    if (!locals) return PyErr_NoMemory();
    for (int i = 0; i < length; i++) locals[i] = local_of(PyList_GetItem(arguments[1], i));
    bool again = !PyErr_Occurred() && tilecc_retry_loop(self->builder, depth, locals, length);
    PyMem_Free(locals);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(again);
}

#define STEP(name, function)                                                                                           \
    METHOD(name) {                                                                                                     \
        TAKES(0);                                                                                                      \
        return none_unless_failed(self, function(self->builder));                                                      \
    }

#define STEP_ON_VALUE(name, function)                                                                                  \
    METHOD(name) {                                                                                                     \
        TAKES(1);                                                                                                      \
        return none_unless_failed(self, function(self->builder, VALUE(0)));                                            \
    }

STEP(begin_else, tilecc_else)
STEP(begin_while, tilecc_begin_while)
STEP(end, tilecc_end)
STEP(break_loop, tilecc_break)
STEP(continue_loop, tilecc_continue)
STEP_ON_VALUE(begin_if, tilecc_begin_if)
STEP_ON_VALUE(while_condition, tilecc_while_condition)
STEP_ON_VALUE(give, tilecc_return)

// ---- The module ----

#define ROW(name)                                                                                                      \
    { #name, (PyCFunction)(void (*)(void))builder_##name, METH_FASTCALL, NULL }

// clang-format off
static PyMethodDef builder_methods[] = {
    ROW(at), ROW(warning), ROW(release_callbacks), ROW(finish), ROW(move_parameter), ROW(lookup),
    ROW(function), ROW(binary), ROW(unary), ROW(select), ROW(index), ROW(attribute), ROW(call), ROW(parameter),
    ROW(bind), ROW(unpack), ROW(reference), ROW(store), ROW(begin_for), ROW(begin_with), ROW(check), ROW(depth),
    ROW(begin_else), ROW(begin_while), ROW(end), ROW(break_loop), ROW(continue_loop), ROW(begin_if),
    ROW(while_condition), ROW(give), ROW(local), ROW(assign), ROW(read), ROW(variable_of), ROW(control),
    ROW(skippable), ROW(is_skippable), ROW(end_loop), ROW(retry_loop), {0},
};
// clang-format on

static PyType_Slot builder_slots[] = {
    {Py_tp_new, (void *)builder_new},
    {Py_tp_dealloc, (void *)builder_free},
    {Py_tp_methods, builder_methods},
    {0, NULL},
};

static PyType_Spec builder_spec = {
    .name = "tilecc._native.Builder",
    .basicsize = sizeof(BuilderObject),
    .flags = Py_TPFLAGS_DEFAULT,
    .slots = builder_slots,
};

static PyObject *language_names(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    PyObject *names = PyDict_New();
    tilecc_name_kind kind;
    const char *name;
    for (int i = 0; names && (name = tilecc_name(i, &kind)); i++) {
        PyObject *number = PyLong_FromLong(kind);
        if (!number || PyDict_SetItemString(names, name, number) < 0) Py_CLEAR(names);
        Py_XDECREF(number);
    }
    return names;
}

static PyObject *describe_name(PyObject *Py_UNUSED(module), PyObject *index) {
    tilecc_name_help help;
    if (!tilecc_describe_name(small_int(index, INT_MAX), &help)) PyErr_SetString(PyExc_IndexError, "no such name");
    if (PyErr_Occurred()) return NULL;
    return Py_BuildValue("sszssN", help.section, help.introduction, help.signature, help.result, help.meaning,
                         PyBool_FromLong(help.shares_meaning));
}

static PyObject *describe_keyword(PyObject *Py_UNUSED(module), PyObject *keyword) {
    const char *meaning = NULL, *kind = tilecc_describe_keyword(text_of(keyword), &meaning);
    return PyErr_Occurred() ? NULL : Py_BuildValue("zz", kind, meaning);
}

static PyMethodDef functions[] = {
    {"describe_name", describe_name, METH_O, "The fields of tilecc_name_help, for the name of that index."},
    {"describe_keyword", describe_keyword, METH_O, "What a parameter takes, and what it means."},
    {"language_names", language_names, METH_NOARGS, "Each name under `T.`, with its tilecc_name_kind."},
    {0},
};

static int add_type(PyObject *module, PyType_Spec *spec) {
    PyObject *type = PyType_FromSpec(spec);
    int status = type ? PyModule_AddType(module, (PyTypeObject *)type) : -1;
    Py_XDECREF(type);
    return status;
}

int native_add_builder(PyObject *module) {
    if (add_type(module, &value_spec) < 0 || add_type(module, &builder_spec) < 0) return -1;
    return PyModule_AddFunctions(module, functions);
}
