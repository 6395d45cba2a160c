// Binds the reference evaluator, the .tile parser and the printer. A function travels as a capsule.
#include "runtime.h"

#include <string.h>
#include <time.h>

static const char CAPSULE[] = "tilecc.function";

// ---- The evaluator ----

typedef struct {
    PyThreadState *thread;
    double deadline;
} Watch;

static double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static bool may_go_on(void *user, uint64_t blocks_done, uint64_t blocks) {
    Watch *watch = user;
    PyEval_RestoreThread(watch->thread);
    if (PyErr_CheckSignals() == 0 && seconds_now() > watch->deadline)
        PyErr_Format(PyExc_TimeoutError, "the evaluator had run %llu of %llu blocks", (unsigned long long)blocks_done,
                     (unsigned long long)blocks);
    bool goes_on = !PyErr_Occurred();
    watch->thread = PyEval_SaveThread();
    return goes_on;
}

// evaluate(function, arguments, work_limit, written, seconds) gives the blocks run and the blocks in all. The arguments
// are as Launcher.launch takes them, and `written` is empty or has an address, or 0, for each.
static PyObject *evaluate(PyObject *module, PyObject *arguments) {
    (void)module;
    PyObject *capsule, *inputs, *masks;
    unsigned long long work_limit;
    double seconds;
    if (!PyArg_ParseTuple(arguments, "OO!KO!d", &capsule, &PyTuple_Type, &inputs, &work_limit, &PyTuple_Type, &masks,
                          &seconds))
        return NULL;
    tilecc_function *function = PyCapsule_GetPointer(capsule, CAPSULE);
    if (!function) return NULL;
    int count = (int)PyTuple_Size(inputs);
    tilecc_argument *converted = PyMem_Calloc((size_t)count + 1, sizeof *converted);
    uint8_t **written = PyMem_Calloc((size_t)count + 1, sizeof *written);
    bool succeeded = (converted && written) || PyErr_NoMemory();
    for (int i = 0; succeeded && i < count && i < PyTuple_Size(masks); i++)
        succeeded = (written[i] = PyLong_AsVoidPtr(PyTuple_GetItem(masks, i))) || !PyErr_Occurred();
    tilecc_evaluation evaluation = {.work_limit = work_limit, .written = written};
    for (int i = 0; succeeded && i < count; i++) succeeded = read_argument(PyTuple_GetItem(inputs, i), &converted[i]);
    tilecc_error error;
    if (succeeded) {
        Watch watch = {PyEval_SaveThread(), seconds_now() + seconds};
        tilecc_launch_options options = {.progress = may_go_on, .user = &watch};
        succeeded = tilecc_evaluate(function, converted, count, &options, &evaluation, &error);
        PyEval_RestoreThread(watch.thread);
    }
    PyMem_Free(converted);
    PyMem_Free(written);
    if (!succeeded) return raise_error(&error);
    return Py_BuildValue("KK", (unsigned long long)evaluation.blocks_run, (unsigned long long)evaluation.blocks);
}

// ---- Text ----

static void release_function(PyObject *capsule) {
    tilecc_builder_free(PyCapsule_GetPointer(capsule, CAPSULE));
}

// parse(bytes, file, ((name, value), ...))
static PyObject *parse(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *text;
    Py_ssize_t length;
    PyObject *pairs;
    tilecc_parse_options options = {0};
    if (!PyArg_ParseTuple(arguments, "y#sO!", &text, &length, &options.file, &PyTuple_Type, &pairs)) return NULL;
    options.definition_count = (int)PyTuple_Size(pairs);
    tilecc_option *definitions = PyMem_Calloc((size_t)options.definition_count + 1, sizeof *definitions);
    if (!definitions) return PyErr_NoMemory();
    options.definitions = definitions;
    bool succeeded = true;
    for (int i = 0; succeeded && i < options.definition_count; i++)
        succeeded = PyArg_ParseTuple(PyTuple_GetItem(pairs, i), "ss", &definitions[i].name, &definitions[i].value);
    tilecc_error error;
    tilecc_function *function = succeeded ? tilecc_parse(text, (size_t)length, &options, &error) : NULL;
    PyMem_Free(definitions);
    if (!function) return raise_error(&error);
    PyObject *capsule = PyCapsule_New(function, CAPSULE, release_function);
    if (!capsule) tilecc_builder_free(function);
    return capsule;
}

static PyObject *function_text(PyObject *module, PyObject *capsule) {
    (void)module;
    tilecc_function *function = PyCapsule_GetPointer(capsule, CAPSULE);
    tilecc_error error;
    char *text = function ? tilecc_function_text(function, &error) : NULL;
    if (!text) return raise_error(&error);
    PyObject *result = PyUnicode_DecodeUTF8(text, (Py_ssize_t)strlen(text), "replace");
    tilecc_free(text);
    return result;
}

static PyMethodDef functions[] = {
    {"evaluate", evaluate, METH_VARARGS, NULL},
    {"parse", parse, METH_VARARGS, NULL},
    {"function_text", function_text, METH_O, NULL},
    {0},
};

int native_add_evaluator(PyObject *module) {
    return PyModule_AddFunctions(module, functions);
}
