#include "faults/host_calls.h"

#include "faults/linkage.h"
#include "support/harness.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#ifndef MADV_POPULATE_WRITE
#define MADV_POPULATE_WRITE 23
#endif

static _Atomic uint64_t made, first_failing = UINT64_MAX, last_failing;
static const char **first_failed;
static _Atomic(const char *) failed_names[32];
static _Thread_local bool spared;

/* By address, since the library also frees what libc has allocated for it. */
static _Atomic(void *) allocations[1024];
static _Atomic size_t bytes_mapped;

void host_calls_fail(uint64_t nth, bool lasting, const char **failed) {
    first_failed = failed;
    last_failing = lasting ? UINT64_MAX : made + nth;
    first_failing = made + nth;
}

void host_calls_stop_failing(void) {
    first_failing = UINT64_MAX;
}

uint64_t host_calls_made(void) {
    return made;
}

size_t host_allocations_held(void) {
    size_t held = 0;
    for (size_t i = 0; i < COUNT_OF(allocations); i++)
        held += allocations[i] != NULL;
    return held;
}

size_t host_bytes_mapped(void) {
    return bytes_mapped;
}

bool host_call_has_failed(const char *name) {
    for (size_t i = 0; i < COUNT_OF(failed_names) && failed_names[i]; i++)
        if (!name || strcmp(failed_names[i], name) == 0)
            return true;
    return false;
}

static bool fails(const char *name, int error) {
    uint64_t number = ++made;
    if (number < first_failing || number > last_failing || spared)
        return false;
    if (number == first_failing)
        *first_failed = name;
    for (size_t i = 0; !host_call_has_failed(name); i++)
        atomic_compare_exchange_strong(&failed_names[i], &(const char *){NULL}, name);
    errno = error;
    return true;
}

/* ---- Memory --------------------------------------------------------------------------------- */

static bool replace(void *old, void *new) {
    for (size_t i = 0; i < COUNT_OF(allocations); i++)
        if (allocations[i] == old &&
            atomic_compare_exchange_strong(&allocations[i], &(void *){old}, new))
            return true;
    return false;
}

static void *held(void *memory) {
    CHECK(replace(NULL, memory));
    return memory;
}

static void *our_malloc(size_t bytes) {
    return fails("malloc", ENOMEM) ? NULL : held(malloc(bytes));
}

static void *our_calloc(size_t count, size_t bytes) {
    return fails("calloc", ENOMEM) ? NULL : held(calloc(count, bytes));
}

static void *our_realloc(void *memory, size_t bytes) {
    if (fails("realloc", ENOMEM))
        return NULL;
    replace(memory, NULL);
    return held(realloc(memory, bytes));
}

static char *our_strndup(const char *text, size_t most) {
    return fails("strndup", ENOMEM) ? NULL : held(strndup(text, most));
}

static void our_free(void *memory) {
    replace(memory, NULL);
    free(memory);
}

static void *our_mmap(void *start, size_t bytes, int access, int flags, int file, off_t offset) {
    void *mapped =
        fails("mmap", ENOMEM) ? MAP_FAILED : mmap(start, bytes, access, flags, file, offset);
    bytes_mapped += mapped == MAP_FAILED || flags & MAP_FIXED ? 0 : bytes;
    return mapped;
}

static void *our_mremap(void *start, size_t bytes, size_t new_bytes, int flags, ...) {
    void *moved = fails("mremap", ENOMEM) ? MAP_FAILED : mremap(start, bytes, new_bytes, flags);
    bytes_mapped += moved == MAP_FAILED ? 0 : new_bytes - bytes;
    return moved;
}

static int our_munmap(void *start, size_t bytes) {
    bytes_mapped -= bytes;
    return munmap(start, bytes);
}

/* Faulting a pinned slab in would be most of a try's time, and the CPU driver does not need it. */
static int our_madvise(void *start, size_t bytes, int advice) {
    if (fails("madvise", ENOMEM))
        return -1;
    enum { COLLAPSE = 25 };
    bool faults_in = advice == MADV_POPULATE_WRITE || advice == MADV_HUGEPAGE || advice == COLLAPSE;
    return faults_in ? 0 : madvise(start, bytes, advice);
}

