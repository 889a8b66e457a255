#include "share/shared.h"

#include "backing/host_memory.h"
#include "base/options.h"
#include "base/thread.h"
#include "observe/observe.h"
#include "order/deferred.h"
#include "outside/adopt.h"
#include "serve/free.h"
#include "serve/handlers.h"
#include "serve/pressure.h"

#include <stdlib.h>

static void release(void *file, bool alive) {
    (void)alive;
    shared_file_close(file);
    free(file);
}

const struct shared_file *shared_file_of(struct range *range) {
    return adopt_argument_of(range);
}

static tenure_status enter(struct shared_file opened, struct context *context, bool imported,
                           struct request *request) {
    struct shared_file *file = malloc(sizeof *file);
    if (!file) {
        shared_file_close(&opened);
        return fail_bookkeeping();
    }
    *file = opened;
    tenure_status status = shared_file_map(file, request->alignment);
    if (!status) {
        request->address = file->address;
        status = adopt_block(&(struct adoption){.kind = TENURE_SHARED,
                                                .context = context,
                                                .release = release,
                                                .argument = file,
                                                .imported = imported},
                             request);
    }
    if (status)
        release(file, false);
    return status;
}

/* Like host memory, it takes a context if there is one, and creates none. */
static struct context *context_of(CUstream handle) {
    struct context *context = NULL;
    if (driver_is_in_use())
        stream_context(handle, &context);
    return context;
}

tenure_status shared_import(int descriptor, size_t offset, struct request *request) {
    struct shared_file file = {.descriptor = descriptor, .offset = offset, .bytes = request->bytes};
    return enter(file, context_of(NULL), true, request);
}

/* Freed blocks in the deferred queue hold both memory and descriptors. */
static tenure_status create(size_t bytes, int *descriptor) {
    tenure_status status = shared_file_create(bytes, descriptor);
    if (!status || bytes > host_total_bytes(WITH_SWAP))
        return status;
    uint64_t cursor = 0;
    do {
        deferred_drain(WAIT_FOR_FENCES, WHOLE_CONTEXTS);
        status = shared_file_create(bytes, descriptor);
    } while (status && handlers_run_next(&cursor, TENURE_SHARED, NO_DEVICE, bytes));
    return status;
}

SLOW_PATH tenure_status shared_alloc(CUstream handle, struct request *request) {
    PUT_OFF_CANCELLING();
    tenure_status status = options_check();
    if (status)
        return status;
    struct context *context = context_of(handle);
    struct stream stream = {0};
    if (context && (status = stream_open(handle, context, &stream)))
        return status;
    deferred_drain_if_due();

    struct shared_file file = {.bytes = request->bytes};
    status = create(request->bytes, &file.descriptor);
    if (status == TENURE_OUT_OF_MEMORY &&
        pressure_end_lodged(NO_DEVICE, excess(request->bytes, host_available_bytes(WITH_SWAP))))
        status = create(request->bytes, &file.descriptor);
    if (status)
        return observe_outcome(status, TENURE_SHARED, handle, request);
    if ((status = enter(file, context, false, request)))
        return status;
    if (stream.is == STREAM_CAPTURING &&
        (status = serve_record_use_on(request->address, &stream, SO_FAR)))
        observe_free_if_live(request->address, request->generation, TENURE_STREAM_UNKNOWN);
    return status;
}
