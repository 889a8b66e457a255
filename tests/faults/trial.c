#include "faults/trial.h"

#include "faults/host_calls.h"

#include <string.h>

/* A context's marker stays registered if its id cannot be read, since unregistering stalls. */
#define MARKER_BYTES (4 * KIB)
/* A fault can send a free or a copy to other timelines, which keep two events each. */
enum { SPARE_EVENTS = 2 };
enum { SPARE_NOTES = 2 };

const char *call_name(enum call call) {
#define NAME(function, name, version, replaced) #name,
    static const char *const names[CALL_COUNT + 1] = {CPU_CALLS(NAME)};
    return names[call];
}

static void run(void (*step)(void)) {
    if (step)
        step();
}

static uint64_t live_bytes(void) {
    uint64_t bytes = 0;
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_KERNEL; kind++)
        bytes += stats_of(kind, TENURE_ALL_DEVICES).live_bytes;
    return bytes;
}

static uint64_t heap_bytes(void) {
    tenure_stats stats = stats_of(TENURE_KERNEL, TENURE_ALL_DEVICES);
    return stats.live_bytes + stats.cached_bytes;
}

static void count_calls(uint64_t counts[CALL_COUNT]) {
    for (enum call call = 0; call < CALL_COUNT; call++)
        counts[call] = cpu.calls(call_name(call));
}

/* ---- Rehearsals ----------------------------------------------------------------------------- */

void trial_rehearse_set_up(void *argument) {
    struct trial *trial = argument;
    run(trial->operation->set_up);
    trial->live_before = live_bytes();
    trial->heap_before = heap_bytes();
}

void trial_rehearse_all(void *argument) {
    struct trial *trial = argument;
    run(trial->operation->set_up);
    uint64_t before[CALL_COUNT], host_calls_before = host_calls_made();
    count_calls(before);
    CHECK_OK(trial->operation->call());
    trial->host_calls = host_calls_made() - host_calls_before;
    count_calls(trial->driver_calls);
    for (enum call call = 0; call < CALL_COUNT; call++)
        trial->driver_calls[call] -= before[call];
    run(trial->operation->clean_up);

    /* A heap keeps its root, and that its page. */
    if (!stats_of(TENURE_KERNEL, TENURE_ALL_DEVICES).reserved_bytes)
        check_every_kind_returned();
    trial->holdings_after = holdings_read();
    CHECK_EQUAL(heap_bytes(), 0);
    CHECK_EQUAL(trial->holdings_after.of[LIVE_BLOCKS], 0);
    CHECK_EQUAL(cpu.violations(), 0);
}

/* ---- A fault -------------------------------------------------------------------------------- */

struct outcome {
    struct fault fault;
    tenure_status status;
    uint64_t made[CALL_COUNT]; /* while the fault was planned */
    uint64_t failures;         /* of the driver's */
};

static struct outcome call_under_fault(struct trial *trial) {
    struct outcome outcome = {.fault = trial->fault};
    struct fault fault = trial->fault;
    uint64_t before[CALL_COUNT];
    count_calls(before);
    if (fault.error)
        CHECK_CUDA(cpu.fail(call_name(fault.call), fault.nth, fault.error, fault.lasting));
    else
        host_calls_fail(fault.nth, fault.lasting, &trial->victim);
    outcome.status = trial->operation->call();
    outcome.failures = cpu.stop_failing();
    host_calls_stop_failing();
    trial->struck = outcome.failures || host_call_has_failed(NULL);
    count_calls(outcome.made);
    for (enum call call = 0; call < CALL_COUNT; call++)
        outcome.made[call] -= before[call];
    return outcome;
}

static bool may_have_failed(const struct outcome *outcome, enum call call) {
    return outcome->failures && outcome->made[call] &&
           (outcome->fault.call == ANY_CALL || outcome->fault.call == call);
}

static bool names_the_cause(tenure_status status, struct fault fault) {
    if (!fault.error)
        return status == TENURE_OUT_OF_MEMORY || status == TENURE_SYSTEM_ERROR;
    if (status == TENURE_NO_DRIVER)
        return strstr(tenure_last_error(), "cuInit");
    if (fault.error != CUDA_ERROR_OUT_OF_MEMORY)
        return status == TENURE_DRIVER_ERROR;
    /* A fence says only that it could not be made. */
    return status == TENURE_OUT_OF_MEMORY ||
           (status == TENURE_DRIVER_ERROR && fault.call == CALL_event_create);
}

static CUcontext context_or_null(void) {
    CUcontext context = NULL;
    return cuda.context_current(&context) ? NULL : context;
}

