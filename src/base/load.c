#include "base/load.h"

#include <pthread.h>

/* The linker marks the two ends of the section. */
extern void (*const first_step[])(void) __asm__("__start_tenure_at_load");
extern void (*const end_of_steps[])(void) __asm__("__stop_tenure_at_load");

static void run_steps(void) {
    for (void (*const *step)(void) = first_step; step != end_of_steps; step++)
        (*step)();
}

__attribute__((constructor)) void load_ensure(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, run_steps);
}
