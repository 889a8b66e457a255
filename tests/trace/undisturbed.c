/* Correct programs that recording and checking must neither disturb nor accuse. */
#include "heap/launch.h"
#include "listening.h"
#include "support/process.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

static void turn_check_on(void) {
    CHECK_OK(tenure_set_option("check", "on"));
}

/* ---- What a checked free waits for ---------------------------------------------------------- */

TEST(checked_free_spares_a_capture_that_tenure_has_not_seen) {
    turn_check_on();
    use_device(0);
    CUstream capturing = new_stream();
    CUstream other = new_stream();
    void *on_default = new_block(KIB, TENURE_DEVICE, NULL);
    void *on_other = new_block(KIB, TENURE_DEVICE, other);
    void *target = new_foreign_block(KIB);
    begin_capture(capturing);
    fill(target, KIB, NEW, capturing);
    CHECK_OK(tenure_free(on_default, NULL));
    CHECK_OK(tenure_free(on_other, other));
    end_capture(capturing);
    CHECK_OK(tenure_check());
}

TEST(checked_free_waits_for_a_context_that_tenure_has_not_seen) {
    turn_check_on();
    use_device(0);
    void *block = new_block(KIB, TENURE_PINNED, NULL);
    CHECK_CUDA(cuda.context_push(new_context(0)));
    CUstream stream = new_stream();
    gate_close(stream, GATE_BRIEF);
    fill(block, KIB, OLD, stream);
    CHECK_OK(tenure_free(block, stream));
    CHECK_OK(tenure_check());
}

TEST(checked_free_waits_for_declared_uses) {
    turn_check_on();
    use_device(0);
    CUstream user = new_stream();
    void *block = new_block(KIB, TENURE_DEVICE, NULL);
    gate_close(user, GATE_BRIEF);
    fill(block, KIB, OLD, user);
    CHECK_OK(tenure_record_use(block, user));
    CHECK_OK(tenure_free(block, NULL));
    CHECK_OK(tenure_check());
}

TEST(stream_that_never_ends_hides_no_overrun_on_another) {
    turn_check_on();
    use_device(0);
    CUstream stream = new_stream();
    void *block = new_block(KIB, TENURE_DEVICE, stream);
    struct gate gate = gate_close(new_stream(), GATE_LONG);
    fill(block, KIB + 1, OLD, stream);
    CHECK_OK(tenure_free(block, stream));
    CHECK(gate_open(gate));
    CHECK_STATUS(tenure_check(), TENURE_CORRUPT);
}

TEST(checked_frees_wait_once_for_each_stream_that_is_stuck) {
    enum { FREES = 40 }; /* whose waits together would outlast the gates */
    turn_check_on();
    use_device(0);
    CUstream streams[] = {new_stream(), new_stream()};
    void *blocks[FREES];
    for (int i = 0; i < FREES; i++)
        blocks[i] = new_block(KIB, TENURE_DEVICE, streams[i % 2]);
    struct gate gates[] = {gate_close(streams[0], GATE_LONG), gate_close(streams[1], GATE_LONG)};
    for (int i = 0; i < FREES; i++)
        CHECK_OK(tenure_free(blocks[i], streams[i % 2]));
    CHECK(gate_open(gates[0]) && gate_open(gates[1]));
    CHECK_OK(tenure_check());
}

/* ---- What a guard may cost ------------------------------------------------------------------ */

TEST(guard_makes_no_allocation_wait_for_its_own_stream) {
    turn_check_on();
    use_small_pool();
    CUstream stream = new_stream();
    void *block = new_block(POOL - MIB, TENURE_DEVICE, stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_free(block, stream));
    new_block(POOL - MIB, TENURE_DEVICE, stream);
    CHECK(gate_open(gate));
}

