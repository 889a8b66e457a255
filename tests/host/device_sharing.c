/* Device blocks reach other processes, and an open import never sees recycled bytes. */
#include "host.h"
#include "system.h"

#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434 /* since Linux 5.3, on every architecture */
#endif

static const struct parcel whole_pool = {.kind = TENURE_DEVICE, .bytes = POOL, .value = OLD};

static uint64_t waiting_bytes(void) {
    return stats_of(TENURE_DEVICE, 0).waiting_bytes;
}

TEST(neighbours_and_a_slice_show_their_own_bytes_and_close_on_their_own) {
    struct process reader = process_start();
    struct parcel parcels[] = {{.kind = TENURE_DEVICE, .bytes = 1000, .value = 1},
                               {.kind = TENURE_DEVICE, .bytes = 300, .value = 2},
                               {.kind = TENURE_DEVICE, .bytes = 3 * MIB, .value = 3}};
    parcel_create(&parcels[0]);
    parcel_create(&parcels[1]);
    char *large = new_block(POOL, TENURE_DEVICE, NULL);
    fill(large, POOL, OLD, NULL);
    parcels[2].block = large + 3 * MIB + 1;
    parcel_write(&parcels[2]);
    parcel_export(&parcels[2]);

    struct parcel opened[COUNT_OF(parcels)];
    for (size_t i = 0; i < COUNT_OF(parcels); i++)
        opened[i] = open_in(reader, parcels[i]);
    for (size_t i = 0; i < COUNT_OF(parcels); i++) {
        parcels[i].value = opened[i].value = NEW;
        RUN_IN(reader, parcel_write, &opened[i]);
        RUN_IN(reader, parcel_close, &opened[i]);
        parcel_check(&parcels[i]);
        for (size_t j = i + 1; j < COUNT_OF(parcels); j++)
            RUN_IN(reader, parcel_check, &opened[j]);
    }
    CHECK_EQUAL(kernel_count(large, POOL, OLD), POOL - parcels[2].bytes);
    finish_with_nothing_held(reader);
}

