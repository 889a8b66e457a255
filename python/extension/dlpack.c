#include "dlpack.h"

#include "callbacks.h"

#include <stdbool.h>
#include <stdlib.h>

/* The layouts that DLPack 1.0 fixes, and that of the capsule from before it had versions. */
struct tensor {
    void *data;
    int32_t device_type, device_id;
    int32_t dimensions;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
};

struct versioned {
    uint32_t major, minor;
    void *holder;
    void (*deleter)(struct versioned *self);
    uint64_t flags;
    struct tensor tensor;
};

struct unversioned {
    struct tensor tensor;
    void *holder;
    void (*deleter)(struct unversioned *self);
};

enum { MAJOR_VERSION = 1 };
enum { FLAG_READ_ONLY = 1 << 0, FLAG_COPIED = 1 << 1 };
static const char VERSIONED[] = "dltensor_versioned", UNVERSIONED[] = "dltensor";

struct parcel {
    union {
        struct versioned versioned;
        struct unversioned unversioned;
    };
    int64_t shape_and_strides[];
};

static void delete_versioned(struct versioned *self) {
    drop_reference(self->holder);
    free(self);
}

static void delete_unversioned(struct unversioned *self) {
    drop_reference(self->holder);
    free(self);
}

/* A consumer renames the capsule, and then calls the deleter itself. */
static void delete_if_unused(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, VERSIONED))
        delete_versioned(PyCapsule_GetPointer(capsule, VERSIONED));
    else if (PyCapsule_IsValid(capsule, UNVERSIONED))
        delete_unversioned(PyCapsule_GetPointer(capsule, UNVERSIONED));
}

static struct parcel *new_parcel(struct tensor *tensor, PyObject *shape) {
    tensor->dimensions = (int32_t)PyTuple_Size(shape);
    struct parcel *parcel =
        malloc(sizeof *parcel + 2 * (size_t)tensor->dimensions * sizeof(int64_t));
    if (!parcel)
        return (void *)PyErr_NoMemory();
    tensor->shape = parcel->shape_and_strides;
    tensor->strides = tensor->shape + tensor->dimensions;
    uint64_t stride = 1;
    for (int32_t axis = tensor->dimensions - 1; axis >= 0; axis--) {
        tensor->shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape, axis));
        tensor->strides[axis] = (int64_t)stride;
        stride *= tensor->shape[axis] > 1 ? (uint64_t)tensor->shape[axis] : 1;
    }
    if (!PyErr_Occurred())
        return parcel;
    free(parcel);
    return NULL;
}

PyObject *dlpack_capsule(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *holder, *shape;
    number address;
    int versioned, copied;
    struct tensor tensor = {.lanes = 1};
    if (!PyArg_ParseTuple(arguments, "OKO!(bb)(ii)pp", &holder, &address, &PyTuple_Type, &shape,
                          &tensor.code, &tensor.bits, &tensor.device_type, &tensor.device_id,
                          &versioned, &copied))
        return NULL;
    tensor.data = (void *)(uintptr_t)address;
    struct parcel *parcel = new_parcel(&tensor, shape);
    if (!parcel)
        return NULL;
    if (versioned)
        parcel->versioned = (struct versioned){.major = MAJOR_VERSION,
                                               .holder = holder,
                                               .deleter = delete_versioned,
                                               .flags = copied ? FLAG_COPIED : 0,
                                               .tensor = tensor};
    else
        parcel->unversioned = (struct unversioned){tensor, holder, delete_unversioned};
    PyObject *capsule =
        PyCapsule_New(parcel, versioned ? VERSIONED : UNVERSIONED, delete_if_unused);
    if (capsule)
        Py_INCREF(holder);
    else
        free(parcel);
    return capsule;
}

static PyObject *tuple_of(const int64_t *values, int32_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (int32_t i = 0; tuple && i < count; i++) {
        PyObject *value = PyLong_FromLongLong(values[i]);
        if (!value || PyTuple_SetItem(tuple, i, value) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *describe(const struct tensor *tensor, bool versioned, uint64_t flags) {
    if (tensor->dimensions < 0 || (tensor->dimensions && !tensor->shape))
        return PyErr_Format(PyExc_BufferError, "the DLPack capsule has no shape");
    PyObject *shape = tuple_of(tensor->shape, tensor->dimensions);
    if (!shape)
        return NULL;
    PyObject *strides =
        tensor->strides ? tuple_of(tensor->strides, tensor->dimensions) : Py_NewRef(Py_None);
    return Py_BuildValue("{sK sN sN s(iii) si sN sN sN}", "address",
                         (number)(uintptr_t)tensor->data + tensor->byte_offset, "shape", shape,
                         "strides", strides, "type", tensor->code, tensor->bits, tensor->lanes,
                         "device_type", tensor->device_type, "versioned",
                         PyBool_FromLong(versioned), "read_only",
                         PyBool_FromLong((flags & FLAG_READ_ONLY) != 0), "copied",
                         PyBool_FromLong((flags & FLAG_COPIED) != 0));
}

PyObject *dlpack_describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, UNVERSIONED)) {
        const struct unversioned *old = PyCapsule_GetPointer(capsule, UNVERSIONED);
        return describe(&old->tensor, false, 0);
    }
    if (!PyCapsule_IsValid(capsule, VERSIONED))
        return PyErr_Format(PyExc_BufferError, "__dlpack__() gave %R, not an unused DLPack capsule",
                            capsule);
    const struct versioned *managed = PyCapsule_GetPointer(capsule, VERSIONED);
    if (managed->major != MAJOR_VERSION)
        return PyErr_Format(PyExc_BufferError, "the capsule is of DLPack %u, but Tenure reads %d",
                            managed->major, MAJOR_VERSION);
    return describe(&managed->tensor, true, managed->flags);
}
