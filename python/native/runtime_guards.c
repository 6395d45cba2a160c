// Checks that the Python values from which a kernel was built are still what they were. tilecc/snapshots.py makes the
// guards, each a tuple (kind, holder, name, expected). NotImplemented is expected where there was no value.
#include "runtime.h"

#include <math.h>

enum {
    GUARD_ITEM,      // holder[name], of a dict
    GUARD_ATTRIBUTE, // holder.name
    GUARD_CONTENTS,  // tuple(holder)
    GUARD_SIZE,      // len(holder), of a dict
    GUARD_PROBE,     // holder(), which need only be equal
};

bool is_same_object(PyObject *given, PyObject *known) {
    if (given == known) return true;
    if (Py_TYPE(given) != Py_TYPE(known)) return false;
    if (PyLong_CheckExact(given) || PyUnicode_CheckExact(given))
        return PyObject_RichCompareBool(given, known, Py_EQ) > 0;
    if (!PyFloat_CheckExact(given)) return false;
    double first = PyFloat_AsDouble(given), second = PyFloat_AsDouble(known);
    return first == second && !signbit(first) == !signbit(second);
}

static bool has_item(PyObject *holder, PyObject *name, PyObject *expected) {
    PyObject *found = PyDict_GetItemWithError(holder, name);
    return is_same_object(found ? found : Py_NotImplemented, expected);
}

static bool has_attribute(PyObject *holder, PyObject *name, PyObject *expected) {
    PyObject *found = PyObject_GetAttr(holder, name);
    bool holds = is_same_object(found ? found : Py_NotImplemented, expected);
    Py_XDECREF(found);
    return holds;
}

static bool has_contents(PyObject *holder, PyObject *expected) {
    PyObject *found = PySequence_Tuple(holder);
    Py_ssize_t count = PyTuple_Size(expected);
    bool holds = found && PyTuple_Size(found) == count;
    while (holds && count--) holds = is_same_object(PyTuple_GetItem(found, count), PyTuple_GetItem(expected, count));
    Py_XDECREF(found);
    return holds;
}

static bool probe_agrees(PyObject *probe, PyObject *expected) {
    PyObject *found = PyObject_CallNoArgs(probe);
    bool holds = found && PyObject_RichCompareBool(found, expected, Py_EQ) > 0;
    Py_XDECREF(found);
    return holds;
}

Guard guard_of(PyObject *tuple) {
    return (Guard){PyLong_AsLong(PyTuple_GetItem(tuple, 0)), PyTuple_GetItem(tuple, 1), PyTuple_GetItem(tuple, 2),
                   PyTuple_GetItem(tuple, 3)};
}

static bool check(const Guard *guard) {
    switch (guard->kind) {
    case GUARD_ITEM: return has_item(guard->holder, guard->name, guard->expected);
    case GUARD_ATTRIBUTE: return has_attribute(guard->holder, guard->name, guard->expected);
    case GUARD_CONTENTS: return has_contents(guard->holder, guard->expected);
    case GUARD_SIZE: return PyDict_Size(guard->holder) == PyLong_AsSsize_t(guard->expected);
    default: return probe_agrees(guard->holder, guard->expected);
    }
}

// A guard that holds has raised nothing, unless it expected a value to be missing.
bool guard_holds(const Guard *guard) {
    bool holds = check(guard);
    if ((holds && guard->expected != Py_NotImplemented) || !PyErr_Occurred()) return holds;
    if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
    PyErr_Clear();
    return holds;
}

PyObject *guards_hold(PyObject *Py_UNUSED(module), PyObject *guards) {
    bool holds = true;
    for (Py_ssize_t i = PyTuple_Size(guards); holds && i-- > 0;) {
        Guard guard = guard_of(PyTuple_GetItem(guards, i));
        holds = guard_holds(&guard);
    }
    return PyErr_Occurred() ? NULL : PyBool_FromLong(holds);
}
