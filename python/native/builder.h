// What the two halves of the builder's binding share.
#ifndef TILECC_NATIVE_BUILDER_H
#define TILECC_NATIVE_BUILDER_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tilecc/builder.h"

typedef struct Callback Callback;

typedef struct {
    PyObject_HEAD tilecc_builder *builder;
    PyObject *value_class; // the subclass of _native.Value that results are made of
    PyObject *dtype_class; // called with a dtype's name
    PyObject *adapt;       // adapt(builder, object) gives something convertible in place of an object that is not
    PyObject *file;        // with line and column, the position last set
    int line, column;
    Callback *callbacks;
} BuilderObject;

// A value that has no plain Python counterpart.
typedef struct {
    PyObject_HEAD BuilderObject *owner;
    tilecc_value *value;
} ValueObject;

extern PyType_Spec value_spec;

// NULL on failure, which is either a Python exception or the builder's last error. Fails at once if an exception is
// already set, so conversions nest just as the builder's own calls do.
tilecc_value *from_python(BuilderObject *self, PyObject *object);

// These two raise the pending failure when given NULL or false.
PyObject *to_python(BuilderObject *self, tilecc_value *value);
PyObject *none_unless_failed(BuilderObject *self, bool succeeded);

// The callable is kept until release_callbacks.
tilecc_value *lambda_from_python(BuilderObject *self, PyObject *callable, int arity);
void release_callbacks(BuilderObject *self);
void free_callbacks(BuilderObject *self);

#endif
