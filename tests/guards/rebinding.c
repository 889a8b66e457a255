/* A call finds its stream's timeline without a lock. Before the call uses it, another thread may
 * end the stream's promise, and a newcomer stream may take the timeline over. */
#include "meanwhile.h"

static CUstream stream, newcomer;
static size_t bytes;
static char *newcomers_block;
static struct gate gate;

static void set_up(size_t block_bytes) {
    use_roomy_pool();
    bytes = block_bytes;
    stream = new_stream();
    newcomer = new_stream();
    make_next_to_be_rebound(stream);
}

/* After its first allocation a promised stream is found by its handle. Tenure then asks the driver
 * whether it is capturing, and that is where the step runs. Returns that first block. */
static char *promise_and_interrupt_next_call(void (*step)(void)) {
    CHECK_OK(tenure_stream_promise(stream));
    char *block = device_block(bytes, stream);
    meanwhile(TENURE_CPU_AFTER, "cuStreamIsCapturing", 1, step);
    return block;
}

static void withdraw(void) {
    CHECK_OK(tenure_stream_withdraw(stream));
}

static void free_on_newcomer(void) {
    gate = free_behind_late_write(newcomers_block, bytes, newcomer);
}

static void withdraw_and_use_newcomer(void) {
    withdraw();
    newcomers_block = device_block(bytes, newcomer);
    free_on_newcomer();
}

static void allocate_and_check(void) {
    char *block = device_block(bytes, stream);
    check_steps_ran();
    check_write_misses(gate, block, bytes, stream);
}

TEST(allocation_leaves_a_newcomers_cached_block_alone) {
    set_up(SMALL);
    promise_and_interrupt_next_call(withdraw_and_use_newcomer);
    allocate_and_check();
}

TEST(allocation_leaves_a_newcomers_idle_block_alone) {
    set_up(LARGE);
    promise_and_interrupt_next_call(withdraw_and_use_newcomer);
    allocate_and_check();
}

/* Before a growth of this size Tenure asks how much room the card has, and then it looks at the
 * idle blocks once more. */
TEST(growth_leaves_a_newcomers_idle_block_alone) {
    set_up(16 * MIB);
    newcomers_block = device_block(bytes, NULL);
    meanwhile(TENURE_CPU_BEFORE, "cuMemGetInfo", 1, free_on_newcomer);
    allocate_and_check();
}

/* An event on the idle stream would pass for the end of the newcomer's work. */
TEST(free_leaves_a_newcomers_fence_alone) {
    set_up(LARGE);
    CHECK_OK(tenure_free(promise_and_interrupt_next_call(withdraw_and_use_newcomer), stream));
    check_steps_ran();
    check_write_misses_all(gate, bytes, NULL);
}

/* Tenure asks about a capture once to find the timeline, and again just before it waits. */
TEST(synchronize_leaves_a_newcomers_fence_alone) {
    set_up(LARGE);
    newcomers_block = device_block(bytes, NULL);
    meanwhile(TENURE_CPU_AFTER, "cuStreamIsCapturing", 2, free_on_newcomer);
    CHECK_OK(tenure_synchronize(stream));
    check_steps_ran();
    check_write_misses_all(gate, bytes, NULL);
}

/* Nobody records a fence for the stream later, so the free has to record its own. */
TEST(block_freed_as_its_promise_ends_comes_back) {
    set_up(LARGE);
    CHECK_OK(tenure_free(promise_and_interrupt_next_call(withdraw), stream));
    check_steps_ran();
    CHECK_OK(tenure_trim());
    CHECK_EQUAL(reserved_bytes(), 0);
}
