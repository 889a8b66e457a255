/* The exported calls on pausing. */
#include "api/arguments.h"
#include "residency/marks.h"
#include "residency/pause.h"

tenure_status tenure_pause(tenure_pause_info *info) {
    tenure_status status = info ? sized_check(info, tenure_pause_info) : TENURE_OK;
    if (status || (status = driver_start()))
        return status;
    if ((status = pause_begin()))
        return fail(status, "cannot pause: %s", error_save().text);
    tenure_pause_info found = pause_info(TENURE_ALL_DEVICES);
    if (info)
        sized_write(info, &found);
    return TENURE_OK;
}

tenure_status tenure_resume(void) {
    tenure_status status = pause_end();
    return status ? fail(status, "cannot resume: %s", error_save().text) : TENURE_OK;
}

tenure_status tenure_discardable_begin(void) {
    marks_begin_discardable();
    return TENURE_OK;
}

tenure_status tenure_discardable_end(void) {
    return marks_end_discardable() ? TENURE_OK
                                   : fail(TENURE_INVALID_ARGUMENT,
                                          "tenure_discardable_end() has no "
                                          "tenure_discardable_begin() to match on this thread");
}
