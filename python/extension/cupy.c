/* CuPy's own pool is compiled code, so to keep up this makes as few objects and calls as it can. */
#include "cupy.h"

#include "holding.h"

#include <stdbool.h>

enum { POINTER, SIZE, DEVICE, FIELD_COUNT };

/* What follows the base's fields in a memory. */
struct tail {
    struct holding holding;
    int device;
};

static struct {
    PyObject *get_device, *get_stream, *prepare, *watch, *reword, *pool;
    PyTypeObject *base_type, *memory_type;
    PyObject *pointer_type;
    PyObject *fields[FIELD_COUNT]; /* the base's descriptors */
    PyObject *ptr_name;
    descrsetfunc set_field;
    destructor end_base;
    size_t tail_offset;
    number owner, alignment;
    PyObject *allocate_with_hooks, *tell_hooks; /* NULL until a memory hook has been entered */
} cupy;

/* The last answer of watch(), and the handle that it was for. */
static PyObject *latest_life;
static tenure_stream latest_handle;

/* The device that prepare() was last called for. */
static _Thread_local long prepared_device = -1;

static struct tail *tail_of(PyObject *memory) {
    return (struct tail *)((char *)memory + cupy.tail_offset);
}

static number rounded(number bytes) {
    return (bytes + cupy.alignment - 1) / cupy.alignment * cupy.alignment;
}

static void tell_hooks(const char *event, PyObject *memory, number address, number bytes) {
    PyObject *result =
        PyObject_CallFunction(cupy.tell_hooks, "siKKK", event, tail_of(memory)->device,
                              rounded(bytes), address, (number)(uintptr_t)memory);
    if (!result)
        PyErr_WriteUnraisable(NULL);
    Py_XDECREF(result);
}

/* A stream's life is a list that is emptied before the stream is destroyed. The GIL is kept from
 * here to the end of the free, so that this cannot happen in between. */
static void end(struct holding *holding) {
    if (holding->keeper && PyList_CheckExact(holding->keeper) && !PyList_Size(holding->keeper))
        holding->stream = (uintptr_t)TENURE_STREAM_UNKNOWN;
    holding_end_with_gil(holding);
}

static void release(PyObject *memory) {
    struct holding *holding = &tail_of(memory)->holding;
    number address = holding->address, bytes = holding->bytes;
    if (!address || !cupy.tell_hooks) {
        end(holding);
        return;
    }
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    tell_hooks("free_preprocess", memory, address, bytes);
    end(holding);
    tell_hooks("free_postprocess", memory, address, bytes);
    PyErr_Restore(type, error, traceback);
}

static void deallocate(PyObject *memory) {
    release(memory);
    cupy.end_base(memory);
    if (!PyType_HasFeature(cupy.base_type, Py_TPFLAGS_HEAPTYPE))
        Py_DECREF((PyObject *)cupy.memory_type);
}

static PyObject *free_now(PyObject *memory, PyObject *Py_UNUSED(arguments)) {
    PyObject *zero = PyLong_FromLong(0);
    int failed = cupy.set_field(cupy.fields[POINTER], memory, zero);
    Py_DECREF(zero);
    if (failed)
        return NULL;
    release(memory);
    Py_RETURN_NONE;
}

static int prepare(PyObject *device, long number_of_device) {
    if (number_of_device == prepared_device)
        return 0;
    PyObject *result = PyObject_CallFunctionObjArgs(cupy.prepare, device, NULL);
    prepared_device = result ? number_of_device : -1;
    Py_XDECREF(result);
    return result ? 0 : -1;
}

/* The stream's life; None if that is not known, and True for the default stream. */
static PyObject *life_of(PyObject *stream, tenure_stream handle) {
    if ((uintptr_t)handle <= (uintptr_t)TENURE_STREAM_LEGACY)
        return Py_NewRef(Py_True);
    if (handle == latest_handle && (latest_life == Py_None || PyList_Size(latest_life)))
        return Py_NewRef(latest_life);
    PyObject *life = PyObject_CallFunctionObjArgs(cupy.watch, stream, NULL);
    if (life) {
        Py_XDECREF(latest_life);
        latest_life = Py_NewRef(life);
        latest_handle = handle;
    }
    return life;
}