TEST(guard_makes_no_allocation_wait_for_the_waiting_limit) {
    turn_check_on();
    CHECK_OK(tenure_set_option("waiting_limit", "1MiB"));
    use_device(0);
    CUstream stream = new_stream();
    void *block = new_block(POOL, TENURE_DEVICE, stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_OK(tenure_record_use(block, stream));
    CHECK_OK(tenure_free(block, TENURE_STREAM_UNKNOWN));
    new_block(GIB, TENURE_DEVICE, stream);
    CHECK(gate_open(gate));
}

static void count_call(tenure_kind kind, int device, size_t bytes, void *calls) {
    (void)kind, (void)device, (void)bytes;
    ++*(int *)calls;
}

TEST(guard_asks_no_handler_for_room) {
    turn_check_on();
    use_small_pool();
    int calls = 0;
    CHECK_OK(tenure_add_pressure_handler(count_call, &calls));
    new_block(POOL / 2 - 256, TENURE_DEVICE, NULL);
    new_block(POOL / 2, TENURE_DEVICE, NULL);
    CHECK_EQUAL(calls, 0);
}

TEST(quarantine_gives_way_to_a_guard) {
    turn_check_on();
    use_small_pool();
    CHECK_OK(tenure_free(new_block(POOL - MIB, TENURE_DEVICE, NULL), NULL));
    fill(new_block(POOL - MIB, TENURE_DEVICE, NULL), POOL - MIB + 1, OLD, NULL);
    CHECK_STATUS(tenure_check(), TENURE_CORRUPT);
}

/* ---- Owners --------------------------------------------------------------------------------- */

static void check_silence(void) {
    const char *text = heard();
    if (*text)
        FAIL("stderr has: %s", text);
}

struct releaser {
    tenure_owner owner;
    pthread_t thread;
    atomic_bool stop;
};

static void *keep_releasing(void *argument) {
    struct releaser *releaser = argument;
    while (!releaser->stop)
        CHECK_OK(tenure_owner_release(releaser->owner, NULL));
    return NULL;
}

/* Allocates for an owner that other threads keep releasing. */
static void race_with_releases(int threads) {
    turn_check_on();
    tenure_alloc_options options = {.size = sizeof options};
    CHECK_OK(tenure_owner_create(&options.owner, "step"));
    listen_to_stderr();
    struct releaser releasers[2] = {{.owner = options.owner}, {.owner = options.owner}};
    for (int i = 0; i < threads; i++)
        CHECK_EQUAL(pthread_create(&releasers[i].thread, NULL, keep_releasing, &releasers[i]), 0);
    void *block;
    for (uint64_t end = now_milliseconds() + 500; now_milliseconds() < end;)
        CHECK_OK(tenure_alloc_with(&block, 100, TENURE_HOST, NULL, &options));
    for (int i = 0; i < threads; i++) {
        releasers[i].stop = true;
        CHECK_EQUAL(pthread_join(releasers[i].thread, NULL), 0);
    }
    check_silence();
    CHECK_OK(tenure_owner_release(options.owner, NULL));
    CHECK_EQUAL(stats_of(TENURE_HOST, TENURE_ALL_DEVICES).live_blocks, 0);
    CHECK_OK(tenure_check());
}

TEST(owner_release_finds_no_block_whose_guard_is_unwritten) {
    race_with_releases(1);
}

TEST(releases_that_overlap_are_no_repeated_frees) {
    race_with_releases(2);
}

TEST(release_of_a_block_that_a_kernel_has_freed_is_no_repeated_free) {
    turn_check_on();
    tenure_heap heap = use_heap(0);
    tenure_alloc_options options = {.size = sizeof options, .flags = TENURE_KERNEL_FREE};
    CHECK_OK(tenure_owner_create(&options.owner, "step"));
    void *block;
    CHECK_OK(tenure_alloc_with(&block, 1000, TENURE_DEVICE, NULL, &options));
    run(job_of(heap, &block, 1), FREE);
    listen_to_stderr();
    CHECK_OK(tenure_owner_release(options.owner, NULL));
    CHECK_OK(tenure_synchronize(NULL));
    check_silence();
}

/* ---- The end of a context, and of the process ----------------------------------------------- */

TEST(checking_brings_no_context_back) {
    turn_check_on();
    open_driver();
    CHECK_CUDA(cuda.context_push(new_context(0)));
    void *block = new_block(KIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(new_block(KIB, TENURE_DEVICE, NULL), NULL));
    CHECK_CUDA(cuda.context_destroy(current_context()));
    CHECK_OK(tenure_check());
    CHECK_OK(tenure_free(block, NULL));
    CHECK(!primary_is_active(0));
}

static char folder[] = "/tmp/tenure-trace-XXXXXX";
static char trace_path[sizeof folder + sizeof "/trace"];

static void choose_trace_path(void) {
    CHECK(mkdtemp(folder));
    snprintf(trace_path, sizeof trace_path, "%s/trace", folder);
    CHECK_OK(tenure_set_option("trace_file", trace_path));
}

static void check_and_remove_trace(void) {
    char magic[9] = "";
    int file = open(trace_path, O_RDONLY);
    CHECK(read(file, magic, 8) == 8 && !close(file) && !unlink(trace_path) && !rmdir(folder));
    CHECK_CONTAINS(magic, "\x89TENURE\n");
}

/* This runs under the trace's lock. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the type is the library's */
static size_t walk_into_a_signal(uint64_t *frames, size_t most) {
    (void)frames, (void)most;
    return (size_t)raise(SIGINT);
}

static void read_nothing(size_t depth, tenure_frame *frame) {
    (void)depth, (void)frame;
}

static void be_interrupted(void *in_a_free) {
    turn_check_on();
    void *block = new_block(KIB, TENURE_HOST, NULL);
    exit_on_signal(SIGINT);
    CHECK_OK(tenure_trace_set_stack_source(walk_into_a_signal, read_nothing));
    CHECK_OK(in_a_free ? tenure_free(block, NULL) : tenure_alloc(&block, KIB, TENURE_HOST, NULL));
    FAIL("no signal came");
}

TEST(exit_from_a_signal_handler_ends_the_process) {
    choose_trace_path();
    CHECK_EQUAL(run_in_child(be_interrupted, NULL), 0);
    CHECK_EQUAL(unlink(trace_path), 0);
    CHECK_EQUAL(run_in_child(be_interrupted, &(bool){true}), 0);
    check_and_remove_trace();
}

static void check_until_a_signal(void) {
    exit_on_signal(SIGVTALRM);
    setitimer(ITIMER_VIRTUAL, &(struct itimerval){.it_value.tv_usec = 10000}, NULL);
    for (;;)
        CHECK_OK(tenure_check());
}

static void exit_under_a_lock(void *summary_file) {
    enum { BLOCKS = 5000 };
    CHECK_OK(tenure_set_option("summary_file", summary_file));
    for (int i = 0; i < BLOCKS; i++)
        new_block(1, TENURE_HOST, NULL);
    check_until_a_signal(); /* which holds the account's lock nearly all the time */
}

TEST(exit_under_a_lock_does_not_wait_for_it_to_write_a_file) {
    CHECK_EQUAL(run_in_child(exit_under_a_lock, "/dev/null"), 0);
    choose_trace_path();
    CHECK_EQUAL(run_in_child(exit_under_a_lock, ""), 0);
    check_and_remove_trace();
}

static void exit_while_inspecting(void *unused) {
    (void)unused;
    turn_check_on();
    CHECK_OK(tenure_free(new_block(32 * MIB, TENURE_HOST, NULL), NULL));
    check_until_a_signal(); /* which reads that block's poison nearly all the time */
}

TEST(exit_during_an_inspection_does_not_start_another) {
    CHECK_EQUAL(run_in_child(exit_while_inspecting, NULL), 0);
}

/* ---- Descriptors ---------------------------------------------------------------------------- */

static void print_to_closed_stdout(void *unused) {
    (void)unused;
    close(STDOUT_FILENO);
    new_block(KIB, TENURE_HOST, NULL);
    CHECK_EQUAL(write(STDOUT_FILENO, "progress\n", 9), -1);
}

TEST(trace_does_not_become_a_closed_stdout) {
    choose_trace_path();
    CHECK_EQUAL(run_in_child(print_to_closed_stdout, NULL), 0);
    check_and_remove_trace();
}

enum { WORKER_SECONDS = 10, MOST_WORKERS = 200 };

static void *fail_to_allocate(void *done) {
    void *block;
    CHECK_STATUS(tenure_alloc(&block, GIB, TENURE_HOST, NULL), TENURE_OUT_OF_MEMORY);
    *(atomic_bool *)done = true;
    return NULL;
}

/* The failure's message names lines, which it reads from a pipe. */
static void fork_workers_during_a_failure(void *unused) {
    (void)unused;
    turn_check_on();
    CHECK_OK(tenure_set_option("host_limit", "8MiB"));
    new_block(KIB, TENURE_HOST, NULL);
    atomic_bool done = false;
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, fail_to_allocate, &done), 0);
    uint64_t start = now_milliseconds();
    pid_t workers[MOST_WORKERS];
    int count = 0;
    for (; !done && count < MOST_WORKERS; count++) {
        CHECK((workers[count] = fork()) >= 0);
        if (!workers[count])
            _exit((int)sleep(WORKER_SECONDS));
    }
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
    bool prompt = now_milliseconds() - start < WORKER_SECONDS * 1000;
    while (count--)
        CHECK(!kill(workers[count], SIGKILL) && waitpid(workers[count], NULL, 0) > 0);
    CHECK(prompt);
}

TEST(naming_lines_waits_for_no_forked_worker) {
    for (int round = 0; round < 10; round++)
        CHECK_EQUAL(run_in_child(fork_workers_during_a_failure, NULL), 0);
}
