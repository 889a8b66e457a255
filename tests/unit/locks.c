/* The core's own locks. */
#include "support/harness.h"

#undef KIB
#undef MIB
#undef GIB
#include "base/lock.h"

#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>

enum { THREADS = 64, TURNS = 2000, HELD_MILLISECONDS = 300 };

STATIC_LOCK(earlier, LOCK_ACCOUNT)
STATIC_LOCK(later, LOCK_TALLY)
static uint64_t turns;
static _Atomic uint64_t wakings;

static void run_crowd(void *(*function)(void *), unsigned held_milliseconds) {
    pthread_t threads[THREADS];
    lock_acquire(&earlier);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, function, NULL), 0);
    sleep_milliseconds(held_milliseconds);
    lock_release(&earlier);
    for (size_t i = 0; i < COUNT_OF(threads); i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
}

static void *take_turns(void *unused) {
    for (int turn = 0; turn < TURNS; turn++) {
        lock_acquire(&earlier);
        uint64_t seen = turns;
        if (turn % 100 == 0)
            sched_yield();
        turns = seen + 1;
        lock_release(&earlier);
    }
    return unused;
}

TEST(crowd_takes_turns) {
    run_crowd(take_turns, 0);
    CHECK_EQUAL(turns, THREADS * TURNS);
}

static void *count_wakings(void *unused) {
    struct rusage before, after;
    CHECK_EQUAL(getrusage(RUSAGE_THREAD, &before), 0);
    lock_acquire(&earlier);
    lock_release(&earlier);
    CHECK_EQUAL(getrusage(RUSAGE_THREAD, &after), 0);
    wakings += (uint64_t)(after.ru_nvcsw - before.ru_nvcsw);
    return unused;
}

/* Polling would wake each of them thousands of times. */
TEST(waiters_sleep_until_the_release) {
    run_crowd(count_wakings, HELD_MILLISECONDS);
    CHECK(wakings < (uint64_t)100 * THREADS);
}

static void take_both(void *first) {
    struct lock *second = first == &earlier ? &later : &earlier;
    lock_acquire(first);
    lock_acquire(second);
    lock_release(second);
    lock_release(first);
}

static void release_unheld(void *lock) {
    lock_release(lock);
}

static bool aborts(void (*step)(void *), struct lock *lock) {
    int status = run_in_child(step, lock);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGABRT;
}

TEST(debug_build_stops_at_a_broken_rule) {
#ifdef NDEBUG
    skip("this build has no assertions");
#endif
    CHECK_EQUAL(run_in_child(take_both, &earlier), 0);
    CHECK(aborts(take_both, &later));
    CHECK(aborts(release_unheld, &earlier));
}
