#include "base/lock.h"

#include "base/thread.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* A wait begins with spins, within which most critical sections end. A polling loop then yields,
 * and at last sleeps between its polls. */
enum { SPIN_ROUNDS = 8, YIELD_ROUNDS = 24, SLEEP_NANOSECONDS = 100000 };

/* A release can overlook a waiter that has only just announced itself, so that waiter looks again
 * soon. All others do now and then, in case a woken thread never returns from a signal handler. */
enum { FIRST_SLEEP_NANOSECONDS = 200000, LONG_SLEEP_NANOSECONDS = 200000000 };

/* Threads that do little but allocate large blocks would pass an account's cache lines around for
 * each one, which takes far longer than the work. So a thread that keeps finding that lock taken,
 * each time right after the last, steps aside for a moment and lets another have a run. */
enum { CLASHES_IN_CROWD = 3, CLASH_GAP_NANOSECONDS = 1500, ASIDE_NANOSECONDS = 50000 };

static _Atomic(struct lock *) ranks[LOCK_RANKS];

void lock_init(struct lock *lock, enum lock_rank rank) {
    lock->rank = rank;
    lock->next = atomic_load(&ranks[rank]);
    while (!atomic_compare_exchange_weak(&ranks[rank], &lock->next, lock)) {
    }
}

static void relax_processor(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

void back_off(unsigned *round) {
    if (*round < SPIN_ROUNDS) {
        for (unsigned spins = 2U << *round; spins; spins--)
            relax_processor();
    } else if (*round < YIELD_ROUNDS) {
        sched_yield();
    } else {
        nanosleep(&(struct timespec){.tv_nsec = SLEEP_NANOSECONDS}, NULL);
        return;
    }
    ++*round;
}

/* A release wakes one sleeper and clears `contended`. That thread sets it again, also if it gets
 * the lock, and so passes the turn on to the next. */
static void wait_for_turn(struct lock *lock) {
    for (unsigned round = 0; round < SPIN_ROUNDS;) {
        back_off(&round);
        if (!load_relaxed(&lock->holder) && lock_seize(lock))
            return;
    }
    for (;;) {
        bool announced = atomic_exchange(&lock->contended, 1);
        if (lock_seize(lock))
            return;
        long nanoseconds = announced ? LONG_SLEEP_NANOSECONDS : FIRST_SLEEP_NANOSECONDS;
        thread_sleep_on(&lock->contended, 1, &(struct timespec){.tv_nsec = nanoseconds});
    }
}

static void wait_for_account(struct lock *lock) {
    static _Thread_local uint64_t last_clash;
    static _Thread_local unsigned clashes;
    clashes = clock_nanoseconds() - last_clash < CLASH_GAP_NANOSECONDS ? clashes + 1 : 0;
    if (clashes == CLASHES_IN_CROWD) {
        _Atomic uint32_t never_woken = 0;
        thread_sleep_on(&never_woken, 0, &(struct timespec){.tv_nsec = ASIDE_NANOSECONDS});
        clashes = 0;
    }
    wait_for_turn(lock);
    last_clash = clock_nanoseconds();
}

SLOW_PATH void lock_contend(struct lock *lock) {
    (lock->rank == LOCK_ACCOUNT ? wait_for_account : wait_for_turn)(lock);
}

__attribute__((cold)) SLOW_PATH void lock_wake_one(struct lock *lock) {
    store_relaxed(&lock->contended, 0);
    thread_wake(&lock->contended, 1);
}

#ifndef NDEBUG
static _Thread_local uint64_t ranks_held;
static_assert(LOCK_RANKS <= 64, "each rank needs a bit");

bool holds_no_lock_from(enum lock_rank first) {
    return !(ranks_held >> first);
}

void lock_check_order(const struct lock *lock) {
    if (!holds_no_lock_from(lock->rank)) {
        (void)fprintf(stderr, "tenure: a lock of rank %d is taken while one of rank %u is held\n",
                      lock->rank, log2_floor(ranks_held));
        abort();
    }
}

void lock_note_taken(const struct lock *lock) {
    ranks_held |= UINT64_C(1) << lock->rank;
}

void lock_note_releasing(const struct lock *lock) {
    assert(lock_is_held(lock));
    ranks_held &= ~(UINT64_C(1) << lock->rank);
}
#endif

uint64_t clock_milliseconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t clock_nanoseconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

bool locks_come_free(enum lock_rank first) {
    uint64_t deadline = clock_milliseconds() + EXIT_PATIENCE_MILLISECONDS;
    for (unsigned rank = first; rank < LOCK_RANKS; rank++)
        for (struct lock *lock = atomic_load(&ranks[rank]); lock; lock = lock->next)
            for (unsigned round = 0; load_relaxed(&lock->holder); back_off(&round))
                if (clock_milliseconds() > deadline)
                    return false;
    return true;
}

bool this_thread_holds_a_lock(void) {
    for (int rank = 0; rank < LOCK_RANKS; rank++)
        for (struct lock *lock = atomic_load(&ranks[rank]); lock; lock = lock->next)
            if (lock_is_held(lock))
                return true;
    return false;
}

static void before_fork(void) {
    for (int rank = FIRST_INNER_LOCK; rank < LOCK_RANKS; rank++)
        for (struct lock *lock = atomic_load(&ranks[rank]); lock; lock = lock->next)
            if (!lock_seize(lock))
                lock_contend(lock);
}

/* Last rank first: a lock made once its registry is open again must not be taken for ours. */
static void release_down_to(int first_rank) {
    for (int rank = LOCK_RANKS - 1; rank >= first_rank; rank--)
        for (struct lock *lock = atomic_load(&ranks[rank]); lock; lock = lock->next)
            lock_open(lock);
}

static void after_fork_in_parent(void) {
    release_down_to(FIRST_INNER_LOCK);
}

static void after_fork_in_child(void) {
    release_down_to(0);
}

AT_LOAD(watch_forks) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
