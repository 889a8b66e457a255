#include "base/lock.h"

#include <sched.h>
#include <time.h>

/* Most critical sections end within the spins. Sleeping comes last, and lets a holder of lower
 * priority run. */
enum { SPIN_ROUNDS = 8, YIELD_ROUNDS = 24, SLEEP_NANOSECONDS = 100000 };

static _Atomic(struct lock *) ranks[LOCK_RANKS];

void lock_init(struct lock *lock, enum lock_rank rank) {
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

SLOW_PATH void lock_contend(struct lock *lock) {
    unsigned round = 0;
    do {
        back_off(&round);
    } while (load_relaxed(&lock->holder) || !lock_try(lock));
}

uint64_t clock_milliseconds(void) {
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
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
            if (load_relaxed(&lock->holder) == this_thread())
                return true;
    return false;
}

static void before_fork(void) {
    for (int rank = LOCK_DRIVER + 1; rank < LOCK_RANKS; rank++)
        for (struct lock *lock = atomic_load(&ranks[rank]); lock; lock = lock->next)
            lock_acquire(lock);
}

/* Last rank first: a lock made once its registry is open again must not be taken for ours. */
static void release_down_to(int first_rank) {
    for (int rank = LOCK_RANKS - 1; rank >= first_rank; rank--)
        for (struct lock *lock = atomic_load(&ranks[rank]); lock; lock = lock->next)
            lock_release(lock);
}

static void after_fork_in_parent(void) {
    release_down_to(LOCK_DRIVER + 1);
}

static void after_fork_in_child(void) {
    release_down_to(LOCK_DRIVER);
}

AT_LOAD(watch_forks) {
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}
