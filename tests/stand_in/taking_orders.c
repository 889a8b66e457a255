/* The control socket and lending, so that the sanitizers see their threads. The tests of the
 * command have the rest. */
#include "stand_in/control_link.h"
#include "stand_in/unchanged.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define CHECK_OBEYS(link, order) CHECK_CONTAINS(ask(link, order), "\"status\":\"TENURE_OK\"")

static void *kept;

static void keep_and_cache(void *unused) {
    (void)unused;
    use_device(0);
    tenure_owner tenant = new_tenant("a \"library\"\n");
    CHECK_OK(tenure_free(new_block_of(tenant, 70 * MIB, TENURE_DEVICE, NULL), NULL));
    fill(kept = new_block_of(tenant, 10 * MIB, TENURE_DEVICE, NULL), 10 * MIB, OLD, NULL);
}

/* Its tenant allocates again, elsewhere, so only the grace protects it. */
static void free_and_allocate(void *block, tenure_owner tenant) {
    new_block_of(tenant, 2 * MIB, TENURE_DEVICE, NULL);
    void *other = new_block_of(tenant, 2 * MIB, TENURE_DEVICE, NULL);
    new_block_of(tenant, 2 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(other, NULL));
    CHECK_OK(tenure_free(block, NULL));
    void *next = new_block_of(tenant, 2 * MIB, TENURE_DEVICE, NULL);
    CHECK(next == other);
}

static void check_kept(void *unused) {
    (void)unused;
    CHECK_FILLED(kept, 10 * MIB, OLD);
}

TEST(process_is_seen_trimmed_paused_and_resumed) {
    share_a_card("100MiB");
    struct process job = process_start();
    RUN_IN(job, keep_and_cache, &job);
    FILE *link = connect_to(job.id);
    CHECK_CONTAINS(ask(link, "counts"), "\"name\":\"a \\u0022library\\u0022\\u000a\",\"kind\":"
                                        "\"device\",\"device\":0,\"live_bytes\":10485760");
    CHECK_CONTAINS(ask(link, "pause"), "out of turn");
    CHECK_CONTAINS(ask(link, "hold x"), "unknown");
    CHECK_CONTAINS(ask(link, "lend 00"), "\"bytes\":0,");
    CHECK_CONTAINS(ask(link, "trim"), "\"bytes\":62914560,");
    const char *const orders[] = {"hold 5000", "release", "hold 5000", "pause", "undo",
                                  "hold 5000", "pause",   "hold 5000", "pause", "undo"};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        CHECK_OBEYS(link, orders[i]);
    CHECK_CONTAINS(ask(link, "counts"), "\"saved_bytes\":10485760");
    CHECK_CONTAINS(ask(link, "trim"), "\"bytes\":0,");
    CHECK_OBEYS(link, "resume");
    CHECK_OBEYS(link, "hold 5000");
    fclose(link);
    RUN_IN(job, check_kept, &job);
    process_finish(job);
}

TEST(idle_pages_are_lent_only_if_that_is_enough) {
    share_a_card("100MiB");
    struct process lender = process_start();
    RUN_IN(lender, keep_and_cache, &lender);
    use_device(0);
    CHECK_RESULT(cuda.memory_alloc(&(CUdeviceptr){0}, 96 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQUAL(free_on_card(), 30 * MIB);
    CHECK_CUDA(cuda.page_release(new_page(80 * MIB)));
    RUN_IN(lender, check_kept, &lender);
    process_finish(lender);
}

static void fill_and_free(void *unused) {
    (void)unused;
    use_device(0);
    kept = new_block_of(new_tenant("library"), 70 * MIB, TENURE_DEVICE, NULL);
    CHECK_OK(tenure_free(filled(kept, 70 * MIB, OLD), NULL));
    CHECK_CUDA(cuda.context_synchronize());
}

TEST(block_that_has_been_lent_can_still_be_launched_on) {
    share_a_card("100MiB");
    struct process lender = process_start();
    RUN_IN(lender, fill_and_free, &lender);
    use_device(0);
    filled((void *)new_plain(90 * MIB), 90 * MIB, NEW);
    RUN_IN(lender, check_kept, &lender);
    process_finish(lender);
}

/* Far longer than a trim takes to give up. */
enum { COMPILATION_MILLISECONDS = 2500 };

enum { STEPS = 20 };

static void compile_a_step(void *unused) {
    (void)unused;
    for (uint64_t end = now_milliseconds() + COMPILATION_MILLISECONDS / STEPS;
         now_milliseconds() < end;) {
    }
}

static void compile_here(void) {
    for (int step = 0; step < STEPS; step++)
        compile_a_step(NULL);
}

static void compile_in_children(void) {
    for (int step = 0; step < STEPS; step++)
        CHECK_EQUAL(run_in_child(compile_a_step, NULL), 0);
}

static void *prefetch(void *unused) {
    use_device(0);
    void *block = (void *)new_plain(KIB);
    for (int step = 0; step < STEPS; step++, sleep_milliseconds(COMPILATION_MILLISECONDS / STEPS))
        fill(block, KIB, OLD, NULL);
    return unused;
}

static void compile_beside_a_prefetcher(void) {
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, prefetch, NULL), 0);
    compile_here();
    pthread_join(thread, NULL);
}

static void check_kept_for_launch(void (*compile)(void)) {
    share_a_card("100MiB");
    use_device(0);
    tenure_owner tenant = new_tenant("library");
    void *block = new_block_of(tenant, 60 * MIB, TENURE_DEVICE, NULL);
    fill(block, 60 * MIB, NEW, NULL);
    free_and_allocate(block, tenant);
    FILE *link = connect_to(getpid());
    CHECK(dprintf(fileno(link), "trim\n") > 0);
    compile();
    CHECK_FILLED(block, 60 * MIB, NEW);
    CHECK_CONTAINS(ask(link, "trim"), "\"bytes\":0,");
    CHECK_CONTAINS(ask(link, "counts"), "\"bytes\":62914560,");
    fclose(link);
}

