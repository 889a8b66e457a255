/* Many threads at once. */
#include "api/model.h"

#include <pthread.h>

enum { THREADS = 6 };

static void run_threads(void *(*function)(void *)) {
    pthread_t threads[THREADS];
    static uint64_t numbers[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        numbers[i] = i;
        CHECK_EQUAL(pthread_create(&threads[i], NULL, function, &numbers[i]), 0);
    }
    for (size_t i = 0; i < THREADS; i++)
        CHECK_EQUAL(pthread_join(threads[i], NULL), 0);
}

static void *run_model(void *number) {
    model_run((struct model_plan){.seed = *(uint64_t *)number, .steps = 700, .most_live = 9 * MIB});
    return NULL;
}

TEST(models_share_a_limited_pool) {
    CHECK_OK(tenure_set_option("device_limit", "64MiB"));
    gate_open(gate_close((use_device(0), NULL), GATE_BRIEF));
    run_threads(run_model);
    check_all_returned();
}

/* Blocks change hands through these, so that most are freed by another thread on another stream. */
static _Atomic(void *) mailboxes[64];

/* The start of each live block, by hash; two holders of one address are a double hand-out. */
static _Atomic(void *) holders[1 << 16];

static _Atomic(void *) *holder_of(void *block) {
    return &holders[(uintptr_t)block / 256 % COUNT_OF(holders)];
}

static void *take_block(size_t bytes, tenure_kind kind, tenure_stream stream) {
    void *block = new_block(bytes, kind, stream);
    CHECK(atomic_exchange(holder_of(block), block) != block);
    return block;
}

static void drop_block(void *block, tenure_stream stream) {
    void *expected = block;
    atomic_compare_exchange_strong(holder_of(block), &expected, NULL);
    CHECK_OK(tenure_free(block, stream));
}

enum { CHURN_ROUNDS = 12000 };

static void *churn(void *number) {
    uint64_t random = *(uint64_t *)number;
    use_device(0);
    tenure_stream stream = NULL;
    if (random % 3 == 1)
        CHECK_OK(tenure_stream_create(&stream));
    else if (random % 3 == 2)
        stream = new_stream();
    for (int round = 0; round < CHURN_ROUNDS; round++) {
        size_t bytes = (size_t)300 << 2 * random_below(&random, 8);
        void *block =
            take_block(bytes, random_below(&random, 16) ? TENURE_DEVICE : TENURE_HOST, stream);
        if (random_below(&random, 4) == 0)
            block = atomic_exchange(&mailboxes[random_below(&random, COUNT_OF(mailboxes))], block);
        drop_block(block, stream);
        if (random_below(&random, 1000) == 0)
            CHECK_OK(random_below(&random, 4) ? tenure_check() : tenure_trim());
    }
    return NULL;
}

TEST(blocks_change_hands_without_losing_count) {
    use_device(0);
    run_threads(churn);
    for (size_t i = 0; i < COUNT_OF(mailboxes); i++)
        CHECK_OK(tenure_free(mailboxes[i], NULL));
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).allocations + stats_of(TENURE_HOST, 0).allocations,
                THREADS * CHURN_ROUNDS);
    check_all_returned();
}

enum { REPEATS = 20000 };
static tenure_owner library;

/* The threads do little else than take the account's lock. */
static void *repeat_large_sizes(void *number) {
    uint64_t random = *(uint64_t *)number;
    uint8_t mark = (uint8_t)(1 + random);
    tenure_alloc_options options = {.size = sizeof options};
    if (random % 2) {
        options.flags = TENURE_AS_TENANT;
        options.owner = library;
    }
    use_device(0);
    tenure_stream stream;
    CHECK_OK(tenure_stream_create(&stream));
    void *marked = NULL;
    for (size_t round = 0; round < REPEATS; round++) {
        void *block;
        CHECK_OK(tenure_alloc_with(&block, (1 + round % 3) * MIB, TENURE_DEVICE, stream, &options));
        CHECK(atomic_exchange(holder_of(block), block) != block);
        if (random_below(&random, 500) == 0) {
            fill(block, KIB, mark, stream);
            CHECK_OK(tenure_synchronize(stream));
            void *earlier = marked;
            marked = block;
            if ((block = earlier))
                CHECK_FILLED(block, KIB, mark);
        }
        drop_block(block, stream);
        if (random_below(&random, 5000) == 0)
            CHECK_OK(random_below(&random, 2) ? tenure_check() : tenure_trim());
    }
    drop_block(marked, stream);
    CHECK_OK(tenure_stream_destroy(stream));
    return NULL;
}

TEST(large_sizes_that_repeat_on_all_threads_keep_their_bytes_and_counts) {
    use_device(0);
    CHECK_OK(tenure_owner_create(&library, "library"));
    run_threads(repeat_large_sizes);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).allocations, THREADS * REPEATS);
    CHECK(stats_of(TENURE_DEVICE, 0).peak_live_bytes <= 6 * MIB * THREADS);
    check_all_returned();
}

static pthread_barrier_t barrier;
static atomic_uint successes;
static void *contested;
enum { CONTESTS = 300 };

static void *free_at_once(void *number) {
    use_device(0);
    tenure_stream stream = *(uint64_t *)number % 2 ? new_stream() : NULL;
    for (int round = 0; round < CONTESTS; round++) {
        if (*(uint64_t *)number == 0)
            contested = new_block(round % 2 ? KIB : MIB, TENURE_DEVICE, NULL);
        pthread_barrier_wait(&barrier);
        tenure_status status = tenure_free(contested, stream);
        CHECK(status == TENURE_OK || status == TENURE_ALREADY_FREED);
        atomic_fetch_add(&successes, status == TENURE_OK);
        pthread_barrier_wait(&barrier);
    }
    return NULL;
}

TEST(only_one_of_several_racing_frees_succeeds) {
    use_device(0);
    CHECK_EQUAL(pthread_barrier_init(&barrier, NULL, THREADS), 0);
    run_threads(free_at_once);
    CHECK_EQUAL(successes, CONTESTS);
    check_all_returned();
}

/* All hold a block at the barrier, and none ever holds two. */
static void *hold_one(void *number) {
    (void)number;
    use_device(0);
    tenure_stream stream;
    CHECK_OK(tenure_stream_create(&stream));
    for (int round = 0; round < 5000; round++) {
        void *block = new_block(1000, TENURE_DEVICE, stream);
        if (round == 2500)
            pthread_barrier_wait(&barrier);
        CHECK_OK(tenure_free(block, stream));
    }
    CHECK_OK(tenure_stream_destroy(stream));
    return NULL;
}

TEST(peak_is_exact_across_threads) {
    use_device(0);
    CHECK_EQUAL(pthread_barrier_init(&barrier, NULL, THREADS), 0);
    run_threads(hold_one);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).peak_live_bytes, THREADS * 1000);
    check_all_returned();
}

/* Together the threads need no more than the limit, whatever lies in whose cache. */
static void *use_a_share(void *number) {
    (void)number;
    use_device(0);
    tenure_stream stream = new_stream();
    for (int round = 0; round < 300; round++) {
        void *block = new_block((size_t)(2 + round % 2 * 2) * MIB, TENURE_DEVICE, stream);
        fill(block, KIB, 1, stream);
        CHECK_OK(tenure_free(block, round % 7 ? stream : TENURE_STREAM_UNKNOWN));
    }
    return NULL;
}

TEST(threads_that_fit_the_limit_never_run_out) {
    use_device(0);
    CHECK_OK(tenure_set_option("device_limit", "24MiB"));
    run_threads(use_a_share);
    check_all_returned();
}
