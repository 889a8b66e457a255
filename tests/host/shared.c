/* Shared host memory reaches other processes, and goes away with its last holder. */
#include "host.h"
#include "system.h"

#include <sys/resource.h>
#include <unistd.h>

static struct parcel create_in(struct process process, size_t bytes) {
    struct parcel parcel = {.kind = TENURE_SHARED, .bytes = bytes, .value = OLD};
    RUN_IN(process, parcel_create, &parcel);
    return parcel;
}

/* Where there is a driver, Tenure may ask it whether the program has started it. */
static void expect_driver_unstarted(void *unused) {
    (void)unused;
    if (!on_cpu_driver() && !maps_file_named("libcuda"))
        return;
    load_driver();
    int devices = 0;
    CHECK(cuda.device_count(&devices) != CUDA_SUCCESS);
    if (on_cpu_driver())
        CHECK_EQUAL(cpu.calls("cuInit"), 0);
}

TEST(processes_that_use_only_the_cpu_need_no_driver) {
    struct process reader = process_start();
    size_t threads = running_threads();
    CHECK_OK(tenure_free(new_block(MIB, TENURE_SHARED, NULL), NULL));
    CHECK_EQUAL(running_threads(), threads);

    struct parcel own = {.kind = TENURE_SHARED, .bytes = MIB + 1, .value = OLD};
    parcel_create(&own);
    struct parcel opened = open_in(reader, own);
    opened.value = NEW;
    RUN_IN(reader, parcel_write, &opened);
    char seen[KIB];
    CHECK_OK(tenure_copy(seen, own.block, sizeof seen, NULL));
    CHECK_HOLDS(seen, sizeof seen, NEW);
    RUN_IN(reader, parcel_close, &opened);
    parcel_close(&own);

    process_run(reader, expect_driver_unstarted, NULL, 0);
    finish_with_nothing_held(reader);
    check_every_kind_returned();
    expect_driver_unstarted(NULL);
}

TEST(free_without_a_context_gives_the_memory_back_at_once) {
    size_t descriptors = open_descriptors();
    void *block = new_filled_block(POOL, TENURE_SHARED, 0, OLD);
    CHECK_EQUAL(open_descriptors(), descriptors + 1);
    int watch = watch_memory_file(getpid(), POOL);
    CHECK_OK(tenure_free(block, NULL));
    CHECK(!is_mapped(block));
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).reserved_bytes, 0);
    check_memory_file_ends(watch);
    CHECK_EQUAL(open_descriptors(), descriptors);
}

TEST(freed_block_stays_mapped_for_its_queued_copy) {
    use_device(0);
    CUstream stream = new_stream();
    CUstream idle = new_stream();
    void *device = new_foreign_block(POOL);
    void *block = new_filled_block(POOL, TENURE_SHARED, 0, OLD);
    CHECK_OK(tenure_register(block, POOL, 0));
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_copy(device, block, POOL, stream));
    CHECK_OK(tenure_free(block, idle));
    CHECK_OK(tenure_synchronize(idle));
    CHECK(is_mapped(block));
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).waiting_bytes, POOL);
    CHECK(gate_open(gate));
    CHECK_OK(tenure_synchronize(stream));
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).reserved_bytes, 0);
    CHECK_FILLED(device, POOL, OLD);
    check_every_kind_returned();
}

/* Neither process frees anything. Returns a watch on the memory. */
static int share_pin_and_end(size_t bytes, void (*end)(struct process)) {
    struct process creator = process_start();
    struct process pinner = process_start();
    struct parcel created = create_in(creator, bytes);
    int watch = watch_memory_file(creator.id, bytes);
    struct parcel opened = open_in(pinner, created);
    RUN_IN(pinner, parcel_pin, &opened);
    process_run(creator, expect_driver_unstarted, NULL, 0);
    end(creator);
    RUN_IN(pinner, parcel_check, &opened);
    CHECK(!memory_file_has_ended(watch));
    end(pinner);
    return watch;
}

static bool available_memory_reaches(uint64_t bytes) {
    uint64_t deadline = now_milliseconds() + 1000;
    while (available_memory_bytes() < bytes && now_milliseconds() < deadline)
        sleep_milliseconds(10);
    return available_memory_bytes() >= bytes;
}

