// Converts between Python's objects and the builder's values, and defines _native.Value.
#include "builder.h"

#include <stddef.h>
#include <structmember.h>

// ---- Failures ----

static PyObject *raise_failure(BuilderObject *self) {
    if (PyErr_Occurred()) return NULL;
    tilecc_builder_message error = tilecc_builder_last_error(self->builder);
    if (error.out_of_memory) return PyErr_NoMemory();
    PyObject *errors = PyImport_ImportModule("tilecc.errors");
    if (!errors) return NULL;
    PyObject *message = PyUnicode_DecodeUTF8(error.message, (Py_ssize_t)strlen(error.message), "replace");
    PyObject *file = error.file ? PyUnicode_DecodeFSDefault(error.file) : Py_NewRef(Py_None);
    PyObject *exception = PyObject_CallMethod(errors, "CompileError", "NNii", message, file, error.line, error.column);
    if (exception) PyErr_SetObject((PyObject *)Py_TYPE(exception), exception);
    Py_XDECREF(exception);
    Py_DECREF(errors);
    return NULL;
}

PyObject *none_unless_failed(BuilderObject *self, bool succeeded) {
    return succeeded && !PyErr_Occurred() ? Py_NewRef(Py_None) : raise_failure(self);
}

// ---- From Python ----

static tilecc_value *adapted(BuilderObject *self, PyObject *object) {
    PyObject *replacement = PyObject_CallFunctionObjArgs(self->adapt, self, object, NULL);
    tilecc_value *value = replacement ? from_python(self, replacement) : NULL;
    Py_XDECREF(replacement);
    return value;
}

static tilecc_value *integer_from_python(BuilderObject *self, PyObject *object) {
    int overflow;
    long long number = PyLong_AsLongLongAndOverflow(object, &overflow);
    if (!overflow) return tilecc_int(self->builder, number);
    unsigned long long large = PyLong_AsUnsignedLongLong(object);
    if (!PyErr_Occurred()) return tilecc_unsigned(self->builder, large);
    PyErr_Clear();
    return adapted(self, object);
}

// Takes over the reference to `sequence`, which may be NULL. The caller frees the array.
static tilecc_value **items_from_python(BuilderObject *self, PyObject *sequence, int *count) {
    PyObject *tuple = sequence ? PySequence_Tuple(sequence) : NULL;
    Py_XDECREF(sequence);
    if (!tuple) return NULL;
    *count = (int)PyTuple_Size(tuple);
    tilecc_value **items = PyMem_Malloc(sizeof *items * ((size_t)*count + 1));
    if (!items) PyErr_NoMemory();
    for (int i = 0; items && i < *count; i++) items[i] = from_python(self, PyTuple_GetItem(tuple, i));
    Py_DECREF(tuple);
    return items;
}

static tilecc_value *tuple_from_python(BuilderObject *self, PyObject *sequence) {
    int count;
    tilecc_value **items = items_from_python(self, Py_NewRef(sequence), &count);
    tilecc_value *tuple = items ? tilecc_tuple(self->builder, items, count) : NULL;
    PyMem_Free(items);
    return tuple;
}

static tilecc_value *dict_from_python(BuilderObject *self, PyObject *dict) {
    int key_count, count;
    tilecc_value **keys = items_from_python(self, PyDict_Keys(dict), &key_count);
    tilecc_value **values = keys ? items_from_python(self, PyDict_Values(dict), &count) : NULL;
    tilecc_value *result = NULL;
    if (values) result = tilecc_dict(self->builder, keys, values, count < key_count ? count : key_count);
    PyMem_Free(keys);
    PyMem_Free(values);
    return result;
}

static tilecc_value *slice_from_python(BuilderObject *self, PyObject *slice) {
    static const char *const names[3] = {"start", "stop", "step"};
    tilecc_value *parts[3];
    for (int i = 0; i < 3; i++) {
        PyObject *part = PyObject_GetAttrString(slice, names[i]);
        parts[i] = part ? from_python(self, part) : NULL;
        Py_XDECREF(part);
        if (!parts[i]) return NULL;
    }
    return tilecc_slice(self->builder, parts[0], parts[1], parts[2]);
}

