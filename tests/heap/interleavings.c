/* Races that threads would seldom hit. A call stops just before it touches a chosen word, and what
 * another thread might do meanwhile runs there. The CPU driver's memory lets this thread be a
 * kernel. */
#include "heap/launch.h"

#include <pthread.h>
#include <tenure/heap/machine.h>

static _Thread_local struct {
    const void *word;
    unsigned skips;
    void (*meanwhile)(void);
} stop;

static void reach(const void *word) {
    if (word != stop.word || stop.skips--)
        return;
    stop.word = NULL;
    stop.meanwhile();
}

/* The word's next `skips` uses go by. */
static void stop_at(const void *word, unsigned skips, void (*meanwhile)(void)) {
    stop.word = word;
    stop.skips = skips;
    stop.meanwhile = meanwhile;
}

#define __atomic_load_n(word, order) (reach(word), __atomic_load_n(word, order))
#define __atomic_fetch_add(word, ...) (reach(word), __atomic_fetch_add(word, __VA_ARGS__))
#define __atomic_fetch_and(word, ...) (reach(word), __atomic_fetch_and(word, __VA_ARGS__))
#include <tenure/device.h>

enum { SLABS = TNR_GROUP_SLABS, LAST = SLABS - 1, KIB_SLOTS = TNR_SLAB_BYTES / KIB };

static tenure_heap heap;
static void *blocks[KIB_SLOTS];

static tnr_u64 segment(unsigned number) {
    return heap->chart.segments[number];
}

static struct tnr_books *books(unsigned number) {
    return tnr_books_of(segment(number));
}

static void *slab_at(unsigned number, unsigned slab) {
    return (void *)tnr_slab_address(segment(number), slab);
}

static void allocate(size_t count, size_t bytes) {
    for (size_t i = 0; i < count; i++)
        CHECK((blocks[i] = tenure_heap_alloc(heap, bytes)));
}

/* Segments of one group each, in which every slab is a block. */
static void use_full_heap(size_t segments) {
    for (size_t count = 1; count <= segments; count++)
        heap = use_heap(count * SLABS * TNR_SLAB_BYTES);
    allocate(segments * SLABS, TNR_SLAB_BYTES);
}

static void use_one_slab(void) {
    use_full_heap(1);
    tenure_heap_free(heap, slab_at(0, LAST));
}

static struct tnr_want want_of(size_t bytes, unsigned lanes) {
    return (struct tnr_want){tnr_kind_for(bytes), 1, lanes};
}

static void check_one_wrong_free(size_t live_blocks) {
    CHECK(!stop.word);
    CHECK_STATUS(tenure_synchronize(NULL), TENURE_ALREADY_FREED);
    CHECK_EQUAL(heap_info_of(0).wrong_frees, 1);
    CHECK_EQUAL(kernel_stats().live_blocks, live_blocks);
}

static void reopen_with_small_slots(void) {
    tenure_heap_free(heap, blocks[0]);
    allocate(2, 16);
}

TEST(repeated_free_spares_a_slab_that_changes_its_class_meanwhile) {
    use_one_slab();
    allocate(2, 4 * KIB);
    void *freed = blocks[1];
    tenure_heap_free(heap, freed);
    stop_at(tnr_words_of(segment(0), LAST), 0, reopen_with_small_slots);
    tenure_heap_free(heap, freed);
    check_one_wrong_free(LAST + 2);
    CHECK_EQUAL(info_of(blocks[1]).state, TENURE_ADDRESS_LIVE);
}

static void free_the_first(void) {
    tenure_heap_free(heap, blocks[0]);
}

TEST(of_two_frees_at_once_one_is_refused) {
    use_one_slab();
    allocate(2, KIB);
    stop_at(tnr_words_of(segment(0), LAST), 1, free_the_first);
    free_the_first();
    check_one_wrong_free(LAST + 1);
    CHECK_EQUAL(tnr_count(books(0)->states[LAST]), 1);
}

static void move_room_to_the_first_slab(void) {
    tenure_heap_free(heap, slab_at(0, 0));
    CHECK(tnr_open(&books(0)->states[LAST], tnr_state(TNR_CLASSES - 1, 1, 1)));
}

TEST(room_that_moves_behind_a_sweep_is_not_refused) {
    use_one_slab();
    stop_at(&books(0)->states[LAST], 0, move_room_to_the_first_slab);
    struct tnr_grant grant = tnr_sweep(heap, want_of(KIB, 1));
    CHECK(!stop.word && !grant.count && grant.first == TNR_COME_AGAIN);
}

/* It leaves the verdict that a third thread's sweep would. */
static void move_room_to_the_first_segment(void) {
    CHECK(tenure_heap_alloc(heap, 2 * TNR_SLAB_BYTES) == slab_at(1, 0));
    CHECK(!tenure_heap_alloc(heap, 2 * TNR_SLAB_BYTES));
    tenure_heap_free(heap, slab_at(0, 0));
    tenure_heap_free(heap, slab_at(0, 1));
}

