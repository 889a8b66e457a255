#include "spill/stopwatch.h"

#include "driver/context.h"
#include "order/watch.h"

/* Launches with nothing on the host get only half of them, since the others tell more. */
enum { LAPS = 256 };

static struct lap {
    enum { RUNNING, STOPPED, SPOILT } _Atomic state;
    struct sample sample;
    struct context *context;
    CUevent start, end;
} laps[LAPS];

/* Laps are taken and read in turn, by the thread that has set `busy`. The others go without. */
static _Atomic bool busy;
static _Atomic uint64_t taken, read_out;

static struct lap *take_lap(bool may_fill) {
    if (atomic_exchange(&busy, true))
        return NULL;
    struct lap *lap = taken - read_out < (may_fill ? LAPS : LAPS / 2) ? &laps[taken % LAPS] : NULL;
    if (lap) {
        lap->state = RUNNING;
        taken++;
    }
    busy = false;
    return lap;
}

static CUevent new_event(void) {
    CUevent event;
    return cuda.event_create(&event, CU_EVENT_DEFAULT) ? NULL : event;
}

struct lap *stopwatch_start(struct sample sample, CUstream stream) {
    struct context *context;
    if (!cuda.event_elapsed || watch_sees_capture(NULL) || context_current(&context) || !context)
        return NULL;
    struct lap *lap = take_lap(sample.host_bytes);
    if (!lap)
        return NULL;
    lap->sample = sample;
    lap->context = context;
    CUstreamCaptureMode mode = driver_relax();
    lap->start = new_event();
    lap->end = new_event();
    bool started = lap->start && lap->end && !cuda.event_record(lap->start, stream);
    driver_unrelax(mode);
    if (!started)
        lap->state = SPOILT;
    return started ? lap : NULL;
}

void stopwatch_stop(struct lap *lap, CUstream stream, bool launched) {
    if (lap)
        lap->state = launched && !watch_sees_capture(NULL) && !cuda.event_record(lap->end, stream)
                         ? STOPPED
                         : SPOILT;
}

enum reading { NOT_YET, USELESS, READ };

static enum reading read_lap(struct lap *lap) {
    struct context_scope scope;
    if (lap->state == RUNNING)
        return NOT_YET;
    if (!context_enter(lap->context, &scope))
        return context_is_dead(lap->context) ? USELESS : NOT_YET;
    float milliseconds = 0;
    CUstreamCaptureMode mode = driver_relax();
    CUresult result =
        lap->state == STOPPED ? cuda.event_query(lap->end) : CUDA_ERROR_INVALID_HANDLE;
    if (!result)
        result = cuda.event_elapsed(&milliseconds, lap->start, lap->end);
    driver_unrelax(mode);
    if (result != CUDA_ERROR_NOT_READY && lap->start)
        cuda.event_destroy(lap->start);
    if (result != CUDA_ERROR_NOT_READY && lap->end)
        cuda.event_destroy(lap->end);
    context_leave(&scope);
    lap->sample.nanoseconds = milliseconds * 1e6;
    return result == CUDA_ERROR_NOT_READY ? NOT_YET : result ? USELESS : READ;
}

bool stopwatch_read(struct sample *sample) {
    if (load_relaxed(&taken) == load_relaxed(&read_out) || atomic_exchange(&busy, true))
        return false;
    enum reading reading = USELESS;
    while (reading == USELESS && read_out < taken &&
           (reading = read_lap(&laps[read_out % LAPS])) != NOT_YET)
        *sample = laps[read_out++ % LAPS].sample;
    busy = false;
    return reading == READ;
}
