/* A registration that a collector drops ends later, and keeps its memory until then. */
#include "host.h"

#include <pthread.h>

#define ARENA (32 * KIB)

static _Alignas(4096) uint8_t arena[ARENA + 1];
static _Atomic unsigned releases;

static uint64_t pinned_bytes(void) {
    return stats_of(TENURE_REGISTERED, 0).live_bytes;
}

static void count_release(void *address, size_t bytes, void *argument) {
    CHECK(address == argument && bytes <= ARENA);
    releases++;
}

static void pin_and_drop(size_t offset, size_t bytes) {
    CHECK_OK(tenure_register(arena + offset, bytes, 0));
    CHECK_OK(tenure_unregister_later(arena + offset, bytes, count_release, arena + offset));
}

TEST(dropping_does_not_wait_and_a_trim_ends_it) {
    use_device(0);
    CHECK_OK(tenure_register(arena, ARENA, 0));
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CHECK_OK(tenure_unregister_later(arena, ARENA, count_release, arena));
    CHECK(gate_open(gate));
    CHECK_EQUAL(releases, 0);
    CHECK_EQUAL(pinned_bytes(), ARENA);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(releases, 1);
    CHECK_EQUAL(buffer_id(arena), 0);
}

TEST(registering_the_range_again_takes_it_back) {
    use_device(0);
    pin_and_drop(0, ARENA);
    uint64_t first = buffer_id(arena);
    CHECK_OK(tenure_register(arena, ARENA, 0));
    CHECK_EQUAL(releases, 1);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(buffer_id(arena), first);
    CHECK_OK(tenure_unregister(arena, ARENA));
    CHECK_EQUAL(pinned_bytes(), 0);
    CHECK_EQUAL(releases, 1);
}

TEST(dropped_ranges_make_way_for_one_that_contains_them) {
    use_device(0);
    CHECK_OK(tenure_defer_begin());
    pin_and_drop(0, KIB);
    pin_and_drop(2 * KIB, KIB);
    pin_and_drop(8 * KIB, KIB);
    CHECK_OK(tenure_register(arena, 4 * KIB, 0));
    CHECK_EQUAL(releases, 2);
    CHECK_EQUAL(pinned_bytes(), 5 * KIB);
    CHECK_OK(tenure_defer_end());
}

TEST(registering_obeys_the_cap_of_the_queue) {
    use_device(0);
    CHECK_OK(tenure_set_option("deferred_count", "3"));
    for (size_t i = 0; i < 32; i++) {
        pin_and_drop(i * KIB, KIB);
        CHECK(pinned_bytes() <= 4 * KIB);
    }
}

TEST(dropping_what_is_not_registered_is_refused) {
    use_device(0);
    CHECK_STATUS(tenure_unregister_later(arena, KIB, count_release, arena),
                 TENURE_INVALID_ARGUMENT);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(releases, 0);
    CHECK_OK(tenure_unregister_later(NULL, 0, count_release, NULL));
    CHECK_EQUAL(releases, 1);
}

enum { THREADS = 3, ROUNDS = 200 };

static void *churn(void *argument) {
    (void)argument;
    for (int round = 0; round < ROUNDS; round++) {
        pin_and_drop(0, ARENA);
        if (round % 3 == 0)
            CHECK_OK(tenure_trim());
    }
    return NULL;
}

TEST(each_drop_is_released_once_whoever_ends_it) {
    use_device(0);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, churn, NULL), 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(releases, THREADS * ROUNDS);
    CHECK_EQUAL(pinned_bytes(), 0);
}

TEST(dropped_range_stays_while_a_live_one_lies_in_it) {
    use_device(0);
    pin_and_drop(0, ARENA);
    pin_and_drop(2 * KIB, KIB);
    CHECK_OK(tenure_register(arena, KIB, 0));
    uint64_t first = buffer_id(arena);
    CHECK_OK(tenure_trim());
    CHECK_STATUS(tenure_register(arena + ARENA - 1, 2, 0), TENURE_INVALID_ARGUMENT);
    CHECK(buffer_id(arena) == first && releases == 1);
    CHECK_OK(tenure_unregister_later(arena, KIB, count_release, arena));
    CHECK_OK(tenure_trim());
    CHECK(pinned_bytes() == 0 && releases == 3);
}

static void *trim(void *unused) {
    CHECK_OK(tenure_trim());
    return unused;
}

TEST(registering_waits_for_a_thread_that_is_ending_the_range_in_its_way) {
    use_device(0);
    pin_and_drop(0, KIB);
    gate_close(new_stream(), GATE_BRIEF);
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, trim, NULL), 0);
    sleep_milliseconds(GATE_BRIEF / 4);
    CHECK_OK(tenure_register(arena, ARENA, 0));
    pthread_join(thread, NULL);
    CHECK(pinned_bytes() == ARENA && releases == 1);
}

static pthread_mutex_t interpreter = PTHREAD_MUTEX_INITIALIZER;

static void release_under_the_lock(void *address, size_t bytes, void *argument) {
    count_release(address, bytes, argument);
    pthread_mutex_lock(&interpreter);
    pthread_mutex_unlock(&interpreter);
}

TEST(trim_does_not_wait_for_ever_for_a_release_that_needs_its_callers_lock) {
    use_device(0);
    CHECK_OK(tenure_register(arena, KIB, 0));
    CHECK_OK(tenure_unregister_later(arena, KIB, release_under_the_lock, arena));
    pthread_mutex_lock(&interpreter);
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, trim, NULL), 0);
    CHECK_EVENTUALLY(releases == 1);
    CHECK_OK(tenure_trim());
    pthread_mutex_unlock(&interpreter);
    pthread_join(thread, NULL);
}

TEST(device_block_is_no_registration_to_end) {
    use_device(0);
    CHECK_STATUS(tenure_unregister_later(new_block(KIB, TENURE_DEVICE, NULL), KIB, NULL, NULL),
                 TENURE_INVALID_ARGUMENT);
}