/* ---- Descriptors, threads and processes ----------------------------------------------------- */

static int our_open(const char *path, int flags, ...) {
    return fails("open", EMFILE) ? -1 : open(path, flags, S_IRUSR | S_IWUSR);
}

/* As in libc, a pointer carries an argument of any type. */
static int our_fcntl(int descriptor, int command, ...) {
    va_list rest;
    va_start(rest, command);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    return fails("fcntl", EMFILE) ? -1 : fcntl(descriptor, command, argument);
}

/* A thread that waits for a shortage to end would wait for ever, so for that thread it ends. */
static int our_poll(struct pollfd *sockets, nfds_t count, int milliseconds) {
    spared |= milliseconds > 0;
    return poll(sockets, count, milliseconds > 0 ? 0 : milliseconds);
}

/* CALL(type, name, parameters, arguments, errno, result of a failure) */
#define PLAIN_CALLS(CALL)                                                                          \
    CALL(int, mprotect, (void *a, size_t b, int c), (a, b, c), ENOMEM, -1)                         \
    CALL(int, fallocate, (int a, int b, off_t c, off_t d), (a, b, c, d), ENOSPC, -1)               \
    CALL(int, posix_fallocate, (int a, off_t b, off_t c), (a, b, c), ENOSPC, ENOSPC)               \
    CALL(int, memfd_create, (const char *a, unsigned b), (a, b), EMFILE, -1)                       \
    CALL(FILE *, fopen, (const char *a, const char *b), (a, b), EMFILE, NULL)                      \
    CALL(FILE *, fdopen, (int a, const char *b), (a, b), ENOMEM, NULL)                             \
    CALL(int, pipe2, (int a[2], int b), (a, b), EMFILE, -1)                                        \
    CALL(ssize_t, getrandom, (void *a, size_t b, unsigned c), (a, b, c), ENOSYS, -1)               \
    CALL(int, socket, (int a, int b, int c), (a, b, c), EMFILE, -1)                                \
    CALL(int, bind, (int a, const struct sockaddr *b, socklen_t c), (a, b, c), ENOMEM, -1)         \
    CALL(int, listen, (int a, int b), (a, b), ENOMEM, -1)                                          \
    CALL(int, connect, (int a, const struct sockaddr *b, socklen_t c), (a, b, c), ENOMEM, -1)      \
    CALL(int, accept4, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d), EMFILE, -1) \
    CALL(ssize_t, sendmsg, (int a, const struct msghdr *b, int c), (a, b, c), ENOBUFS, -1)         \
    CALL(int, pthread_create,                                                                      \
         (pthread_t * a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d),      \
         EAGAIN, EAGAIN)                                                                           \
    CALL(int, posix_spawnp,                                                                        \
         (pid_t * a, const char *b, const posix_spawn_file_actions_t *c,                           \
          const posix_spawnattr_t *d, char *const e[], char *const f[]),                           \
         (a, b, c, d, e, f), EAGAIN, EAGAIN)

#define DEFINE(type, name, parameters, arguments, error, failure)                                  \
    static type our_##name parameters {                                                            \
        return fails(#name, error) ? (failure) : name arguments;                                   \
    }
PLAIN_CALLS(DEFINE)

void host_calls_watch(void) {
#define REDIRECT(name) redirect_import(#name, (void *)our_##name)
#define REDIRECT_PLAIN(type, name, ...) REDIRECT(name);
    PLAIN_CALLS(REDIRECT_PLAIN)
    REDIRECT(malloc);
    REDIRECT(calloc);
    REDIRECT(realloc);
    REDIRECT(strndup);
    REDIRECT(free);
    REDIRECT(mmap);
    REDIRECT(mremap);
    REDIRECT(munmap);
    REDIRECT(madvise);
    REDIRECT(open);
    REDIRECT(fcntl);
    REDIRECT(poll);
}