static int hold(struct tail *tail, PyObject *size, PyObject *device) {
    tail->holding.bytes = PyLong_AsSize_t(size);
    tail->device = (int)PyLong_AsLong(device);
    if (PyErr_Occurred() || prepare(device, tail->device) < 0)
        return -1;
    PyObject *stream = PyObject_CallFunctionObjArgs(cupy.get_stream, device, NULL);
    PyObject *pointer = stream ? PyObject_GetAttr(stream, cupy.ptr_name) : NULL;
    tenure_stream handle = pointer ? PyLong_AsVoidPtr(pointer) : NULL;
    PyObject *life = PyErr_Occurred() ? NULL : life_of(stream, handle);
    tenure_alloc_options options = {.flags = TENURE_ON_DEVICE | TENURE_AS_TENANT,
                                    .device = tail->device,
                                    .alignment = cupy.alignment,
                                    .owner = cupy.owner};
    int result =
        life ? holding_allocate(&tail->holding, TENURE_DEVICE, handle, &options, life) : -1;
    Py_XDECREF(life);
    Py_XDECREF(pointer);
    Py_XDECREF(stream);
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

static PyObject *point_at(PyObject *memory, PyObject *device) {
    const struct holding *holding = &tail_of(memory)->holding;
    PyObject *address = PyLong_FromUnsignedLongLong(holding->address);
    PyObject *size = PyLong_FromUnsignedLongLong(rounded(holding->bytes));
    PyObject *zero = PyLong_FromLong(0);
    int failed = !address || !size || cupy.set_field(cupy.fields[POINTER], memory, address) ||
                 cupy.set_field(cupy.fields[SIZE], memory, size) ||
                 cupy.set_field(cupy.fields[DEVICE], memory, device);
    PyObject *arguments = failed ? NULL : PyTuple_Pack(2, memory, zero);
    PyObject *pointer = arguments ? PyObject_Call(cupy.pointer_type, arguments, NULL) : NULL;
    Py_XDECREF(arguments);
    Py_XDECREF(zero);
    Py_XDECREF(size);
    Py_XDECREF(address);
    return pointer;
}

static PyObject *allocate_plainly(PyObject *Py_UNUSED(self), PyObject *any_size) {
    PyObject *size = PyNumber_Index(any_size);
    PyObject *device = size ? PyObject_CallNoArgs(cupy.get_device) : NULL;
    PyObject *memory = device ? PyType_GenericAlloc(cupy.memory_type, 0) : NULL;
    PyObject *pointer = NULL;
    if (memory && hold(tail_of(memory), size, device) == 0)
        pointer = point_at(memory, device);
    else if (memory && PyErr_ExceptionMatches(PyExc_MemoryError))
        reword(size, device);
    Py_XDECREF(memory);
    Py_XDECREF(device);
    Py_XDECREF(size);
    return pointer;
}

static PyObject *allocate(PyObject *self, PyObject *size) {
    return cupy.allocate_with_hooks
               ? PyObject_CallFunctionObjArgs(cupy.allocate_with_hooks, size, NULL)
               : allocate_plainly(self, size);
}

/* A memory is made without the base's constructor, which is right only while the base is three
 * numbers and no more. */
static int derive_memory_type(void) {
    static const char *const names[] = {[POINTER] = "ptr", [SIZE] = "size", [DEVICE] = "device_id"};
    PyObject *base = (PyObject *)cupy.base_type;
    PyObject *size = PyObject_GetAttrString(base, "__basicsize__");
    if (!size)
        return -1;
    cupy.tail_offset = PyLong_AsSize_t(size);
    Py_DECREF(size);
    int plain = cupy.tail_offset == sizeof(PyObject) + FIELD_COUNT * sizeof(size_t) &&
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
    static PyMethodDef methods[] = {
        {"free", free_now, METH_NOARGS, "Frees it ahead of the last reference."}, {0}};
    PyType_Slot slots[] = {{Py_tp_dealloc, deallocate}, {Py_tp_methods, methods}, {0}};
    PyType_Spec specification = {.name = "tenure.cupy.Memory",
                                 .basicsize = (int)(cupy.tail_offset + sizeof(struct tail)),
                                 .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
                                 .slots = slots};
    cupy.memory_type = (PyTypeObject *)PyType_FromSpecWithBases(&specification, base);
    /* What CuPy calls plain device memory, where it asks a pool's block for its sort. */
    PyObject *identity = cupy.memory_type ? PyUnicode_FromString("Memory") : NULL;
    int result =
        identity ? PyObject_SetAttrString((PyObject *)cupy.memory_type, "identity", identity) : -1;
    Py_XDECREF(identity);
    return result;
}

/* CuPy's own allocator is a method of its pool, and programs find the pool by way of it. */
static PyObject *new_function(PyMethodDef *definition) {
    PyObject *home = PyUnicode_FromString("tenure.cupy");
    PyObject *function = home ? PyCFunction_NewEx(definition, cupy.pool, home) : NULL;
    Py_XDECREF(home);
    return function;
}

static PyObject *make_allocators(PyObject *Py_UNUSED(module), PyObject *arguments) {
    static PyMethodDef definitions[] = {
        {"allocate", allocate, METH_O, "Device memory for the current stream."},
        {"allocate_plainly", allocate_plainly, METH_O, "The same without memory hooks."}};
    if (!PyArg_ParseTuple(arguments, "OOO!OOOOOKK", &cupy.get_device, &cupy.get_stream,
                          &PyType_Type, &cupy.base_type, &cupy.pointer_type, &cupy.pool,
                          &cupy.prepare, &cupy.watch, &cupy.reword, &cupy.owner, &cupy.alignment))
        return NULL;
    Py_INCREF(arguments); /* for good, as arrays may outlive the adapter */
    if (!(cupy.ptr_name = PyUnicode_InternFromString("ptr")) ||
        (!cupy.memory_type && derive_memory_type() < 0))
        return NULL;
    return Py_BuildValue("NN", new_function(&definitions[0]), new_function(&definitions[1]));
}

static PyObject *call_hooks(PyObject *Py_UNUSED(module), PyObject *arguments) {
    if (!cupy.tell_hooks &&
        !PyArg_ParseTuple(Py_NewRef(arguments), "OO", &cupy.allocate_with_hooks, &cupy.tell_hooks))
        return NULL;
    Py_RETURN_NONE;
}

/* Python refuses this for a compiled class, but a subclass that adds no field has its layout. */
static PyObject *change_class(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *pool;
    PyTypeObject *subclass;
    if (!PyArg_ParseTuple(arguments, "OO!", &pool, &PyType_Type, &subclass))
        return NULL;
    PyTypeObject *base = Py_TYPE(pool);
    PyObject *old_size = PyObject_GetAttrString((PyObject *)base, "__basicsize__");
    PyObject *new_size = PyObject_GetAttrString((PyObject *)subclass, "__basicsize__");
    bool alike = old_size && new_size && PyObject_RichCompareBool(old_size, new_size, Py_EQ) == 1 &&
                 PyType_GetSlot(subclass, Py_tp_base) == base &&
                 PyType_HasFeature(base, Py_TPFLAGS_HAVE_GC);
    Py_XDECREF(old_size);
    Py_XDECREF(new_size);
    if (!alike)
        return PyErr_Format(PyExc_TypeError, "its default pool is a %R", base);
    Py_SET_TYPE(pool, (PyTypeObject *)Py_NewRef((PyObject *)subclass));
    Py_RETURN_NONE;
}

PyMethodDef cupy_functions[] = {
    {"cupy_allocators", make_allocators, METH_VARARGS, "Makes them, with and without hooks."},
    {"cupy_call_hooks", call_hooks, METH_VARARGS, "From now on they go through these functions."},
    {"cupy_change_class", change_class, METH_VARARGS, "Makes a pool an instance of a subclass."},
    {0},
};
