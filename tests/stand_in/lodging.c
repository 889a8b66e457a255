/* What a library has freed since its last allocation keeps its bytes, whoever takes the process's
 * idle memory. Those pages go to the host. */
#include "stand_in/lodger.h"
#include "support/reader.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* It would take any bytes that had become clean. */
static void let_another_library_write(void) {
    tenure_owner other = new_tenant("other");
    for (size_t bytes = KIB; bytes <= ARRAY; bytes *= 2)
        written(new_block_of(other, bytes, TENURE_DEVICE, NULL), bytes, NEW);
}

TEST(recent_block_leaves_the_card_and_keeps_its_bytes) {
    set_up();
    void *block = lodged_array();
    CHECK_EQUAL(reserved_on_card(), 0);
    CHECK_EQUAL(lodged(), ARRAY);
    CHECK_EQUAL(trim(), 0);
    let_another_library_write();
    CHECK_EQUAL(kernel_count(block, ARRAY, OLD), ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(older_blocks_go_without_a_copy) {
    set_up();
    dropped(array(10 * ARRAY, NEW));
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), 10 * ARRAY);
    CHECK_EQUAL(lodged(), ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(recent_blocks_beside_live_ones_pass_to_no_other_library) {
    set_up();
    const size_t sizes[] = {KIB, 768 * KIB};
    void *blocks[COUNT_OF(sizes)];
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        array(sizes[i], NEW);
        blocks[i] = array(sizes[i], OLD);
    }
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        dropped(blocks[i]);
    CHECK_EQUAL(trim(), 0);
    let_another_library_write();
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        check_usable(blocks[i], sizes[i], OLD);
}

TEST(any_number_of_blocks_can_be_recent) {
    set_up();
    enum { BLOCKS = 100, STRIDE = 37 };
    void *blocks[BLOCKS];
    for (int i = 0; i < BLOCKS; i++) {
        blocks[i] = array(2 * MIB, (uint8_t)i);
        array(2 * MIB, NEW);
    }
    for (int i = 0; i < BLOCKS; i++)
        dropped(blocks[i * STRIDE % BLOCKS]);
    CHECK(trim() >= 2 * MIB * BLOCKS);
    for (int i = 0; i < BLOCKS; i++)
        check_usable(blocks[i], 2 * MIB, (uint8_t)i);
}

TEST(allocation_on_another_stream_or_of_a_small_block_ends_nothing) {
    set_up();
    void *block = dropped(array(ARRAY, OLD));
    new_block_of(library, ARRAY, TENURE_DEVICE, new_stream());
    array(KIB, NEW);
    CHECK_EQUAL(trim(), ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(recent_block_that_another_stream_has_used_is_kept) {
    set_up();
    CUstream side = new_stream();
    void *block = array(ARRAY, OLD);
    CHECK_OK(tenure_record_use(block, side));
    dropped(block);
    CHECK_EQUAL(trim(), ARRAY);
    let_another_library_write();
    check_usable(block, ARRAY, OLD);
}

TEST(recent_stitched_block_is_kept_at_its_own_address) {
    set_up();
    void *arrays[5];
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        arrays[i] = array(4 * ARRAY, NEW);
    dropped(arrays[1]);
    dropped(arrays[3]);
    void *block = dropped(array(8 * ARRAY, OLD));
    CHECK_EQUAL(reserved_on_card(), 20 * ARRAY);
    CHECK_EQUAL(trim(), 8 * ARRAY);
    check_usable(block, 8 * ARRAY, OLD);
    array(ARRAY, NEW);
    await_their_end();
    CHECK_OK(tenure_check());
}

TEST(recent_result_of_a_graph_that_has_ended_is_kept) {
    set_up();
    CUstream stream = new_stream();
    begin_capture(stream);
    void *block = new_block_of(library, ARRAY, TENURE_DEVICE, stream);
    fill(block, ARRAY, OLD, stream);
    CUgraphExec graph = end_capture(stream);
    CHECK_CUDA(cuda.graph_launch(graph, stream));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    CHECK_CUDA(cuda.executable_destroy(graph));
    CHECK_OK(tenure_free(block, stream));
    CHECK_EVENTUALLY(trim() == ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(lodged_block_outlasts_a_pause) {
    set_up();
    void *live = array(ARRAY, NEW), *block = dropped(array(ARRAY, OLD));
    trim();
    ask(control, "hold 5000");
    ask(control, "pause");
    CHECK_EQUAL(number_in("counts", "saved_bytes"), ARRAY);
    CHECK_EQUAL(number_in("counts", "staying_bytes"), 0);
    ask(control, "resume");
    check_usable(live, ARRAY, NEW);
    check_usable(block, ARRAY, OLD);
}

TEST(recent_block_outlasts_a_pause_for_idleness) {
    set_up();
    void *block = dropped(array(ARRAY, OLD));
    fall_idle();
    CHECK_EQUAL(lodged(), ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(block_that_is_freed_during_a_pause_comes_back) {
    set_up();
    void *block = array(ARRAY, OLD);
    fall_idle();
    dropped(block);
    trim();
    CHECK(is_paused(control));
    check_usable(block, ARRAY, OLD);
}

static void *order_a_trim(void *unused) {
    ask(control, "trim");
    return unused;
}

TEST(launch_and_allocation_that_come_during_the_wait_are_safe) {
    set_up();
    void *result = array(ARRAY, NEW), *spare = array(ARRAY, NEW);
    array(ARRAY, NEW);
    void *block = array(4 * ARRAY, OLD);
    struct gate earlier = gate_close(new_stream(), GATE_LONG);
    dropped(spare);
    dropped(block);
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, order_a_trim, NULL));
    sleep_milliseconds(500); /* until the grace is over */
    struct gate later = gate_close(NULL, GATE_LONG);
    CHECK_CUDA(cuda.copy_async((uintptr_t)result, (uintptr_t)block, ARRAY, NULL));
    CHECK(new_block_of(library, ARRAY, TENURE_DEVICE, NULL) == spare);
    CHECK(gate_open(earlier));
    pthread_join(thread, NULL);
    CHECK(gate_open(later));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    CHECK_FILLED(result, ARRAY, OLD);
}

static void order_a_loan(FILE *link) {
    char card[64];
    CHECK(sscanf(strstr(ask(control, "counts"), "uuid"), "uuid\":\"%32s", card) == 1);
    CHECK(dprintf(fileno(link), "lend %s\n", card) > 0);
}

/* A borrower that is told of nothing asks no more. */
TEST(each_of_two_borrowers_is_told_of_pages) {
    CHECK(!setenv("TENURE_LEND", "on", 1));
    set_up();
    dropped(array(60 * ARRAY, OLD));
    FILE *links[] = {connect_to(getpid()), connect_to(getpid())};
    for (size_t i = 0; i < COUNT_OF(links); i++)
        order_a_loan(links[i]);
    for (size_t i = 0; i < COUNT_OF(links); i++) {
        const char *answer = ask(links[i], "counts");
        CHECK(strstr(answer, "{\"bytes\":") && !strstr(answer, "\"bytes\":0,"));
    }
}

TEST(lender_whose_device_answers_late_is_at_rest) {
    CHECK(!setenv("TENURE_LEND", "on", 1));
    set_up();
    dropped(array(ARRAY, OLD));
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    sleep_milliseconds(1600);
    order_a_loan(control);
    sleep_milliseconds(80);
    gate_open(gate);
    CHECK_EQUAL(number_in("counts", "\"bytes\""), ARRAY);
}

TEST(many_frees_around_an_older_block_do_not_make_it_recent) {
    set_up();
    void *low[50], *high[50];
    for (size_t i = 0; i < COUNT_OF(low); i++)
        low[i] = array(2 * MIB, OLD);
    void *older = array(20 * ARRAY, NEW);
    for (size_t i = 0; i < COUNT_OF(high); i++)
        high[i] = array(2 * MIB, OLD);
    dropped(older);
    array(2 * MIB, NEW);
    for (size_t i = 0; i < COUNT_OF(low); i++)
        dropped(low[i]);
    for (size_t i = 0; i < COUNT_OF(high); i++)
        dropped(high[i]);
    trim();
    CHECK(lodged() >= 200 * MIB && lodged() < 200 * MIB + 10 * ARRAY);
}

TEST(trim_after_a_reset_copies_nothing_and_makes_no_context) {
    set_up();
    dropped(array(ARRAY, OLD));
    CHECK_CUDA(cuda.primary_reset(0));
    trim();
    CHECK_EQUAL(reserved_on_card() + lodged(), 0);
    CHECK(!primary_is_active(0));
}

static void trim_meanwhile(void *unused) {
    order_a_trim(unused);
}

/* Until the release has returned, it is not known whether the context lives. */
TEST(trim_during_a_release_that_ends_no_context_keeps_recent_blocks) {
    CHECK(!setenv("TENURE_CONTROL", "on", 1) && !setenv("TENURE_DEVICE_LIMIT", "512MiB", 1));
    require_cpu_driver();
    new_block(KIB, TENURE_PINNED, TENURE_STREAM_UNKNOWN); /* Tenure's reference to the context */
    CUcontext primary;
    CHECK_CUDA(cuda.primary_retain(&primary, 0));
    CHECK_CUDA(cuda.context_set_current(primary));
    library = new_tenant("library");
    void *block = dropped(array(ARRAY, OLD));
    control = connect_to(getpid());
    cpu.pause("cuDevicePrimaryCtxRelease", 1, TENURE_CPU_BEFORE, trim_meanwhile, NULL);
    CHECK_CUDA(cuda.primary_release(0));
    trim();
    check_usable(block, ARRAY, OLD);
}

TEST(refusal_by_the_driver_loses_nothing) {
    require_cpu_driver();
    set_up();
    const char *const calls[] = {"cuMemCreate",    "cuMemAddressReserve", "cuMemMap",
                                 "cuMemSetAccess", "cuMemcpyAsync",       "cuMemUnmap"};
    for (size_t i = 0; i < 2 * COUNT_OF(calls); i++) {
        void *block = dropped(array(2 * MIB, OLD));
        cpu.fail(calls[i / 2], 1 + i % 2, CUDA_ERROR_OUT_OF_MEMORY, false);
        trim();
        cpu.stop_failing();
        check_usable(block, 2 * MIB, OLD);
        CHECK_OK(tenure_trim());
        await_their_end();
    }
}

static atomic_bool done;

/* Each sleep is longer than the grace. */
static void *launch_late(void *unused) {
    use_device(0);
    for (uint8_t step = 0; step < 6; step++) {
        void *block = dropped(array(16 * ARRAY, step));
        sleep_milliseconds(250 + 60U * step);
        written(block, 16 * ARRAY, step + 1);
        sleep_milliseconds(100);
        CHECK_FILLED(block, 16 * ARRAY, step + 1);
    }
    done = true;
    return unused;
}

TEST(launches_that_meet_a_trim_at_any_point_are_right) {
    set_up();
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, launch_late, NULL));
    uint64_t taken = 0;
    while (!done)
        taken += number_in("trim", "\"bytes\"");
    pthread_join(thread, NULL);
    CHECK(taken);
}
