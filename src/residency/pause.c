#include "residency/pause.h"

#include "driver/gate.h"
#include "growth/grow.h"
#include "order/drain.h"
#include "order/watch.h"
#include "pool/pool.h"
#include "residency/lodge.h"
#include "residency/move.h"
#include "residency/neighbours.h"
#include "residency/split.h"
#include "residency/store.h"
#include "residency/unseen.h"
#include "serve/pressure.h"
#include "serve/trim.h"
#include "trace/trace.h"

#include <stdio.h>
#include <unistd.h>

/* A kernel may be waiting for work that the gate holds back, so the first tries are short. */
enum {
    FIRST_TRY_MILLISECONDS = 100,
    LAST_TRY_MILLISECONDS = 6400,
    BETWEEN_TRIES_MICROSECONDS = 20000
};

enum { KEEPER_PATIENCE_MILLISECONDS = 60000, ROOM_RETRY_MILLISECONDS = 500 };

/* An allocation that is about to fail has waited for the device, so little work can be left. */
enum { SPLIT_PATIENCE_MILLISECONDS = 500 };

/* A trim may leave the first, and half as much again as is live. */
#define STRANDED_ANYWAY (128 * MIB)
#define LEAST_FREE_TO_SPLIT GIB

/* Beyond their first seconds, trims spend this share of the time on splitting at most. */
enum { TRIM_PATIENCE_MILLISECONDS = 20, FREE_SPLIT_MILLISECONDS = 2000, SPLIT_SHARE = 100 };

/* The gate's keeper changes these. */
static _Atomic bool paused, waits_for_room;
static _Atomic(enum waker) woken_by;
static _Atomic uint64_t next_try;
static struct { _Atomic uint64_t saved, discarded, staying; } parts[MAX_DEVICES];

enum waker pause_waker(void) {
    return woken_by;
}

void pause_set_waker(enum waker waker) {
    woken_by = waker;
}

bool pause_is_on(void) {
    return atomic_load(&paused) && driver_is_ready();
}

bool pause_waits_for_room(void) {
    return atomic_load(&waits_for_room);
}

tenure_pause_info pause_info(int device) {
    tenure_pause_info info = {.size = sizeof info};
    for (int each = 0; each < MAX_DEVICES && pause_is_on(); each++) {
        if (device == TENURE_ALL_DEVICES || device == each) {
            info.saved_bytes += parts[each].saved;
            info.discarded_bytes += parts[each].discarded;
            info.staying_bytes += parts[each].staying;
        }
    }
    return info;
}

static void become_paused(enum waker waker) {
    for (struct account *each = account_first(); each; each = account_next(each)) {
        if (each->kind != TENURE_DEVICE)
            continue;
        tenure_pause_info info = move_count(each);
        parts[each->device].saved = info.saved_bytes;
        parts[each->device].discarded = info.discarded_bytes;
        parts[each->device].staying = info.staying_bytes;
    }
    woken_by = waker;
    next_try = 0;
    waits_for_room = false;
    paused = true;
}

static tenure_status become_keeper(uint64_t deadline) {
    for (unsigned round = 0; !gate_try_to_keep(); back_off(&round))
        if (clock_milliseconds() >= deadline)
            return fail(TENURE_BUSY, "another pause or resume is under way");
    return TENURE_OK;
}

/* A capture cannot end behind a closed gate, so its end is waited for first. None can begin once
 * the gate is clear. */
static tenure_status close_gate(uint64_t deadline, bool (*gives_up)(void)) {
    tenure_status status = drain_check();
    if (status || (status = unseen_check()))
        return status;
    unsigned round = 0;
    for (; watch_sees_capture(NULL); back_off(&round))
        if (clock_milliseconds() >= deadline || gives_up)
            return drain_fail_for_capture();
    gate_close();
    for (round = 0; !status && !gate_is_clear(); back_off(&round))
        if (clock_milliseconds() >= deadline || (gives_up && gives_up()))
            status = fail(TENURE_BUSY, "a call to the driver has not returned");
    if (!status)
        status = watch_sees_capture(NULL) ? drain_fail_for_capture()
                                          : drain_devices(UINT64_MAX, deadline, gives_up);
    if (status)
        gate_open();
    return status;
}

