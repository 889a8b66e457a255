#include "calls.h"

static PyObject *version(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return core_text(tenure_version());
}

static PyObject *driver_info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    tenure_driver_info info = {.size = sizeof info};
    tenure_status status;
    WITHOUT_GIL(status = tenure_get_driver_info(&info));
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("{ss sN si si sO sO}", "name", info.name, "library",
                         core_text(info.library), "version", info.version, "device_count",
                         info.device_count, "context_fences",
                         info.context_fences ? Py_True : Py_False, "intercepting",
                         info.intercepting ? Py_True : Py_False);
}

static PyObject *device_info(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    if (!PyArg_ParseTuple(arguments, "i", &device))
        return NULL;
    tenure_device_info info = {.size = sizeof info};
    tenure_status status;
    WITHOUT_GIL(status = tenure_get_device_info(device, &info));
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("{sN sK sK sK si si sN}", "name", core_text(info.name), "total_bytes",
                         (number)info.total_bytes, "page_bytes", (number)info.page_bytes, "peers",
                         (number)info.peers, "compute_major", info.compute_major, "compute_minor",
                         info.compute_minor, "classic_tenants",
                         PyBool_FromLong(info.classic_tenants != 0));
}

static PyObject *option_count(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    return PyLong_FromSize_t(tenure_option_count());
}

static PyObject *get_option(PyObject *Py_UNUSED(module), PyObject *arguments) {
    Py_ssize_t index;
    if (!PyArg_ParseTuple(arguments, "n", &index))
        return NULL;
    tenure_option_info info = {.size = sizeof info};
    tenure_status status = tenure_get_option((size_t)index, &info);
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("{ss ss ss ss sN sK}", "name", info.name, "variable", info.variable,
                         "default", info.default_value, "help", info.help, "value",
                         core_text(info.value), "number", (number)info.number);
}

static PyObject *set_option(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *value;
    /* The value may be a path, or come from the command line, and so need not be UTF-8. */
    if (!PyArg_ParseTuple(arguments, "sO&", &name, PyUnicode_FSConverter, &value))
        return NULL;
    const char *text = PyBytes_AsString(value);
    tenure_status status;
    WITHOUT_GIL(status = tenure_set_option(name, text));
    Py_DECREF(value);
    return none_or_raise(status);
}

#define FIELD(name) #name, (number)counts.name

static PyObject *stats(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind, device;
    number owner = 0;
    if (!PyArg_ParseTuple(arguments, "ii|K", &kind, &device, &owner))
        return NULL;
    tenure_stats counts = {.size = sizeof counts};
    tenure_status status;
    WITHOUT_GIL(status = owner ? tenure_get_owner_stats(owner, (tenure_kind)kind, device, &counts)
                               : tenure_get_stats((tenure_kind)kind, device, &counts));
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("{sK sK sK sK sK sK sK sK sK sK sK sK}", FIELD(live_bytes),
                         FIELD(live_blocks), FIELD(peak_live_bytes), FIELD(cached_bytes),
                         FIELD(waiting_bytes), FIELD(reserved_bytes), FIELD(peak_reserved_bytes),
                         FIELD(allocations), FIELD(spilled_bytes), FIELD(peak_spilled_bytes),
                         FIELD(spill_moved_bytes), FIELD(spill_nanoseconds));
}

static PyObject *live_bytes_of(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    int kind;
    if (!PyArg_ParseTuple(arguments, "si", &name, &kind))
        return NULL;
    tenure_stats counts = {.size = sizeof counts};
    tenure_status status;
    WITHOUT_GIL(status =
                    tenure_get_named_stats(name, (tenure_kind)kind, TENURE_ALL_DEVICES, &counts));
    return status == TENURE_OK ? PyLong_FromUnsignedLongLong(counts.live_bytes)
                               : error_raise(status);
}

static PyObject *tenant_info(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind, device;
    number owner;
    if (!PyArg_ParseTuple(arguments, "Kii", &owner, &kind, &device))
        return NULL;
    tenure_tenant_info counts = {.size = sizeof counts};
    tenure_status status;
    WITHOUT_GIL(status = tenure_tenant_get_info(owner, (tenure_kind)kind, device, &counts));
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("{sK sK sK sK}", FIELD(used_bytes), FIELD(idle_blocks),
                         FIELD(reserved_bytes), FIELD(growths));
}

static PyObject *query(PyObject *Py_UNUSED(module), PyObject *arguments) {
    number address;
    if (!PyArg_ParseTuple(arguments, "K", &address))
        return NULL;
    tenure_address_info info = {.size = sizeof info};
    tenure_status status;
    WITHOUT_GIL(status = tenure_query((void *)(uintptr_t)address, &info));
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("{si si sK sK sN sN sN}", "kind", (int)info.kind, "device", info.device,
                         "block", (number)(uintptr_t)info.block, "nbytes", (number)info.bytes,
                         "adopted", PyBool_FromLong(info.adopted), "imported",
                         PyBool_FromLong(info.imported), "pinned", PyBool_FromLong(info.pinned));
}

static PyObject *heap_info(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int device;
    if (!PyArg_ParseTuple(arguments, "i", &device))
        return NULL;
    tenure_heap_info info = {.size = sizeof info};
    tenure_status status;
    WITHOUT_GIL(status = tenure_get_heap_info(device, &info));
    if (status != TENURE_OK)
        return error_raise(status);
    return Py_BuildValue("KKKK", (number)(uintptr_t)info.heap, (number)info.capacity_bytes,
                         (number)info.failed_allocations, (number)info.wrong_frees);
}

PyMethodDef information_functions[] = {
    {"heap_info", heap_info, METH_VARARGS, "The fields of a device's tenure_heap_info."},
    {"version", version, METH_NOARGS, "The version of the library that is loaded."},
    {"driver_info", driver_info, METH_NOARGS, "Starts the driver, and describes it."},
    {"device_info", device_info, METH_VARARGS, "Describes one device."},
    {"option_count", option_count, METH_NOARGS, "How many options there are."},
    {"get_option", get_option, METH_VARARGS, "Describes the option that has this index."},
    {"set_option", set_option, METH_VARARGS, "Sets an option by name, over its variable."},
    {"stats", stats, METH_VARARGS, "The counts of one kind of memory on one device."},
    {"live_bytes_of", live_bytes_of, METH_VARARGS, "Of one kind, for the owners with a name."},
    {"tenant_info", tenant_info, METH_VARARGS, "Some fields of a tenure_tenant_info."},
    {"query", query, METH_VARARGS, "What an address is. `block` is zero unless it is live."},
    {0},
};