static tilecc_value *compound_from_python(BuilderObject *self, PyObject *object) {
    if (PyTuple_Check(object) || PyList_Check(object)) return tuple_from_python(self, object);
    if (PyDict_Check(object)) return dict_from_python(self, object);
    return PySlice_Check(object) ? slice_from_python(self, object) : adapted(self, object);
}

tilecc_value *from_python(BuilderObject *self, PyObject *object) {
    if (PyErr_Occurred()) return NULL;
    if ((PyObject *)Py_TYPE(object) == self->value_class && ((ValueObject *)object)->owner == self)
        return ((ValueObject *)object)->value;
    if (object == Py_None) return tilecc_none(self->builder);
    if (PyBool_Check(object)) return tilecc_bool(self->builder, object == Py_True);
    if (PyFloat_Check(object)) return tilecc_float(self->builder, PyFloat_AsDouble(object));
    if (PyUnicode_Check(object)) {
        const char *text = PyUnicode_AsUTF8AndSize(object, NULL);
        if (!text) return NULL;
        bool is_dtype = (PyObject *)Py_TYPE(object) == self->dtype_class;
        return is_dtype ? tilecc_lookup(self->builder, text) : tilecc_string(self->builder, text);
    }
    if (Py_EnterRecursiveCall(" while passing a value to a kernel")) return NULL;
    tilecc_value *value = PyLong_Check(object) ? integer_from_python(self, object) : compound_from_python(self, object);
    Py_LeaveRecursiveCall();
    return value;
}

// ---- To Python ----