static tenure_status hold(uint64_t milliseconds, bool (*gives_up)(void)) {
    uint64_t deadline = clock_milliseconds() + milliseconds;
    tenure_status status = become_keeper(deadline);
    if (!status && !paused && (status = close_gate(deadline, gives_up)))
        gate_stop_keeping();
    return status;
}

tenure_status pause_hold(uint64_t milliseconds) {
    return hold(milliseconds, NULL);
}

void pause_let_go(void) {
    if (!paused)
        gate_open();
    gate_stop_keeping();
}

void pause_stranded(void) {
    become_paused(ANY_CALL);
    pause_let_go();
}

static tenure_status finish(enum waker waker, enum cached cached) {
    if (!paused)
        trim_all_unnoticed(cached);
    tenure_status status = paused ? TENURE_OK : move_out();
    if (!status)
        become_paused(waker);
    pause_let_go();
    return status;
}

tenure_status pause_held(enum waker waker) {
    return finish(waker, LEAVE_CACHED);
}

tenure_status pause_begin(void) {
    for (uint64_t patience = FIRST_TRY_MILLISECONDS;; patience *= 2) {
        tenure_status status = pause_hold(patience);
        if (!status)
            return finish(paused ? woken_by : ANY_CALL, TAKE_CACHED);
        if ((status != TENURE_BUSY && status != TENURE_CAPTURING) ||
            patience >= LAST_TRY_MILLISECONDS)
            return status;
        usleep(BETWEEN_TRIES_MICROSECONDS);
    }
}

size_t pause_to_lodge(struct account *account, uint64_t deadline) {
    if (account->kind != TENURE_DEVICE || !lodge_may_gain(account) ||
        become_keeper(smaller(deadline, clock_milliseconds() + KEEPER_PATIENCE_MILLISECONDS)))
        return 0;
    if (paused ||
        close_gate(clock_milliseconds() + LODGE_PATIENCE_MILLISECONDS, gate_has_waiters)) {
        gate_stop_keeping();
        return 0;
    }
    bool stranded = false;
    size_t bytes = lodge_pages_of(account, deadline, &stranded);
    (stranded ? pause_stranded : pause_let_go)();
    if (trace_may_be_on())
        trace_reserved_bytes();
    return bytes;
}

tenure_status pause_begin_if_idle(uint64_t arrivals) {
    /* A process that cannot be paused, or whose work goes on, keeps its idle memory. */
    tenure_status status = hold(FIRST_TRY_MILLISECONDS, gate_has_waiters);
    if (status)
        return status;
    pause_let_go();
    if (!paused && gate_arrivals() == arrivals)
        trim_all_unnoticed(TAKE_OLDER_CACHED);
    for (struct account *each = account_first(); each && gate_arrivals() == arrivals;
         each = account_next(each))
        pause_to_lodge(each, UINT64_MAX);
    if ((status = hold(FIRST_TRY_MILLISECONDS, gate_has_waiters)))
        return status;
    if (!paused && gate_arrivals() == arrivals)
        return pause_held(ANY_CALL);
    pause_let_go();
    return TENURE_OK;
}

/* This thread is the keeper. */
static tenure_status resume(void) {
    tenure_status status = TENURE_OK;
    uint64_t asked = 0;
    for (int full; paused && (status = move_in(&full)); asked |= UINT64_C(1) << full) {
        struct saved_error cause = error_save();
        if (full == NO_DEVICE || asked >> full & 1 ||
            !neighbours_borrow(full, parts[full].saved + parts[full].discarded, BORROWER_RESUMES))
            return fail(status, "%s", cause.text);
    }
    paused = waits_for_room = false;
    gate_open();
    store_empty();
    return TENURE_OK;
}

