#include "backing/process_time.h"

#include "backing/kernel_file.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { DEEPEST_CHILD = 8, PATH_BYTES = 320, LINE_BYTES = 512 };

/* Counted from the one after the name: its own two times, and those of ended children. */
enum { FIRST_TIME = 11, TIMES = 4 };

static uint64_t read_ticks(const char *folder) {
    char line[LINE_BYTES];
    FILE *file = kernel_file_open(folder, "stat");
    char *next = file && fgets(line, sizeof line, file) ? strrchr(line, ')') : NULL;
    uint64_t sum = 0;
    for (int field = 0; field < FIRST_TIME + TIMES && next && (next = strchr(next + 1, ' '));
         field++)
        sum += field >= FIRST_TIME ? strtoull(next, NULL, 10) : 0;
    if (file)
        (void)fclose(file);
    return sum;
}

static uint64_t ticks_of_process(pid_t process, int depth);

// NOLINTNEXTLINE(misc-no-recursion)
static uint64_t ticks_of_children(const char *thread, int depth) {
    FILE *children = depth < DEEPEST_CHILD ? kernel_file_open(thread, "children") : NULL;
    if (!children)
        return 0;
    uint64_t sum = 0;
    char *word = NULL;
    for (size_t room = 0; getdelim(&word, &room, ' ', children) > 0;)
        sum += ticks_of_process((pid_t)strtol(word, NULL, 10), depth + 1);
    free(word);
    (void)fclose(children);
    return sum;
}

// NOLINTNEXTLINE(misc-no-recursion)
static uint64_t ticks_of_process(pid_t process, int depth) {
    char path[PATH_BYTES];
    (void)snprintf(path, sizeof path, "/proc/%d", process);
    uint64_t sum = read_ticks(path);
    (void)snprintf(path, sizeof path, "/proc/%d/task", process);
    DIR *threads = opendir(path);
    for (const struct dirent *each; threads && (each = readdir(threads));) {
        (void)snprintf(path, sizeof path, "/proc/%d/task/%s", process, each->d_name);
        sum += each->d_name[0] == '.' ? 0 : ticks_of_children(path, depth);
    }
    if (threads)
        closedir(threads);
    return sum;
}

static uint64_t in_milliseconds(uint64_t ticks) {
    return ticks * 1000 / (uint64_t)sysconf(_SC_CLK_TCK);
}

uint64_t process_milliseconds(void) {
    return in_milliseconds(ticks_of_process(getpid(), 0));
}

uint64_t thread_milliseconds(pid_t thread) {
    char path[PATH_BYTES];
    (void)snprintf(path, sizeof path, "/proc/self/task/%d", thread);
    return in_milliseconds(read_ticks(path) + ticks_of_children(path, 0));
}
