#include "base/libraries.h"

#include "base/lock.h"
#include "base/thread.h"

#include <stdlib.h>

enum { PATIENCE_MILLISECONDS = 100 };

STATIC_LOCK(walk_lock, LOCK_LIBRARIES)

/* NULL unless the program is Python. */
extern int PyGILState_Check(void) __attribute__((weak));

enum stage { WAITING, WALKING, GIVEN_UP };

/* A walk that another thread makes. It frees one that has been given up. */
struct errand {
    library_visit *visit;
    void *argument;
    int result;
    _Atomic enum stage stage;
};

/* Errands that have been given up, and still wait for the loader. */
static _Atomic int stuck;

bool libraries_walk_is_slow(void) {
    return PyGILState_Check && PyGILState_Check();
}

static int visit_for_caller(struct dl_phdr_info *library, size_t size, void *argument) {
    struct errand *errand = argument;
    enum stage stage = WAITING;
    atomic_compare_exchange_strong(&errand->stage, &stage, WALKING);
    return stage == GIVEN_UP ? LIBRARIES_BUSY : errand->visit(library, size, errand->argument);
}

static void *run_errand(void *argument) {
    struct errand *errand = argument;
    errand->result = dl_iterate_phdr(visit_for_caller, errand);
    if (errand->stage == GIVEN_UP) {
        free(errand);
        stuck--;
    }
    return NULL;
}

/* It does without `walk_lock`, whose holder may be waiting for the loader too. Python cannot fork
 * meanwhile. */
static int walk_on_another_thread(library_visit *visit, void *argument) {
    PUT_OFF_CANCELLING();
    struct errand *errand = stuck > 0 ? NULL : malloc(sizeof *errand);
    if (errand)
        *errand = (struct errand){.visit = visit, .argument = argument};
    pthread_t thread;
    if (!errand || thread_start(&thread, run_errand, errand)) {
        free(errand);
        return LIBRARIES_BUSY;
    }
    uint64_t end = clock_milliseconds() + PATIENCE_MILLISECONDS;
    for (unsigned round = 0; errand->stage == WAITING && clock_milliseconds() < end;)
        back_off(&round);
    if (atomic_compare_exchange_strong(&errand->stage, &(enum stage){WAITING}, GIVEN_UP)) {
        stuck++;
        pthread_detach(thread);
        return LIBRARIES_BUSY;
    }
    pthread_join(thread, NULL);
    int result = errand->result;
    free(errand);
    return result;
}

int libraries_walk(library_visit *visit, void *argument) {
    if (libraries_walk_is_slow())
        return walk_on_another_thread(visit, argument);
    lock_acquire(&walk_lock);
    int result = dl_iterate_phdr(visit, argument);
    lock_release(&walk_lock);
    return result;
}