tenure_status pause_end(void) {
    tenure_status status = become_keeper(clock_milliseconds() + KEEPER_PATIENCE_MILLISECONDS);
    if (status)
        return status;
    status = driver_is_ready() ? resume() : TENURE_OK;
    gate_stop_keeping();
    return status;
}

static bool is_due_to_wake(void) {
    return paused && woken_by == ANY_CALL && clock_milliseconds() >= next_try;
}

static bool driver_has_shut_down(void) {
    unsigned long long id;
    return cuda.context_id(NULL, &id) == CUDA_ERROR_DEINITIALIZED;
}

/* The thread is in the middle of a call of the program's, whose last error must stay. An exit
 * handler may come after the driver's own. Then no page can return, and no work can run. */
static void wake_for_call(void) {
    if (!is_due_to_wake() || !gate_try_to_keep())
        return;
    struct saved_error before = error_save();
    if (driver_has_shut_down()) {
        gate_open();
    } else if (is_due_to_wake() && resume() != TENURE_OK) {
        /* Two processes that wait for the same room should not keep trying at the same moment. */
        next_try = clock_milliseconds() + ROOM_RETRY_MILLISECONDS + (unsigned)getpid() % 128;
        if (!atomic_exchange(&waits_for_room, true))
            (void)fprintf(stderr, "tenure: process %d is paused, and waits to resume: %s\n",
                          getpid(), error_message());
    }
    error_set("%s", before.text);
    gate_stop_keeping();
}

/* ---- Stranded memory ------------------------------------------------------------------------- */

/* The process is held. */
static bool split_pages(struct account *account, size_t wanted, enum cached cached) {
    bool stranded = false;
    size_t released = paused ? 0 : trim_unnoticed(account, wanted, cached);
    if (!paused && released < wanted)
        released += split_pages_of(account, wanted - released, &stranded);
    (stranded ? pause_stranded : pause_let_go)();
    return released;
}

static bool split_before_failing(struct account *account, size_t wanted) {
    return !drain_check() && !watch_sees_capture(NULL) && split_may_gain(account) &&
           !pause_hold(SPLIT_PATIENCE_MILLISECONDS) && split_pages(account, wanted, TAKE_CACHED);
}

/* On a nearly full card, another process could take the room of a page that is being split. */
static bool is_worth_splitting(struct account *account) {
    tenure_stats stats = account_stats(account);
    uint64_t allowed = stats.live_bytes / 2 + STRANDED_ANYWAY;
    struct context *context = context_in_use(account->device);
    return stats.cached_bytes > allowed && context && split_gain(account) > allowed / 4 &&
           device_free_bytes(context) >= LEAST_FREE_TO_SPLIT;
}

/* Nothing depends on it, so it waits for no work, and gives way to any other thread's call. */
void pause_split_stranded(struct account *account) {
    static _Atomic uint64_t paid_until;
    uint64_t start = clock_milliseconds();
    if (account->kind != TENURE_DEVICE || !driver_is_ready() || !watch_is_on() || paused ||
        gate_is_entered() || paid_until > start + (uint64_t)FREE_SPLIT_MILLISECONDS * SPLIT_SHARE ||
        !is_worth_splitting(account))
        return;
    struct saved_error before = error_save();
    if (!hold(TRIM_PATIENCE_MILLISECONDS, gate_has_waiters))
        split_pages(account, SIZE_MAX, LEAVE_CACHED);
    paid_until = larger(paid_until, start) + (clock_milliseconds() - start) * SPLIT_SHARE;
    error_set("%s", before.text);
}

static bool find_room(struct account *account, size_t bytes, enum last_resort resort) {
    struct saved_error cause = error_save();
    bool found = resort == SPLIT_PAGES ? split_before_failing(account, bytes)
                                       : neighbours_borrow(account->device, bytes, BORROWER_WORKS);
    error_set("%s", cause.text);
    return found;
}

AT_LOAD(serve_the_gate) {
    gate_while_waiting = wake_for_call;
    pressure_find_room = find_room;
}
