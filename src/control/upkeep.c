#include "control/upkeep.h"

#include "base/options.h"
#include "control/counts.h"
#include "control/homecoming.h"
#include "control/lend.h"
#include "control/orders.h"
#include "driver/gate.h"
#include "order/deferred.h"
#include "order/watch.h"
#include "residency/lodge.h"
#include "residency/pause.h"
#include "serve/grace.h"
#include "share/mapping.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { TICK_MILLISECONDS = 250 };

/* `tenure run` makes the folder, and reads there the counts of processes that were killed. */
static void leave_last_counts(char **last) {
    char path[PATH_MAX + 32], draft[sizeof path + 1];
    char *text = option_value(OPTION_SUMMARY_FILE) ? counts_capture(counts_print_summary) : NULL;
    if (!text || (*last && strcmp(text, *last) == 0)) {
        free(text);
        return;
    }
    (void)snprintf(path, sizeof path, "%s.last/%d", option_text(OPTION_SUMMARY_FILE), getpid());
    (void)snprintf(draft, sizeof draft, "%s~", path);
    FILE *file = fopen(draft, "we");
    bool written = file && fputs(text, file) >= 0;
    if (file && fclose(file) == 0 && written)
        (void)rename(draft, path);
    free(*last);
    *last = text;
}

struct idleness {
    uint64_t arrivals, since;
    bool has_said_why;
};

/* Work that is still running counts as given. */
static void pause_if_idle(struct idleness *idle) {
    uint64_t arrivals = gate_arrivals();
    if (arrivals == idle->arrivals && !pause_is_on()) {
        if (clock_milliseconds() - idle->since < option_value(OPTION_PAUSE_IDLE))
            return;
        tenure_status status = pause_begin_if_idle(arrivals);
        if (status && status != TENURE_BUSY && status != TENURE_CAPTURING && !idle->has_said_why) {
            (void)fprintf(stderr, "tenure: process %d is idle, but cannot be paused: %s\n",
                          getpid(), error_message());
            idle->has_said_why = true;
        }
    }
    idle->arrivals = arrivals;
    idle->since = clock_milliseconds();
}

void *upkeep_run(void *unused) {
    char *last = NULL;
    struct idleness idle = {.since = clock_milliseconds()};
    for (; orders_begin_work(); usleep(TICK_MILLISECONDS * 1000)) {
        leave_last_counts(&last);
        if (watch_is_on())
            deferred_run_prompt();
        mappings_expire();
        grace_tick();
        lend_tick();
        lodge_tick();
        homecoming_tick();
        pause_if_idle(&idle);
        orders_end_work();
    }
    free(last);
    return unused;
}