static PyObject *items_to_python(BuilderObject *self, tilecc_value *value) {
    int count = tilecc_length(value);
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *item = to_python(self, tilecc_item(value, i));
        if (!item || PyTuple_SetItem(tuple, i, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *wrap(BuilderObject *self, tilecc_value *value) {
    ValueObject *object = (ValueObject *)PyType_GenericAlloc((PyTypeObject *)self->value_class, 0);
    if (object) {
        object->owner = (BuilderObject *)Py_NewRef((PyObject *)self);
        object->value = value;
    }
    return (PyObject *)object;
}

static PyObject *number_to_python(const tilecc_value *value) {
    int64_t integer;
    double real;
    if (tilecc_kind_of(value) != TILECC_FLOAT && tilecc_as_int(value, &integer))
        return tilecc_kind_of(value) == TILECC_BOOL ? PyBool_FromLong(integer) : PyLong_FromLongLong(integer);
    return tilecc_as_float(value, &real) ? PyFloat_FromDouble(real) : Py_NewRef(Py_None);
}

PyObject *to_python(BuilderObject *self, tilecc_value *value) {
    if (!value || PyErr_Occurred()) return raise_failure(self);
    switch (tilecc_kind_of(value)) {
    case TILECC_NONE: Py_RETURN_NONE;
    case TILECC_BOOL:
    case TILECC_INT:
    case TILECC_FLOAT: return number_to_python(value);
    case TILECC_STRING: return PyUnicode_FromString(tilecc_as_string(value));
    case TILECC_DTYPE: return PyObject_CallFunction(self->dtype_class, "s", tilecc_as_string(value));
    case TILECC_TUPLE: return items_to_python(self, value);
    default: return wrap(self, value);
    }
}

// ---- Callbacks ----

struct Callback {
    BuilderObject *owner;
    PyObject *callable;
    Callback *next;
};

static void restore_position(BuilderObject *self, PyObject *file, int line, int column) {
    PyObject *moved = self->file;
    self->file = file;
    self->line = line;
    self->column = column;
    Py_XDECREF(moved);
    if (file) tilecc_builder_at(self->builder, PyBytes_AsString(file), line, column);
}

static tilecc_value *call_back(void *user, tilecc_value *const *arguments, int count) {
    Callback *callback = user;
    BuilderObject *self = callback->owner;
    PyObject *tuple = to_python(self, tilecc_tuple(self->builder, arguments, count));
    if (!tuple) return NULL;
    PyObject *file = Py_XNewRef(self->file);
    int line = self->line, column = self->column;
    PyObject *result = PyObject_CallObject(callback->callable, tuple);
    tilecc_value *value = result ? from_python(self, result) : NULL;
    restore_position(self, file, line, column);
    Py_XDECREF(result);
    Py_DECREF(tuple);
    return value;
}

tilecc_value *lambda_from_python(BuilderObject *self, PyObject *callable, int arity) {
    Callback *callback = PyMem_Malloc(sizeof *callback);
    if (!callback) {
        PyErr_NoMemory();
        return NULL;
    }
    *callback = (Callback){self, Py_NewRef(callable), self->callbacks};
    self->callbacks = callback;
    return tilecc_lambda(self->builder, call_back, callback, arity);
}

// The records stay, since the builder's values still point at them.
void release_callbacks(BuilderObject *self) {
    for (Callback *callback = self->callbacks; callback; callback = callback->next) {
        PyObject *callable = callback->callable;
        callback->callable = Py_NewRef(Py_None);
        Py_DECREF(callable);
    }
}

void free_callbacks(BuilderObject *self) {
    while (self->callbacks) {
        Callback *callback = self->callbacks;
        self->callbacks = callback->next;
        Py_DECREF(callback->callable);
        PyMem_Free(callback);
    }
}

// ---- _native.Value ----

static void value_free(PyObject *object) {
    PyTypeObject *type = Py_TYPE(object);
    Py_XDECREF((PyObject *)((ValueObject *)object)->owner);
    ((freefunc)PyType_GetSlot(type, Py_tp_free))(object);
    Py_DECREF(type);
}

static PyObject *value_kind(ValueObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(tilecc_kind_of(self->value));
}

static PyObject *value_number(ValueObject *self, void *Py_UNUSED(closure)) {
    return number_to_python(self->value);
}

static PyObject *value_label(ValueObject *self, void *Py_UNUSED(closure)) {
    return Py_BuildValue("z", tilecc_as_string(self->value));
}

static PyObject *value_truth(ValueObject *self, void *Py_UNUSED(closure)) {
    tilecc_truth truth = tilecc_truth_of(self->value);
    return truth == TILECC_RUN_TIME ? Py_NewRef(Py_None) : PyBool_FromLong(truth == TILECC_TRUE);
}

static PyObject *value_place(ValueObject *self, void *Py_UNUSED(closure)) {
    return PyLong_FromLong(tilecc_parameter_index(self->owner->builder, self->value));
}

static PyObject *value_description(ValueObject *self, void *Py_UNUSED(closure)) {
    const char *text = tilecc_describe(self->owner->builder, self->value);
    return text ? PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace") : raise_failure(self->owner);
}

static PyGetSetDef value_properties[] = {
    {"_kind", (getter)value_kind, NULL, "A tilecc_kind.", NULL},
    {"_number", (getter)value_number, NULL, "The value of a constant, else None.", NULL},
    {"_label", (getter)value_label, NULL, "The name of a buffer, an operation or a symbol, else None.", NULL},
    {"_truth", (getter)value_truth, NULL, "True, False, or None if only known at run time.", NULL},
    {"_place", (getter)value_place, NULL, "The index among the parameters, or -1.", NULL},
    {"_description", (getter)value_description, NULL, "A few words for messages.", NULL},
    {0},
};

static PyMemberDef value_members[] = {
    {"_builder", T_OBJECT, offsetof(ValueObject, owner), READONLY, "The builder that made it."},
    {0},
};

static PyObject *value_refuse_new(PyTypeObject *Py_UNUSED(type), PyObject *Py_UNUSED(a), PyObject *Py_UNUSED(k)) {
    PyErr_SetString(PyExc_TypeError, "only a builder makes values");
    return NULL;
}

static PyType_Slot value_slots[] = {
    {Py_tp_new, (void *)value_refuse_new},
    {Py_tp_dealloc, (void *)value_free},
    {Py_tp_getset, value_properties},
    {Py_tp_members, value_members},
    {0, NULL},
};

PyType_Spec value_spec = {
    .name = "tilecc._native.Value",
    .basicsize = sizeof(ValueObject),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .slots = value_slots,
};
