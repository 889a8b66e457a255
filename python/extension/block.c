#include "block.h"

#include "callbacks.h"
#include "holding.h"

#include <structmember.h>

struct block {
    PyObject head;
    int kind;
    struct holding holding;
};

static PyTypeObject *block_type;

static struct block *new_block(int kind, number bytes) {
    struct block *block = (struct block *)PyType_GenericAlloc(block_type, 0);
    if (block) {
        block->kind = kind;
        block->holding.bytes = bytes;
        block->holding.stream = (uintptr_t)TENURE_STREAM_UNKNOWN;
    }
    return block;
}

static PyObject *deliver(struct block *block, void *address, tenure_status status) {
    if (status == TENURE_OK) {
        block->holding.address = (uintptr_t)address;
        return &block->head;
    }
    Py_DECREF(&block->head);
    return error_raise(status);
}

static void deallocate(PyObject *self) {
    holding_end(&((struct block *)self)->holding);
    PyObject_Free(self);
    Py_DECREF((PyObject *)block_type);
}

static PyObject *free_now(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    holding_end(&((struct block *)self)->holding);
    Py_RETURN_NONE;
}

static PyObject *disown(PyObject *self, PyObject *Py_UNUSED(arguments)) {
    ((struct block *)self)->holding.generation = 0;
    Py_RETURN_NONE;
}

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    static char nothing;
    struct block *block = (struct block *)self;
    if (block->kind == TENURE_DEVICE) {
        view->obj = NULL;
        PyErr_SetString(PyExc_BufferError,
                        "the CPU cannot reach device memory; use tenure.copy() to fetch it");
        return -1;
    }
    void *address = block->holding.address ? (void *)(uintptr_t)block->holding.address : &nothing;
    return PyBuffer_FillInfo(view, self, address, (Py_ssize_t)block->holding.bytes, 0, flags);
}

/* The adapters call this for every array, so it does without a tuple and a format. */
static PyObject *allocate(PyObject *Py_UNUSED(module), PyObject *const *arguments,
                          Py_ssize_t count) {
    enum { KIND, BYTES, STREAM, OWNER, ALIGNMENT, FLAGS, DEVICE, KEEPER, TAG };
    if (count <= STREAM || count > TAG + 1)
        return PyErr_Format(PyExc_TypeError, "allocate() takes 3 to 9 arguments");
    Py_ssize_t values[KEEPER] = {0};
    for (Py_ssize_t i = 0; i < count && i < KEEPER; i++) {
        values[i] = PyNumber_AsSsize_t(arguments[i], NULL); /* what is too large stays so */
        if (values[i] >= 0)
            continue;
        if (!PyErr_Occurred())
            PyErr_Format(PyExc_ValueError, "a size, alignment or device cannot be %R",
                         arguments[i]);
        return NULL;
    }
    tenure_alloc_options options = {.flags = (uint32_t)values[FLAGS],
                                    .device = values[DEVICE] < INT32_MAX ? (int32_t)values[DEVICE]
                                                                         : INT32_MAX,
                                    .alignment = (size_t)values[ALIGNMENT],
                                    .owner = (tenure_owner)values[OWNER]};
    if (count > TAG && !(options.tag = PyBytes_AsString(arguments[TAG])))
        return NULL;
    struct block *block = new_block((int)values[KIND], (number)values[BYTES]);
    if (block &&
        holding_allocate(&block->holding, (tenure_kind)block->kind, (tenure_stream)values[STREAM],
                         &options, count > KEEPER ? arguments[KEEPER] : Py_None) < 0)
        Py_CLEAR(block);
    return (PyObject *)block;
}

static PyObject *adopt(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind;
    number address, bytes;
    PyObject *finalizer;
    if (!PyArg_ParseTuple(arguments, "iKKO", &kind, &address, &bytes, &finalizer))
        return NULL;
    struct block *block = new_block(kind, bytes);
    if (!block)
        return NULL;
    tenure_alloc_options options = {.size = sizeof options,
                                    .generation = &block->holding.generation};
    tenure_status status;
    WITHOUT_GIL(status = tenure_adopt((void *)(uintptr_t)address, bytes, (tenure_kind)kind,
                                      call_finalizer, finalizer, &options));
    if (status == TENURE_OK)
        Py_INCREF(finalizer);
    return deliver(block, (void *)(uintptr_t)address, status);
}

static PyObject *borrow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind;
    number address, bytes;
    PyObject *holder;
    if (!PyArg_ParseTuple(arguments, "iKKO", &kind, &address, &bytes, &holder))
        return NULL;
    struct block *block = new_block(kind, bytes);
    if (!block)
        return NULL;
    block->holding.keeper = Py_NewRef(holder);
    return deliver(block, (void *)(uintptr_t)address, TENURE_OK);
}

