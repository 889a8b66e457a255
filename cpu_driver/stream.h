/* Stream handles, including each context's legacy stream and each thread's default streams. */
#ifndef TENURE_CPU_DRIVER_STREAM_H
#define TENURE_CPU_DRIVER_STREAM_H

#include "capture.h"
#include "context.h"
#include "queue.h"

struct CUstream_st {
    struct handle handle;
    CUcontext context;
    enum queue_kind kind;
    struct queue *queue;
    uint64_t nanoseconds; /* that its kernels are said to have taken */
    const void *thread;   /* set if this is a thread's default stream */
    struct capture *capture;
    _Atomic CUstreamCaptureStatus capture_status;
    size_t branch;         /* its index in the capture's clocks */
    struct clock captured; /* the captured work that its next operation follows */
};

/* Turns a caller's value into a live stream whose context has not faulted. */
CUresult stream_resolve(CUstream *stream);
/* The same without the lock, for calls that only read the stream's atomic and constant fields. */
CUresult stream_resolve_unlocked(CUstream *stream);
/* As stream_resolve(), for a call that queues or waits, which a capture may forbid. */
CUresult stream_use(CUstream *stream);

/* Queues the work, or records it if the stream is capturing. */
void stream_submit(CUstream stream, const struct work *work);

CUresult stream_open_legacy(CUcontext context);
void streams_destroy_all(CUcontext context);

/* Differs between any two threads that are alive. Needs no lock. */
const void *this_thread(void);

#endif