/* Pages that the real driver kept pinned would outlast their file, so there the machine's total
 * counts too. Other processes can spoil that figure in one attempt, but a leak spoils it in all.
 * Nothing of the CPU driver outlives its process. */
static void check_system_gets_it_all_back(void (*end)(struct process)) {
    enum { ATTEMPTS = 5, BYTES = 400 * 1000 * 1000 };
    use_private_dev_shm();
    time_t start = time(NULL);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        uint64_t before = available_memory_bytes();
        int watch = share_pin_and_end(SANITIZED ? BYTES / 10 : BYTES, end);
        bool returned = on_cpu_driver() || available_memory_reaches(before - BYTES / 4);
        CHECK_EVENTUALLY(dev_shm_files_since(start) == 0);
        check_memory_file_ends(watch);
        if (returned)
            return;
    }
    FAIL("the machine had less memory available after each of %d attempts", ATTEMPTS);
}

TEST(system_gets_pinned_memory_back_after_both_processes_exit) {
    check_system_gets_it_all_back(process_finish);
}

TEST(system_gets_pinned_memory_back_after_both_processes_are_killed) {
    check_system_gets_it_all_back(process_kill);
}

TEST(killed_holders_leak_nothing_and_harm_no_one) {
    use_private_dev_shm();
    time_t start = time(NULL);
    struct process healthy[] = {process_start(), process_start()};
    struct parcel kept = create_in(healthy[0], MIB);
    struct parcel kept_open = open_in(healthy[1], kept);
    for (int round = 0; round < 20; round++) {
        size_t bytes = round == 0 && !on_cpu_driver() ? GIB : POOL;
        struct process creator = process_start();
        struct process reader = process_start();
        struct parcel parcel = create_in(creator, bytes);
        int watch = watch_memory_file(creator.id, bytes);
        bool attaches = round % 4 != 3;
        if (attaches)
            parcel = open_in(reader, parcel);
        process_kill(creator);
        RUN_IN(reader, parcel_expect_stale, &parcel);
        if (attaches) {
            RUN_IN(reader, parcel_check, &parcel);
            CHECK(!memory_file_has_ended(watch));
        }
        process_kill(reader);
        check_memory_file_ends(watch);

        kept.value = ++kept_open.value;
        RUN_IN(healthy[0], parcel_write, &kept);
        RUN_IN(healthy[1], parcel_check, &kept_open);
    }
    open_in(healthy[1], kept);
    process_finish(healthy[0]);
    process_finish(healthy[1]);
    CHECK_EVENTUALLY(dev_shm_files_since(start) == 0);
}

TEST(memory_goes_with_the_last_free_while_both_processes_live) {
    struct process holders[] = {process_start(), process_start()};
    for (size_t first = 0; first < 2; first++) {
        struct parcel parcels[2] = {create_in(holders[0], POOL)};
        int watch = watch_memory_file(holders[0].id, POOL);
        parcels[1] = open_in(holders[1], parcels[0]);
        for (size_t i = 0; i < 2; i++)
            RUN_IN(holders[i], parcel_pin, &parcels[i]);
        RUN_IN(holders[first], parcel_close, &parcels[first]);
        struct parcel next = create_in(holders[first], POOL);
        next.value = NEW;
        RUN_IN(holders[first], parcel_write, &next);
        RUN_IN(holders[first], parcel_close, &next);

        RUN_IN(holders[1 - first], parcel_pin, &parcels[1 - first]);
        CHECK(!memory_file_has_ended(watch));
        RUN_IN(holders[1 - first], parcel_close, &parcels[1 - first]);
        check_memory_file_ends(watch);
    }
    finish_with_nothing_held(holders[0]);
    finish_with_nothing_held(holders[1]);
}

TEST(small_dev_shm_is_no_limit) {
    if (!use_private_dev_shm())
        skip("needs the right to mount");
    void *block = new_filled_block(256 * MIB, TENURE_SHARED, 0, OLD);
    CHECK_HOLDS(block, 256 * MIB, OLD);
    CHECK_EQUAL(dev_shm_files_since(0), 0);
}

