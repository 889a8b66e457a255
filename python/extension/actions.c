#include "calls.h"

#define POINTER(value) ((void *)(uintptr_t)(value))

/* Defines a function of up to four integers, which `call` sees as n[0] to n[3]. */
#define ACTION(name, format, call)                                                                 \
    static PyObject *name(PyObject *Py_UNUSED(module), PyObject *arguments) {                      \
        number n[4];                                                                               \
        tenure_status status;                                                                      \
        if (!PyArg_ParseTuple(arguments, format, &n[0], &n[1], &n[2], &n[3]))                      \
            return NULL;                                                                           \
        WITHOUT_GIL(status = (call));                                                              \
        return none_or_raise(status);                                                              \
    }

ACTION(copy, "KKKK", tenure_copy(POINTER(n[0]), POINTER(n[1]), n[2], POINTER(n[3])))
ACTION(record_use, "KK", tenure_record_use(POINTER(n[0]), POINTER(n[1])))
ACTION(synchronize, "K", tenure_synchronize(POINTER(n[0])))
ACTION(stream_wait, "KK", tenure_stream_wait(POINTER(n[0]), POINTER(n[1])))
ACTION(stream_promise, "K", tenure_stream_promise(POINTER(n[0])))
ACTION(stream_withdraw, "K", tenure_stream_withdraw(POINTER(n[0])))
ACTION(stream_destroy, "K", tenure_stream_destroy(POINTER(n[0])))
ACTION(enable_peer_access, "KK", tenure_enable_peer_access((int)n[0], (int)n[1]))
ACTION(trim, "", tenure_trim())
ACTION(tenant_settle, "KKK", tenure_tenant_settle(n[0], (tenure_kind)n[1], (int)n[2]))
ACTION(tenant_trim, "KKK", tenure_tenant_trim(n[0], (tenure_kind)n[1], (int)n[2]))
ACTION(tenant_set_limit, "KKK", tenure_tenant_set_limit(n[0], (int)n[1], n[2], TENURE_BOUND_USED))
ACTION(defer_begin, "", tenure_defer_begin())
ACTION(defer_end, "", tenure_defer_end())
ACTION(resume, "", tenure_resume())
ACTION(discardable_begin, "", tenure_discardable_begin())
ACTION(discardable_end, "", tenure_discardable_end())
ACTION(reset_peaks, "", tenure_reset_peaks())
ACTION(free_block, "KK", tenure_free(POINTER(n[0]), POINTER(n[1])))
ACTION(heap_resize, "KK", tenure_heap_resize(NULL, (int)n[0], n[1]))
ACTION(heap_clear, "K", tenure_heap_clear((int)n[0]))
ACTION(clone_free, "KKKK", tenure_clone_free(POINTER(n[0]), n[1], POINTER(n[2]), POINTER(n[3])))
ACTION(check, "", tenure_check())

static PyObject *stream_create(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    tenure_stream stream;
    tenure_status status;
    WITHOUT_GIL(status = tenure_stream_create(&stream));
    return status == TENURE_OK ? PyLong_FromVoidPtr(stream) : error_raise(status);
}

static PyObject *owner_create(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    tenure_owner owner;
    tenure_status status = tenure_owner_create(&owner, name);
    return status == TENURE_OK ? PyLong_FromUnsignedLongLong(owner) : error_raise(status);
}

static PyObject *export_token(PyObject *Py_UNUSED(module), PyObject *arguments) {
    number address, bytes;
    if (!PyArg_ParseTuple(arguments, "KK", &address, &bytes))
        return NULL;
    char token[TENURE_TOKEN_BYTES];
    tenure_status status;
    WITHOUT_GIL(status = tenure_export(token, POINTER(address), bytes));
    return status == TENURE_OK ? core_text(token) : error_raise(status);
}

static PyObject *pause_process(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    tenure_pause_info info = {.size = sizeof info};
    tenure_status status;
    WITHOUT_GIL(status = tenure_pause(&info));
    return status == TENURE_OK
               ? Py_BuildValue("KKK", (number)info.saved_bytes, (number)info.discarded_bytes,
                               (number)info.staying_bytes)
               : error_raise(status);
}

#define ENTRY(name)                                                                                \
    { #name, name, METH_VARARGS, "See tenure_" #name "() in tenure.h." }

PyMethodDef action_functions[] = {
    ENTRY(copy),
    ENTRY(record_use),
    ENTRY(synchronize),
    ENTRY(stream_wait),
    ENTRY(stream_promise),
    ENTRY(stream_withdraw),
    ENTRY(stream_create),
    ENTRY(stream_destroy),
    ENTRY(enable_peer_access),
    ENTRY(trim),
    ENTRY(tenant_settle),
    ENTRY(tenant_trim),
    ENTRY(tenant_set_limit),
    ENTRY(defer_begin),
    ENTRY(defer_end),
    ENTRY(resume),
    ENTRY(discardable_begin),
    ENTRY(discardable_end),
    ENTRY(reset_peaks),
    ENTRY(check),
    ENTRY(owner_create),
    ENTRY(heap_resize),
    ENTRY(heap_clear),
    ENTRY(clone_free),
    {"pause", pause_process, METH_VARARGS, "See tenure_pause() in tenure.h."},
    {"free", free_block, METH_VARARGS, "See tenure_free() in tenure.h."},
    {"export_token", export_token, METH_VARARGS, "See tenure_export() in tenure.h."},
    {0},
};
