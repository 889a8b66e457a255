/* Locks that cost one atomic instruction, and that a fork leaves in a usable state.
 *
 * A lock lives for ever. One that is not static is initialised under a lock of an earlier rank, so
 * that a fork cannot miss it. */
#ifndef TENURE_BASE_LOCK_H
#define TENURE_BASE_LOCK_H

#include "base/util.h"

#include <pthread.h>

/* A thread takes locks in this order, and holds one of each later rank at most. */
enum lock_rank {
    /* The only rank held across driver calls. A fork does not wait for these, since the driver's
     * own fork handler may be what their holder is waiting for; the child just opens them. */
    LOCK_DRIVER,
    LOCK_REGISTRY,
    LOCK_ACCOUNT,
    LOCK_TALLY,
    LOCK_OWNER,
    LOCK_LIST,
    LOCK_TABLE,
    LOCK_RANKS
};

struct lock {
    _Atomic uintptr_t holder; /* zero if it is free */
    struct lock *next;        /* of the same rank */
};

void lock_init(struct lock *lock, enum lock_rank rank);
void lock_contend(struct lock *lock);

/* Runs when the library is loaded, ahead of the constructors of a program that links it. */
#define AT_LOAD(name) __attribute__((constructor)) static void name(void)

#define STATIC_LOCK(name, rank)                                                                    \
    static struct lock name;                                                                       \
    AT_LOAD(name##_init) {                                                                         \
        lock_init(&(name), rank);                                                                  \
    }

/* No other living thread has this number, and a forked child keeps it. */
static inline uintptr_t this_thread(void) {
#ifdef __x86_64__
    uintptr_t self; /* what pthread_self() reads, without the call */
    __asm__("mov %%fs:0, %0" : "=r"(self));
    return self;
#else
    return (uintptr_t)pthread_self();
#endif
}

static inline bool lock_try(struct lock *lock) {
    return atomic_compare_exchange_strong_explicit(&lock->holder, &(uintptr_t){0}, this_thread(),
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void lock_acquire(struct lock *lock) {
    if (UNLIKELY(!lock_try(lock)))
        lock_contend(lock);
}

static inline void lock_release(struct lock *lock) {
    store_release(&lock->holder, 0);
}

/* Far longer than another thread holds a lock, unless it waits for the device. */
enum { EXIT_PATIENCE_MILLISECONDS = 1000 };

/* For exit handlers, since a program may call exit() from a signal handler while its thread holds a
 * lock. Says whether each lock from that rank on has come free, which it waits a while for. */
bool locks_come_free(enum lock_rank first);
/* For the same case, where another thread's lock has to be waited for however long it takes. */
bool this_thread_holds_a_lock(void);

/* One pause in a polling loop. `round` starts at zero; the pauses grow with it, to 100 us. */
void back_off(unsigned *round);

/* A steady clock that is cheap to read, and accurate to a few milliseconds. */
uint64_t clock_milliseconds(void);

#endif
