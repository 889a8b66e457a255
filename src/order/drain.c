#include "order/drain.h"

#include "order/watch.h"

tenure_status drain_check(void) {
    if (!watch_is_on())
        return fail(
            TENURE_UNSUPPORTED,
            "the process has made no call through the stand-in for the driver, so Tenure does not "
            "see its work. It gets the stand-in from `tenure run`");
    return cuda.context_record_event
               ? TENURE_OK
               : fail(TENURE_UNSUPPORTED, "the driver is older than CUDA 12.5. Update it");
}

tenure_status drain_fail_for_capture(void) {
    return fail(TENURE_CAPTURING, "a graph capture is open");
}

static tenure_status record(struct context *context, CUevent event) {
    watch_hold_captures(context);
    tenure_status status =
        watch_sees_capture(NULL)
            ? drain_fail_for_capture()
            : driver_check(cuda.context_record_event(context->handle, event), "cuCtxRecordEvent");
    watch_release_captures(context);
    return status;
}

static tenure_status await(const struct context *context, CUevent event, uint64_t deadline,
                           bool (*gives_up)(void)) {
    CUresult result;
    for (unsigned round = 0; (result = cuda.event_query(event)) == CUDA_ERROR_NOT_READY;) {
        if (clock_milliseconds() >= deadline || atomic_load(&context->closings) ||
            (gives_up && gives_up()))
            return fail(TENURE_BUSY, "work on device %d has not ended", context->device);
        back_off(&round);
    }
    return driver_check(result, "cuEventQuery");
}

static tenure_status drain_context(struct context *context, uint64_t deadline,
                                   bool (*gives_up)(void)) {
    struct context_scope scope;
    /* It cannot be entered for a moment as it begins and as it ends, which may have just passed. */
    for (unsigned round = 0, refusals = 0; !context_enter(context, &scope); back_off(&round)) {
        if (context_is_dead(context))
            return TENURE_OK;
        bool ending = atomic_load(&context->closings);
        refusals = ending || !load_acquire(&context->marker) ? 0 : refusals + 1;
        if (refusals > 1 || clock_milliseconds() >= deadline)
            return ending ? fail(TENURE_BUSY, "a context on device %d is ending", context->device)
                          : context_fail(context);
    }
    CUevent event;
    tenure_status status =
        driver_check(cuda.event_create(&event, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    if (!status) {
        if (!(status = record(context, event)))
            status = await(context, event, deadline, gives_up);
        cuda.event_destroy(event);
    }
    context_leave(&scope);
    return status;
}

tenure_status drain_devices(uint64_t devices, uint64_t deadline, bool (*gives_up)(void)) {
    tenure_status status = drain_check();
    for (struct context *each = context_first(); each && !status; each = context_next(each))
        if (devices >> each->device & 1)
            status = drain_context(each, deadline, gives_up);
    return status;
}
