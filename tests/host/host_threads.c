/* Threads pin, register, share and trim at once. */
#include "host.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

enum { THREADS = 4, ROUNDS = 150 };
#define PIECE (4 * KIB)

static void run_threads(void *(*function)(void *)) {
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_create(&threads[i], NULL, function, (void *)i), 0);
    for (size_t i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
}

static void *upload_and_drop(void *index) {
    use_device(0);
    CUstream stream = new_stream();
    char *device = new_block(ROUNDS * PIECE, TENURE_DEVICE, stream);
    for (size_t round = 0; round < ROUNDS; round++) {
        tenure_kind kind = TENURE_PINNED + round % 3;
        char *source = new_block(round % 10 ? PIECE : MIB, kind, stream);
        memset(source, (uint8_t)(round + (size_t)index), PIECE);
        if (kind == TENURE_SHARED)
            CHECK_OK(tenure_register(source, PIECE, 0));
        CHECK_OK(tenure_copy(device + round * PIECE, source, PIECE, stream));
        CHECK_OK(tenure_free(source, stream));
        if (round % 50 == (size_t)index)
            CHECK_OK(tenure_trim());
    }
    CHECK_OK(tenure_synchronize(stream));
    for (size_t round = 0; round < ROUNDS; round++)
        CHECK_FILLED(device + round * PIECE, PIECE, (uint8_t)(round + (size_t)index));
    CHECK_OK(tenure_free(device, stream));
    return NULL;
}

TEST(uploads_from_dropped_blocks_arrive_under_a_small_cap) {
    use_device(0);
    CHECK_OK(tenure_set_option("pinned_cache_limit", "2MiB"));
    CHECK_OK(tenure_set_option("deferred_count", "4"));
    run_threads(upload_and_drop);
    check_every_kind_returned();
}

static char common[THREADS * PIECE];

static void *register_common_array(void *unused) {
    use_device(0);
    for (int round = 0; round < ROUNDS; round++) {
        CHECK_OK(tenure_register(common, sizeof common, 0));
        CHECK(buffer_id(common + sizeof common - 1));
        CHECK_OK(tenure_unregister(common, sizeof common));
    }
    return unused;
}

TEST(range_stays_pinned_while_any_thread_has_it_registered) {
    use_device(0);
    run_threads(register_common_array);
    CHECK_EQUAL(buffer_id(common), 0);
    check_every_kind_returned();
}

static void *share_with_self(void *index) {
    use_device(0);
    for (size_t round = 0; round < ROUNDS / 3; round++) {
        struct parcel own = {.kind = round % 2 ? TENURE_SHARED : TENURE_DEVICE,
                             .bytes = PIECE,
                             .value = (uint8_t)(round * THREADS + (size_t)index)};
        parcel_create(&own);
        void *import = NULL;
        CHECK_OK(tenure_import(&import, NULL, own.token, NULL));
        parcel_free(&own);
        CHECK_FILLED(import, PIECE, own.value);
        CHECK_OK(tenure_free(import, NULL));
        CHECK_OK(tenure_synchronize(NULL));
    }
    return NULL;
}

TEST(exports_and_imports_of_several_threads_keep_their_bytes) {
    use_device(0);
    run_threads(share_with_self);
    check_every_kind_returned();
}

enum { ORPHANS = 6000 };
static void *orphans[ORPHANS];
static atomic_int orphans_taken;

/* Reading the counts turns a dead slab's blocks into ranges of their own, from the lowest up. */
static void *free_orphans(void *unused) {
    for (int taken; (taken = atomic_fetch_add(&orphans_taken, 1)) < ORPHANS;) {
        if (taken == ORPHANS / 4)
            stats_of(TENURE_MANAGED, TENURE_ALL_DEVICES);
        CHECK_OK(tenure_free(orphans[ORPHANS - 1 - taken], NULL));
    }
    return unused;
}

TEST(blocks_of_a_dead_context_are_freed_while_another_thread_finds_it_dead) {
    for (int round = 0; round < 4; round++) {
        use_device(0);
        for (size_t i = 0; i < ORPHANS; i++)
            orphans[i] = new_block(1, TENURE_MANAGED, NULL);
        reset_device();
        atomic_store(&orphans_taken, 0);
        run_threads(free_orphans);
        CHECK_EQUAL(stats_of(TENURE_MANAGED, TENURE_ALL_DEVICES).live_blocks, 0);
    }
}