TEST(import_is_counted_copied_and_freed_like_a_block) {
    struct process creator = process_start();
    struct parcel parcel = {.kind = TENURE_DEVICE, .bytes = 1001, .value = OLD};
    RUN_IN(creator, parcel_create, &parcel);
    parcel_open(&parcel);
    CHECK_EQUAL(info_of(parcel.block).device, 0);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_bytes, parcel.bytes);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_blocks, 1);

    char seen[1002];
    CHECK_STATUS(tenure_copy(seen, parcel.block, sizeof seen, NULL), TENURE_INVALID_ARGUMENT);
    CHECK_OK(tenure_copy(seen, parcel.block, parcel.bytes, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK_HOLDS(seen, parcel.bytes, OLD);
    CHECK_STATUS(tenure_export(parcel.token, parcel.block, parcel.bytes), TENURE_UNSUPPORTED);
    CHECK_STATUS(tenure_free((char *)parcel.block + 1, NULL), TENURE_INTERIOR_POINTER);
    parcel_free(&parcel);
    CHECK_STATUS(tenure_free(parcel.block, NULL), TENURE_ALREADY_FREED);
    check_every_kind_returned();
    process_finish(creator);
}

enum { MANY = 2000, SMALL_BYTES = 4096 };

/* The kernel refuses to trace an undumpable process, except with a capability. */
static void give_up_rights(void *unused) {
    (void)unused;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct rights[_LINUX_CAPABILITY_U32S_3] = {0};
    CHECK_EQUAL(syscall(SYS_capget, &header, rights), 0);
    rights[0].effective &= ~CAP_TO_MASK(CAP_SYS_PTRACE);
    rights[0].permitted &= ~CAP_TO_MASK(CAP_SYS_PTRACE);
    CHECK_EQUAL(syscall(SYS_capset, &header, rights), 0);
    CHECK_EQUAL(prctl(PR_SET_DUMPABLE, 0), 0);
    set_limit(RLIMIT_NOFILE, 1024);
}

static void create_many(void *argument) {
    struct parcel *parcels = argument;
    for (size_t i = 0; i < MANY; i++) {
        parcels[i] = (struct parcel){.kind = TENURE_DEVICE, .bytes = SMALL_BYTES, .value = i % 251};
        parcel_create(&parcels[i]);
    }
}

static void open_many(void *argument) {
    struct parcel *parcels = argument;
    for (size_t i = 0; i < MANY; i++)
        parcel_open(&parcels[i]);
    size_t pages = 0;
    for (size_t i = 0; i < MANY; i++) {
        size_t first = 0;
        while ((uintptr_t)parcels[first].block / SLAB != (uintptr_t)parcels[i].block / SLAB)
            first++;
        pages += first == i;
    }
    CHECK(pages * SLAB <= 2 * MANY * SMALL_BYTES);
    for (size_t i = 0; i < MANY; i++) {
        CHECK_FILLED(parcels[i].block, SMALL_BYTES, parcels[i].value);
        parcel_free(&parcels[i]);
    }
    check_every_kind_returned();
}

static void free_many(void *argument) {
    struct parcel *parcels = argument;
    for (size_t i = 0; i < MANY; i++)
        parcel_free(&parcels[i]);
    check_every_kind_returned();
}

TEST(siblings_without_ptrace_hold_thousands_of_blocks_on_few_descriptors) {
    static struct parcel sent[MANY], received[MANY];
    struct process siblings[] = {process_start(), process_start()};
    for (size_t i = 0; i < COUNT_OF(siblings); i++)
        process_run(siblings[i], give_up_rights, NULL, 0);
    RUN_IN(siblings[0], create_many, &sent);
    for (size_t i = 0; i < MANY; i++)
        received[i] = sent[i];
    RUN_IN(siblings[1], open_many, &received);
    RUN_IN(siblings[0], free_many, &sent);
    /* A leak check at exit would need the rights that they gave up. */
    for (size_t i = 0; i < COUNT_OF(siblings); i++)
        process_kill(siblings[i]);
}

static bool pool_is_obtainable(void) {
    void *block = NULL;
    if (tenure_alloc(&block, POOL, TENURE_DEVICE, NULL) != TENURE_OK)
        return false;
    fill(block, POOL, NEW, NULL);
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    return true;
}

TEST(freed_block_waits_until_its_last_importer_closes_or_dies) {
    struct process closer = process_start();
    struct process victim = process_start();
    use_small_pool();
    struct parcel own = whole_pool;
    parcel_create(&own);
    struct parcel closed = open_in(closer, own);
    struct parcel abandoned = open_in(victim, own);
    parcel_close(&own);
    RUN_IN(closer, parcel_expect_stale, &own);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).live_bytes, 0);
    CHECK_EQUAL(waiting_bytes(), POOL);
    CHECK(!pool_is_obtainable());
    RUN_IN(closer, parcel_check, &closed);

    RUN_IN(closer, parcel_close, &closed);
    finish_with_nothing_held(closer);
    CHECK(!pool_is_obtainable());
    RUN_IN(victim, parcel_check, &abandoned);
    process_kill(victim);
    CHECK_EVENTUALLY(pool_is_obtainable());
    check_every_kind_returned();
}

TEST(import_keeps_its_bytes_after_the_exporter_has_ended) {
    void (*const endings[])(struct process) = {process_finish, process_kill};
    struct process creators[] = {process_start(), process_start()};
    for (size_t i = 0; i < COUNT_OF(endings); i++) {
        struct parcel parcel = whole_pool;
        RUN_IN(creators[i], parcel_create, &parcel);
        parcel_open(&parcel);
        endings[i](creators[i]);
        CHECK(pool_is_obtainable());
        parcel_check(&parcel);
        parcel_expect_stale(&parcel);
        parcel_free(&parcel);
        check_every_kind_returned();
    }
}

static void recycle_if_possible(void *unused) {
    (void)unused;
    CHECK_OK(tenure_set_option("device_limit", "8MiB"));
    for (int attempt = 0; attempt < 3 && !pool_is_obtainable(); attempt++)
        sleep_milliseconds(10);
}

