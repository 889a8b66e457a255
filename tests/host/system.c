#include "system.h"

#include "host.h"

#include <dirent.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

static size_t page_bytes(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

/* Adds up the numbers that follow the label in a file, which may be missing. */
static uint64_t sum_after(const char *path, const char *label) {
    FILE *file = fopen(path, "r");
    if (!file)
        return 0;
    uint64_t sum = 0;
    for (char line[256]; fgets(line, sizeof line, file);) {
        const char *found = strstr(line, label);
        if (found)
            sum += strtoull(found + strlen(label), NULL, 10);
    }
    fclose(file);
    return sum;
}

uint64_t resident_bytes(void) {
    return sum_after("/proc/self/status", "VmRSS:") * KIB;
}

uint64_t shared_huge_page_bytes(void) {
    return sum_after("/proc/self/smaps", "ShmemPmdMapped:") * KIB;
}

void need_huge_pages_on_request(void) {
    enum { COLLAPSE = 25 };
    const size_t huge = 2 * MIB;
    char *room = mmap(NULL, 2 * huge, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(room != MAP_FAILED);
    char *page = mmap(room + -(uintptr_t)room % huge, huge, PROT_READ | PROT_WRITE,
                      MAP_FIXED | MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(page != MAP_FAILED);
    madvise(page, huge, MADV_HUGEPAGE);
    uint64_t before = shared_huge_page_bytes();
    *(volatile char *)page = 0;
    bool on_request = shared_huge_page_bytes() == before && madvise(page, huge, COLLAPSE) == 0;
    munmap(room, 2 * huge);
    if (!on_request)
        skip("shared memory here gets huge pages always or never");
}

size_t open_descriptors(void) {
    return count_entries("/proc/self/fd");
}

size_t running_threads(void) {
    return sum_after("/proc/self/status", "Threads:");
}

bool is_mapped(const void *address) {
    return msync((char *)address - (uintptr_t)address % page_bytes(), 1, MS_ASYNC) == 0;
}

bool maps_file_named(const char *part) {
    FILE *file = fopen("/proc/self/maps", "r");
    CHECK(file);
    bool found = false;
    for (char line[PATH_MAX]; !found && fgets(line, sizeof line, file);)
        found = strstr(line, part);
    fclose(file);
    return found;
}

uint64_t total_memory_bytes(void) {
    return (sum_after("/proc/meminfo", "MemTotal:") + sum_after("/proc/meminfo", "SwapTotal:")) *
           KIB;
}

/* Pages that were just freed wait on lists of each CPU, which MemAvailable leaves out. */
uint64_t available_memory_bytes(void) {
    return sum_after("/proc/meminfo", "MemAvailable:") * KIB +
           sum_after("/proc/zoneinfo", " count:") * page_bytes();
}

uint64_t set_limit(int resource, uint64_t value) {
    struct rlimit limit;
    CHECK_EQUAL(getrlimit(resource, &limit), 0);
    uint64_t old = limit.rlim_cur;
    limit.rlim_cur = value < limit.rlim_max ? value : limit.rlim_max;
    CHECK_EQUAL(setrlimit(resource, &limit), 0);
    return old;
}

bool use_private_dev_shm(void) {
    return unshare(CLONE_NEWNS) == 0 && mount("none", "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") == 0;
}

size_t dev_shm_files_since(time_t start) {
    DIR *folder = opendir("/dev/shm");
    CHECK(folder);
    int descriptor = dirfd(folder);
    CHECK(descriptor >= 0);
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));) {
        struct stat file;
        count += strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0 &&
                 fstatat(descriptor, entry->d_name, &file, 0) == 0 && file.st_ctime >= start;
    }
    closedir(folder);
    return count;
}

/* Negative if the kernel cannot. */
static int watch_file(const char *path) {
    int watch = inotify_init1(IN_CLOEXEC);
    if (watch < 0 || inotify_add_watch(watch, path, IN_DELETE_SELF) >= 0)
        return watch;
    close(watch);
    return -1;
}

int watch_memory_file(pid_t process, size_t bytes) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/%d/fd", process);
    DIR *folder = opendir(path);
    CHECK(folder);
    for (const struct dirent *entry; (entry = readdir(folder));) {
        snprintf(path, sizeof path, "/proc/%d/fd/%s", process, entry->d_name);
        struct stat file;
        if (stat(path, &file) == 0 && S_ISREG(file.st_mode) && (size_t)file.st_size >= bytes &&
            (size_t)file.st_size <= bytes + SLAB) {
            closedir(folder);
            return watch_file(path);
        }
    }
    FAIL("process %d holds no file of %zu bytes", process, bytes);
}

bool memory_file_has_ended(int watch) {
    return poll(&(struct pollfd){.fd = watch, .events = POLLIN}, 1, 0) > 0;
}

static bool kernel_reports_ends(void) {
    int file = memfd_create("probe", 0);
    CHECK(file >= 0);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    int watch = watch_file(path);
    close(file);
    if (watch < 0)
        return false;
    bool reported = memory_file_has_ended(watch);
    close(watch);
    return reported;
}

void check_memory_file_ends(int watch) {
    if (!memory_file_has_ended(watch) && !kernel_reports_ends())
        skip("this kernel does not report the end of a memory file");
    CHECK_EVENTUALLY(memory_file_has_ended(watch));
    close(watch);
}
