/* A library whose constructor allocates while another thread's first call waits for the loader. */
#include "outcome.h"

#include <poll.h>
#include <pthread.h>

/* Too short a time would make the test pass, not fail. */
enum { HEAD_START_MILLISECONDS = 300 };

struct outcome plugin_outcomes[2];
pthread_t plugin_thread;

static void *allocate(void *argument) {
    struct outcome *outcome = argument;
    outcome->status = tenure_alloc(&outcome->block, BYTES, TENURE_DEVICE, NULL);
    return NULL;
}

__attribute__((constructor)) static void allocate_on_two_threads(void) {
    if (pthread_create(&plugin_thread, NULL, allocate, &plugin_outcomes[0]) != 0)
        return;
    poll(NULL, 0, HEAD_START_MILLISECONDS);
    allocate(&plugin_outcomes[1]);
}
