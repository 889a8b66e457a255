#include "intercept/attach.h"

#include "backing/host_frames.h"
#include "backing/transport.h"
#include "base/options.h"
#include "base/thread.h"
#include "driver/gate.h"
#include "order/watch.h"
#include "trace/machine_code.h"
#include "trace/sites.h"

#include <stdio.h>
#include <string.h>

static tenure_status check_fit(const char *layout, const void *driver) {
    if (strcmp(layout, HOOKS_LAYOUT) != 0)
        return fail(TENURE_UNSUPPORTED, "libtenure.so is of another release than the command");
    tenure_status status = driver_start();
    if (!status && driver_handle() != driver)
        return fail(TENURE_UNSUPPORTED, "Tenure has been set to use another, %s", driver_library());
    return status;
}

const struct hooks *attach(const char *layout, const void *driver) {
    PUT_OFF_CANCELLING();
    static const struct hooks hooks = {
#define NAME(hook, symbol, parameters, arguments) hook_##hook,
        HOOKS(NAME, NAME) hook_current_synchronize, gate_enter, gate_leave,
        &host_frames_are_offered, hook_work
#undef NAME
    };
    if (option_value(OPTION_INTERCEPT) == INTERCEPT_OFF)
        return NULL;
    if (check_fit(layout, driver) != TENURE_OK) {
        (void)fprintf(stderr, "tenure: the program's calls go straight to the driver: %s\n",
                      error_message());
        return NULL;
    }
    sites_load_unwinder(); /* later callers may hold locks that a loading library needs */
    machine_code_note_stand_in((uintptr_t)layout);
    transport_note_stand_in();
    transport_look();
    watch_start();
    return &hooks;
}
