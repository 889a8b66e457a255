#include "plan.h"

#include "scenarios/scenario.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

/* Past the deadline, for reaching a quiet point. */
enum { OVERTIME_SECONDS = 20 };

/* The share of its time that a run aims to need, which leaves the rest for what varies. */
#define AIM 0.8

struct plan plan = {.operations = 300000, .eras = 3, .seed = 1, .seconds = 90, .sample = 64};

static uint64_t start_time;
static _Atomic(const char *) present_stage = "starting";

static void read_argument(void) {
    static char *const names[] = {"operations", "eras", "seed", "seconds", "sample", NULL};
    uint64_t *const figures[] = {&plan.operations, &plan.eras, &plan.seed, &plan.seconds,
                                 &plan.sample};
    char *text = strdup(test_argument());
    CHECK(text);
    for (char *rest = text; *rest;) {
        char *value = NULL;
        char *end = NULL;
        int place = getsubopt(&rest, names, &value);
        if (place >= 0 && value)
            *figures[place] = strtoull(value, &end, 10);
        if (!end || *end || !*figures[place])
            FAIL("the argument is a list such as operations=N,eras=N,seed=N,seconds=N,sample=N");
    }
    free(text);
    if (plan.eras < 2)
        FAIL("it takes two eras to compare usage");
}

static void read_machine(void) {
    tenure_device_info device = {.size = sizeof device};
    CHECK_OK(tenure_get_device_info(0, &device));
    plan.managed = attribute_of_device(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS);
    plan.classic = !device.page_bytes || !strcmp(option_named("device_backing").value, "classic");
    plan.limited = option_named("device_limit").number != UINT64_MAX;
}

/* Bounds every wait of the run, those inside Tenure and the driver too. */
static void *watch(void *unused) {
    (void)unused;
    while (seconds_so_far() < (double)(plan.seconds + OVERTIME_SECONDS))
        sleep_milliseconds(1000);
    FAIL("stuck while %s, after %.0f s", atomic_load(&present_stage), seconds_so_far());
}

void plan_begin(void) {
    read_argument();
    read_machine();
    start_time = now_milliseconds();
    pthread_t watcher;
    CHECK_EQUAL(pthread_create(&watcher, NULL, watch, NULL), 0);
    CHECK_EQUAL(pthread_detach(watcher), 0);
}

void plan_enter(const char *stage) {
    present_stage = stage;
}

double seconds_so_far(void) {
    return (double)(now_milliseconds() - start_time) / 1000;
}

bool is_late(void) {
    return seconds_so_far() > (double)plan.seconds;
}

bool is_behind(uint64_t operations) {
    return seconds_so_far() / (double)plan.seconds >
           AIM * (double)operations / (double)plan.operations;
}
