#include "queue.h"

#include "context.h"
#include "control.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

struct operation {
    struct operation *next;
    struct work work; /* with nothing to run, the operation only waits */
    struct point *waits;
    size_t wait_count;
};

struct queue {
    size_t references;
    CUcontext context;
    enum queue_kind kind;
    uint64_t queued;
    uint64_t finished;
    struct operation *first;
    struct operation *last;
    bool running;
    struct queue *next_busy;
};

static struct queue *busy_queues;
static size_t idle_workers;

void run_nothing(const struct work *work, CUcontext context) {
    (void)work;
    (void)context;
}

struct queue *queue_create(CUcontext context, enum queue_kind kind) {
    struct queue *queue = allocate(sizeof *queue);
    *queue = (struct queue){.references = 1, .context = context, .kind = kind};
    return queue;
}

void queue_release(struct queue *queue) {
    if (--queue->references == 0)
        free(queue);
}

bool point_reached(struct point point) {
    return !point.queue || point.queue->finished >= point.count;
}

struct point point_copy(struct point point) {
    if (point_reached(point))
        return (struct point){0};
    point.queue->references++;
    return point;
}

void point_drop(struct point point) {
    if (point.queue)
        queue_release(point.queue);
}

void point_finish(struct point point) {
    while (!point_reached(point))
        driver_wait();
    point_drop(point);
}

static struct point end_of(struct queue *queue) {
    return (struct point){queue, queue->queued};
}

static bool can_start(const struct queue *queue) {
    if (queue->running)
        return false;
    for (size_t i = 0; i < queue->first->wait_count; i++)
        if (!point_reached(queue->first->waits[i]))
            return false;
    return true;
}

static struct queue *find_ready(bool runnable) {
    for (struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        if ((queue->first->work.run != NULL) == runnable && can_start(queue))
            return queue;
    return NULL;
}

static void unlink_busy(const struct queue *queue) {
    for (struct queue **link = &busy_queues; *link; link = &(*link)->next_busy) {
        if (*link == queue) {
            *link = queue->next_busy;
            return;
        }
    }
}

static void retire_first(struct queue *queue) {
    struct operation *operation = queue->first;
    queue->first = operation->next;
    queue->finished++;
    if (!queue->first) {
        unlink_busy(queue);
        queue_release(queue);
    }
    for (size_t i = 0; i < operation->wait_count; i++)
        point_drop(operation->waits[i]);
    if (operation->work.dispose)
        operation->work.dispose(operation->work.argument);
    free(operation->waits);
    free(operation);
}

static void *worker_main(void *unused);

static void start_worker(void) {
    /* The program's signal handlers must not run on a thread that it does not know. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    if (pthread_create(&thread, NULL, worker_main, NULL) != 0) {
        (void)fputs("tenure cpu driver: cannot start a thread\n", stderr);
        abort();
    }
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    idle_workers++;
}

/* Bare waits are retired here rather than by a worker, so that an event is finished as soon as the
 * work before it is. Any work may block, so work that is ready never waits for a busy worker. */
static void advance(void) {
    for (struct queue *queue = find_ready(false); queue; queue = find_ready(false))
        retire_first(queue);
    if (idle_workers == 0 && find_ready(true))
        start_worker();
    driver_notify();
}

static void *worker_main(void *unused) {
    pthread_setname_np(pthread_self(), TENURE_CPU_THREAD_NAME);
    driver_become_worker();
    driver_lock();
    for (;;) {
        struct queue *queue = find_ready(true);
        if (!queue) {
            driver_wait();
            continue;
        }
        queue->running = true;
        if (--idle_workers == 0 && find_ready(true))
            start_worker();
        if (!queue->context || queue->context->fault == CUDA_SUCCESS)
            queue->first->work.run(&queue->first->work, queue->context);
        idle_workers++;
        queue->running = false;
        retire_first(queue);
        advance();
    }
    return unused;
}

static void add_wait(struct operation *operation, struct point point) {
    if (point_reached(point))
        return;
    operation->waits = reallocate(operation->waits, (operation->wait_count + 1) * sizeof point);
    operation->waits[operation->wait_count++] = point_copy(point);
}

/* The legacy stream and the blocking streams of its context wait for one another. */
static bool are_tied(const struct queue *queue, const struct queue *other) {
    enum queue_kind opposite = queue->kind == QUEUE_LEGACY ? QUEUE_BLOCKING : QUEUE_LEGACY;
    return queue->kind != QUEUE_NON_BLOCKING && other->context == queue->context &&
           other->kind == opposite;
}

static struct operation *begin_operation(const struct queue *queue) {
    struct operation *operation = allocate(sizeof *operation);
    for (struct queue *other = busy_queues; other; other = other->next_busy)
        if (are_tied(queue, other))
            add_wait(operation, end_of(other));
    return operation;
}

static void append(struct queue *queue, struct operation *operation) {
    if (!operation->work.run && operation->wait_count == 0) {
        free(operation);
        return;
    }
    if (queue->first) {
        queue->last->next = operation;
    } else {
        queue->first = operation;
        queue->references++;
        queue->next_busy = busy_queues;
        busy_queues = queue;
    }
    queue->last = operation;
    queue->queued++;
    if (queue->first != operation || !can_start(queue))
        return;
    if (idle_workers == 0)
        start_worker();
    driver_notify();
}

void queue_add(struct queue *queue, const struct work *work) {
    struct operation *operation = begin_operation(queue);
    operation->work = *work;
    operation->work.queued_at = next_id();
    append(queue, operation);
}

void queue_add_wait(struct queue *queue, struct point point) {
    struct operation *operation = begin_operation(queue);
    add_wait(operation, point);
    append(queue, operation);
}

bool queue_is_idle(struct queue *queue) {
    bool idle = point_reached(end_of(queue));
    for (struct queue *other = busy_queues; other && idle; other = other->next_busy)
        idle = !are_tied(queue, other) || point_reached(end_of(other));
    return idle;
}

struct point queue_mark(struct queue *queue) {
    append(queue, begin_operation(queue));
    return point_copy(end_of(queue));
}

/* With no context, marks every context on the device. */
static struct point mark_all(CUcontext context, CUdevice device) {
    struct queue *gatherer = queue_create(NULL, QUEUE_NON_BLOCKING);
    struct operation *operation = begin_operation(gatherer);
    for (struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        if (queue->context && queue->context->device == device &&
            (!context || queue->context == context))
            add_wait(operation, end_of(queue));
    append(gatherer, operation);
    /* The point takes over the only reference. */
    return end_of(gatherer);
}

struct point queues_mark_context(CUcontext context) {
    return mark_all(context, context->device);
}

struct point queues_mark_device(CUdevice device) {
    return mark_all(NULL, device);
}

static bool has_work(CUcontext context) {
    for (const struct queue *queue = busy_queues; queue; queue = queue->next_busy)
        if (queue->context == context)
            return true;
    return false;
}

void queues_drain(CUcontext context) {
    while (has_work(context))
        driver_wait();
}
