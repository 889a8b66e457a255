#include "base/thread.h"

#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

int thread_start(pthread_t *thread, void *(*function)(void *), void *argument) {
    sigset_t before = thread_block_signals();
    int error = pthread_create(thread, NULL, function, argument);
    thread_restore_signals(&before);
    return error;
}

pid_t thread_own_id(void) {
    return (pid_t)syscall(SYS_gettid);
}

sigset_t thread_block_signals(void) {
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    return before;
}

void thread_restore_signals(const sigset_t *before) {
    pthread_sigmask(SIG_SETMASK, before, NULL);
}

/* A lock may be taken or released between a failed call and the reading of its errno. */
static void futex(_Atomic uint32_t *word, int operation, uint32_t value,
                  const struct timespec *limit) {
    int error = errno;
    syscall(SYS_futex, word, operation, value, limit, NULL, 0);
    errno = error;
}

void thread_sleep_on(_Atomic uint32_t *word, uint32_t seen, const struct timespec *limit) {
    futex(word, FUTEX_WAIT_PRIVATE, seen, limit);
}

void thread_wake(_Atomic uint32_t *word, uint32_t most) {
    futex(word, FUTEX_WAKE_PRIVATE, most, NULL);
}

void thread_wake_all(_Atomic uint32_t *word) {
    thread_wake(word, INT_MAX);
}
