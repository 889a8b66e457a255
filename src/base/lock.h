/* Locks that cost one atomic instruction, and that a fork leaves in a usable state.
 *
 * A lock lives for ever. An inner lock that is not static is initialised under an earlier inner
 * one, so that a fork cannot miss it. Debug builds assert the order below on every acquisition. */
#ifndef TENURE_BASE_LOCK_H
#define TENURE_BASE_LOCK_H

#include "base/load.h"
#include "base/util.h"

#include <pthread.h>

/* A thread takes locks in this order, and holds at most one of each rank. */
enum lock_rank {
    /* The outer locks, which alone may be held across a driver call. A fork does not wait for them,
     * since their holder may be waiting for the driver's own fork handler. The child opens them. */
    LOCK_PASSED_ON,
    LOCK_OPENED,
    LOCK_HEAP_SHAPE,
    LOCK_GUARD,
    LOCK_HEAP_WORK,
    LOCK_HEAP_WATCH,
    LOCK_UNREGISTER,
    LOCK_REGISTER,
    LOCK_GROWTH,
    LOCK_BORROWED,
    LOCK_LEASES,
    LOCK_CAPTURES,
    LOCK_STREAMS,
    LOCK_TIMELINE,
    LOCK_CONTEXTS,

    /* The inner locks. These first ones guard the making of records. */
    LOCK_HEAPS,
    FIRST_INNER_LOCK = LOCK_HEAPS,
    LOCK_CLIENTS,
    LOCK_POOLS,
    LOCK_SOURCES,
    LOCK_TENANTS,
    LOCK_CHILDREN,
    LOCK_OWNERS,
    LOCK_ACCOUNTS,
    LOCK_KEPT,
    LOCK_LINKS,
    LOCK_SERVER,
    LOCK_PIPE,
    LOCK_TRACE,
    LOCK_DEFAULT_POOLS,
    LOCK_DISCARDABLE,
    LOCK_CONTROL,
    LOCK_SPILL,

    /* Those of an allocation and a free. */
    LOCK_ACCOUNT,
    LOCK_TALLY,
    LOCK_OWNER,

    /* Each of these guards one list or record. */
    LOCK_HEAP,
    LOCK_LOANS,
    LOCK_RANGES,
    LOCK_PINS,
    LOCK_PENDING,
    LOCK_HANDLERS,
    LOCK_DEFERRED,
    LOCK_GRAPHS,
    LOCK_WATCH,
    LOCK_FENCES,
    LOCK_REGIONS,
    LOCK_CREW,
    LOCK_FRAMES,
    LOCK_NVTX,
    LOCK_DRIVER,
    LOCK_OPTIONS,
    LOCK_TABLE,
    LOCK_LIBRARIES,
    LOCK_RANKS
};

struct lock {
    _Atomic uintptr_t holder;   /* zero if it is free */
    _Atomic uint32_t contended; /* a thread may be asleep on this word */
    enum lock_rank rank;
    struct lock *next; /* of the same rank */
};

void lock_init(struct lock *lock, enum lock_rank rank);
void lock_contend(struct lock *lock);
void lock_wake_one(struct lock *lock);

/* Defines a lock that other files may use, if a header declares it. */
#define DEFINE_LOCK(name, its_rank)                                                                \
    struct lock name = {.rank = (its_rank)};                                                       \
    AT_LOAD(name##_init) {                                                                         \
        lock_init(&(name), its_rank);                                                              \
    }

#define STATIC_LOCK(name, rank) static DEFINE_LOCK(name, rank)

#ifdef NDEBUG
#define lock_check_order(lock) ((void)0)
#define lock_note_taken(lock) ((void)0)
#define lock_note_releasing(lock) ((void)0)
#else
void lock_check_order(const struct lock *lock);
void lock_note_taken(const struct lock *lock);
void lock_note_releasing(const struct lock *lock);
/* For assertions: whether this thread holds no lock of that rank or a later one. */
bool holds_no_lock_from(enum lock_rank first);
#endif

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

static inline bool lock_is_held(const struct lock *lock) {
    return load_relaxed(&lock->holder) == this_thread();
}

static inline bool lock_seize(struct lock *lock) {
    return atomic_compare_exchange_strong_explicit(&lock->holder, &(uintptr_t){0}, this_thread(),
                                                   memory_order_acquire, memory_order_relaxed);
}

static inline void lock_acquire(struct lock *lock) {
    lock_check_order(lock);
    if (UNLIKELY(!lock_seize(lock)))
        lock_contend(lock);
    lock_note_taken(lock);
}

/* A plain store and a plain load: lock_contend() makes up for the barrier between them. */
static inline void lock_open(struct lock *lock) {
    store_release(&lock->holder, 0);
    atomic_signal_fence(memory_order_seq_cst);
    if (UNLIKELY(load_relaxed(&lock->contended)))
        lock_wake_one(lock);
}

static inline void lock_release(struct lock *lock) {
    lock_note_releasing(lock);
    lock_open(lock);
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
/* The same clock, exact and dearer. */
uint64_t clock_nanoseconds(void);

#endif
