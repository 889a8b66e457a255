/* A process that holds pinned, managed, shared or registered memory may exit, or fork. */
#include "host.h"
#include "system.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Starting a GPU, or leaving a sanitizer, takes up to a second each time. */
#define ROUNDS (on_cpu_driver() && !SANITIZED ? 100 : 3)
#define BLOCK (64 * KIB)

enum { PINNED, HUGE_PAGES, WRITE_COMBINED, MANAGED, SHARED, IMPORTED, HELD_BLOCKS };

static void *held[HELD_BLOCKS];
static char registered[BLOCK];
static struct parcel parcel = {.kind = TENURE_SHARED, .bytes = BLOCK, .value = OLD};
static atomic_bool stopping;
static atomic_uint turns;

static void hold_each_kind(void) {
    held[PINNED] = new_filled_block(BLOCK, TENURE_PINNED, 0, OLD);
    held[HUGE_PAGES] = new_filled_block(BLOCK, TENURE_PINNED, TENURE_HUGE_PAGES, OLD);
    held[WRITE_COMBINED] = new_filled_block(BLOCK, TENURE_PINNED, TENURE_WRITE_COMBINED, OLD);
    held[MANAGED] = new_filled_block(BLOCK, TENURE_MANAGED, 0, OLD);
    parcel_create(&parcel);
    held[SHARED] = parcel.block;
    CHECK_OK(tenure_import(&held[IMPORTED], NULL, parcel.token, NULL));
    CHECK_OK(tenure_register(held[SHARED], BLOCK, 0));
    CHECK_OK(tenure_register(registered, BLOCK, 0));
}

static void free_held(void) {
    for (size_t i = 0; i < HELD_BLOCKS; i++)
        CHECK_OK(tenure_free(held[i], NULL));
    if (on_cpu_driver())
        CHECK_EQUAL(cpu.violations(), 0);
}

/* Allocation may fail once the driver has shut down, but a free may not. */
static void *allocate_until_stopped(void *unused) {
    while (!stopping) {
        void *block = NULL;
        unsigned turn = turns++;
        tenure_alloc(&block, (turn % 7 + 1) * KIB, TENURE_PINNED + turn % 3, NULL);
        CHECK_OK(tenure_free(block, NULL));
    }
    return unused;
}

static pthread_t start_allocating(void) {
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, allocate_until_stopped, NULL), 0);
    CHECK_EVENTUALLY(turns >= 10);
    return thread;
}

static void free_thread_local(void *block) {
    CHECK_OK(tenure_free(block, TENURE_STREAM_PER_THREAD));
}

static void hold_thread_local(void *unused) {
    (void)unused;
    pthread_key_t key;
    CHECK_EQUAL(pthread_key_create(&key, free_thread_local), 0);
    use_device(0);
    pthread_setspecific(key, new_block(BLOCK, TENURE_PINNED, TENURE_STREAM_PER_THREAD));
}

struct exit_plan {
    int error_file;
    /* Handlers run in reverse, so one that is registered first frees after the driver's own. */
    enum { FREE_AFTER_THE_DRIVER, FREE_BEFORE_THE_DRIVER, NEVER_FREE, ENDINGS } ending;
};

static void exit_while_busy(void *argument) {
    const struct exit_plan *plan = argument;
    CHECK(dup2(plan->error_file, STDERR_FILENO) >= 0);
    if (plan->ending == FREE_AFTER_THE_DRIVER)
        atexit(free_held);
    use_device(0);
    hold_each_kind();
    if (plan->ending == FREE_BEFORE_THE_DRIVER)
        atexit(free_held);
    run_on_thread(hold_thread_local, NULL);
    CUstream stream = new_stream();
    for (tenure_kind kind = TENURE_PINNED; kind <= TENURE_SHARED; kind++)
        CHECK_OK(tenure_free(new_block(BLOCK, kind, stream), stream));
    CHECK_OK(tenure_copy(new_block(BLOCK, TENURE_DEVICE, stream), held[PINNED], BLOCK, stream));
    pthread_detach(start_allocating());
    exit(EXIT_SUCCESS);
}

static void probe_for_device(void *unused) {
    (void)unused;
    open_driver();
}

TEST(exit_with_each_kind_held_and_a_busy_thread_is_clean) {
    /* This process must not start the driver, or its children could not. */
    if (run_in_child(probe_for_device, NULL) != 0 && !on_cpu_driver())
        skip("no GPU");
    for (int round = 0; round < ROUNDS; round++) {
        struct exit_plan plan = {memfd_create("stderr", 0), round % ENDINGS};
        int status = run_in_child(exit_while_busy, &plan);
        char text[4096] = "";
        if (pread(plan.error_file, text, sizeof text - 1, 0) != 0 || status != 0)
            FAIL("round %d ended with wait status %#x, and wrote: %s", round, status, text);
        close(plan.error_file);
    }
}

