#include "meanwhile.h"

static struct interruption {
    enum tenure_cpu_moment moment;
    const char *call;
    uint64_t nth;
    void (*step)(void);
    CUcontext context;
} interruptions[2];
static size_t planned, done;

static void run_step(void *argument) {
    const struct interruption *interruption = argument;
    CHECK_CUDA(cuda.context_set_current(interruption->context));
    interruption->step();
}

static void plan_next_pause(void);

static void interrupt(void *interruption) {
    run_on_thread(run_step, interruption);
    if (++done < planned)
        plan_next_pause();
}

static void plan_next_pause(void) {
    struct interruption *next = &interruptions[done];
    CHECK_CUDA(cpu.pause(next->call, next->nth, next->moment, interrupt, next));
}

void meanwhile(enum tenure_cpu_moment moment, const char *call, uint64_t nth, void (*step)(void)) {
    CHECK(planned < COUNT_OF(interruptions));
    interruptions[planned] = (struct interruption){moment, call, nth, step, current_context()};
    if (planned++ == done)
        plan_next_pause();
}

void check_steps_ran(void) {
    if (done < planned)
        FAIL("Tenure did not reach the planned call of %s", interruptions[done].call);
}
