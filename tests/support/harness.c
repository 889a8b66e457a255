#include "support/harness.h"

#include <dirent.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

/* Weak, because the conformance suite does not link the library. */
#pragma weak tenure_last_error
#pragma weak tenure_status_name

enum { MAX_CASES = 256, EXIT_USAGE = 2, EXIT_SKIPPED = 77, CHILD_SECONDS = 20 };

static struct {
    const char *name;
    void (*function)(void);
} cases[MAX_CASES];
static size_t case_count;
static const char *case_argument = "";

void test_register(const char *name, void (*function)(void)) {
    CHECK(case_count < MAX_CASES);
    cases[case_count].name = name;
    cases[case_count++].function = function;
}

const char *test_argument(void) {
    return case_argument;
}

const char *test_status_name(tenure_status status) {
    return tenure_status_name ? tenure_status_name(status) : "a status";
}

/* Exit handlers could wait for a gate that the case will now never open. */
static _Noreturn void leave(int status) {
    fflush(NULL);
#ifdef TENURE_COVERAGE
    quick_exit(status);
#else
    _exit(status);
#endif
}

void test_fail(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: ", file, line);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    if (tenure_last_error && *tenure_last_error())
        fprintf(stderr, "  last error: %s\n", tenure_last_error());
    if (cpu.violations && cpu.violations())
        fprintf(stderr, "  last violation: %s\n", cpu.last_violation());
    leave(EXIT_FAILURE);
}

void skip(const char *reason) {
    printf("skipped: %s\n", reason);
    leave(EXIT_SKIPPED);
}

void check_contains(const char *file, int line, const char *text, const char *part) {
    if (!strstr(text, part))
        test_fail(file, line, "\"%s\" does not contain \"%s\"", text, part);
}

void check_filled(const char *file, int line, const void *block, size_t bytes, uint8_t value) {
    uint8_t *seen = malloc(bytes);
    CHECK(bytes > 0 && seen);
    read_back(seen, block, bytes);
    /* CTest looks for these words in a race test that runs with fences ignored. */
    if (seen[0] != value || memcmp(seen, seen + 1, bytes - 1) != 0) {
        size_t offset = 0;
        while (seen[offset] == value)
            offset++;
        test_fail(file, line, "data corrupted: byte %zu of %zu is %#x, not %#x", offset, bytes,
                  seen[offset], value);
    }
    free(seen);
}

struct task {
    void (*function)(void *);
    void *argument;
};

static void *run_task(void *argument) {
    const struct task *task = argument;
    task->function(task->argument);
    return NULL;
}

void run_on_thread(void (*function)(void *), void *argument) {
    struct task task = {function, argument};
    pthread_t thread;
    CHECK_EQUAL(pthread_create(&thread, NULL, run_task, &task), 0);
    CHECK_EQUAL(pthread_join(thread, NULL), 0);
}

#ifdef __SANITIZE_ADDRESS__
static bool is_awake(const char *thread) {
    char path[300], line[512] = "";
    snprintf(path, sizeof path, "/proc/self/task/%s/stat", thread);
    FILE *file = fopen(path, "r");
    if (!file)
        return false;
    const char *name_end = fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    fclose(file);
    return name_end && (name_end[2] == 'R' || name_end[2] == 'D');
}

/* AddressSanitizer's locks are not released in a child, and a thread holds them as it starts. */
static void let_other_threads_rest(void) {
    for (uint64_t end = now_milliseconds() + 2000; now_milliseconds() < end;) {
        DIR *threads = opendir("/proc/self/task");
        int awake = 0;
        for (const struct dirent *each; threads && (each = readdir(threads));)
            awake += each->d_name[0] != '.' && is_awake(each->d_name);
        if (threads)
            closedir(threads);
        if (awake <= 1)
            return;
        sleep_milliseconds(1);
    }
}
#endif

pid_t fork_or_fail(void) {
    fflush(NULL);
#ifdef __SANITIZE_ADDRESS__
    let_other_threads_rest();
#endif
    pid_t child = fork();
    CHECK(child >= 0);
    return child;
}

int run_in_child(void (*function)(void *), void *argument) {
    pid_t child = fork_or_fail();
    if (child == 0) {
        alarm(CHILD_SECONDS);
        function(argument);
        leave(EXIT_SUCCESS);
    }
    int status = 0;
    CHECK_EQUAL(waitpid(child, &status, 0), child);
    return status;
}

void sleep_milliseconds(unsigned milliseconds) {
    struct timespec span = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    nanosleep(&span, NULL);
}

uint64_t now_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

#ifdef __SANITIZE_THREAD__
/* By default each process that still has a thread, as the CPU driver's do, idles for a second. */
const char *__tsan_default_options(void) {
    return "atexit_sleep_ms=20";
}

/* A detached thread that ends may free the cached stack of one that was joined. glibc orders the
 * two with a lock that ThreadSanitizer does not see. */
const char *__tsan_default_suppressions(void) {
    return "race:_dl_deallocate_tls\n";
}
#endif

int main(int argc, char **argv) {
    for (size_t i = 0; argc > 1 && i < case_count; i++) {
        if (strcmp(argv[1], cases[i].name) != 0)
            continue;
        if (argc > 2)
            case_argument = argv[2];
        /* Loading a kernel lazily would wait for any closed gate. This is set here because Tenure
         * may start the driver before the case does. */
        setenv("CUDA_MODULE_LOADING", "EAGER", 0);
        if (on_cpu_driver())
            load_cpu_controls();
        else if (through_stand_in())
            load_driver();
        cases[i].function();
        if (on_cpu_driver())
            CHECK_EQUAL(cpu.violations(), 0);
        return EXIT_SUCCESS;
    }
    fprintf(stderr, "usage: [TENURE_DRIVER=cpu] %s CASE [ARGUMENT]\n", argv[0]);
    for (size_t i = 0; i < case_count; i++)
        fprintf(stderr, "  %s\n", cases[i].name);
    return EXIT_USAGE;
}

size_t count_entries(const char *path) {
    DIR *folder = opendir(path);
    CHECK(folder);
    size_t count = 0;
    while (readdir(folder))
        count++;
    closedir(folder);
    return count;
}