TEST(more_than_the_system_has_is_an_error_at_creation) {
    /* If the request were attempted, this would end the process before it filled the machine. */
    set_limit(RLIMIT_FSIZE, GIB);
    size_t descriptors = open_descriptors();
    void *block = &block;
    CHECK_STATUS(tenure_alloc(&block, 2 * total_memory_bytes(), TENURE_SHARED, NULL),
                 TENURE_OUT_OF_MEMORY);
    CHECK_CONTAINS(tenure_last_error(), "available");
    CHECK(!block);
    CHECK_EQUAL(open_descriptors(), descriptors);
    check_every_kind_returned();
}

TEST(lack_of_descriptors_is_named_and_passes) {
    void *blocks[64];
    size_t count = 0;
    tenure_status status;
    uint64_t old_limit = set_limit(RLIMIT_NOFILE, COUNT_OF(blocks));
    while ((status = tenure_alloc(&blocks[count], KIB, TENURE_SHARED, NULL)) == TENURE_OK)
        CHECK(++count < COUNT_OF(blocks));
    CHECK_STATUS(status, TENURE_SYSTEM_ERROR);
    CHECK_CONTAINS(tenure_last_error(), "ulimit -n");
    while (count > 0)
        CHECK_OK(tenure_free(blocks[--count], NULL));
    CHECK_OK(tenure_free(new_block(KIB, TENURE_SHARED, NULL), NULL));
    set_limit(RLIMIT_NOFILE, old_limit);
    check_every_kind_returned();
}

TEST(slices_show_their_own_bytes_and_close_on_their_own) {
    struct process reader = process_start();
    char *block = new_block(MIB, TENURE_SHARED, NULL);
    struct parcel slices[] = {{.block = block + 1, .bytes = 80},
                              {.block = block + 81, .bytes = 8 * KIB},
                              {.block = block + MIB - 1, .bytes = 1}};
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        slices[i].kind = TENURE_SHARED;
        slices[i].value = (uint8_t)(i + 1);
        parcel_write(&slices[i]);
        parcel_export(&slices[i]);
        slices[i] = open_in(reader, slices[i]);
    }
    CHECK_OK(tenure_free(block, NULL));
    for (size_t i = 0; i < COUNT_OF(slices); i++) {
        RUN_IN(reader, parcel_pin, &slices[i]);
        RUN_IN(reader, parcel_close, &slices[i]);
    }
    finish_with_nothing_held(reader);
}

TEST(import_is_counted_and_can_be_passed_on) {
    struct process creator = process_start();
    struct process last = process_start();
    struct parcel whole = create_in(creator, MIB);
    struct parcel slice = whole;
    slice.block = (char *)whole.block + 5000;
    slice.bytes = 9000;
    slice.value = NEW;
    RUN_IN(creator, parcel_write, &slice);
    RUN_IN(creator, parcel_export, &slice);
    parcel_open(&slice);
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).live_bytes, slice.bytes);
    CHECK_EQUAL(stats_of(TENURE_SHARED, 0).live_blocks, 1);
    process_kill(creator);

    parcel_export(&slice);
    struct parcel passed = open_in(last, slice);
    parcel_close(&slice);
    RUN_IN(last, parcel_check, &passed);
    RUN_IN(last, parcel_close, &passed);
    finish_with_nothing_held(last);
    check_every_kind_returned();
}

TEST(forked_child_inherits_a_block_and_may_export_and_free_it) {
    struct parcel own = {.kind = TENURE_SHARED, .bytes = MIB, .value = OLD};
    own.block = new_filled_block(MIB, TENURE_SHARED, 0, OLD);
    struct process child = process_start();
    RUN_IN(child, parcel_check, &own);
    own.value = NEW;
    RUN_IN(child, parcel_write, &own);
    struct parcel sent = own;
    RUN_IN(child, parcel_export, &sent);
    parcel_open(&sent);
    RUN_IN(child, parcel_close, &own);
    finish_with_nothing_held(child);

    parcel_check(&own);
    parcel_close(&own);
    parcel_check(&sent);
    parcel_close(&sent);
    check_every_kind_returned();
}
