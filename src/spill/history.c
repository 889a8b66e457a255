#include "spill/history.h"

/* A period is judged by so many of the latest launches, which also suggest the periods to try. */
enum { WINDOW = 48, FEW = 2 };

/* The layers of a model repeat its kernels with other weights, and so stay below this. */
#define LEAST_LIKENESS 0.6

/* A multiple of the period fits as well as the period does, so a new one has to be better. */
#define LEAD 0.02

/* A shorter period that has this likeness all through the longer one is the loop's. */
#define LIKENESS_THROUGHOUT 0.7

/* The turns of a loop differ in length by this share at most. */
enum { DRIFT_SHARE = 8 };

void history_add(struct history *history, struct kernel kernel, const struct named *named,
                 size_t count) {
    struct launch launch = {.kernel = kernel,
                            .signature = hash_add(0, kernel.function),
                            .first = history->named_count,
                            .count = (uint32_t)count};
    for (size_t i = 0; i < count; i++) {
        history->named[history->named_count++ % HISTORY_NAMED] = named[i];
        launch.signature = hash_add(launch.signature, named[i].start);
    }
    uint64_t *latest = &history->latest[launch.signature % HISTORY_SIGNATURES];
    uint64_t distance = history->launch_count + 1 - *latest;
    if (*latest && distance < HISTORY_LAUNCHES / 2 &&
        history_launch(history, (uint32_t)distance - 1)->signature == launch.signature)
        launch.distance = (uint32_t)distance;
    history->launches[history->launch_count++ % HISTORY_LAUNCHES] = launch;
    *latest = history->launch_count;
}

static bool is_kept(const struct history *history, uint32_t ago) {
    return ago < history->launch_count &&
           history->named_count - history_launch(history, ago)->first <= HISTORY_NAMED;
}

/* The share of some launches' bytes that those one period before had named too. They are the
 * latest, and lie `step` apart. */
static double likeness_at(const struct history *history, uint32_t period, uint32_t count,
                          uint32_t step) {
    double all = 0, same = 0;
    uint32_t ago = 0;
    for (; ago < count * step && is_kept(history, ago + period); ago += step) {
        const struct launch *now = history_launch(history, ago);
        const struct launch *then = history_launch(history, ago + period);
        uint32_t shared = now->kernel.function == then->kernel.function ? then->count : 0;
        for (uint32_t i = 0; i < now->count; i++) {
            const struct named *named = history_named(history, now, i);
            all += (double)named->bytes;
            if (i < shared && named->start == history_named(history, then, i)->start)
                same += (double)named->bytes;
        }
    }
    return ago >= smaller(count, period) && all > 0 ? same / all : 0;
}

static double likeness(const struct history *history, uint32_t period) {
    return likeness_at(history, period, WINDOW, 1);
}

static bool was_tried(const struct history *history, uint32_t ago) {
    for (uint32_t later = 0; later < ago; later++)
        if (history_launch(history, later)->distance == history_launch(history, ago)->distance)
            return true;
    return false;
}

/* Temporaries' addresses can take many turns to come round, and their period then fits best for a
 * moment. But over so long a turn every page looks dear, and each plan takes long. */
static void shorten_period(struct history *history) {
    uint32_t period = history->period;
    for (uint32_t ago = 0; ago < WINDOW && period > 2 * WINDOW && is_kept(history, ago); ago++) {
        uint32_t distance = history_launch(history, ago)->distance;
        if (distance && distance < history->period * 2 / 3 && !was_tried(history, ago) &&
            likeness_at(history, distance, WINDOW, period / WINDOW | 1) >= LIKENESS_THROUGHOUT)
            history->period = distance;
    }
}

uint32_t history_find_period(struct history *history) {
    double best = history->period ? likeness(history, history->period) : 0;
    for (uint32_t ago = 0; ago < WINDOW && best + LEAD < 1 && is_kept(history, ago); ago++) {
        uint32_t distance = history_launch(history, ago)->distance;
        double score = distance && !was_tried(history, ago) ? likeness(history, distance) : 0;
        if (score > best + LEAD) {
            best = score;
            history->period = distance;
        }
    }
    shorten_period(history);
    return best >= LEAST_LIKENESS ? history->period : 0;
}

bool history_has_gone_round(const struct history *history, uint32_t period) {
    for (uint32_t ago = period / 2; ago < period / 2 + WINDOW && is_kept(history, ago); ago++) {
        uint32_t distance = history_launch(history, ago)->distance;
        if (larger(distance, period) - smaller(distance, period) <= period / DRIFT_SHARE)
            return period;
    }
    return false;
}

bool history_latest_repeats(const struct history *history, uint32_t period) {
    return likeness_at(history, period, FEW, 1) >= LEAST_LIKENESS;
}
