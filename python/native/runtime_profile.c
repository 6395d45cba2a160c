// A profile as a Python object: a capsule that keeps its launcher alive, since a profile lasts only as long as its
// kernel.
#include "runtime.h"

static const char NAME[] = "tilecc.profile";

static void free_capsule(PyObject *capsule) {
    tilecc_profile_free(PyCapsule_GetPointer(capsule, NAME));
    Py_XDECREF((PyObject *)PyCapsule_GetContext(capsule));
}

bool append_profile(PyObject *list, Launcher *launcher, tilecc_profile *profile) {
    PyObject *capsule = PyCapsule_New(profile, NAME, free_capsule);
    if (!capsule) tilecc_profile_free(profile);
    bool appended = capsule && PyCapsule_SetContext(capsule, Py_NewRef((PyObject *)launcher)) == 0 &&
                    PyList_Append(list, capsule) == 0;
    Py_XDECREF(capsule);
    return appended;
}

// profile_report(capsule, format, read)
PyObject *profile_report(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule, *read;
    int format;
    if (!PyArg_ParseTuple(arguments, "OiO", &capsule, &format, &read)) return NULL;
    const tilecc_profile *profile = PyCapsule_GetPointer(capsule, NAME);
    if (!profile) return NULL;
    tilecc_error error;
    SourceReader reader = {read, NULL, PyEval_SaveThread()};
    char *text = tilecc_profile_report(profile, (tilecc_profile_format)format, read_python_source, &reader, &error);
    return finish_reading(&reader, text, &error);
}
