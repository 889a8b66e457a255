/* The trace's file: its name, its growth and its end. Each recording is a child that exits. */
#include "scenarios/scenario.h"

#include <fcntl.h>
#include <glob.h>
#include <malloc.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

/* From docs/trace-format.md. */
enum { ALLOCATE = 8, FREE = 9, END = 15 };
struct record {
    uint8_t type, flags, rest[22];
};

/* Enough to fill the file's first window and go on into the second. */
enum { MANY_PAIRS = 5000 };

static char folder[] = "traces.XXXXXX";

static void make_pairs(int count) {
    while (count--)
        CHECK_OK(tenure_free(new_block(KIB, TENURE_HOST, NULL), NULL));
}

static void enter_folder(void) {
    CHECK(mkdtemp(folder) && chdir(folder) == 0);
    static const char *const ranks[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID"};
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        unsetenv(ranks[i]);
    /* Without addr2line, whose look-ups would be most of the time. */
    setenv("PATH", "/nowhere", 1);
}

static void leave_folder(void) {
    CHECK(chdir("..") == 0 && rmdir(folder) == 0);
}

static void record(void (*program)(void)) {
    pid_t child = fork_or_fail();
    if (child == 0) {
        CHECK_OK(tenure_set_option("trace_file", "trace"));
        program();
        exit(EXIT_SUCCESS);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

struct contents {
    size_t count[UINT8_MAX + 1]; /* by type */
    struct record last;
};

/* Reads and removes the one file that matches. */
static struct contents take(const char *pattern) {
    glob_t found;
    CHECK(glob(pattern, 0, NULL, &found) == 0 && found.gl_pathc == 1);
    FILE *file = fopen(found.gl_pathv[0], "r");
    struct contents contents = {0};
    CHECK(file && fseek(file, sizeof contents.last, SEEK_SET) == 0);
    for (struct record each; fread(&each, sizeof each, 1, file) == 1; contents.last = each)
        contents.count[each.type]++;
    CHECK(fclose(file) == 0 && unlink(found.gl_pathv[0]) == 0);
    globfree(&found);
    return contents;
}

static void check_whole(const char *pattern, size_t pairs) {
    struct contents contents = take(pattern);
    CHECK_EQUAL(contents.count[ALLOCATE], pairs);
    CHECK_EQUAL(contents.count[FREE], pairs);
    CHECK(contents.last.type == END && !contents.last.flags);
}

static void one_pair(void) {
    make_pairs(1);
}

static void many_pairs(void) {
    make_pairs(MANY_PAIRS);
}

TEST(file_grows_and_loses_no_event) {
    enter_folder();
    record(many_pairs);
    check_whole("trace", MANY_PAIRS);
    leave_folder();
}

/* More than the recorder remembers once they are freed. */
enum { CROWD = 540000 };

static void free_a_crowd_around_some_survivors(void) {
    static void *blocks[CROWD];
    for (size_t i = 0; i < CROWD; i++)
        blocks[i] = new_block(16, TENURE_HOST, NULL);
    for (size_t i = 0; i < CROWD; i++)
        if (i % 1000)
            CHECK_OK(tenure_free(blocks[i], NULL));
    CHECK_OK(tenure_free(new_block(MIB, TENURE_HOST, NULL), NULL));
    for (size_t i = 0; i < CROWD; i += 1000)
        CHECK_OK(tenure_free(blocks[i], NULL));
}

TEST(live_blocks_are_still_known_when_the_freed_are_forgotten) {
    enter_folder();
    record(free_a_crowd_around_some_survivors);
    check_whole("trace", CROWD + 1);
    leave_folder();
}

static void many_pairs_under_a_size_limit(void) {
    CHECK_EQUAL(setrlimit(RLIMIT_FSIZE, &(struct rlimit){256 * KIB, 256 * KIB}), 0);
    many_pairs();
}

TEST(file_that_cannot_grow_says_so_and_the_program_goes_on) {
    enter_folder();
    record(many_pairs_under_a_size_limit);
    struct contents contents = take("trace");
    CHECK(contents.count[ALLOCATE] > 0 && contents.count[ALLOCATE] < MANY_PAIRS);
    CHECK(contents.last.type == END && contents.last.flags);
    leave_folder();
}

static void give_its_descriptor_to_another_file(void) {
    /* The lowest free descriptor, which the trace takes next. */
    int traces = open("other", O_CREAT | O_RDWR, S_IRWXU);
    CHECK(traces >= 0 && close(traces) == 0);
    one_pair();
    CHECK_EQUAL(close(traces), 0);
    int other = open("other", O_RDWR);
    CHECK(other >= 0 && other == traces);
    many_pairs();
    CHECK_EQUAL(lseek(other, 0, SEEK_END), 0);
}

TEST(program_that_closes_the_descriptor_gets_no_records_in_its_own_file) {
    enter_folder();
    record(give_its_descriptor_to_another_file);
    CHECK_EQUAL(take("trace").count[END], 1);
    CHECK_EQUAL(unlink("other"), 0);
    leave_folder();
}

static void *inherited;

static void free_inherited_and_make_two_pairs(void *unused) {
    (void)unused;
    CHECK_OK(tenure_free(inherited, NULL));
    make_pairs(2);
    exit(EXIT_SUCCESS);
}

static void fork_a_worker(void) {
    inherited = new_block(KIB, TENURE_HOST, NULL);
    CHECK_EQUAL(run_in_child(free_inherited_and_make_two_pairs, NULL), 0);
    CHECK_OK(tenure_free(inherited, NULL));
}

TEST(forked_child_records_its_own_blocks_in_a_file_of_its_own) {
    enter_folder();
    record(fork_a_worker);
    check_whole("trace", 1);
    check_whole("trace.*", 2);
    leave_folder();
}

TEST(rank_is_part_of_the_name_only_if_it_is_a_number) {
    enter_folder();
    setenv("PMI_RANK", "12", 1);
    static const char *const no_ranks[] = {"", "../up", "12345678901"};
    for (size_t i = 0; i < COUNT_OF(no_ranks); i++) {
        setenv("RANK", no_ranks[i], 1);
        record(one_pair);
        check_whole("trace.rank12", 1);
    }
    leave_folder();
}

/* 24 bytes an event, so several times the limit. */
static void pairs_under_a_limit(void) {
    CHECK_OK(tenure_set_option("trace_limit", "1MiB"));
    void *kept = new_block(KIB, TENURE_HOST, NULL);
    make_pairs(10 * MANY_PAIRS);
    CHECK_OK(tenure_free(kept, NULL));
}

TEST(file_with_a_limit_begins_again_with_the_live_blocks) {
    enter_folder();
    record(pairs_under_a_limit);
    struct contents contents = take("trace*");
    CHECK(contents.count[ALLOCATE] > 0 && contents.count[ALLOCATE] < MIB / 48);
    CHECK_EQUAL(contents.count[FREE], contents.count[ALLOCATE]);
    CHECK(contents.last.type == END && !contents.last.flags);
    leave_folder();
}

static void *pair_on_a_thread(void *unused) {
    make_pairs(1);
    return unused;
}

/* The most that malloc() has had in use after any of them. */
static size_t run_threads(int count) {
    size_t most = 0;
    for (pthread_t thread; count--;) {
        CHECK(!pthread_create(&thread, NULL, pair_on_a_thread, NULL) &&
              !pthread_join(thread, NULL));
#if __GLIBC_PREREQ(2, 33)
        struct mallinfo2 usage = mallinfo2();
#else
        struct mallinfo usage = mallinfo();
#endif
        size_t bytes = (size_t)usage.uordblks + (size_t)usage.hblkhd;
        most = bytes > most ? bytes : most;
    }
    return most;
}

static void threads_come_and_go(void) {
    enum { THREADS = 2000 };
    size_t early = run_threads(THREADS);
    CHECK(run_threads(2 * THREADS) < early + 64 * KIB);
}

TEST(recorder_keeps_nothing_for_threads_that_have_gone) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    skip("a sanitizer's malloc() does not say how much is in use");
#endif
    enter_folder();
    record(threads_come_and_go);
    check_whole("trace", 6000);
    leave_folder();
}

static void mark_and_trim(void) {
    CHECK_OK(tenure_trace_mark("a launcher's"));
    CHECK_OK(tenure_trim());
}

/* A failure, and the replacement of the file at its limit, make calls that can cancel. */
static void *work_though_cancelled(void *finished) {
    void *block;
    pthread_cancel(pthread_self());
    CHECK_STATUS(tenure_alloc(&block, GIB, TENURE_HOST, NULL), TENURE_OUT_OF_MEMORY);
    make_pairs(5 * MANY_PAIRS);
    *(bool *)finished = true;
    pthread_testcancel();
    return NULL;
}

static void cancel_a_thread(void) {
    pthread_t thread;
    void *result;
    bool finished = false;
    CHECK_OK(tenure_set_option("trace_limit", "1MiB"));
    CHECK_OK(tenure_set_option("host_limit", "8MiB"));
    one_pair();
    CHECK_EQUAL(pthread_create(&thread, NULL, work_though_cancelled, &finished), 0);
    CHECK_EQUAL(pthread_join(thread, &result), 0);
    CHECK(finished && result == PTHREAD_CANCELED);
}

TEST(thread_is_not_cancelled_inside_the_recorder) {
    enter_folder();
    record(cancel_a_thread);
    CHECK_EQUAL(take("trace").last.type, END);
    leave_folder();
}

TEST(program_that_allocates_nothing_leaves_no_file) {
    enter_folder();
    record(mark_and_trim);
    CHECK(access("trace", F_OK) != 0);
    leave_folder();
}
