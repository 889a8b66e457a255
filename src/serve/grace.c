#include "serve/grace.h"

#include "backing/kernel_file.h"
#include "driver/gate.h"

#include <dirent.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { LOOK_MILLISECONDS = 250, LOOKS = 5, LONGEST_COMPILATION_MILLISECONDS = 60000 };

/* Processes that have run for less than this share of a look are asleep. */
enum { ASLEEP_SHARE = 10 };

enum { DEEPEST_CHILD = 8, PATH_BYTES = 320 };

static _Atomic uint64_t last_calls, last_call_at;

uint64_t grace_count_calls(struct account *account) {
    tenure_stats stats = account_stats(account);
    uint64_t frees = stats.allocations - stats.live_blocks;
    return stats.allocations + frees + gate_arrivals();
}

void grace_tick(void) {
    uint64_t calls = 0;
    for (struct account *each = account_first(); each; each = account_next(each))
        calls += each->kind == TENURE_DEVICE ? grace_count_calls(each) : 0;
    if (calls != last_calls) {
        last_call_at = clock_milliseconds();
        last_calls = calls;
    }
}

static uint64_t nanoseconds_run(pid_t process, int depth);

// NOLINTNEXTLINE(misc-no-recursion)
static uint64_t nanoseconds_of_children(const char *thread, int depth) {
    FILE *children = kernel_file_open(thread, "children");
    if (!children)
        return 0;
    uint64_t sum = 0;
    char *word = NULL;
    for (size_t room = 0; getdelim(&word, &room, ' ', children) > 0;)
        sum += nanoseconds_run((pid_t)strtol(word, NULL, 10), depth + 1);
    free(word);
    (void)fclose(children);
    return sum;
}

/* With its descendants. The sum also jumps when one of them begins or ends. */
// NOLINTNEXTLINE(misc-no-recursion)
static uint64_t nanoseconds_run(pid_t process, int depth) {
    clockid_t clock;
    struct timespec run;
    if (process <= 0 || clock_getcpuclockid(process, &clock) || clock_gettime(clock, &run))
        return 0;
    uint64_t sum = (uint64_t)run.tv_sec * 1000000000 + (uint64_t)run.tv_nsec;
    char path[PATH_BYTES];
    (void)snprintf(path, sizeof path, "/proc/%d/task", process);
    DIR *threads = depth < DEEPEST_CHILD ? opendir(path) : NULL;
    for (const struct dirent *each; threads && (each = readdir(threads));) {
        (void)snprintf(path, sizeof path, "/proc/%d/task/%s", process, each->d_name);
        sum += each->d_name[0] == '.' ? 0 : nanoseconds_of_children(path, depth);
    }
    if (threads)
        closedir(threads);
    return sum;
}

static uint64_t nanoseconds_of_this_thread(void) {
    struct timespec run = {0};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &run);
    return (uint64_t)run.tv_sec * 1000000000 + (uint64_t)run.tv_nsec;
}

static uint64_t nanoseconds_of_program(void) {
    uint64_t all = nanoseconds_run(getpid(), 0);
    return all - nanoseconds_of_this_thread();
}

static bool sleeps_through_a_look(void) {
    uint64_t before = nanoseconds_of_program();
    usleep(LOOK_MILLISECONDS * 1000);
    uint64_t after = nanoseconds_of_program();
    return larger(before, after) - smaller(before, after) <
           UINT64_C(1000000) * LOOK_MILLISECONDS / ASLEEP_SHARE;
}

/* The call that comes after a compilation only loads the kernel, so another look follows it. */
static bool has_had_its_turn(void) {
    uint64_t arrivals = gate_arrivals();
    for (int look = 0; look < LOOKS; look++) {
        bool has_called = gate_arrivals() != arrivals;
        if (sleeps_through_a_look() || has_called)
            return true;
        grace_tick();
        if (clock_milliseconds() - last_call_at >= LONGEST_COMPILATION_MILLISECONDS)
            return true;
    }
    return false;
}

/* A thread that waits at the gate, or before it, has not had its turn. */
bool grace_wait(void) {
    if (!has_had_its_turn())
        return false;
    uint64_t deadline = clock_milliseconds() + LOOK_MILLISECONDS;
    for (unsigned round = 0; gate_has_delayed_calls(); back_off(&round))
        if (gate_has_waiters() || clock_milliseconds() >= deadline)
            return false;
    return !gate_has_waiters();
}
