#include "serve/grace.h"

#include "backing/process_time.h"
#include "driver/gate.h"

#include <unistd.h>

enum { LOOK_MILLISECONDS = 250, LOOKS = 5, LONGEST_COMPILATION_MILLISECONDS = 60000 };

/* Whoever runs for less than the first in a look is asleep. A look that takes the second has been
 * stopped, with the whole process. */
enum { ASLEEP_MILLISECONDS = 25, STOPPED_MILLISECONDS = LOOK_MILLISECONDS * 3 / 2 };

static _Atomic uint64_t last_calls, last_call_at;

uint64_t grace_count_calls(struct account *account) {
    tenure_stats stats = account_stats(account);
    uint64_t frees = stats.allocations - stats.live_blocks;
    return stats.allocations + frees + gate_arrivals();
}

void grace_tick(void) {
    uint64_t calls = 0;
    for (struct account *each = account_first(); each; each = account_next(each))
        calls += each->kind == TENURE_DEVICE ? grace_count_calls(each) : 0;
    if (calls != last_calls) {
        last_call_at = clock_milliseconds();
        last_calls = calls;
    }
}

struct reading {
    uint64_t time, process_time;
    struct {
        uint64_t time, arrivals;
    } callers[GATE_CALLERS];
};

static void take_reading(struct reading *reading) {
    reading->time = clock_milliseconds();
    reading->process_time = process_milliseconds();
    for (size_t i = 0; i < GATE_CALLERS; i++) {
        pid_t thread = gate_caller(i, &reading->callers[i].arrivals);
        reading->callers[i].time = thread ? thread_milliseconds(thread) : 0;
    }
}

static bool has_slept(uint64_t before, uint64_t after) {
    return larger(before, after) - smaller(before, after) < ASLEEP_MILLISECONDS;
}

/* One thread's calls say nothing of another that is busy, however long ago that one last gave work:
 * it may have freed a block just now. The call that comes after a compilation only loads the
 * kernel, so it counts once a whole look has followed it. */
static bool each_has_called_or_slept(const struct reading *first, const struct reading *before,
                                     const struct reading *after) {
    bool any = false;
    for (size_t i = 0; i < GATE_CALLERS; i++) {
        bool has_called = before->callers[i].arrivals != first->callers[i].arrivals;
        if (!has_called && !has_slept(before->callers[i].time, after->callers[i].time))
            return false;
        any |= has_called;
    }
    return any && gate_numbers_all_callers();
}

static bool has_had_its_turn(void) {
    struct reading first, before, after;
    take_reading(&first);
    after = first;
    for (int look = 0; look < LOOKS; look++) {
        before = after;
        usleep(LOOK_MILLISECONDS * 1000);
        take_reading(&after);
        grace_tick();
        if (after.time - before.time < STOPPED_MILLISECONDS &&
            (has_slept(before.process_time, after.process_time) ||
             each_has_called_or_slept(&first, &before, &after) ||
             after.time >= last_call_at + LONGEST_COMPILATION_MILLISECONDS))
            return true;
    }
    return false;
}

/* A thread that waits at the gate, or before it, has not had its turn. */
bool grace_wait(void) {
    if (!has_had_its_turn())
        return false;
    uint64_t deadline = clock_milliseconds() + LOOK_MILLISECONDS;
    for (unsigned round = 0; gate_has_delayed_calls(); back_off(&round))
        if (gate_has_waiters() || clock_milliseconds() >= deadline)
            return false;
    return !gate_has_waiters();
}
