#include "driver/gate.h"

#include "base/thread.h"

/* So many living threads each count in a slot of their own, and any more share the other slots. */
enum { OWN_SLOTS = GATE_CALLERS, SLOTS = 192, WAIT_NANOSECONDS = 100000000 };

/* A slot has the arrivals above this, and the calls under way below it. */
#define ARRIVAL (UINT64_C(1) << 32)

static struct slot {
    _Alignas(CACHE_LINE) _Atomic uint64_t counts;
    _Atomic pid_t thread;
} slots[SLOTS];

static _Thread_local struct {
    struct slot *slot;
    unsigned depth;
    int cancel_state; /* from before it was the keeper, who must not be cancelled */
} own;

static _Alignas(CACHE_LINE) _Atomic uint32_t closed;
static _Atomic unsigned waiters;
static _Alignas(CACHE_LINE) _Atomic unsigned delayed;
static _Atomic unsigned sharers;
static pthread_key_t exit_key;
static bool sees_exits;
static _Atomic bool kept;

void (*gate_while_waiting)(void);

/* The child has no other threads, and its calls are the driver's to refuse. */
static void after_fork_in_child(void) {
    closed = 0;
    kept = false;
}

static void give_up_slot(void *unused) {
    (void)unused;
    if (own.depth)
        return;
    if (own.slot < &slots[OWN_SLOTS])
        own.slot->thread = 0;
    else
        sharers--;
    own.slot = NULL;
}

SLOW_PATH static void take_slot(void) {
    pid_t thread = thread_own_id();
    for (struct slot *each = slots; !own.slot && each < &slots[OWN_SLOTS]; each++)
        if (!load_relaxed(&each->thread) &&
            atomic_compare_exchange_strong(&each->thread, &(pid_t){0}, thread))
            own.slot = each;
    if (!own.slot)
        own.slot = &slots[OWN_SLOTS + sharers++ % (SLOTS - OWN_SLOTS)];
    if (sees_exits)
        pthread_setspecific(exit_key, own.slot);
}

AT_LOAD(watch_forks_at_the_gate) {
    sees_exits = !pthread_key_create(&exit_key, give_up_slot);
    pthread_atfork(NULL, NULL, after_fork_in_child);
}

SLOW_PATH static void wait_outside(void) {
    atomic_fetch_add(&waiters, 1);
    do {
        atomic_fetch_sub(&own.slot->counts, 1);
        own.depth = 0;
        for (gate_while_waiting(); atomic_load(&closed); gate_while_waiting())
            thread_sleep_on(&closed, 1, &(struct timespec){.tv_nsec = WAIT_NANOSECONDS});
        own.depth = 1;
        atomic_fetch_add(&own.slot->counts, 1);
    } while (atomic_load(&closed));
    atomic_fetch_sub(&waiters, 1);
}

void gate_expect_thread(void) {
    if (UNLIKELY(!own.slot))
        take_slot();
}

void gate_enter(void) {
    if (own.depth++)
        return;
    assert(holds_no_lock_from(LOCK_GROWTH));
    gate_expect_thread();
    atomic_fetch_add(&own.slot->counts, ARRIVAL + 1);
    if (UNLIKELY(atomic_load(&closed)))
        wait_outside();
}

/* A locked instruction would wait here until the driver's writes to the card have left the core. */
void gate_leave(void) {
    if (--own.depth)
        return;
    if (LIKELY(own.slot < &slots[OWN_SLOTS]))
        store_release(&own.slot->counts, load_relaxed(&own.slot->counts) - 1);
    else
        atomic_fetch_sub(&own.slot->counts, 1);
}

bool gate_is_entered(void) {
    return own.depth;
}

bool gate_try_to_keep(void) {
    if (own.depth || atomic_exchange(&kept, true))
        return false;
    own.depth = 1;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &own.cancel_state);
    return true;
}

void gate_stop_keeping(void) {
    assert(own.depth == 1);
    own.depth = 0;
    atomic_store(&kept, false);
    pthread_setcancelstate(own.cancel_state, NULL);
}

void gate_close(void) {
    atomic_store(&closed, 1);
}

void gate_open(void) {
    atomic_store(&closed, 0);
    thread_wake_all(&closed);
}

bool gate_is_clear(void) {
    for (size_t i = 0; i < SLOTS; i++)
        if (atomic_load(&slots[i].counts) % ARRIVAL)
            return false;
    return true;
}

bool gate_has_waiters(void) {
    return atomic_load(&waiters);
}

void gate_begin_delay(void) {
    delayed++;
}

void gate_end_delay(void) {
    delayed--;
}

bool gate_has_delayed_calls(void) {
    return delayed;
}

uint64_t gate_arrivals(void) {
    uint64_t arrivals = 0;
    for (size_t i = 0; i < SLOTS; i++)
        arrivals += load_relaxed(&slots[i].counts) / ARRIVAL;
    return arrivals;
}

pid_t gate_caller(size_t number, uint64_t *arrivals) {
    *arrivals = load_relaxed(&slots[number].counts) / ARRIVAL;
    return slots[number].thread;
}

bool gate_numbers_all_callers(void) {
    return !sharers;
}
