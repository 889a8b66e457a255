/* tenure._core: the calls of libtenure.so that Python needs. _core.pyi gives their types. */
#include "block.h"
#include "callbacks.h"
#include "calls.h"
#include "cupy.h"
#include "dlpack.h"
#include "lender.h"
#include "pipeline.h"
#include "registration.h"
#include "replay.h"
#include "stack.h"

static PyMethodDef functions[] = {
    {"dlpack_capsule", dlpack_capsule, METH_VARARGS, "Describes an array in a DLPack capsule."},
    {"dlpack_describe", dlpack_describe, METH_O, "Reads a DLPack capsule."},
    {"end_stacks", end_stacks, METH_NOARGS, "Marks the program's end in the trace."},
    {"follow_stacks", follow_stacks, METH_VARARGS, "Gives the trace Python's lines."},
    {"on_pressure", on_pressure, METH_O, "Adds a function that is asked to free memory."},
    {"replay", replay, METH_VARARGS, "Plays a log's events, and returns their nanoseconds."},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "tenure._core",
    .m_doc = "The calls of libtenure.so that Python needs.",
    .m_size = -1,
    .m_methods = functions,
};

static int add_constants(PyObject *module) {
#define CONSTANT(name)                                                                             \
    { #name, (long)TENURE_##name }
    const struct {
        const char *name;
        long value;
    } constants[] = {
        CONSTANT(DEVICE),         CONSTANT(HOST),           CONSTANT(PINNED),
        CONSTANT(MANAGED),        CONSTANT(SHARED),         CONSTANT(REGISTERED),
        CONSTANT(ON_DEVICE),      CONSTANT(CLASSIC),        CONSTANT(HUGE_PAGES),
        CONSTANT(WRITE_COMBINED), CONSTANT(STREAM_LEGACY),  CONSTANT(STREAM_PER_THREAD),
        CONSTANT(ALL_DEVICES),    CONSTANT(KERNEL),         CONSTANT(KERNEL_FREE),
        CONSTANT(STRING),         CONSTANT(PIPELINE_INPUT), CONSTANT(PIPELINE_OUTPUT),
        CONSTANT(STREAM_UNKNOWN), CONSTANT(AS_TENANT),
    };
#undef CONSTANT
    for (size_t i = 0; i < sizeof constants / sizeof *constants; i++)
        if (PyModule_AddIntConstant(module, constants[i].name, constants[i].value) < 0)
            return -1;
    return 0;
}

PyMODINIT_FUNC PyInit__core(void) {
    PyObject *module = PyModule_Create(&definition);
    if (!module)
        return NULL;
    if (error_add_types(module) < 0 || block_add_to(module) < 0 || lender_add_to(module) < 0 ||
        registration_add_to(module) < 0 || pipeline_add_to(module) < 0 ||
        add_constants(module) < 0 || PyModule_AddFunctions(module, action_functions) < 0 ||
        PyModule_AddFunctions(module, information_functions) < 0 ||
        PyModule_AddFunctions(module, cupy_functions) < 0) {
        Py_DECREF(module);
        return NULL;
    }
    return module;
}
