/* A process that exits under a running pipeline ends, and may free the arrays as it does. */
#include "host/host.h"
#include "support/process.h"

#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

enum { ROWS = 64 };
static void *mapped;
static tenure_pipeline *pipeline;

static void unmap_and_linger(void) {
    munmap(mapped, ROWS * MIB);
    sleep_milliseconds(GATE_BRIEF);
}

static tenure_chunk next_chunk(void) {
    tenure_chunk chunk = {.size = sizeof chunk};
    CHECK_OK(tenure_pipeline_next(pipeline, &chunk));
    return chunk;
}

/* The handler is added first, so that it runs after Tenure's. */
static void prepare(void (*exit_handler)(void)) {
    use_device(0);
    mapped = mmap(NULL, ROWS * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(mapped != MAP_FAILED && atexit(exit_handler) == 0);
}

/* A budget of one row holds one chunk, which has to come home before the next can go up. */
static tenure_chunk start(size_t budget_rows) {
    tenure_pipeline_array array = {sizeof array, mapped, ROWS, MIB,
                                   .role = TENURE_PIPELINE_INPUT | TENURE_PIPELINE_OUTPUT};
    tenure_pipeline_options options = {sizeof options, budget_rows * MIB, (budget_rows + 3) / 4,
                                       new_stream()};
    CHECK_OK(tenure_pipeline_create(&pipeline, &array, 1, &options));
    return next_chunk();
}

static void interrupt_soon(void) {
    exit_on_signal(SIGALRM);
    struct itimerval when = {.it_value.tv_usec = GATE_BRIEF / 4 * 1000L};
    CHECK(!setitimer(ITIMER_REAL, &when, NULL));
}

TEST(exit_stops_the_uploads_before_the_program_frees_its_arrays) {
    prepare(unmap_and_linger);
    start(ROWS);
}

static void check_next_is_refused(const char *text) {
    CHECK_STATUS(tenure_pipeline_next(pipeline, &(tenure_chunk){.size = sizeof(tenure_chunk)}),
                 TENURE_SYSTEM_ERROR);
    CHECK_CONTAINS(tenure_last_error(), text);
}

static void end_it_and_run_another(void) {
    check_next_is_refused("the process is exiting");
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    for (tenure_chunk chunk = start(ROWS); chunk.rows; chunk = next_chunk())
        fill(chunk.arrays[0], chunk.rows * MIB, NEW, chunk.stream);
    CHECK_OK(tenure_pipeline_destroy(pipeline));
    CHECK_HOLDS(mapped, ROWS * MIB, NEW);
}

TEST(later_exit_handler_can_end_it_and_run_another) {
    prepare(end_it_and_run_another);
    start(ROWS);
}

static void return_the_last_chunk(void) {
    check_next_is_refused("exiting. The first 3 of 4 chunks were finished");
}

TEST(last_chunk_that_is_returned_after_the_exit_is_an_error) {
    prepare(return_the_last_chunk);
    for (tenure_chunk chunk = start(ROWS); chunk.first_row + chunk.rows < ROWS;)
        chunk = next_chunk();
}

/* The first chunk comes home as NEW, once its kernel has taken that long. */
static void start_a_slow_download(unsigned kernel_milliseconds) {
    tenure_chunk chunk = start(4);
    fill(chunk.arrays[0], MIB, NEW, chunk.stream);
    gate_close(chunk.stream, kernel_milliseconds);
    next_chunk();
}

static void find_the_first_chunk_home(void) {
    CHECK_EQUAL(((const uint8_t *)mapped)[MIB - 1], NEW);
}

static void find_it_home_and_destroy(void) {
    find_the_first_chunk_home();
    CHECK_OK(tenure_pipeline_destroy(pipeline));
}

TEST(exit_that_interrupts_an_exit_still_waits) {
#ifdef __SANITIZE_THREAD__
    skip("it destroys the pipeline in a signal handler, which the sanitizer forbids");
#endif
    prepare(find_it_home_and_destroy);
    start_a_slow_download(GATE_BRIEF);
    interrupt_soon();
}

TEST(exit_from_a_signal_handler_ends_the_wait_for_a_chunk) {
    prepare(unmap_and_linger);
    gate_close(start(1).stream, GATE_BRIEF);
    interrupt_soon();
    next_chunk();
    sleep_milliseconds(GATE_LONG);
    FAIL("no signal came");
}

/* Checking then holds the lock of that kind's account nearly all the time. */
static void make_checks_slow(tenure_kind kind) {
    enum { BLOCKS = 100000 };
    for (int i = 0; i < BLOCKS; i++)
        new_block(1, kind, NULL);
}

static void be_interrupted_in_a_check(void) {
    interrupt_soon();
    for (;;)
        CHECK_OK(tenure_check());
}

static void outlast_the_kernel(void) {
    sleep_milliseconds(2 * GATE_BRIEF);
}

/* The downloader is waiting for the lock by the time that Tenure's handler runs. */
TEST(exit_under_a_lock_gives_up_on_a_download_that_needs_it) {
    prepare(unmap_and_linger);
    make_checks_slow(TENURE_DEVICE);
    start_a_slow_download(GATE_BRIEF);
    CHECK(atexit(outlast_the_kernel) == 0);
    be_interrupted_in_a_check();
}

enum { PAST_THE_EXITS_PATIENCE = 1500 };

static void reuse_and_outlast_the_kernel(void) {
    memset(mapped, OLD, MIB);
    sleep_milliseconds(PAST_THE_EXITS_PATIENCE / 2);
    CHECK_EQUAL(*(const uint8_t *)mapped, OLD);
}

TEST(download_that_an_exit_has_left_behind_does_not_begin) {
    prepare(reuse_and_outlast_the_kernel);
    make_checks_slow(TENURE_HOST);
    start_a_slow_download(PAST_THE_EXITS_PATIENCE);
    be_interrupted_in_a_check();
}

static atomic_bool has_stalled;

static void stall(int number) {
    (void)number;
    sleep(3);
    has_stalled = true;
}

static void *check_until_stalled(void *unused) {
    while (!has_stalled)
        CHECK_OK(tenure_check());
    return unused;
}

TEST(exit_waits_for_the_download_while_another_thread_holds_a_lock) {
    prepare(find_the_first_chunk_home);
    make_checks_slow(TENURE_HOST);
    start_a_slow_download(2 * PAST_THE_EXITS_PATIENCE);
    pthread_t thread;
    signal(SIGUSR1, stall);
    CHECK(!pthread_create(&thread, NULL, check_until_stalled, NULL) && !pthread_detach(thread));
    sleep_milliseconds(GATE_BRIEF / 4);
    CHECK(!pthread_kill(thread, SIGUSR1));
}
