#include "serve/handlers.h"

#include "order/watch.h"

#include <pthread.h>
#include <stdlib.h>

struct handler {
    tenure_pressure_handler function;
    void *argument;
    uint64_t serial;
    unsigned running; /* on this many threads */
    struct handler *next;
};

STATIC_LOCK(handlers_lock, LOCK_HANDLERS)
static struct handler *handlers;
static uint64_t last_serial;

/* A handler that removes itself clears `current`, as its record is then gone. */
static _Thread_local struct handler *current;
static _Thread_local bool inside;

static void after_fork_in_child(void) {
    for (struct handler *handler = handlers; handler; handler = handler->next)
        handler->running = handler == current;
}

AT_LOAD(watch_forks) {
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

tenure_status handlers_add(tenure_pressure_handler function, void *argument) {
    struct handler *handler = malloc(sizeof *handler);
    if (!handler)
        return fail_bookkeeping();
    lock_acquire(&handlers_lock);
    *handler =
        (struct handler){.function = function, .argument = argument, .serial = ++last_serial};
    struct handler **link = &handlers;
    while (*link)
        link = &(*link)->next;
    *link = handler;
    lock_release(&handlers_lock);
    return TENURE_OK;
}

tenure_status handlers_remove(tenure_pressure_handler function, void *argument) {
    lock_acquire(&handlers_lock);
    struct handler **link = &handlers;
    while (*link && ((*link)->function != function || (*link)->argument != argument))
        link = &(*link)->next;
    struct handler *handler = *link;
    if (!handler) {
        lock_release(&handlers_lock);
        return fail(TENURE_INVALID_ARGUMENT, "no such pressure handler has been added");
    }
    *link = handler->next;
    if (handler == current) {
        handler->running--;
        current = NULL;
    }
    for (unsigned round = 0; handler->running; lock_acquire(&handlers_lock)) {
        lock_release(&handlers_lock);
        back_off(&round);
    }
    lock_release(&handlers_lock);
    free(handler);
    return TENURE_OK;
}

bool handlers_run_next(uint64_t *cursor, tenure_kind kind, int device, size_t bytes) {
    assert(holds_no_lock_from(LOCK_GUARD));
    if (inside || inside_driver_call)
        return false;
    lock_acquire(&handlers_lock);
    struct handler *handler = handlers;
    while (handler && handler->serial <= *cursor)
        handler = handler->next;
    if (handler) {
        handler->running++;
        *cursor = handler->serial;
    }
    lock_release(&handlers_lock);
    if (!handler)
        return false;

    inside = true;
    current = handler;
    handler->function(kind, device, bytes, handler->argument);
    lock_acquire(&handlers_lock);
    if (current)
        current->running--;
    lock_release(&handlers_lock);
    current = NULL;
    inside = false;
    return true;
}
