#include "holding.h"

#include <stdbool.h>

int holding_allocate(struct holding *holding, tenure_kind kind, tenure_stream stream,
                     tenure_alloc_options *options, PyObject *keeper) {
    options->size = sizeof *options;
    options->generation = &holding->generation;
    void *address;
    tenure_status status;
    WITHOUT_GIL(status = tenure_alloc_with(&address, holding->bytes, kind, stream, options));
    if (status) {
        error_raise(status);
        return -1;
    }
    holding->address = (uintptr_t)address;
    holding->stream = (uintptr_t)(keeper == Py_None ? TENURE_STREAM_UNKNOWN : stream);
    holding->keeper = Py_NewRef(keeper);
    return 0;
}

/* Holding a stream does not keep it through a reset of its context, which is the block's too. */
static tenure_stream if_alive(tenure_stream stream, const void *address) {
    tenure_address_info info = {.size = sizeof info};
    bool alive = stream != TENURE_STREAM_UNKNOWN && !tenure_query(address, &info) && !info.orphaned;
    return alive ? stream : TENURE_STREAM_UNKNOWN;
}

/* The free fails only if C code has freed the block already, which the core counts and reports. */
static void end(struct holding *holding, bool keep_gil) {
    void *address = holding->generation ? (void *)(uintptr_t)holding->address : NULL;
    tenure_stream stream = (tenure_stream)(uintptr_t)holding->stream;
    PyObject *keeper = holding->keeper;
    holding->address = holding->bytes = 0;
    holding->keeper = NULL;
    /* This free records no event, and so is not held up by a thread that waits in the driver. */
    if (address && stream <= TENURE_STREAM_LEGACY)
        tenure_free_exact(address, holding->generation, stream);
    else if (address && keep_gil)
        tenure_free_exact(address, holding->generation, if_alive(stream, address));
    else if (address)
        WITHOUT_GIL(tenure_free_exact(address, holding->generation, if_alive(stream, address)));
    Py_XDECREF(keeper);
}

void holding_end(struct holding *holding) {
    end(holding, false);
}

void holding_end_with_gil(struct holding *holding) {
    end(holding, true);
}
