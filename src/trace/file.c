#include "trace/file.h"

#include "base/error.h"
#include "base/thread.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { FORMAT_VERSION = 2, CLOCK_STEP_MICROSECONDS = 100, NAMES_TRIED = 1000 };
enum ending { WHOLE, CANNOT_GROW, AT_LIMIT };

/* Windows double in size. Each is whole records, and whole pages of up to 64 KiB. */
#define FIRST_WINDOW (192 * KIB)
#define LARGEST_WINDOW (32 * FIRST_WINDOW)
/* Below this, a program's call sites alone would fill the file. */
#define LEAST_LIMIT MIB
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

/* The file that is being written, and the one that it is about to replace. */
static struct open_file {
    char path[PATH_MAX + 64];
    int descriptor;
    struct stat identity;
    struct window window;
    size_t used; /* slots of the window */
} file, old;

static uint64_t most_bytes; /* in whole windows */
static uint64_t began, began_since_1970, last_clock, next_clock;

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

/* Takes over `descriptor`, which is of the new file at `file.path`, or negative. On failure the
 * file is removed, and errno says why. */
static bool start(int descriptor) {
    file.descriptor = move_past_stderr(descriptor);
    if (file.descriptor < 0)
        return false;
    if (fstat(file.descriptor, &file.identity) ||
        !(file.window = map_window(0, FIRST_WINDOW)).slots) {
        int cause = errno;
        unlink(file.path);
        close(file.descriptor);
        errno = cause;
        return false;
    }
    /* By this lock, `tenure report` knows that the program is running, and `tenure run` that the
     * file is no earlier run's. */
    flock(file.descriptor, LOCK_SH | LOCK_NB);
    const struct {
        char magic[8];
        uint32_t version, record_bytes;
        uint64_t began;
    } header = {"\x89TENURE\n", FORMAT_VERSION, sizeof(struct slot), began_since_1970};
    memcpy((void *)file.window.slots, &header, sizeof header);
    file.used = 1;
    return true;
}

void file_create(const char *path, const char *rank, uint64_t limit) {
    if (limit < LEAST_LIMIT) {
        (void)fprintf(stderr,
                      "tenure: cannot record to %s: TENURE_TRACE_LIMIT is %s, but must be 1MiB or "
                      "more. The program goes on\n",
                      path, SIZE_TEXT(limit));
        return;
    }
    most_bytes = limit / FIRST_WINDOW * FIRST_WINDOW;
    began_since_1970 = microseconds(CLOCK_REALTIME);
    began = microseconds(CLOCK_MONOTONIC);
    last_clock = next_clock = 0;
    if (!start(open_unused_name(path, rank))) {
        (void)fprintf(stderr, "tenure: cannot record to %s: %m. The program goes on\n", file.path);
        return;
    }
    /* The program may change its folder before the file is replaced. */
    if (realpath(file.path, old.path))
        memcpy(file.path, old.path, sizeof file.path);
}

void file_abandon(void) {
    if (!file.window.slots)
        return;
    munmap(file.window.slots, file.window.bytes);
    file.window.slots = NULL;
    if (is_still_ours())
        close(file.descriptor);
}

static void end(enum ending ending, int exit_status) {
    store((struct record){RECORD_END, ending, .a = (uint8_t)exit_status});
    /* If this fails, the zeros that remain do no harm. */
    if (is_still_ours() &&
        ftruncate(file.descriptor, (off_t)(file.window.offset + file.used * sizeof(struct slot)))) {
    }
    file_abandon();
}

void file_end(int exit_status) {
    if (file.window.slots)
        end(WHOLE, exit_status);
}

/* errno says why. */
static void stop(void) {
    (void)fprintf(stderr, "tenure: recording to %s has stopped: %m. The program goes on\n",
                  file.path);
    end(CANNOT_GROW, 0);
}

/* A window's last slot is used only once there is another window, or else for the end. */
static void add_last(struct record record) {
    size_t offset = file.window.offset + file.window.bytes;
    size_t bytes = smaller(smaller(2 * file.window.bytes, LARGEST_WINDOW), most_bytes - offset);
    if (!bytes) {
        (void)fprintf(stderr,
                      "tenure: recording to %s has stopped: its live blocks and call sites need "
                      "more than TENURE_TRACE_LIMIT. The program goes on\n",
                      file.path);
        end(AT_LIMIT, 0);
        return;
    }
    struct window next = map_window(offset, bytes);
    if (!next.slots) {
        stop();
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
    if (LIKELY((file.used + 1) * sizeof(struct slot) < file.window.bytes)) {
        store(record);
        return;
    }
    PUT_OFF_CANCELLING();
    add_last(record);
}

void file_prefetch(void) {
    if (file.window.slots)
        __builtin_prefetch(&file.window.slots[file.used], 1);
}

void file_add_clock(void) {
    uint64_t now = microseconds(CLOCK_MONOTONIC) - began;
    if (now >= next_clock) {
        last_clock = now;
        next_clock = now + CLOCK_STEP_MICROSECONDS;
        file_add((struct record){RECORD_CLOCK, .b = now});
    }
}

void file_add_event(struct record record) {
    file_add_clock();
    file_add(record);
}

uint64_t file_clock(void) {
    return last_clock;
}

/* ---- The limit ------------------------------------------------------------------------------ */

uint64_t file_capacity(void) {
    return most_bytes / sizeof(struct slot);
}

uint64_t file_room(void) {
    if (!file.window.slots)
        return UINT64_MAX;
    return (most_bytes - file.window.offset) / sizeof(struct slot) - file.used;
}

bool file_begin_again(void) {
    old = file;
    (void)snprintf(file.path, sizeof file.path, "%.*s.new-XXXXXX", PATH_MAX, old.path);
    if (start(mkostemp(file.path, O_CLOEXEC))) {
        file.identity.st_mode = old.identity.st_mode;
        fchmod(file.descriptor, file.identity.st_mode & ACCESSPERMS);
        return true;
    }
    file = old;
    stop();
    return false;
}

/* Someone may have moved the old file away, and put another in its place. */
static bool old_name_is_ours(void) {
    struct stat named;
    if (stat(old.path, &named))
        return errno == ENOENT;
    errno = EEXIST;
    return named.st_ino == old.identity.st_ino && named.st_dev == old.identity.st_dev;
}

void file_replace_the_old(void) {
    /* Without a window, the new file has stopped, and has said why. */
    bool is_whole = file.window.slots;
    if (is_whole && old_name_is_ours() && rename(file.path, old.path) == 0) {
        struct open_file replacement = file;
        memcpy(replacement.path, old.path, sizeof old.path);
        file = old;
        file_abandon();
        file = replacement;
        return;
    }
    int cause = errno;
    unlink(file.path);
    file_abandon();
    file = old;
    errno = cause;
    if (is_whole)
        stop();
    else
        end(CANNOT_GROW, 0);
}
