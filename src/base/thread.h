/* Threads of Tenure's own, and how they wait. */
#ifndef TENURE_BASE_THREAD_H
#define TENURE_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

/* pthread_create() with every signal blocked, so that the program's handlers never run on a thread
 * that it does not know. */
int thread_start(pthread_t *thread, void *(*function)(void *), void *argument);

/* The kernel's number for the calling thread. glibc has no call for it before 2.30. */
pid_t thread_own_id(void);

/* Blocks every signal in the calling thread, and returns the mask to restore. */
sigset_t thread_block_signals(void);
void thread_restore_signals(const sigset_t *before);

static inline int thread_put_off_cancelling(void) {
    int before;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void thread_restore_cancelling(const int *before) {
    pthread_setcancelstate(*before, NULL);
}

/* For the rest of a scope that may come to a call such as close() or nanosleep(). A thread that was
 * cancelled there would never let go of its locks. */
#define PUT_OFF_CANCELLING()                                                                       \
    __attribute__((cleanup(thread_restore_cancelling), unused)) const int cancel_state =           \
        thread_put_off_cancelling()

/* Sleeps while the word is as `seen`, up to the limit if there is one, and may return early. Unlike
 * a condition variable's, a sleeper whose signal handler never returns holds nobody up. */
void thread_sleep_on(_Atomic uint32_t *word, uint32_t seen, const struct timespec *limit);
void thread_wake(_Atomic uint32_t *word, uint32_t most);
void thread_wake_all(_Atomic uint32_t *word);

#endif
