/* What a library has freed since its last allocation keeps its bytes, whoever takes the process's
 * idle memory. Those pages go to the host. */
#include "host/kernel_files.h"
#include "stand_in/control_link.h"
#include "stand_in/unchanged.h"
#include "support/reader.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARRAY (8 * MIB)

static tenure_owner library;
static FILE *control;

/* This limit gives pages of 2 MiB on any card. */
static void set_up(void) {
    CHECK(!setenv("TENURE_CONTROL", "on", 1) && !setenv("TENURE_DEVICE_LIMIT", "512MiB", 1));
    use_device(0);
    library = new_tenant("library");
    CHECK_OK(tenure_free(new_block(KIB, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_trim());
    control = connect_to(getpid());
}

static uint64_t number_in(const char *order, const char *key) {
    const char *found = strstr(ask(control, order), key);
    CHECK(found);
    return strtoull(strchr(found, ':') + 1, NULL, 10);
}

static uint64_t trim(void) {
    uint64_t bytes = number_in("trim", "\"bytes\"");
    CHECK_OK(tenure_check());
    return bytes;
}

static uint64_t lodged(void) {
    return number_in("counts", "lodged_bytes");
}

/* They end only while the process sleeps or gives work, so it asks rarely. */
static void await_their_end(void) {
    for (int looks = 0; lodged(); looks++) {
        CHECK(looks < 30);
        sleep_milliseconds(600);
    }
}

static void *written(void *block, size_t bytes, uint8_t value) {
    filled(block, bytes, value);
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    return block;
}

static void *array(size_t bytes, uint8_t value) {
    return written(new_block_of(library, bytes, TENURE_DEVICE, NULL), bytes, value);
}

static void *dropped(void *block) {
    CHECK_OK(tenure_free(block, NULL));
    return block;
}

static void check_usable(void *block, size_t bytes, uint8_t value) {
    CHECK_FILLED(block, bytes, value);
    CHECK_FILLED(written(block, bytes, value + 1), bytes, value + 1);
}

/* It would take any bytes that had become clean. */
static void let_another_library_write(void) {
    tenure_owner other = new_tenant("other");
    for (size_t bytes = KIB; bytes <= ARRAY; bytes *= 2)
        written(new_block_of(other, bytes, TENURE_DEVICE, NULL), bytes, NEW);
}

TEST(recent_block_leaves_the_card_and_keeps_its_bytes) {
    set_up();
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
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

TEST(host_gets_its_memory_back_once_the_library_allocates) {
    set_up();
    dropped(array(ARRAY, OLD));
    trim();
    void *next = array(ARRAY, NEW);
    await_their_end();
    CHECK_OK(tenure_check());
    CHECK_EQUAL(reserved_on_card(), ARRAY);
    CHECK_FILLED(next, ARRAY, NEW);
}

TEST(host_gets_its_memory_back_when_the_cache_is_emptied) {
    set_up();
    dropped(array(ARRAY, OLD));
    trim();
    CHECK_OK(tenure_tenant_trim(library, TENURE_DEVICE, 0));
    await_their_end();
}

TEST(lodged_page_outlasts_the_work_on_it) {
    set_up();
    void *result = array(ARRAY, NEW), *block = dropped(array(ARRAY, OLD));
    trim();
    CUstream side = new_stream();
    struct gate gate = gate_close(side, 5000);
    CHECK_CUDA(cuda.copy_async((uintptr_t)result, (uintptr_t)block, ARRAY, side));
    CHECK_OK(tenure_tenant_trim(library, TENURE_DEVICE, 0));
    sleep_milliseconds(1500);
    CHECK_EQUAL(lodged(), ARRAY);
    CHECK(gate_open(gate));
    CHECK_CUDA(cuda.stream_synchronize(side));
    CHECK_FILLED(result, ARRAY, OLD);
    await_their_end();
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
    CHECK(!setenv("TENURE_PAUSE_IDLE", "500ms", 1));
    set_up();
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EVENTUALLY(strstr(ask(control, "counts"), "\"state\":\"paused\"") && lodged());
    check_usable(block, ARRAY, OLD);
}

static void cache_most_of_the_card(void *unused) {
    (void)unused;
    use_device(0);
    CHECK_OK(tenure_free(new_block(70 * MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_CUDA(cuda.context_synchronize());
}

/* A borrower finds its neighbours under /proc too. */
static void show_host_with_sockets(const char *meminfo) {
    static char *sockets;
    FILE *file = fopen("/proc/net/unix", "r");
    CHECK(file && getdelim(&sockets, &(size_t){0}, 0, file) > 0 && !fclose(file));
    show_file("/proc/net", "unix", sockets);
    show_file("/proc", "meminfo", meminfo);
}

static void share_a_card(const char *size) {
    char card[64];
    CHECK(snprintf(card, sizeof card, "/proc/%d/fd/%d", getpid(), memfd_create("card", 0)) > 0);
    CHECK(!setenv("TENURE_CPU_CARD", card, 1) && !setenv("TENURE_CPU_MEMORY", size, 1) &&
          !setenv("TENURE_CONTROL", "on", 1) && !setenv("TENURE_LEND", "on", 1));
}

static void set_up_to_pause(void) {
    CHECK(!setenv("TENURE_PAUSE_IDLE", "500ms", 1));
    require_cpu_driver();
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\n");
}

static bool is_paused_with_lodgers(void) {
    return strstr(ask(control, "counts"), "\"state\":\"paused\"") && lodged();
}

TEST(launch_that_wakes_a_borrower_on_a_short_host_finds_its_block) {
    share_a_card("100MiB");
    struct process lender = process_start();
    set_up_to_pause();
    void *live = array(60 * MIB, NEW), *block = dropped(array(ARRAY, OLD));
    CHECK_EVENTUALLY(is_paused_with_lodgers());
    RUN_IN(lender, cache_most_of_the_card, &lender);
    show_host_with_sockets("MemAvailable: 573440 kB\n");
    CHECK_CUDA(cuda.copy_async((uintptr_t)live, (uintptr_t)block, ARRAY, NULL));
    CHECK_CUDA(cuda.stream_synchronize(NULL));
    process_finish(lender);
    CHECK_FILLED(live, ARRAY, OLD);
}

static void keep_a_third_of_the_card(void *unused) {
    (void)unused;
    use_device(0);
    new_block(70 * MIB, TENURE_DEVICE, NULL);
}

static void drop_an_array_on_a_short_host(void *unused) {
    (void)unused;
    use_device(0);
    library = new_tenant("library");
    dropped(array(50 * MIB, OLD));
    show_file("/proc", "meminfo", "MemAvailable: 524288 kB\n");
}

static void see_80_mebibytes_more(void *unused) {
    (void)unused;
    show_file("/proc", "meminfo", "MemAvailable: 606208 kB\n");
}

static void *wake(void *live) {
    use_device(0);
    return written(live, ARRAY, OLD);
}

TEST(resume_gives_their_room_to_a_lender_that_needs_it) {
    share_a_card("200MiB");
    struct process lender = process_start(), other = process_start();
    set_up_to_pause();
    void *live = array(100 * MIB, NEW);
    dropped(array(80 * MIB, OLD));
    CHECK_EVENTUALLY(is_paused_with_lodgers());
    RUN_IN(other, keep_a_third_of_the_card, &other);
    RUN_IN(lender, drop_an_array_on_a_short_host, &lender);
    show_host_with_sockets("MemAvailable: 524288 kB\n");
    pthread_t thread;
    CHECK(!pthread_create(&thread, NULL, wake, live));
    await_their_end();
    RUN_IN(lender, see_80_mebibytes_more, &lender);
    pthread_join(thread, NULL);
    process_finish(lender);
    process_finish(other);
    CHECK_FILLED(live, ARRAY, OLD);
}

TEST(host_that_is_short_takes_none_and_gets_all_back) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1024 kB\n");
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), 0);
    check_usable(block, ARRAY, OLD);
    show_file("/proc", "meminfo", "MemAvailable: 1099511627776 kB\n");
    CHECK_EQUAL(trim(), ARRAY);
    show_file("/proc", "meminfo", "MemAvailable: 1024 kB\n");
    await_their_end();
}

TEST(hosts_shares_are_those_of_the_container) {
    set_up();
    show_file("/proc/self", "cgroup", "0::/\n");
    show_file("/sys/fs/cgroup", "memory.max", "1073741824\n");
    show_file("/sys/fs/cgroup", "memory.current", "0\n");
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    show_file("/sys/fs/cgroup", "memory.current", "805306368\n");
    sleep_milliseconds(600);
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

TEST(pinned_request_that_the_host_has_no_room_for_ends_them) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\n");
    dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, GIB + ARRAY, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(lodged(), 0);
}

TEST(pinned_request_that_the_driver_refuses_gets_their_room) {
    set_up();
    require_cpu_driver();
    dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    new_pinned(ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    CHECK_EQUAL(lodged(), 0);
}

static void *ask_for_pinned(void *result) {
    use_device(0);
    *(CUresult *)result = cuda.host_alloc(&(void *){0}, ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    return NULL;
}

/* Ending them waits for the device, and the second request comes meanwhile. */
TEST(request_gets_the_room_that_another_thread_is_making) {
    set_up();
    require_cpu_driver();
    dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    pthread_t threads[2];
    CUresult results[COUNT_OF(threads)];
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
        CHECK(!pthread_create(&threads[i], NULL, ask_for_pinned, &results[i]));
        sleep_milliseconds(300);
    }
    gate_open(gate);
    for (size_t i = 0; i < COUNT_OF(threads); i++) {
        pthread_join(threads[i], NULL);
        CHECK_CUDA(results[i]);
    }
}

/* The upkeep does not end them while a thread is busy on the host. */
TEST(request_gets_the_room_of_those_that_are_due) {
    set_up();
    require_cpu_driver();
    dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    array(ARRAY, NEW);
    for (uint64_t end = now_milliseconds() + 400; now_milliseconds() < end;) {
    }
    cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    new_pinned(ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    CHECK_EQUAL(lodged(), 0);
}

static void *ask_for_pinned_cancelled(void *result) {
    use_device(0);
    cpu.fail("cuMemHostAlloc", 1, CUDA_ERROR_OUT_OF_MEMORY, false);
    pthread_cancel(pthread_self());
    *(CUresult *)result = cuda.host_alloc(&(void *){0}, ARRAY, CU_MEMHOSTALLOC_WRITECOMBINED);
    return NULL;
}

TEST(thread_that_is_cancelled_still_ends_them) {
    set_up();
    require_cpu_driver();
    dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    gate_close(new_stream(), 300);
    pthread_t thread;
    CUresult result = CUDA_ERROR_UNKNOWN;
    CHECK(!pthread_create(&thread, NULL, ask_for_pinned_cancelled, &result));
    pthread_join(thread, NULL);
    CHECK_CUDA(result);
    CHECK_EQUAL(lodged(), 0);
}

TEST(request_that_they_cannot_help_ends_none_and_waits_for_no_work) {
    CHECK(!setenv("TENURE_PINNED_LIMIT", "64MiB", 1));
    set_up();
    require_cpu_driver();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\nSwapFree: 1048576 kB\n");
    void *block = dropped(array(ARRAY, OLD)), *none;
    CHECK_EQUAL(trim(), ARRAY);
    new_block(400 * MIB, TENURE_DEVICE, NULL);
    new_block(48 * MIB, TENURE_PINNED, NULL);
    struct gate gate = gate_close(new_stream(), GATE_LONG / 2);
    CHECK_EQUAL(tenure_alloc(&none, 400 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(tenure_alloc(&none, 48 * MIB, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(tenure_alloc(&none, 4 * GIB, TENURE_SHARED, NULL), TENURE_OUT_OF_MEMORY);
    use_device(1);
    new_block(400 * MIB, TENURE_DEVICE, NULL);
    CHECK_EQUAL(tenure_alloc(&none, 400 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    use_device(0);
    CHECK(gate_open(gate));
    CHECK_EQUAL(lodged(), ARRAY);
    check_usable(block, ARRAY, OLD);
}

TEST(hopeless_request_for_managed_memory_ends_none) {
    set_up();
    require_cpu_driver();
    cpu.fail("cuMemAllocManaged", 1, CUDA_ERROR_OUT_OF_MEMORY, true);
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\n");
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 3 * GIB, TENURE_MANAGED, NULL), TENURE_OUT_OF_MEMORY);
    check_usable(block, ARRAY, OLD);
}

TEST(swap_is_no_room_for_a_pinned_request) {
    set_up();
    show_file("/proc", "meminfo", "MemAvailable: 1048576 kB\nSwapFree: 8388608 kB\n");
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 2 * GIB, TENURE_PINNED, NULL), TENURE_OUT_OF_MEMORY);
    check_usable(block, ARRAY, OLD);
}

static void *lodged_beside_spilling(void) {
    CHECK(!setenv("TENURE_SPILL", "on", 1) && !setenv("TENURE_SPILL_LIMIT", "64MiB", 1) &&
          !setenv("TENURE_CPU_MEMORY", "100MiB", 1));
    set_up();
    require_cpu_driver();
    void *block = dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    return block;
}

TEST(spill_on_another_device_ends_none_if_it_fits_or_its_limit_refuses_it) {
    void *block = lodged_beside_spilling();
    use_device(1);
    new_block(120 * MIB, TENURE_DEVICE, NULL);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 80 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    use_device(0);
    sleep_milliseconds(1500);
    check_usable(block, ARRAY, OLD);
}

TEST(spill_that_is_refused_gets_their_room) {
    lodged_beside_spilling();
    use_device(1);
    new_block(120 * MIB, TENURE_DEVICE, NULL);
    cpu.fail("cuMemCreate", 1, CUDA_ERROR_OUT_OF_MEMORY, true);
    CHECK_EQUAL(tenure_alloc(&(void *){0}, 20 * MIB, TENURE_DEVICE, NULL), TENURE_OUT_OF_MEMORY);
    CHECK_EQUAL(lodged(), 0);
}

TEST(rounds_on_new_streams_do_not_run_out_of_addresses) {
    CHECK(!setenv("TENURE_CPU_MEMORY", "32MiB", 1));
    set_up();
    require_cpu_driver();
    for (int round = 0; round < 14; round++) {
        CUstream stream = new_stream();
        CHECK_OK(tenure_free(new_block_of(library, 24 * MIB, TENURE_DEVICE, stream), stream));
        CHECK_EQUAL(trim(), 24 * MIB);
    }
}

TEST(trim_after_a_reset_copies_nothing_and_makes_no_context) {
    set_up();
    dropped(array(ARRAY, OLD));
    CHECK_CUDA(cuda.primary_reset(0));
    trim();
    CHECK_EQUAL(reserved_on_card() + lodged(), 0);
    CHECK(!primary_is_active(0));
}

TEST(host_gets_its_memory_back_after_a_reset) {
    set_up();
    dropped(array(ARRAY, OLD));
    CHECK_EQUAL(trim(), ARRAY);
    CHECK_CUDA(cuda.primary_reset(0));
    await_their_end();
}

TEST(host_gets_its_memory_back_after_a_reset_though_the_program_goes_on) {
    set_up();
    CUstream stream = new_stream();
    CHECK_OK(tenure_free(new_block_of(library, ARRAY, TENURE_DEVICE, stream), stream));
    CHECK_EQUAL(trim(), ARRAY);
    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    array(ARRAY, NEW);
    await_their_end();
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
