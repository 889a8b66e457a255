/* Another thread frees a block, or begins a capture, while Tenure records a fence or waits. */
#include "meanwhile.h"

static CUstream stream, rival;
/* Neighbours, of which `early` is freed before the fence and `late` just after it. */
static char *early, *late;
static struct gate gate;

enum stream_case { PLAIN, PROMISED, LEGACY };

static void set_up(enum stream_case is) {
    use_roomy_pool();
    stream = is == LEGACY ? NULL : new_stream();
    rival = new_stream();
    if (is == PROMISED)
        CHECK_OK(tenure_stream_promise(stream));
    early = device_block(LARGE, stream);
    late = device_block(LARGE, stream);
}

static void free_late_block(void) {
    gate = free_behind_late_write(late, LARGE, stream);
}

static void check_late_block_waits(void) {
    check_steps_ran();
    check_write_misses_all(gate, LARGE, rival);
}

/* The rival's allocation makes Tenure ask whether the early block's work has ended. It is large
 * enough to take both blocks, if the answer is taken to hold for both. */
static void poll_and_free_after(const char *call) {
    CHECK_OK(tenure_free(early, stream));
    meanwhile(TENURE_CPU_AFTER, call, 1, free_late_block);
    char *block = device_block(2 * LARGE, rival);
    check_steps_ran();
    check_write_misses(gate, block, 2 * LARGE, rival);
}

TEST(event_on_a_promised_stream_covers_no_later_free) {
    set_up(PROMISED);
    poll_and_free_after("cuEventRecord");
}

TEST(query_of_the_legacy_stream_covers_no_later_free) {
    set_up(LEGACY);
    poll_and_free_after("cuStreamQuery");
}

TEST(synchronize_covers_no_later_free) {
    set_up(PROMISED);
    meanwhile(TENURE_CPU_AFTER, "cuStreamSynchronize", 1, free_late_block);
    CHECK_OK(tenure_synchronize(stream));
    check_late_block_waits();
}

static void promise(void) {
    CHECK_OK(tenure_stream_promise(stream));
}

/* Frees on a plain stream wait for each other's events. Only a promise that is made after Tenure
 * has looked at the stream lets one slip past. Tenure looks at `stream` first, and then `rival`. */
TEST(event_on_a_newly_promised_stream_covers_no_later_free) {
    set_up(PLAIN);
    meanwhile(TENURE_CPU_BEFORE, "cuStreamGetId", 2, promise);
    meanwhile(TENURE_CPU_AFTER, "cuEventRecord", 1, free_late_block);
    CHECK_OK(tenure_stream_wait(rival, stream));
    check_late_block_waits();
}

/* In this mode, another thread may end the capture. */
static void begin_relaxed_capture(void) {
    CHECK_CUDA(cuda.stream_begin_capture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
}

/* The event goes into the capture, and a query of it would invalidate that. */
static void begin_capture_just_before_the_event(void) {
    gate = write_late(early, LARGE, stream);
    meanwhile(TENURE_CPU_BEFORE, "cuEventRecord", 1, begin_relaxed_capture);
    CHECK_OK(tenure_free(early, stream));
    char *block = device_block(LARGE, rival);
    check_steps_ran();
    CHECK_CUDA(cuda.executable_destroy(end_capture(stream)));
    check_write_misses(gate, block, LARGE, rival);
}

TEST(capture_survives_the_event_of_a_free) {
    set_up(PLAIN);
    begin_capture_just_before_the_event();
}

TEST(capture_survives_the_event_of_a_poll) {
    set_up(PROMISED);
    begin_capture_just_before_the_event();
}

/* A tenant's blocks are taken back by waiting in cuMemFree. */
static void free_just_after_a_tenants_wait(void) {
    use_roomy_pool();
    stream = new_stream();
    rival = new_stream();
    tenure_owner tenant = new_tenant("library");
    early = new_block_of(tenant, LARGE, TENURE_DEVICE, stream);
    late = new_block_of(tenant, LARGE, TENURE_DEVICE, stream);
    CHECK(late == early + LARGE);
    CHECK_OK(tenure_free(early, stream));
    meanwhile(TENURE_CPU_AFTER, "cuMemFree", 1, free_late_block);
    CHECK_OK(tenure_tenant_settle(tenant, TENURE_DEVICE, 0));
}

TEST(tenants_wait_covers_no_later_free) {
    free_just_after_a_tenants_wait();
    check_late_block_waits();
}

TEST(tenants_wait_covers_the_neighbour_of_a_later_free) {
    free_just_after_a_tenants_wait();
    check_steps_ran();
    CHECK(device_block(LARGE, rival) == early);
    check_write_misses(gate, early, LARGE, rival);
}
