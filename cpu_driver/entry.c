#include "entry.h"

#include "control.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { ANY_CALL = CALL_COUNT, NO_CALL = -1, NANOSECONDS_PER_SECOND = 1000000000 };

#define CALL_NAME(function, name, version, suffix) #name,
static const char *const call_names[CALL_COUNT] = {CPU_CALLS(CALL_NAME)};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

static atomic_bool started;
static atomic_bool forked;
static atomic_bool ignoring_fences;
static _Atomic uint64_t call_counts[CALL_COUNT];

static _Atomic uint64_t violation_count;
static _Atomic(const char *) violation_place;
static _Atomic(const char *) violation_text;

static _Thread_local const char *current_call;
static _Thread_local bool is_worker;

/* Atomics rather than a lock, which a forked child could find taken. */
static struct {
    atomic_int call;
    _Atomic int64_t countdown;
    atomic_int error;
    atomic_bool lasting;
    _Atomic uint64_t failures;
} plan = {.call = NO_CALL};

/* Each thread counts its own calls, so that no other thread can shift the place of its pause. */
static _Thread_local struct planned_pause {
    uint64_t countdown; /* zero if none is planned */
    int call;
    enum tenure_cpu_moment moment;
    void (*function)(void *);
    void *argument;
} next_pause;
/* Spares a program that never pauses the look-up of that thread-local variable. */
static atomic_bool pauses_are_used;

static bool is_among(enum call call, int wanted) {
    return wanted == ANY_CALL || wanted == (int)call;
}

static bool reaches_pause(enum call call) {
    if (!atomic_load_explicit(&pauses_are_used, memory_order_relaxed) || !next_pause.countdown ||
        !is_among(call, next_pause.call))
        return false;
    return --next_pause.countdown == 0;
}

void driver_pause(void) {
    next_pause.function(next_pause.argument);
}

static CUresult planned_result(enum call call) {
    if (!is_among(call, plan.call))
        return CUDA_SUCCESS;
    int64_t left = --plan.countdown;
    if (left > 0 || (left < 0 && !plan.lasting))
        return CUDA_SUCCESS;
    plan.failures++;
    return (CUresult)plan.error;
}

static CUresult check_caller(void) {
    if (forked)
        return violation(CUDA_ERROR_NOT_INITIALIZED, "called in a forked child");
    if (is_worker)
        return violation(CUDA_ERROR_NOT_PERMITTED, "called from a host function or a destructor");
    return CUDA_SUCCESS;
}

CUresult driver_usable(void) {
    current_call = "a control call";
    TRY(check_caller());
    return started ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

CUresult driver_admit(enum call call, bool *pause_after) {
    if (reaches_pause(call)) {
        *pause_after = next_pause.moment == TENURE_CPU_AFTER;
        if (!*pause_after)
            driver_pause();
    }
    current_call = call_names[call];
    atomic_fetch_add_explicit(&call_counts[call], 1, memory_order_relaxed);
    TRY(check_caller());
    if (!started && call != CALL_init)
        return CUDA_ERROR_NOT_INITIALIZED;
    return planned_result(call);
}

CUresult violation(CUresult error, const char *what) {
    violation_place = is_worker && !current_call ? "queued work" : current_call;
    violation_text = what;
    violation_count++;
    return error;
}

bool driver_forked(void) {
    return forked;
}

bool fences_ignored(void) {
    return ignoring_fences;
}

static void *or_abort(void *memory) {
    if (!memory) {
        (void)fputs("tenure cpu driver: out of host memory\n", stderr);
        abort();
    }
    return memory;
}

void *allocate(size_t bytes) {
    return or_abort(calloc(1, bytes));
}

void *reallocate(void *memory, size_t bytes) {
    return or_abort(realloc(memory, bytes));
}

static void mark_child(void) {
    forked = true;
}

void driver_start(void) {
    pthread_atfork(NULL, NULL, mark_child);
    started = true;
}

void driver_become_worker(void) {
    is_worker = true;
}

void driver_lock(void) {
    pthread_mutex_lock(&lock);
}

void driver_unlock(void) {
    pthread_mutex_unlock(&lock);
}

void driver_unlock_scope(const bool *scope) {
    (void)scope;
    driver_unlock();
}

void driver_wait(void) {
    pthread_cond_wait(&changed, &lock);
}

void driver_wait_until(uint64_t nanoseconds) {
    struct timespec deadline = {.tv_sec = (time_t)(nanoseconds / NANOSECONDS_PER_SECOND),
                                .tv_nsec = (long)(nanoseconds % NANOSECONDS_PER_SECOND)};
    pthread_cond_timedwait(&changed, &lock, &deadline);
}

void driver_notify(void) {
    pthread_cond_broadcast(&changed);
}

uint64_t driver_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static int find_call(const char *name) {
    if (!name)
        return ANY_CALL;
    for (int call = 0; call < CALL_COUNT; call++)
        if (strcmp(name, call_names[call]) == 0)
            return call;
    return NO_CALL;
}

int tenure_cpu_fail(const char *name, uint64_t nth, int error, bool lasting) {
    int call = find_call(name);
    if (call == NO_CALL || nth == 0 || nth > INT64_MAX || error == CUDA_SUCCESS)
        return CUDA_ERROR_INVALID_VALUE;
    tenure_cpu_stop_failing();
    plan.countdown = (int64_t)nth;
    plan.error = error;
    plan.lasting = lasting;
    plan.call = call;
    return CUDA_SUCCESS;
}

uint64_t tenure_cpu_stop_failing(void) {
    plan.call = NO_CALL;
    return atomic_exchange(&plan.failures, 0);
}

int tenure_cpu_pause(const char *name, uint64_t nth, enum tenure_cpu_moment moment,
                     void (*function)(void *), void *argument) {
    int call = find_call(name);
    if (call == NO_CALL || nth == 0 || !function ||
        (moment != TENURE_CPU_BEFORE && moment != TENURE_CPU_AFTER))
        return CUDA_ERROR_INVALID_VALUE;
    next_pause = (struct planned_pause){nth, call, moment, function, argument};
    pauses_are_used = true;
    return CUDA_SUCCESS;
}

uint64_t tenure_cpu_calls(const char *name) {
    int wanted = find_call(name);
    if (wanted == NO_CALL)
        return UINT64_MAX;
    uint64_t total = 0;
    for (int call = 0; call < CALL_COUNT; call++)
        if (is_among((enum call)call, wanted))
            total += call_counts[call];
    return total;
}

uint64_t tenure_cpu_violations(void) {
    return violation_count;
}

const char *tenure_cpu_last_violation(void) {
    static _Thread_local char text[160];
    if (violation_count == 0)
        return "";
    const char *place = violation_place;
    const char *what = violation_text;
    (void)snprintf(text, sizeof text, "%s: %s", place, what);
    return text;
}

void tenure_cpu_clear_violations(void) {
    violation_count = 0;
}

void tenure_cpu_ignore_fences(bool ignore) {
    ignoring_fences = ignore;
}