TEST(closed_import_holds_the_block_for_its_queued_work) {
    struct process creator = process_start();
    struct parcel created = whole_pool;
    RUN_IN(creator, parcel_create, &created);
    struct parcel opened = created;
    parcel_open(&opened);
    RUN_IN(creator, parcel_close, &created);

    CUstream stream = new_stream();
    void *copy = new_foreign_block(POOL);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.copy_async(device_address(copy), device_address(opened.block), POOL, stream));
    CHECK_OK(tenure_free(opened.block, stream));
    CHECK_OK(tenure_synchronize(new_stream()));
    process_run(creator, recycle_if_possible, NULL, 0);
    CHECK(gate_open(gate));
    CHECK_OK(tenure_synchronize(stream));
    CHECK_FILLED(copy, POOL, OLD);
    finish_with_nothing_held(creator);
}

TEST(usage_stays_bounded_over_many_exports) {
    enum { NEVER_OPENED, CONSUMER_FIRST, PRODUCER_FIRST, ENDINGS };
    struct process consumer = process_start();
    size_t bytes = on_cpu_driver() ? SLAB : GIB;
    size_t descriptors = 0;
    for (int round = 0; round < 200; round++) {
        struct parcel own = {.kind = TENURE_DEVICE, .bytes = bytes, .value = (uint8_t)round};
        parcel_create(&own);
        int ending = round % ENDINGS;
        struct parcel opened = ending == NEVER_OPENED ? own : open_in(consumer, own);
        if (ending == CONSUMER_FIRST)
            RUN_IN(consumer, parcel_close, &opened);
        parcel_free(&own);
        if (ending == PRODUCER_FIRST) {
            struct parcel next = {.kind = TENURE_DEVICE, .bytes = bytes, .value = 0xff};
            parcel_create(&next);
            RUN_IN(consumer, parcel_check, &opened);
            RUN_IN(consumer, parcel_close, &opened);
            parcel_free(&next);
        }
        if (round == 2 * ENDINGS)
            descriptors = open_descriptors();
    }
    CHECK(stats_of(TENURE_DEVICE, 0).peak_reserved_bytes <= 4 * bytes + 32 * MIB);
    finish_with_nothing_held(consumer);
    check_every_kind_returned();
    CHECK_EVENTUALLY(open_descriptors() <= descriptors);
}

static void leave_inherited_import(void *argument) {
    const struct parcel *parcel = argument;
    CHECK_OK(tenure_free(parcel->block, NULL));
    tenure_trim();
    refused_import(parcel->token, TENURE_FORKED);
    if (on_cpu_driver())
        CHECK_EQUAL(cpu.violations(), 0);
}

TEST(forked_child_does_not_close_its_parents_import) {
    struct process creator = process_start();
    struct parcel created = whole_pool;
    RUN_IN(creator, parcel_create, &created);
    struct parcel opened = created;
    parcel_open(&opened);
    CHECK_EQUAL(run_in_child(leave_inherited_import, &opened), 0);
    RUN_IN(creator, parcel_close, &created);
    process_run(creator, recycle_if_possible, NULL, 0);
    parcel_check(&opened);
    parcel_close(&opened);
    finish_with_nothing_held(creator);
}

TEST(forked_child_does_not_hold_a_dead_importers_block) {
    int ends[2];
    CHECK_EQUAL(pipe(ends), 0);
    struct process victim = process_start();
    use_small_pool();
    struct parcel own = whole_pool;
    parcel_create(&own);
    open_in(victim, own);
    parcel_free(&own);
    RUN_IN(victim, fork_and_linger, &ends);
    CHECK_EQUAL(waiting_bytes(), POOL);
    process_kill(victim);
    CHECK_EVENTUALLY(pool_is_obtainable());
    close(ends[1]);
}

static void reset_in_step(void *unused) {
    (void)unused;
    reset_device();
}

TEST(import_outlives_a_reset_on_either_side) {
    struct process creator = process_start();
    struct parcel created = whole_pool;
    RUN_IN(creator, parcel_create, &created);
    struct parcel opened = created;
    parcel_open(&opened);
    RUN_IN(creator, parcel_close, &created);
    process_run(creator, reset_in_step, NULL, 0);
    reset_device();
    process_run(creator, recycle_if_possible, NULL, 0);
    parcel_check(&opened);
    parcel_free(&opened);
    check_every_kind_returned();
    finish_with_nothing_held(creator);
}

