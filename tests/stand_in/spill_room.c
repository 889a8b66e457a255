/* Pages make way for memory that stays the driver's, and so cannot spill itself. */
#include "stand_in/spill_limit.h"

#include <pthread.h>

static struct sum fill_the_card(void) {
    ask_for_spilling("learn");
    use_card_of("128MiB");
    adder_load();
    return new_sum(140 * MIB);
}

TEST(programs_own_page_gets_room_under_the_limit) {
    spill_beyond_the_limit("learn");
    struct sum sum = new_sum(LIMIT);
    go_round(&sum, 1, STREAMING, 1);
    CUmemGenericAllocationHandle page = new_page(BLOCK);
    CHECK_EQUAL(counts().spilled_bytes, BLOCK);
    CUmemAllocationProp properties = page_on(0);
    CHECK_RESULT(cuda.page_create(&page, LIMIT, &properties, 0), CUDA_ERROR_OUT_OF_MEMORY);
    check_sums(&sum, 1);
}

TEST(programs_own_page_gets_room_on_a_full_card) {
    struct sum sum = fill_the_card();
    new_page(32 * MIB);
    check_sums(&sum, 1);
}

/* The work outlasts the three seconds after which a launch would go ahead. */
TEST(programs_own_page_waits_for_its_room_behind_long_work) {
    spill_beyond_the_limit("learn");
    struct sum sum = new_sum(LIMIT);
    gate_close(new_stream(), 4000);
    new_page(BLOCK);
    check_sums(&sum, 1);
}

static void *make_a_page(void *context) {
    CHECK_CUDA(cuda.context_set_current(context));
    new_page(BLOCK);
    return NULL;
}

static void let_a_rival_go_first(void *thread) {
    gate_close(new_stream(), 3 * GATE_BRIEF);
    CHECK_EQUAL(pthread_create(thread, NULL, make_a_page, current_context()), 0);
    sleep_milliseconds(GATE_BRIEF);
}

TEST(two_threads_that_wait_for_room_both_get_it) {
    struct sum sum = fill_the_card();
    pthread_t thread;
    cpu.pause("cuMemCreate", 1, TENURE_CPU_AFTER, let_a_rival_go_first, &thread);
    new_page(BLOCK);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    check_sums(&sum, 1);
}

static void take_the_room(void *unused) {
    (void)unused;
    take_as_neighbour(BLOCK);
}

TEST(room_is_made_again_if_another_takes_it) {
    struct sum sum = fill_the_card();
    cpu.pause("cuStreamDestroy", 1, TENURE_CPU_AFTER, take_the_room, NULL); /* after the move */
    new_page(2 * BLOCK);
    check_sums(&sum, 1);
}

static void pause_the_process(void *unused) {
    (void)unused;
    CHECK_OK(tenure_pause(NULL));
}

TEST(room_is_made_though_a_pause_comes_between) {
    struct sum sum = fill_the_card();
    cpu.pause("cuMemCreate", 1, TENURE_CPU_AFTER, pause_the_process, NULL);
    new_page(BLOCK);
    check_sums(&sum, 1);
}

static void free_and_trim(void *block) {
    CHECK_CUDA(cuda.memory_free((CUdeviceptr)block));
    CHECK_OK(tenure_trim());
}

static void free_on_another_thread(void *block) {
    run_on_thread(free_and_trim, block);
}

static void free_as_the_move_begins(void *block) {
    cpu.pause("cuCtxGetId", 1, TENURE_CPU_BEFORE, free_on_another_thread, block);
}

TEST(room_is_found_if_the_chosen_pages_are_freed_meanwhile) {
    struct sum sum = fill_the_card();
    cpu.pause("cuCtxRecordEvent", 1, TENURE_CPU_AFTER, free_as_the_move_begins, (void *)sum.block);
    new_page(BLOCK);
    CHECK_EQUAL(counts().spill_moved_bytes, 0);
}

TEST(room_is_found_if_all_pages_are_freed_before_any_is_chosen) {
    struct sum sum = fill_the_card();
    cpu.pause("cuMemCreate", 1, TENURE_CPU_AFTER, free_on_another_thread, (void *)sum.block);
    new_page(BLOCK);
    CHECK_EQUAL(counts().spill_moved_bytes, 0);
}

TEST(graphs_own_memory_gets_room_on_a_full_card) {
    struct sum sum = fill_the_card();
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_CUDA(cuda.free_async(new_ordered(BLOCK, stream), stream));
    CHECK_CUDA(cuda.graph_launch(end_capture(stream), stream));
    check_sums(&sum, 1);
}

TEST(graphs_own_memory_gets_room_under_the_limit) {
    spill_beyond_the_limit("learn");
    struct sum sum = new_sum(LIMIT);
    CUstream stream = new_stream();
    begin_capture(stream);
    CHECK_RESULT(cuda.alloc_async(&(CUdeviceptr){0}, 2 * LIMIT, stream), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_CUDA(cuda.free_async(new_ordered(2 * BLOCK, stream), stream));
    CHECK_CUDA(cuda.graph_launch(end_capture(stream), stream));
    check_sums(&sum, 1);
}