static void check_context_is(CUcontext expected, const struct outcome *outcome) {
    while (may_have_failed(outcome, CALL_context_pop) && context_or_null() != expected)
        CHECK_CUDA(cuda.context_pop(&(CUcontext){NULL}));
    CHECK(context_or_null() == expected);
}

static void check_nothing_changed(const struct trial *trial) {
    if (trial->operation->traits & TIDIES)
        CHECK(live_bytes() <= trial->live_before);
    else
        CHECK_EQUAL(live_bytes(), trial->live_before);
    /* A kernel may have seen a new segment, so only a trim can take it back. */
    if (heap_bytes() > trial->heap_before)
        CHECK_OK(tenure_trim());
    CHECK(heap_bytes() <= trial->heap_before);
    CHECK_OK(tenure_check());
}

/* What the driver refuses to take back stays the driver's. */
static bool release_may_have_failed(const struct outcome *outcome, unsigned traits) {
    return may_have_failed(outcome, CALL_page_release) ||
           may_have_failed(outcome, CALL_memory_free) || may_have_failed(outcome, CALL_host_free) ||
           may_have_failed(outcome, CALL_host_unregister) ||
           may_have_failed(outcome, CALL_slab_close) ||
           (traits & CLOSES_AN_IMPORT && may_have_failed(outcome, CALL_page_unmap));
}

/* The losses that docs/api.md admits. Tables grow by mprotect(), and fences lie in one. */
static bool block_may_be_lost(const struct outcome *outcome, unsigned traits) {
    return host_call_has_failed("mprotect") || (traits & FREES_IN_A_CAPTURE && outcome->failures);
}

static struct holdings allowed_holdings(const struct trial *trial, const struct outcome *outcome) {
    unsigned traits = trial->operation->traits;
    struct holdings most = trial->holdings_after;
    most.of[EVENTS] += SPARE_EVENTS;
    most.of[HOST_ALLOCATIONS] += traits & TAKES_NOTES ? SPARE_NOTES : 0;
    most.of[MAPPED_BYTES] += may_have_failed(outcome, CALL_pointer_attribute) ? MARKER_BYTES : 0;

    /* The driver counts a call that it fails, but does not say which of several those were. */
    for (enum resource each = STREAMS; each <= ADDRESS_RANGES; each++) {
        if (outcome->fault.call == ANY_CALL)
            most.of[each] = UNLIMITED;
        else if (outcome->fault.call == holdings_maker(each))
            most.of[each] += outcome->failures;
    }
    if (traits & CLOSES_AN_IMPORT && may_have_failed(outcome, CALL_page_unmap))
        most.of[ADDRESS_RANGES] = UNLIMITED;
    if (release_may_have_failed(outcome, traits))
        most.of[DEVICE_BYTES] = most.of[MAPPED_BYTES] = UNLIMITED;
    if (block_may_be_lost(outcome, traits) && holdings_read().of[WAITING_BYTES]) {
        most.of[WAITING_BYTES] = most.of[RESERVED_BYTES] = UNLIMITED;
        most.of[DEVICE_BYTES] = most.of[MAPPED_BYTES] = UNLIMITED;
        most.of[HOST_ALLOCATIONS] = most.of[DESCRIPTORS] = most.of[ADDRESS_RANGES] = UNLIMITED;
    }
    return most;
}

static void finish_both_devices(CUcontext current) {
    for (int device = 0; device < 2; device++) {
        use_device(device);
        CHECK_CUDA(cuda.context_synchronize());
    }
    CHECK_CUDA(cuda.context_set_current(current));
}

void trial_run(void *argument) {
    struct trial *trial = argument;
    const struct operation *operation = trial->operation;
    run(operation->set_up);
    /* A message that the call has to replace. */
    CHECK_STATUS(tenure_trace_mark(NULL), TENURE_INVALID_ARGUMENT);
    CUcontext context = context_or_null();

    struct outcome outcome = call_under_fault(trial);
    check_context_is(context, &outcome);
    if (outcome.status) {
        bool explains = (operation->traits & IS_THE_DRIVERS) != IS_THE_DRIVERS;
        if (operation->traits & NEVER_FAILS ||
            (explains && !names_the_cause(outcome.status, trial->fault)))
            FAIL("the call gave %s", tenure_status_name(outcome.status));
        CHECK(!explains ||
              (*tenure_last_error() && !strstr(tenure_last_error(), "`label` is NULL")));
        check_nothing_changed(trial);
        if (operation->traits & TAKES_A_DETOUR && trial->fault.lasting)
            finish_both_devices(context);
        CHECK_OK(operation->call());
    }
    CHECK_OK(tenure_check());
    run(operation->clean_up);
    check_holdings_within(allowed_holdings(trial, &outcome));
    CHECK_OK(tenure_check());
    CHECK_EQUAL(cpu.violations(), 0);
}