static void create_on_second_device(void *argument) {
    struct parcel *parcel = argument;
    use_device(1);
    parcel->block = new_block(parcel->bytes, TENURE_DEVICE, NULL);
    parcel_write(parcel);
    parcel_export(parcel);
}

TEST(import_lies_on_the_exporters_device) {
    struct process creator = process_start();
    struct parcel parcel = whole_pool;
    RUN_IN(creator, create_on_second_device, &parcel);
    CHECK_OK(tenure_import(&parcel.block, NULL, parcel.token, NULL));
    CHECK_EQUAL(info_of(parcel.block).device, 1);
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 1).live_bytes, POOL);
    use_device(1);
    parcel_check(&parcel);
    parcel_free(&parcel);
    check_every_kind_returned();
    CHECK(!primary_is_active(0));
    process_finish(creator);
}

/* As the kernel does early in a process's death, while its GPU work may still be running. */
static void hang_up_on_the_exporter(void *unused) {
    (void)unused;
    int hung_up = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++) {
        struct sockaddr_storage peer = {0};
        socklen_t length = sizeof peer;
        if (getpeername(descriptor, (struct sockaddr *)&peer, &length) == 0 &&
            memmem(&peer, length, "tenure/", 7))
            hung_up += shutdown(descriptor, SHUT_RDWR) == 0;
    }
    CHECK_EQUAL(hung_up, 1);
}

TEST(block_stays_held_until_its_importer_is_gone_and_not_only_its_socket) {
    int self = (int)syscall(SYS_pidfd_open, getpid(), 0U);
    if (self < 0)
        skip("this kernel cannot watch a process");
    close(self);
    struct process reader = process_start();
    struct parcel parcel = whole_pool;
    parcel_create(&parcel);
    open_in(reader, parcel);
    CHECK_OK(tenure_free(parcel.block, NULL));
    RUN_IN(reader, hang_up_on_the_exporter, &parcel);
    sleep_milliseconds(100);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_DEVICE, 0).reserved_bytes, POOL);
    process_kill(reader);
    CHECK_EVENTUALLY(waiting_bytes() == 0);
}

static void take_orders(void *unused) {
    (void)unused;
    CHECK_OK(tenure_set_option("control", "on"));
    use_device(0);
    CHECK_OK(tenure_free(new_block(1, TENURE_DEVICE, NULL), NULL));
    sleep_milliseconds(GATE_BRIEF); /* for its thread to start */
}

static void count_mappings(void *count) {
    *(uint64_t *)count = cpu.calls("cuMemImportFromShareableHandle");
}

static void wait_for_unmapping(void *unused) {
    (void)unused;
    uint64_t before = cpu.calls("cuMemAddressFree");
    CHECK_EVENTUALLY(cpu.calls("cuMemAddressFree") > before);
}

static void close_as_pytorch_does(void *parcel) {
    parcel_free(parcel);
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
}

static uint64_t send_batch(struct process reader, uint8_t value) {
    struct parcel batch = {.kind = TENURE_DEVICE, .bytes = POOL, .value = value};
    parcel_create(&batch);
    struct parcel opened = open_in(reader, batch);
    RUN_IN(reader, close_as_pytorch_does, &opened);
    parcel_free(&batch);
    CHECK_EVENTUALLY(!waiting_bytes());
    uint64_t count = 0;
    RUN_IN(reader, count_mappings, &count);
    return count;
}

TEST(closed_mapping_serves_the_same_pages_and_no_others) {
    struct process reader = process_start();
    require_cpu_driver();
    RUN_IN(reader, take_orders, &reader);
    uint64_t first = send_batch(reader, 1), count = first;
    bool reused = false; /* each time, unless the machine stalls for a second */
    for (uint8_t value = 2; value < 6; value++) {
        uint64_t before = count;
        reused |= (count = send_batch(reader, value)) == before;
    }
    CHECK(reused);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(send_batch(reader, NEW), count + first);
    RUN_IN(reader, wait_for_unmapping, &reader);
    process_finish(reader);
}
