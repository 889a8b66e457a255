#include "trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT_VERSION = 1, CLOCK_STEP_MICROSECONDS = 100, NAMES_TRIED = 1000 };

/* Windows double in size. Each is whole records, and whole pages of up to 64 KiB. */
#define FIRST_WINDOW (192 * KIB)
#define LARGEST_WINDOW (32 * FIRST_WINDOW)
#define LARGEST_A ((UINT64_C(1) << 48) - 1)

struct slot {
    _Atomic uint64_t head;
    uint64_t b;
    uint32_t c, d;
};

struct window {
    struct slot *slots; /* NULL if there is no file */
    size_t offset, bytes;
};

static struct {
    char path[PATH_MAX + 64];
    int descriptor;
    struct stat identity;
    struct window window;
    size_t used; /* slots of the window */
    uint64_t began, next_clock;
} file;

static uint64_t microseconds(clockid_t clock) {
    struct timespec now = {0};
    clock_gettime(clock, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

/* A program may close every descriptor, and the number is then another file's. */
static bool is_still_ours(void) {
    struct stat now;
    return fstat(file.descriptor, &now) == 0 && now.st_ino == file.identity.st_ino &&
           now.st_dev == file.identity.st_dev;
}

/* The disk's room is taken first, since a store into a hole in a full disk would be a SIGBUS. A
 * file that passes the size limit would be a SIGXFSZ. */
static struct window map_window(size_t offset, size_t bytes) {
    struct rlimit limit;
    if (!is_still_ours())
        errno = EBADF;
    else if (getrlimit(RLIMIT_FSIZE, &limit) == 0 && offset + bytes > limit.rlim_cur)
        errno = EFBIG;
    else
        while ((errno = posix_fallocate(file.descriptor, (off_t)offset, (off_t)bytes)) == EINTR) {
        }
    void *slots = errno ? MAP_FAILED
                        : mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor,
                               (off_t)offset);
    return (struct window){slots == MAP_FAILED ? NULL : slots, offset, bytes};
}

/* The type is stored last, so that a reader never sees half a record. */
static void store(struct record record) {
    struct slot *slot = &file.window.slots[file.used++];
    slot->b = record.b;
    slot->c = record.c;
    slot->d = record.d;
    store_release(&slot->head,
                  smaller(record.a, LARGEST_A) << 16 | (uint64_t)record.flags << 8 | record.type);
}

static int open_unused_name(const char *path, const char *rank) {
    int stem = snprintf(file.path, sizeof file.path, "%s%s%s", path, rank ? ".rank" : "",
                        rank ? rank : "");
    for (int taken = 0; taken < NAMES_TRIED; taken++) {
        int descriptor = open(file.path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (descriptor >= 0 || errno != EEXIST)
            return descriptor;
        (void)snprintf(file.path + stem, sizeof file.path - (size_t)stem, taken ? ".%d.%d" : ".%d",
                       (int)getpid(), taken);
    }
    return -1;
}

/* In the place of a closed stdout or stderr, the file would get what the program prints. */
static int move_past_stderr(int descriptor) {
    int moved = descriptor >= 0 && descriptor <= STDERR_FILENO
                    ? fcntl(descriptor, F_DUPFD_CLOEXEC, STDERR_FILENO + 1)
                    : -1;
    if (moved < 0)
        return descriptor;
    close(descriptor);
    return moved;
}

void file_create(const char *path, const char *rank) {
    file.descriptor = move_past_stderr(open_unused_name(path, rank));
    if (file.descriptor < 0 || fstat(file.descriptor, &file.identity) ||
        !(file.window = map_window(0, FIRST_WINDOW)).slots) {
        (void)fprintf(stderr, "tenure: cannot record to %s: %m. The program goes on\n", file.path);
        if (file.descriptor >= 0) {
            unlink(file.path);
            close(file.descriptor);
        }
        return;
    }
    /* `tenure run` replaces an earlier run's traces, but not those that are being written. */
    flock(file.descriptor, LOCK_SH | LOCK_NB);
    const struct {
        char magic[8];
        uint32_t version, record_bytes;
        uint64_t began;
    } header = {"\x89TENURE\n", FORMAT_VERSION, sizeof(struct slot), microseconds(CLOCK_REALTIME)};
    memcpy((void *)file.window.slots, &header, sizeof header);
    file.used = 1;
    file.began = microseconds(CLOCK_MONOTONIC);
    file.next_clock = 0;
}

void file_abandon(void) {
    if (!file.window.slots)
        return;
    munmap(file.window.slots, file.window.bytes);
    file.window.slots = NULL;
    if (is_still_ours())
        close(file.descriptor);
}

static void end(bool early) {
    store((struct record){RECORD_END, early, .a = 0});
    /* If this fails, the zeros that remain do no harm. */
    if (is_still_ours() &&
        ftruncate(file.descriptor, (off_t)(file.window.offset + file.used * sizeof(struct slot)))) {
    }
    file_abandon();
}

void file_end(void) {
    if (file.window.slots)
        end(false);
}

/* A window's last slot is used only once there is another window, or else for the end. */
static void add_last(struct record record) {
    struct window next = map_window(file.window.offset + file.window.bytes,
                                    smaller(2 * file.window.bytes, LARGEST_WINDOW));
    if (!next.slots) {
        (void)fprintf(stderr, "tenure: recording to %s has stopped: %m. The program goes on\n",
                      file.path);
        end(true);
        return;
    }
    store(record);
    munmap(file.window.slots, file.window.bytes);
    file.window = next;
    file.used = 0;
}

void file_add(struct record record) {
    if (!file.window.slots)
        return;
    if (LIKELY((file.used + 1) * sizeof(struct slot) < file.window.bytes))
        store(record);
    else
        add_last(record);
}

void file_add_clock(void) {
    uint64_t now = microseconds(CLOCK_MONOTONIC) - file.began;
    if (now >= file.next_clock) {
        file.next_clock = now + CLOCK_STEP_MICROSECONDS;
        file_add((struct record){RECORD_CLOCK, .b = now});
    }
}

void file_add_event(struct record record) {
    file_add_clock();
    file_add(record);
}
