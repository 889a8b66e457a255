/* When pinned memory stays and goes, where it starts, and what a forked child sees of it. */
#include "host.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define LARGE (40 * MIB)

static uint64_t reserved(void) {
    return stats_of(TENURE_PINNED, 0).reserved_bytes;
}

TEST(loops_working_set_stays_pinned) {
    use_device(0);
    CHECK_EQUAL(option_named("pinned_cache_limit").number, UINT64_MAX);
    uint64_t id = 0;
    for (int step = 0; step < 3; step++) {
        void *block = new_block(LARGE, TENURE_PINNED, NULL);
        CHECK(!id || buffer_id(block) == id);
        id = buffer_id(block);
        CHECK_OK(tenure_free(block, NULL));
        CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    }
}

TEST(unused_slab_goes_at_a_wait_for_the_device_and_not_before) {
    use_device(0);
    CHECK_OK(tenure_set_option("pinned_idle_seconds", "1"));
    tenure_owner tenant = new_tenant("library");
    CHECK_OK(tenure_free(new_block_of(tenant, 3 * LARGE, TENURE_PINNED, NULL), NULL));
    sleep_milliseconds(1100);
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    CHECK_OK(tenure_free(new_block_of(tenant, LARGE, TENURE_PINNED, NULL), NULL));
    CHECK_OK(tenure_synchronize(NULL));
    CHECK(gate_open(gate));
    CHECK_EQUAL(reserved(), 4 * LARGE);
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK_EQUAL(reserved(), LARGE);
}

TEST(wait_for_one_device_leaves_unused_slabs_rather_than_wait_for_another) {
    require_devices(2);
    CHECK_OK(tenure_set_option("pinned_idle_seconds", "0"));
    use_device(1);
    CHECK_OK(tenure_synchronize(NULL));
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    CHECK_OK(tenure_free(new_block_of(tenant, MIB, TENURE_PINNED, NULL), NULL));
    CHECK_OK(tenure_free(new_block_of(tenant, MIB, TENURE_DEVICE, NULL), NULL));
    CHECK_OK(tenure_tenant_trim(tenant, TENURE_DEVICE, 0));
    CHECK_OK(tenure_synchronize(TENURE_STREAM_UNKNOWN));
    CHECK(gate_open(gate));
}

TEST(rising_sizes_do_not_each_leave_a_slab) {
    use_device(0);
    for (size_t bytes = LARGE; bytes <= 100 * MIB; bytes += MIB)
        CHECK_OK(tenure_free(new_block(bytes, TENURE_PINNED, NULL), NULL));
    CHECK_EQUAL(reserved(), LARGE + 64 * MIB + 128 * MIB);
}

TEST(block_of_a_page_or_more_starts_on_a_page) {
    use_device(0);
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    tenure_owner tenant = new_tenant("library");
    const size_t sizes[] = {100, page, page + 100, 1000100, MIB};
    for (size_t i = 0; i < 4 * COUNT_OF(sizes); i++) {
        size_t bytes = sizes[i % COUNT_OF(sizes)];
        void *block = i % 2 ? new_block_of(tenant, bytes, TENURE_PINNED, NULL)
                            : new_block(bytes, TENURE_PINNED, NULL);
        CHECK(bytes < page || (uintptr_t)block % page == 0);
        if (i % 3 == 0)
            CHECK_OK(tenure_free(block, NULL));
    }
}

static void *get(tenure_owner tenant) {
    return tenant ? new_block_of(tenant, SLAB, TENURE_PINNED, NULL)
                  : new_block(SLAB, TENURE_PINNED, NULL);
}

static void check_child_keeps_its_bytes(tenure_owner tenant) {
    int signal[2];
    CHECK_EQUAL(pipe(signal), 0);
    char *block = memset(get(tenant), OLD, SLAB);
    pid_t child = fork_or_fail();
    if (!child) {
        char go;
        dup2(signal[0], STDIN_FILENO);
        for (int each = STDERR_FILENO + 1; each < 1024; each++)
            close(each); /* as a daemon does */
        _exit(read(STDIN_FILENO, &go, 1) != 1 || block[0] != OLD || memchr(block, NEW, SLAB));
    }
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_trim());
    memset(get(tenant), NEW, SLAB);
    CHECK(stats_of(TENURE_PINNED, 0).waiting_bytes >= SLAB);
    int status;
    CHECK_EQUAL(write(signal[1], "", 1), 1);
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    CHECK_EQUAL(status, 0);
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(stats_of(TENURE_PINNED, 0).waiting_bytes, 0);
}

TEST(forked_child_keeps_a_block_that_its_parent_frees) {
    use_device(0);
    check_child_keeps_its_bytes(0);
}

TEST(forked_child_keeps_a_tenants_block) {
    use_device(0);
    check_child_keeps_its_bytes(new_tenant("library"));
}

TEST(forked_child_keeps_a_checked_block) {
    CHECK_OK(tenure_set_option("check", "on"));
    use_device(0);
    check_child_keeps_its_bytes(0);
}

static void do_nothing(void *unused) {
    (void)unused;
}

TEST(children_that_have_ended_leave_nothing_behind) {
    use_device(0);
    void *block = get(0);
    for (int i = 0; i < 10; i++)
        CHECK_EQUAL(run_in_child(do_nothing, NULL), 0);
    CHECK_OK(tenure_free(block, NULL));
    check_every_kind_returned();
}