static const struct tnr_want two_slabs = {TNR_HEAD, 2, 1};

static void prepare_move_between_segments(void) {
    use_full_heap(2);
    CHECK(!tenure_heap_alloc(heap, 2 * TNR_SLAB_BYTES));
    tenure_heap_free(heap, slab_at(1, 0));
    tenure_heap_free(heap, slab_at(1, 1));
    stop_at(&books(1)->delivered, 0, move_room_to_the_first_segment);
}

TEST(room_that_moves_to_a_swept_segment_is_not_refused) {
    prepare_move_between_segments();
    struct tnr_grant grant = tnr_sweep(heap, two_slabs);
    CHECK(!stop.word && !grant.count && grant.first == TNR_COME_AGAIN);
}

TEST(verdicts_of_different_moments_are_no_exhaustion) {
    prepare_move_between_segments();
    CHECK(!tnr_is_exhausted(heap, two_slabs));
    CHECK(!stop.word);
}

static void check_told_to_come_again(void) {
    struct tnr_grant grant = tnr_attempt(heap, want_of(KIB, 1), 0);
    CHECK(!grant.count && grant.first == TNR_COME_AGAIN);
}

static void free_under_the_overshoot(void) {
    for (size_t i = 0; i < 4; i++)
        tenure_heap_free(heap, blocks[i]);
    check_told_to_come_again();
}

static void fill_the_slab(void) {
    allocate(KIB_SLOTS / 2, KIB);
    CHECK(!tenure_heap_alloc(heap, KIB));
    stop_at(&books(0)->states[LAST], 0, free_under_the_overshoot);
}

TEST(frees_that_an_overshoot_hides_are_not_refused) {
    use_one_slab();
    allocate(KIB_SLOTS / 2, KIB);
    stop_at(&books(0)->states[LAST], 1, fill_the_slab);
    CHECK_EQUAL(tnr_reserve(heap, segment(0), LAST, want_of(KIB, 32)).count, 0);
    CHECK(!stop.word && stop.meanwhile == free_under_the_overshoot);
    allocate(4, KIB);
}

TEST(lanes_ask_for_no_more_than_they_see) {
    use_one_slab();
    allocate(KIB_SLOTS - 1, KIB);
    stop_at(&books(0)->states[LAST], 2, free_the_first); /* where an excess would go back */
    CHECK_EQUAL(tnr_reserve(heap, segment(0), LAST, want_of(KIB, 32)).count, 1);
    CHECK(stop.word);
}

TEST(slab_that_got_room_is_refilled_first_unless_it_has_emptied) {
    enum { FULL_SLABS = 2 * TNR_ROW_SLABS, SURVIVORS = TNR_ROW_SLABS + 40, HALF = 32 * KIB };
    heap = use_heap(2 * FULL_SLABS * TNR_SLAB_BYTES);
    for (unsigned slab = 0; slab < FULL_SLABS; slab++)
        allocate(2, HALF);
    for (unsigned slab = TNR_ROW_SLABS; slab <= SURVIVORS; slab++) {
        tenure_heap_free(heap, slab_at(0, slab));
        if (slab != SURVIVORS)
            tenure_heap_free(heap, (char *)slab_at(0, slab) + HALF);
    }
    CHECK(tenure_heap_alloc(heap, HALF) == slab_at(0, SURVIVORS));
    CHECK_EQUAL(books(0)->reopened[tnr_kind_for(HALF)][1], 0);
    CHECK_EQUAL(books(0)->reopened_rows[tnr_kind_for(HALF)], 0);
}

static void take_the_runs_second_slab(void) {
    CHECK(tnr_open(&books(0)->states[1], tnr_state(TNR_CLASSES - 1, 1, 1)));
    check_told_to_come_again();
}

TEST(slab_held_by_a_run_that_will_be_given_up_is_not_refused) {
    use_full_heap(1);
    tenure_heap_free(heap, slab_at(0, 0));
    tenure_heap_free(heap, slab_at(0, 1));
    stop_at(&books(0)->states[1], 1, take_the_runs_second_slab);
    CHECK_EQUAL(tnr_open_run(heap, segment(0), 0, 2), 1);
    CHECK(tenure_heap_alloc(heap, KIB) == slab_at(0, 0));
}

static void free_on_host(void *block) {
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_synchronize(NULL));
}

static void post_and_collect_again(void) {
    free_on_host(blocks[1]);
    tnr_collect_slab(heap, segment(0), LAST);
    tenure_heap_alloc(heap, KIB);
    tenure_heap_alloc(heap, KIB);
}

TEST(stale_view_of_the_mail_is_not_applied_after_a_newer_one) {
    use_one_slab();
    allocate(KIB_SLOTS, KIB);
    free_on_host(blocks[0]);
    stop_at(tnr_words_of(segment(0), LAST), 1, post_and_collect_again);
    tnr_collect_slab(heap, segment(0), LAST);
    CHECK(!stop.word);
    size_t live = kernel_stats().live_blocks - LAST;
    while (tenure_heap_alloc(heap, KIB))
        live++;
    CHECK_EQUAL(live, KIB_SLOTS);
    CHECK_OK(tenure_synchronize(NULL));
}