static PyObject *import_token(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *token;
    number owner;
    int device = -1;
    if (!PyArg_ParseTuple(arguments, "sK|i", &token, &owner, &device))
        return NULL;
    struct block *block = new_block(TENURE_SHARED, 0);
    if (!block)
        return NULL;
    tenure_alloc_options options = {
        .size = sizeof options, .owner = owner, .generation = &block->holding.generation};
    if (device >= 0) {
        options.flags = TENURE_ON_DEVICE;
        options.device = device;
    }
    tenure_address_info info = {.size = sizeof info};
    void *address;
    size_t bytes;
    tenure_status status;
    WITHOUT_GIL(status = tenure_import(&address, &bytes, token, &options));
    if (address) {
        WITHOUT_GIL(tenure_query(address, &info));
        block->kind = (int)info.kind;
        block->holding.bytes = bytes;
    }
    return deliver(block, address, status);
}

/* Returns the root's address, and the block that it lies in. */
static PyObject *clone_structure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind;
    number root, count, type, stream;
    tenure_alloc_options options = {.size = sizeof options};
    if (!PyArg_ParseTuple(arguments, "iKKKKI", &kind, &root, &count, &type, &stream,
                          &options.flags))
        return NULL;
    struct block *block = new_block(kind, 0);
    if (!block)
        return NULL;
    __typeof__(tenure_clone_to_host) *call =
        kind == TENURE_HOST ? tenure_clone_to_host : tenure_clone_to_device;
    tenure_address_info info = {.size = sizeof info};
    void *made = NULL;
    tenure_status status;
    WITHOUT_GIL(status = call(&made, (void *)(uintptr_t)root, count, (void *)(uintptr_t)type,
                              (tenure_stream)(uintptr_t)stream, &options));
    if (made && !options.flags) {
        WITHOUT_GIL(tenure_query(made, &info));
        block->holding.bytes = info.bytes;
        block->holding.generation = info.generation;
    }
    PyObject *result = deliver(block, info.block, status);
    return result ? Py_BuildValue("KN", (number)(uintptr_t)made, result) : NULL;
}

static PyObject *clone_rows(PyObject *Py_UNUSED(module), PyObject *arguments) {
    number offsets, rows, count, element_bytes, stream;
    if (!PyArg_ParseTuple(arguments, "KKKKK", &offsets, &rows, &count, &element_bytes, &stream))
        return NULL;
    struct block *block = new_block(TENURE_HOST, 0);
    if (!block)
        return NULL;
    tenure_address_info info = {.size = sizeof info};
    void *made = NULL;
    tenure_status status;
    WITHOUT_GIL(status = tenure_clone_rows_to_host(&made, (int64_t *)(uintptr_t)offsets,
                                                   (void *)(uintptr_t)rows, count, element_bytes,
                                                   (tenure_stream)(uintptr_t)stream));
    if (made)
        WITHOUT_GIL(tenure_query(made, &info));
    block->holding.bytes = info.bytes;
    block->holding.generation = info.generation;
    return deliver(block, made, status);
}

static PyMemberDef members[] = {
    {"address", T_ULONGLONG, offsetof(struct block, holding.address), READONLY,
     "Zero once it is freed."},
    {"nbytes", T_ULONGLONG, offsetof(struct block, holding.bytes), READONLY, NULL},
    {"kind", T_INT, offsetof(struct block, kind), READONLY, NULL},
    {"stream", T_ULONGLONG, offsetof(struct block, holding.stream), 0,
     "The handle that it is freed on."},
    {0},
};

static PyMethodDef methods[] = {
    {"disown", disown, METH_NOARGS, "Leaves its freeing to someone else."},
    {"free", free_now, METH_NOARGS,
     "Frees it ahead of the last reference, whatever points into it."},
    {0},
};

static PyType_Slot slots[] = {
    {Py_tp_dealloc, deallocate},
    {Py_tp_members, members},
    {Py_tp_methods, methods},
    {Py_bf_getbuffer, get_buffer},
    {0},
};

static PyType_Spec specification = {
    .name = "tenure._core.Block",
    .basicsize = sizeof(struct block),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .slots = slots,
};

static PyMethodDef functions[] = {
    {"allocate", (PyCFunction)(void (*)(void))allocate, METH_FASTCALL, "Allocates a block."},
    {"adopt", adopt, METH_VARARGS, "Takes over another allocator's block."},
    {"borrow", borrow, METH_VARARGS, "Stands for memory that another object holds."},
    {"clone_rows", clone_rows, METH_VARARGS, "Joins ragged rows on the host."},
    {"clone", clone_structure, METH_VARARGS, "Copies a pointer structure into this kind."},
    {"import_token", import_token, METH_VARARGS, "Maps another process's bytes."},
    {0},
};

int block_add_to(PyObject *module) {
    block_type = (PyTypeObject *)PyType_FromSpec(&specification);
    if (!block_type || PyModule_AddType(module, block_type) < 0)
        return -1;
    return PyModule_AddFunctions(module, functions);
}
