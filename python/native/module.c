// The entry point of tilecc._native, which gathers the bindings of the builder, the runtime and the simulator.
#define PY_SSIZE_T_CLEAN
#include <Python.h>

// Each adds its types and functions to the module and returns 0, or -1 with an exception set.
int native_add_builder(PyObject *module);
int native_add_runtime(PyObject *module);
int native_add_sim(PyObject *module);
int native_add_evaluator(PyObject *module);

static int add_bindings(PyObject *module) {
    int (*const parts[])(PyObject *) = {native_add_builder, native_add_runtime, native_add_sim, native_add_evaluator};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        if (parts[i] && parts[i](module) < 0) return -1;
    return 0;
}

static PyModuleDef_Slot slots[] = {{Py_mod_exec, (void *)add_bindings}, {0, NULL}};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tilecc._native",
    .m_doc = "The compiler, runtime and simulator of tilecc.",
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__native(void) {
    return PyModuleDef_Init(&definition);
}
