/* Runs queued work in order, on worker threads that start when there is work for them.
 *
 * A queue is the part of a stream that outlives its handle. It is counted: its stream, each point
 * on it and its unfinished work keep it alive. */
#ifndef TENURE_CPU_DRIVER_QUEUE_H
#define TENURE_CPU_DRIVER_QUEUE_H

#include "control.h"
#include "entry.h"

/* One operation. `run` is called on a worker with the lock held, and drops it for anything slow. */
struct work {
    void (*run)(const struct work *work, CUcontext context);
    void (*dispose)(void *argument); /* if set, called after the work has run or been skipped */
    void *argument;
    CUhostFn function;
    char *target;
    const char *source;
    size_t bytes;
    uint32_t pattern;
    uint64_t words[TENURE_CPU_MOST_PARAMETERS]; /* a kernel's arguments */
    bool target_pageable;
    bool source_pageable;
    bool by_alias;      /* the target was given as a registration's address for kernels */
    uint64_t queued_at; /* an id; memory that is younger than this is not what the caller meant */
};

/* The `run` of work that only takes its place in a stream or a graph. */
void run_nothing(const struct work *work, CUcontext context);

enum queue_kind { QUEUE_NON_BLOCKING, QUEUE_BLOCKING, QUEUE_LEGACY };

/* The end of a queue's first `count` operations. With no queue it is always reached. */
struct point {
    struct queue *queue;
    uint64_t count;
};

/* With no context, the queue is the driver's own and nothing waits for it. */
struct queue *queue_create(CUcontext context, enum queue_kind kind);
void queue_release(struct queue *queue);
void queue_add(struct queue *queue, const struct work *work);
void queue_add_wait(struct queue *queue, struct point point);

/* Whether new work would start at once. Unlike a mark, asking orders nothing. */
bool queue_is_idle(struct queue *queue);

/* Each gives a point, which the caller drops, behind the work that is queued so far. */
struct point queue_mark(struct queue *queue);
struct point queues_mark_context(CUcontext context);
struct point queues_mark_device(CUdevice device);

bool point_reached(struct point point);
struct point point_copy(struct point point);
void point_drop(struct point point);
/* Waits for the point, without the lock, and drops it. */
void point_finish(struct point point);
/* Waits, without the lock, until the context has no work at all. */
void queues_drain(CUcontext context);

#endif
