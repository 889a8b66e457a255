/* The exported calls on streams, devices and clean-up. */
#include "api/arguments.h"
#include "growth/peers.h"
#include "heap/resize.h"
#include "heap/settle.h"
#include "order/deferred.h"
#include "order/promise.h"
#include "residency/pause.h"
#include "serve/handlers.h"
#include "serve/trim.h"
#include "transfer/synchronize.h"

tenure_status tenure_stream_promise(tenure_stream stream) {
    return promise_make(stream);
}

tenure_status tenure_stream_withdraw(tenure_stream stream) {
    return promise_withdraw(stream);
}

tenure_status tenure_stream_create(tenure_stream *stream) {
    return stream ? promise_create_stream(stream) : fail_null("stream");
}

tenure_status tenure_stream_destroy(tenure_stream stream) {
    return promise_destroy_stream(stream);
}

tenure_status tenure_stream_wait(tenure_stream stream, tenure_stream earlier) {
    if (stream == TENURE_STREAM_UNKNOWN || earlier == TENURE_STREAM_UNKNOWN)
        return fail(TENURE_INVALID_ARGUMENT, "a wait needs two real streams, not the unknown one");
    return synchronize_streams(stream, earlier);
}

tenure_status tenure_synchronize(tenure_stream stream) {
    tenure_status status = synchronize(stream);
    if (status)
        return status;
    heaps_settle(stream == TENURE_STREAM_UNKNOWN ? WHOLE_CONTEXTS : STREAMS_ONLY);
    return heaps_name_wrong_frees();
}

tenure_status tenure_enable_peer_access(int device, int peer) {
    if (peer != TENURE_ALL_DEVICES)
        return peers_open(device, peer);
    CUdevice handle;
    tenure_status status = device_handle(device, &handle);
    if (!status)
        peers_open_all(device);
    return status;
}

tenure_status tenure_trim(void) {
    heaps_settle(WHOLE_CONTEXTS);
    for (struct heap *heap = heap_first(); heap; heap = heap_next(heap))
        heap_trim(heap);
    trim_all();
    for (struct account *each = account_first(); each; each = account_next(each))
        pause_split_stranded(each);
    return TENURE_OK;
}

tenure_status tenure_add_pressure_handler(tenure_pressure_handler handler, void *argument) {
    return handler ? handlers_add(handler, argument) : fail_null("handler");
}

tenure_status tenure_remove_pressure_handler(tenure_pressure_handler handler, void *argument) {
    return handlers_remove(handler, argument);
}

tenure_status tenure_defer_begin(void) {
    deferred_postpone();
    return TENURE_OK;
}

tenure_status tenure_defer_end(void) {
    return deferred_resume() ? TENURE_OK
                             : fail(TENURE_INVALID_ARGUMENT,
                                    "tenure_defer_end() has no tenure_defer_begin() to match");
}