/* Settling has decided on the host's free, and the copy that would post it fails. */
TEST(kernels_free_is_refused_while_the_hosts_is_on_its_way) {
    use_one_slab();
    allocate(2, KIB);
    CHECK_OK(tenure_free(blocks[0], NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    enum { COPIES_THAT_READ = 4 }; /* the report, and three for the picture */
    CHECK_CUDA(cpu.fail("cuMemcpyAsync", COPIES_THAT_READ + 1, CUDA_ERROR_UNKNOWN, true));
    CHECK_EQUAL(kernel_stats().live_blocks, LAST + 1);
    CHECK(cpu.stop_failing());
    CHECK_EQUAL(*tnr_posted_of(segment(0), LAST), 0);
    free_the_first();
    CHECK_EQUAL(tnr_count(books(0)->states[LAST]), 2);
    check_one_wrong_free(LAST + 1);
}

/* The memset on the heap's own stream is lost, which is as good as late. */
TEST(each_freeing_stream_tells_the_kernels_behind_it) {
    use_one_slab();
    allocate(2, KIB);
    CUstream held = new_stream();
    CUstream stream = new_stream();
    struct gate gate = gate_close(held, GATE_LONG);
    for (int i = 0; i < 2; i++) {
        CHECK_CUDA(cpu.fail("cuMemsetD8Async", 1, CUDA_ERROR_UNKNOWN, false));
        CHECK_OK(tenure_free(blocks[i], i ? stream : held));
        CHECK(cpu.stop_failing());
    }
    CHECK_CUDA(cuda.stream_synchronize(stream));
    tenure_heap_free(heap, blocks[1]);
    CHECK_EQUAL(tnr_count(books(0)->states[LAST]), 2);
    CHECK(gate_open(gate));
}

/* ---- Shrinking beside kernels ---------------------------------------------------------------- */

/* Long enough for a trim that fails to wait to get to its next step. */
enum { LINGER_MILLISECONDS = 50 };

static atomic_bool stopped, trimmed, second_is_queued, outlived;
static uint64_t waits_before;

static void *trim(void *unused) {
    CHECK_OK(tenure_trim());
    trimmed = true;
    return unused;
}

/* Returns a block that keeps a segment which the heap's size does not need. */
static void *use_surplus_segment(void) {
    heap = use_heap(2 * MIB);
    void *block = tenure_heap_alloc(heap, 16);
    CHECK_OK(tenure_heap_resize(NULL, 0, 0));
    waits_before = cpu.calls("cuCtxSynchronize");
    return block;
}

static void linger_until_closed(void) {
    stopped = true;
    AWAIT(tnr_load(&heap->chart.segments[0]) & TNR_CLOSED || trimmed);
    sleep_milliseconds(LINGER_MILLISECONDS);
}

static void allocate_slowly(void *state) {
    stop_at(state, 0, linger_until_closed);
    blocks[0] = tenure_heap_alloc(heap, 16);
}

TEST(trim_keeps_a_segment_that_a_kernel_found_open) {
    void *block = use_surplus_segment();
    tenure_heap_free(heap, block);
    tnr_u64 *state = &books(0)->states[((char *)block - (char *)slab_at(0, 0)) / TNR_SLAB_BYTES];
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.launch_host_function(stream, allocate_slowly, state));
    AWAIT(stopped);
    trim(NULL);
    CHECK_OK(tenure_synchronize(stream));
    CHECK(blocks[0] == block && info_of(block).kernel_made);
}

static void hold_the_first_wait(void *unused) {
    (void)unused;
    AWAIT(second_is_queued);
}

static void outlast_the_retirement(void *unused) {
    (void)unused;
    AWAIT(!tnr_load(&heap->chart.segments[0]));
    sleep_milliseconds(LINGER_MILLISECONDS);
    outlived = trimmed;
}

TEST(trim_frees_no_books_that_a_kernel_may_still_read) {
    void *block = use_surplus_segment();
    tenure_heap_free(heap, block);
    CUstream streams[] = {new_stream(), new_stream()};
    CHECK_CUDA(cuda.launch_host_function(streams[0], hold_the_first_wait, NULL));
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, trim, NULL), 0);
    AWAIT(cpu.calls("cuCtxSynchronize") > waits_before);
    sleep_milliseconds(LINGER_MILLISECONDS); /* the wait is counted just before it begins */
    CHECK_CUDA(cuda.launch_host_function(streams[1], outlast_the_retirement, NULL));
    second_is_queued = true;
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    CHECK_OK(tenure_synchronize(streams[1]));
    CHECK(!outlived);
    CHECK_EQUAL(heap_info_of(0).capacity_bytes, 0);
}