TEST(freed_block_stays_while_its_kernel_is_compiled) {
    check_kept_for_launch(compile_here);
}

TEST(freed_block_stays_while_only_another_thread_gives_work) {
    check_kept_for_launch(compile_beside_a_prefetcher);
}

struct owned {
    tenure_owner tenant;
    void *block;
    CUcontext context;
};

static void free_and_compile(void *tenant_and_block) {
    const struct owned *owned = tenant_and_block;
    CHECK_CUDA(cuda.context_set_current(owned->context));
    CHECK_OK(tenure_free(owned->block, NULL));
    new_block_of(owned->tenant, 2 * MIB, TENURE_DEVICE, NULL);
    FILE *link = connect_to(getpid());
    CHECK(dprintf(fileno(link), "trim\n") > 0);
    compile_beside_a_prefetcher();
    CHECK_CONTAINS(ask(link, "trim"), "\"bytes\":0,");
}

TEST(block_stays_that_a_thread_frees_before_its_first_work) {
    share_a_card("100MiB");
    use_device(0);
    struct owned owned = {.tenant = new_tenant("library"), .context = current_context()};
    owned.block = new_block_of(owned.tenant, 60 * MIB, TENURE_DEVICE, NULL);
    run_on_thread(free_and_compile, &owned);
}

static void call_once(void *unused) {
    (void)unused;
    use_device(0);
    CHECK_CUDA(cuda.stream_destroy(new_stream()));
}

static void *work_for_a_while(void *unused) {
    use_device(0);
    for (uint64_t end = now_milliseconds() + COMPILATION_MILLISECONDS; now_milliseconds() < end;)
        call_once(NULL);
    return unused;
}

TEST(busy_process_is_trimmed_after_many_threads_have_come_and_gone) {
    share_a_card("100MiB");
    keep_and_cache(NULL);
    for (int i = 0; i < 200; i++)
        run_on_thread(call_once, NULL);
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, work_for_a_while, NULL), 0);
    FILE *link = connect_to(getpid());
    CHECK_CONTAINS(ask(link, "trim"), "\"bytes\":62914560,");
    fclose(link);
    pthread_join(thread, NULL);
}

static pthread_t worker;

static void start_working(void *unused) {
    keep_and_cache(unused);
    CHECK_EQUAL(pthread_create(&worker, NULL, work_for_a_while, NULL), 0);
}

static void finish_working(void *unused) {
    CHECK_EQUAL(pthread_join(worker, NULL), 0);
    check_kept(unused);
}

TEST(lender_keeps_its_recent_peak_until_it_rests) {
    share_a_card("100MiB");
    struct process lender = process_start();
    use_device(0);
    RUN_IN(lender, start_working, &lender);
    CHECK_RESULT(cuda.memory_alloc(&(CUdeviceptr){0}, 80 * MIB), CUDA_ERROR_OUT_OF_MEMORY);
    CHECK_EQUAL(free_on_card(), 30 * MIB);
    RUN_IN(lender, finish_working, &lender);
    CHECK_CUDA(cuda.page_release(new_page(80 * MIB)));
    process_finish(lender);
}

TEST(paused_process_that_is_told_to_wake_resumes_at_its_next_call) {
    share_a_card("100MiB");
    struct process job = process_start();
    RUN_IN(job, keep_and_cache, &job);
    FILE *link = connect_to(job.id);
    const char *const orders[] = {"hold 5000", "pause", "wake"};
    for (size_t i = 0; i < COUNT_OF(orders); i++)
        CHECK_OBEYS(link, orders[i]);
    CHECK(is_paused(link));
    RUN_IN(job, check_kept, &job);
    CHECK_CONTAINS(ask(link, "counts"), "\"saved_bytes\":0");
    fclose(link);
    process_finish(job);
}

TEST(freed_block_stays_while_a_child_compiles_its_kernel) {
    check_kept_for_launch(compile_in_children);
}

TEST(idle_process_is_paused_and_borrows_the_room_to_resume) {
    share_a_card("100MiB");
    struct process other = process_start();
    CHECK_OK(tenure_set_option("pause_idle", "100ms"));
    use_device(0);
    void *block = (void *)new_plain(60 * MIB);
    fill(block, 60 * MIB, NEW, NULL);
    FILE *link = connect_to(getpid());
    CHECK_EVENTUALLY(is_paused(link));
    fclose(link);
    RUN_IN(other, keep_and_cache, &other);
    CHECK_FILLED(block, 60 * MIB, NEW);
    process_finish(other);
}

TEST(last_counts_are_left_for_the_command) {
    char folder[] = "/tmp/tenure-test-XXXXXX", summary[64], last[96], counts[128];
    CHECK(mkdtemp(folder));
    snprintf(summary, sizeof summary, "%s/summary", folder);
    snprintf(last, sizeof last, "%s.last", summary);
    CHECK(!mkdir(last, 0700) && !setenv("TENURE_SUMMARY_FILE", summary, 1));
    share_a_card("100MiB");
    struct process job = process_start();
    RUN_IN(job, keep_and_cache, &job);
    snprintf(counts, sizeof counts, "%s/%d", last, job.id);
    CHECK_EVENTUALLY(access(counts, R_OK) == 0);
    process_kill(job);
    CHECK(access(summary, F_OK) != 0);
    unlink(counts);
    snprintf(counts, sizeof counts, "%s/%d~", last, job.id);
    unlink(counts);
    CHECK(!rmdir(last) && !rmdir(folder));
}
