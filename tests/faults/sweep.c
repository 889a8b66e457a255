#include "faults/sweep.h"

#include "faults/host_calls.h"
#include "faults/trial.h"

#include <stdio.h>
#include <string.h>
#include <sys/mman.h>

/* Under a sanitizer a try takes several times as long, so only one in this many is made. */
#if defined(__SANITIZE_THREAD__)
enum { STRIDE = 23 };
#elif defined(__SANITIZE_ADDRESS__)
enum { STRIDE = 7 };
#else
enum { STRIDE = 1 };
#endif

/* Polls are all alike, and their number depends on timing. */
enum { MOST_POLLS = 8, REHEARSALS = 2 };

/* The calls that a full device or host fails. */
static const enum call acquiring[] = {CALL_address_reserve, CALL_page_create,   CALL_page_map,
                                      CALL_page_set_access, CALL_memory_alloc,  CALL_managed_alloc,
                                      CALL_host_alloc,      CALL_host_register, CALL_event_create};

struct sweep {
    struct trial *trial;
    uint64_t driver_calls[CALL_COUNT + 1], host_calls; /* ANY_CALL has the sum */
    size_t turn, struck;
};

static uint64_t lesser(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

/* A busy machine makes a run poll more, or end before its threads have tidied up. So each count is
 * the lesser of two. */
static void rehearse(struct sweep *sweep) {
    struct trial *trial = sweep->trial;
    struct holdings held = {0};
    for (int round = 0; round < (SANITIZED ? 1 : REHEARSALS); round++) {
        if ((!round && run_in_child(trial_rehearse_set_up, trial)) ||
            run_in_child(trial_rehearse_all, trial))
            FAIL("%s does not work when nothing fails", trial->operation->name);
        sweep->host_calls = lesser(trial->host_calls, round ? sweep->host_calls : UINT64_MAX);
        for (enum call call = 0; call < CALL_COUNT; call++)
            sweep->driver_calls[call] =
                lesser(trial->driver_calls[call], round ? sweep->driver_calls[call] : UINT64_MAX);
        for (enum resource each = 0; each < RESOURCES; each++)
            held.of[each] =
                lesser(trial->holdings_after.of[each], round ? held.of[each] : UINT64_MAX);
    }
    trial->holdings_after = held;
    sweep->driver_calls[CALL_event_query] =
        lesser(sweep->driver_calls[CALL_event_query], MOST_POLLS);
    sweep->driver_calls[ANY_CALL] = 0;
    for (enum call call = 0; call < CALL_COUNT; call++)
        sweep->driver_calls[ANY_CALL] += sweep->driver_calls[call];
}

static void try_each(struct sweep *sweep, CUresult error, enum call call, bool lasting) {
    struct trial *trial = sweep->trial;
    for (uint64_t nth = 1; nth <= (error ? sweep->driver_calls[call] : sweep->host_calls); nth++) {
        if (sweep->turn++ % STRIDE)
            continue;
        trial->fault = (struct fault){error, call, nth, lasting};
        trial->victim = !error ? "none" : call == ANY_CALL ? "of any name" : call_name(call);
        int status = run_in_child(trial_run, trial);
        if (status)
            FAIL("%s does not survive %s call %llu (%s) failing %s; wait status %#x",
                 trial->operation->name, error ? "driver" : "host", (unsigned long long)nth,
                 trial->victim, lasting ? "lastingly" : "once", status);
        sweep->struck += trial->struck;
    }
}

/* Returns how many tries had a call fail. */
static size_t sweep_one(struct trial *trial) {
    struct sweep sweep = {.trial = trial};
    unsigned traits = trial->operation->traits;
    rehearse(&sweep);
    if (traits & NEEDS_NOTHING) {
        CHECK_EQUAL(sweep.driver_calls[ANY_CALL] + sweep.host_calls, 0);
        return 0;
    }

    try_each(&sweep, CUDA_SUCCESS, 0, false);
    try_each(&sweep, CUDA_SUCCESS, 0, true);
    try_each(&sweep, CUDA_ERROR_UNKNOWN, ANY_CALL, true);
    /* By name, so that the try knows which call has failed. */
    CUresult error =
        (traits & WORKLOAD) == WORKLOAD ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_ERROR_UNKNOWN;
    for (enum call call = 0; call < CALL_COUNT; call++)
        try_each(&sweep, error, call, false);
    for (size_t i = 0; error != CUDA_ERROR_OUT_OF_MEMORY && i < COUNT_OF(acquiring); i++) {
        try_each(&sweep, CUDA_ERROR_OUT_OF_MEMORY, acquiring[i], false);
        try_each(&sweep, CUDA_ERROR_OUT_OF_MEMORY, acquiring[i], true);
    }
    if (!sweep.struck)
        FAIL("%s makes no call that could fail", trial->operation->name);
    return sweep.struck;
}

void sweep(const struct operation *table) {
    struct trial *trial =
        mmap(NULL, sizeof *trial, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(trial != MAP_FAILED);
    load_driver();
    host_calls_watch();
    for (const struct operation *each = table; each->name; each++) {
        if (!strstr(each->name, test_argument()))
            continue;
        trial->operation = each;
        printf("%s: survived %zu faults\n", each->name, sweep_one(trial));
    }
    if (!trial->operation)
        FAIL("no operation's name contains \"%s\"", test_argument());
}
