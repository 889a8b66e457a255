/* The launches that a device has been given, and the loop in them. It is pure arithmetic. */
#ifndef TENURE_SPILL_HISTORY_H
#define TENURE_SPILL_HISTORY_H

#include "base/util.h"

/* Launches of one function with one shape take about the same time. */
struct kernel {
    uint64_t function, shape;
};

/* Bytes that a launch names, at their addresses in the pool. A graph names some several times. */
struct named {
    uint64_t start, bytes;
    float times;
};

struct launch {
    struct kernel kernel;
    uint64_t signature;
    uint64_t first; /* the number of its first entry in `named` */
    uint32_t count;
    uint32_t distance; /* to the last launch that was just like it; zero if there was none */
};

/* A loop is found if it has half as many. */
enum { HISTORY_LAUNCHES = 1 << 17, HISTORY_NAMED = 1 << 20, HISTORY_SIGNATURES = 1 << 17 };

/* Zeroed memory is an empty one. */
struct history {
    uint64_t launch_count, named_count; /* ever */
    uint32_t period;
    struct launch launches[HISTORY_LAUNCHES];
    struct named named[HISTORY_NAMED];
    uint64_t latest[HISTORY_SIGNATURES]; /* by signature, a launch's number plus one */
};

void history_add(struct history *history, struct kernel kernel, const struct named *named,
                 size_t count);

/* The number of launches after which the latest ones repeat, or zero if they do not. */
uint32_t history_find_period(struct history *history);

/* Whether the launches of half that period ago repeated too. If not, the latest ones may only be
 * like the end of an earlier phase, which tells nothing of the long run. */
bool history_has_gone_round(const struct history *history, uint32_t period);

/* Whether the last few launches are like those of one period ago. */
bool history_latest_repeats(const struct history *history, uint32_t period);

/* `ago` is zero for the latest. */
static inline const struct launch *history_launch(const struct history *history, uint32_t ago) {
    return &history->launches[(history->launch_count - 1 - ago) % HISTORY_LAUNCHES];
}

static inline const struct named *history_named(const struct history *history,
                                                const struct launch *launch, uint32_t index) {
    return &history->named[(launch->first + index) % HISTORY_NAMED];
}

#endif