static void use_inherited_blocks(void *unused) {
    (void)unused;
    CHECK_HOLDS(held[PINNED], BLOCK, OLD);
    CHECK_HOLDS(held[SHARED], BLOCK, OLD);
    CHECK_HOLDS(held[IMPORTED], BLOCK, OLD);
    for (size_t i = 0; i < HELD_BLOCKS; i++)
        CHECK_EQUAL(info_of(held[i]).state, TENURE_ADDRESS_LIVE);
    free_held();

    void *block = NULL;
    for (tenure_kind kind = TENURE_PINNED; kind <= TENURE_MANAGED; kind++) {
        CHECK_STATUS(tenure_alloc(&block, BLOCK, kind, NULL), TENURE_FORKED);
        CHECK_CONTAINS(tenure_last_error(), "fork");
    }
    block = new_filled_block(BLOCK, TENURE_SHARED, 0, NEW);
    CHECK_STATUS(tenure_register(block, BLOCK, 0), TENURE_FORKED);
    /* Whatever these say here, they must leave the parent's memory and the driver alone. */
    tenure_unregister(registered, BLOCK);
    tenure_trim();
    CHECK_OK(tenure_check());
    if (on_cpu_driver())
        CHECK_EQUAL(cpu.violations(), 0);
    /* The leak check would report what only the parent's other threads point to. */
    if (!SANITIZED)
        exit(EXIT_SUCCESS);
}

TEST(forked_child_drops_each_kind_and_leaves_the_parent_alone) {
    use_device(0);
    hold_each_kind();
    pthread_t thread = start_allocating();
#ifdef __SANITIZE_ADDRESS__
    /* A fork can leave its malloc locked by another thread. */
    stopping = true;
    sleep_milliseconds(GATE_BRIEF);
#endif
    for (int round = 0; round < ROUNDS; round++)
        CHECK_EQUAL(run_in_child(use_inherited_blocks, NULL), 0);
    stopping = true;
    CHECK_EQUAL(pthread_join(thread, NULL), 0);

    for (size_t i = 0; i < HELD_BLOCKS; i++)
        CHECK_HOLDS(held[i], BLOCK, OLD);
    for (size_t i = 0; i <= SHARED; i++)
        CHECK_KERNEL_READS(held[i], BLOCK, OLD);
    parcel_open(&parcel);
    parcel_free(&parcel);
    CHECK_OK(tenure_unregister(registered, BLOCK));
    free_held();
    check_every_kind_returned();
}

static void overwrite(void *block) {
    CHECK_HOLDS(block, POOL, OLD);
    memset(block, NEW, POOL);
}

/* A fork is slow when the kernel has to copy pinned pages for the child. */
TEST(fork_shares_pinned_pages_instead_of_copying_them) {
    use_device(0);
    void *block = new_filled_block(POOL, TENURE_PINNED, 0, OLD);
    CHECK_EQUAL(run_in_child(overwrite, block), 0);
    CHECK_HOLDS(block, POOL, NEW);
    CHECK_KERNEL_READS(block, POOL, NEW);
}

static void expect_no_pages(void *block) {
    CHECK(!is_mapped(block));
    /* These may be given the addresses that the fork left empty. */
    void *fresh[] = {new_filled_block(POOL, TENURE_SHARED, 0, NEW),
                     new_filled_block(POOL, TENURE_SHARED, 0, NEW)};
    for (size_t i = 0; i < COUNT_OF(fresh); i++) {
        CHECK_EQUAL(info_of(fresh[i]).kind, TENURE_SHARED);
        CHECK_OK(tenure_free(fresh[i], NULL));
    }
    CHECK_OK(tenure_check());
}

TEST(fork_leaves_huge_pages_with_the_parent) {
    use_device(0);
    void *block = new_filled_block(POOL, TENURE_PINNED, TENURE_HUGE_PAGES, OLD);
    CHECK_EQUAL(run_in_child(expect_no_pages, block), 0);
    memset(block, NEW, POOL);
    CHECK_KERNEL_READS(block, POOL, NEW);
}

static void copy_within_new_memory_at(void *address) {
    char *own = mmap(address, BLOCK, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    CHECK(own == address);
    own[0] = OLD;
    CHECK_OK(tenure_copy(own + 1, own, 1, NULL));
    CHECK_HOLDS(own, 2, OLD);
}

TEST(childs_own_memory_where_huge_pages_were_is_not_taken_for_them) {
    if (SANITIZED)
        skip("a sanitizer may map memory of its own there first");
    use_device(0);
    void *block = new_block_with(BLOCK, TENURE_PINNED, TENURE_HUGE_PAGES, NULL);
    CHECK_OK(tenure_free(block, NULL));
    CHECK_EQUAL(run_in_child(copy_within_new_memory_at, block), 0);
}
