#include "usage.h"

#include "plan.h"
#include "scenarios/scenario.h"

#include <dirent.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A sanitizer keeps freed memory back, and maps shadow for all that has ever been touched. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNLESS_SANITIZED(slack) (SIZE_MAX / 2)
#else
#define UNLESS_SANITIZED(slack) (slack)
#endif

enum { PATIENCE_MILLISECONDS = 10000, REST_MILLISECONDS = 20 };

/* Tenure's tables, malloc's arenas and the real driver's pools of streams and events all stay as
 * large as they have ever had to be, so a late record can add a little. The slowest to fill is
 * the table of lanes, which has one for each pair of pool and timeline that has ever met. The real
 * driver's own device memory goes up and down by about 100 MiB from one era to the next. */
static const struct {
    const char *name;
    size_t cpu_slack, gpu_slack;
} resources[RESOURCES] = {
    [DESCRIPTORS] = {"descriptors", 0, 4},
    [THREADS] = {"threads", 0, 2},
    [MAPPINGS] = {"mappings", UNLESS_SANITIZED(64), UNLESS_SANITIZED(64)},
    [MALLOC_KIB] = {"malloc KiB", KIB, 16 * KIB},
    [RESIDENT_KIB] = {"resident KiB", UNLESS_SANITIZED(16 * KIB), UNLESS_SANITIZED(32 * KIB)},
    [DEVICE_KIB] = {"device KiB", 0, 128 * KIB},
};

static bool holds_nothing(bool insist) {
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_REGISTERED; kind++) {
        tenure_stats stats = stats_of(kind, TENURE_ALL_DEVICES);
        if (stats.reserved_bytes && insist)
            FAIL("a trim leaves %llu bytes of kind %d: %llu live, %llu cached and %llu waiting",
                 (unsigned long long)stats.reserved_bytes, kind,
                 (unsigned long long)stats.live_bytes, (unsigned long long)stats.cached_bytes,
                 (unsigned long long)stats.waiting_bytes);
        if (stats.reserved_bytes)
            return false;
    }
    return true;
}

/* A destroyed graph and a closed import are reported a little late. */
static void give_all_back(void) {
    uint64_t deadline = now_milliseconds() + PATIENCE_MILLISECONDS;
    for (CHECK_OK(tenure_trim()); !holds_nothing(now_milliseconds() > deadline);
         CHECK_OK(tenure_trim()))
        sleep_milliseconds(1);
    CHECK_OK(tenure_check());
}

/* Empty if the file has gone. */
static void read_line(const char *path, char *line, int bytes) {
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, bytes, file))
        *line = '\0';
    if (file)
        fclose(file);
}

/* The CPU driver keeps a thread for each stream that has ever been busy at one time. */
static size_t count_threads(void) {
    DIR *folder = opendir("/proc/self/task");
    CHECK(folder);
    size_t count = 0;
    for (const struct dirent *each; (each = readdir(folder));) {
        char path[300], name[32];
        snprintf(path, sizeof path, "/proc/self/task/%s/comm", each->d_name);
        read_line(path, name, sizeof name);
        count += each->d_name[0] != '.' && *name && strcmp(name, TENURE_CPU_THREAD_NAME "\n") != 0;
    }
    closedir(folder);
    return count;
}

static size_t count_mappings(void) {
    FILE *file = fopen("/proc/self/maps", "r");
    CHECK(file);
    size_t count = 0;
    for (int letter; (letter = fgetc(file)) != EOF;)
        count += letter == '\n';
    fclose(file);
    return count;
}

static size_t resident_bytes(void) {
    malloc_trim(0);
    char line[128];
    read_line("/proc/self/statm", line, sizeof line);
    const char *resident = strchr(line, ' ');
    CHECK(resident);
    return strtoul(resident, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

static size_t malloc_bytes(void) {
#if __GLIBC_PREREQ(2, 33)
    struct mallinfo2 heap = mallinfo2();
#else
    struct mallinfo heap = mallinfo();
#endif
    return (size_t)heap.uordblks + (size_t)heap.hblkhd;
}

/* A joined thread is listed, and the exporter's end of a closed link is open, for a moment. */
static struct usage measure(void) {
    sleep_milliseconds(REST_MILLISECONDS);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    return (struct usage){.of = {[DESCRIPTORS] = count_entries("/proc/self/fd"),
                                 [THREADS] = count_threads(),
                                 [MAPPINGS] = count_mappings(),
                                 [MALLOC_KIB] = malloc_bytes() / KIB,
                                 [RESIDENT_KIB] = resident_bytes() / KIB,
                                 [DEVICE_KIB] = (total_bytes - free_bytes) / KIB}};
}

struct usage usage_when_quiet(void) {
    give_all_back();
    struct usage usage = measure();
    tenure_stats stats = stats_of(TENURE_DEVICE, 0);
    usage.peak_bytes = stats.peak_reserved_bytes;
    CHECK_OK(tenure_reset_peaks());
    return usage;
}

void usage_print_heading(void) {
    printf("%8s%14s%14s", "seconds", "operations", "peak MiB");
    for (enum resource each = 0; each < RESOURCES; each++)
        printf("%14s", resources[each].name);
    printf("\n");
}

void usage_print(uint64_t operations, const struct usage *usage) {
    printf("%8.1f%14llu%14zu", seconds_so_far(), (unsigned long long)operations,
           usage->peak_bytes / MIB);
    for (enum resource each = 0; each < RESOURCES; each++)
        printf("%14zu", usage->of[each]);
    printf("\n");
}

static bool is_flat(const struct usage *earlier, bool insist) {
    struct usage now = measure();
    for (enum resource each = 0; each < RESOURCES; each++) {
        size_t slack = on_cpu_driver() ? resources[each].cpu_slack : resources[each].gpu_slack;
        if (now.of[each] <= earlier->of[each] + slack)
            continue;
        if (insist)
            FAIL("%s grew from %zu to %zu, by more than %zu", resources[each].name,
                 earlier->of[each], now.of[each], slack);
        return false;
    }
    return true;
}

void usage_check_flat(const struct usage *earlier) {
    uint64_t deadline = now_milliseconds() + PATIENCE_MILLISECONDS;
    while (!is_flat(earlier, now_milliseconds() > deadline))
        continue;
}
