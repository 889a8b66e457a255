/* CuPy's own pool is compiled code, so to keep up this makes as few objects and calls as it can. */
#include "cupy.h"

#include "holding.h"

enum { POINTER, SIZE, DEVICE, FIELD_COUNT };
/* What prepare() returns. */
enum { STREAM, HANDLE, KEEPER };

static struct {
    PyObject *get_device, *get_stream, *prepare, *reword;
    PyTypeObject *base_type, *memory_type;
    PyObject *pointer_type;
    PyObject *fields[FIELD_COUNT]; /* the base's descriptors */
    descrsetfunc set_field;
    destructor end_base;
    size_t holding_offset; /* in a memory, after the base's fields */
    number owner, alignment;
} cupy;

/* The last answer of prepare(), and for each thread the device that it was last called for. */
static PyObject *latest;
static _Thread_local long prepared_device = -1;

static PyObject *prepare(PyObject *device) {
    PyObject *stream = PyObject_CallFunctionObjArgs(cupy.get_stream, device, NULL);
    if (!stream)
        return NULL;
    if (latest && PyTuple_GetItem(latest, STREAM) == stream &&
        PyLong_AsLong(device) == prepared_device) {
        Py_DECREF(stream);
        return Py_NewRef(latest);
    }
    PyObject *answer = PyObject_CallFunctionObjArgs(cupy.prepare, device, stream, NULL);
    Py_DECREF(stream);
    if (answer) {
        PyObject *before = latest;
        latest = Py_NewRef(answer);
        prepared_device = PyLong_AsLong(device);
        Py_XDECREF(before);
    }
    return answer;
}

static struct holding *holding_of(PyObject *memory) {
    return (struct holding *)((char *)memory + cupy.holding_offset);
}

static void deallocate(PyObject *memory) {
    holding_end(holding_of(memory));
    cupy.end_base(memory);
    if (!PyType_HasFeature(cupy.base_type, Py_TPFLAGS_HEAPTYPE))
        Py_DECREF((PyObject *)cupy.memory_type);
}

static int hold(struct holding *holding, PyObject *size, PyObject *device) {
    holding->bytes = PyLong_AsSize_t(size);
    PyObject *answer = PyErr_Occurred() ? NULL : prepare(device);
    if (!answer)
        return -1;
    tenure_alloc_options options = {.flags = TENURE_ON_DEVICE,
                                    .device = (int32_t)PyLong_AsLong(device),
                                    .alignment = cupy.alignment,
                                    .owner = cupy.owner};
    int result =
        holding_allocate(holding, TENURE_DEVICE, PyLong_AsVoidPtr(PyTuple_GetItem(answer, HANDLE)),
                         &options, PyTuple_GetItem(answer, KEEPER));
    Py_DECREF(answer);
    return result;
}

static void reword(PyObject *size, PyObject *device) {
    PyObject *type, *ours, *traceback;
    PyErr_Fetch(&type, &ours, &traceback);
    PyErr_NormalizeException(&type, &ours, &traceback);
    PyObject *theirs = PyObject_CallFunctionObjArgs(cupy.reword, ours, size, device, NULL);
    if (theirs)
        PyErr_SetObject((PyObject *)Py_TYPE(theirs), theirs);
    Py_XDECREF(theirs);
    Py_XDECREF(type);
    Py_XDECREF(ours);
    Py_XDECREF(traceback);
}

static PyObject *point_at(PyObject *memory, PyObject *size, PyObject *device) {
    PyObject *address = PyLong_FromUnsignedLongLong(holding_of(memory)->address);
    PyObject *zero = PyLong_FromLong(0);
    int failed = !address || cupy.set_field(cupy.fields[POINTER], memory, address) ||
                 cupy.set_field(cupy.fields[SIZE], memory, size) ||
                 cupy.set_field(cupy.fields[DEVICE], memory, device);
    PyObject *arguments = failed ? NULL : PyTuple_Pack(2, memory, zero);
    PyObject *pointer = arguments ? PyObject_Call(cupy.pointer_type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(zero);
    Py_XDECREF(address);
    return pointer;
}

static PyObject *allocate(PyObject *Py_UNUSED(self), PyObject *any_size) {
    PyObject *size = PyNumber_Index(any_size);
    PyObject *device = size ? PyObject_CallNoArgs(cupy.get_device) : NULL;
    PyObject *memory = device ? PyType_GenericAlloc(cupy.memory_type, 0) : NULL;
    PyObject *pointer = NULL;
    if (memory && hold(holding_of(memory), size, device) == 0)
        pointer = point_at(memory, size, device);
    else if (memory && PyErr_ExceptionMatches(PyExc_MemoryError))
        reword(size, device);
    Py_XDECREF(memory);
    Py_XDECREF(device);
    Py_XDECREF(size);
    return pointer;
}

/* A memory is made without the base's constructor, which is right only while the base is three
 * numbers and no more. */
static int derive_memory_type(void) {
    static const char *const names[] = {[POINTER] = "ptr", [SIZE] = "size", [DEVICE] = "device_id"};
    PyObject *base = (PyObject *)cupy.base_type;
    PyObject *size = PyObject_GetAttrString(base, "__basicsize__");
    if (!size)
        return -1;
    cupy.holding_offset = PyLong_AsSize_t(size);
    Py_DECREF(size);
    int plain = cupy.holding_offset == sizeof(PyObject) + FIELD_COUNT * sizeof(size_t) &&
                !PyType_HasFeature(cupy.base_type, Py_TPFLAGS_HAVE_GC);
    for (int i = 0; plain && i < FIELD_COUNT; i++) {
        if (!(cupy.fields[i] = PyObject_GetAttrString(base, names[i])))
            return -1;
        plain = Py_IS_TYPE(cupy.fields[i], &PyGetSetDescr_Type);
    }
    if (!plain) {
        PyErr_SetString(PyExc_TypeError, "its BaseMemory has changed");
        return -1;
    }
    cupy.set_field = (descrsetfunc)PyType_GetSlot(&PyGetSetDescr_Type, Py_tp_descr_set);
    cupy.end_base = (destructor)PyType_GetSlot(cupy.base_type, Py_tp_dealloc);
    PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {0}};
    PyType_Spec specification = {.name = "tenure.cupy.Memory",
                                 .basicsize = (int)(cupy.holding_offset + sizeof(struct holding)),
                                 .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                 .slots = slots};
    cupy.memory_type = (PyTypeObject *)PyType_FromSpecWithBases(&specification, base);
    return cupy.memory_type ? 0 : -1;
}

PyObject *cupy_allocator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static PyMethodDef definition = {"allocate", allocate, METH_O,
                                     "Device memory for the current stream, which it is freed on."};
    if (!PyArg_ParseTuple(arguments, "OOO!OOOKK", &cupy.get_device, &cupy.get_stream, &PyType_Type,
                          &cupy.base_type, &cupy.pointer_type, &cupy.prepare, &cupy.reword,
                          &cupy.owner, &cupy.alignment))
        return NULL;
    Py_INCREF(arguments); /* for good, as arrays may outlive the adapter */
    if (!cupy.memory_type && derive_memory_type() < 0)
        return NULL;
    PyObject *home = PyUnicode_FromString("tenure.cupy");
    PyObject *function = home ? PyCFunction_NewEx(&definition, NULL, home) : NULL;
    Py_XDECREF(home);
    return function;
}
