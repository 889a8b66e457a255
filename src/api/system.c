/* The exported calls on errors, options, the driver and its devices. */
#include "api/arguments.h"
#include "backing/transport.h"
#include "base/options.h"
#include "control/server.h"
#include "driver/device.h"
#include "growth/source.h"
#include "ledger/account.h"
#include "order/deferred.h"
#include "order/watch.h"
#include "serve/trim.h"
#include "trace/trace.h"

const char *tenure_status_name(tenure_status status) {
    switch (status) {
#define NAME(status)                                                                               \
    case status:                                                                                   \
        return #status;
        NAME(TENURE_OK)
        NAME(TENURE_OUT_OF_MEMORY)
        NAME(TENURE_INVALID_ARGUMENT)
        NAME(TENURE_INVALID_OPTION)
        NAME(TENURE_UNKNOWN_POINTER)
        NAME(TENURE_INTERIOR_POINTER)
        NAME(TENURE_ALREADY_FREED)
        NAME(TENURE_FOREIGN_POINTER)
        NAME(TENURE_NO_DRIVER)
        NAME(TENURE_NO_DEVICE)
        NAME(TENURE_UNSUPPORTED)
        NAME(TENURE_CAPTURING)
        NAME(TENURE_FORKED)
        NAME(TENURE_DRIVER_ERROR)
        NAME(TENURE_CORRUPT)
        NAME(TENURE_BAD_TOKEN)
        NAME(TENURE_STALE_TOKEN)
        NAME(TENURE_ACCESS_DENIED)
        NAME(TENURE_SYSTEM_ERROR)
        NAME(TENURE_BUSY)
#undef NAME
    }
    return "no tenure_status";
}

const char *tenure_last_error(void) {
    return error_message();
}

const char *tenure_version(void) {
    return TENURE_VERSION;
}

tenure_status tenure_set_option(const char *name, const char *value) {
    if (!name || !value)
        return fail_null(name ? "value" : "name");
    enum option changed;
    tenure_status status = option_set(name, value, &changed);
    if (status)
        return status;
    if (changed == OPTION_DEVICE_LIMIT || changed == OPTION_HOST_LIMIT ||
        changed == OPTION_PINNED_LIMIT)
        trim_to_limits();
    struct account *pinned = account_at(account_number(TENURE_PINNED, NO_DEVICE));
    if (pinned)
        account_doubt_cap(pinned); /* its cap may have changed */
    deferred_caps_changed();
    if (changed == OPTION_CONTROL)
        control_start_if_due();
    if (changed == OPTION_DEVICE_BACKING)
        transport_look();
    if (changed == OPTION_TRACE_FILE || changed == OPTION_CHECK)
        trace_options_changed();
    return TENURE_OK;
}

size_t tenure_option_count(void) {
    return OPTION_COUNT;
}

tenure_status tenure_get_option(size_t index, tenure_option_info *info) {
    if (index >= OPTION_COUNT)
        return fail(TENURE_INVALID_ARGUMENT, "there is no option %zu: there are %d", index,
                    OPTION_COUNT);
    tenure_status status = sized_check(info, tenure_option_info);
    if (status)
        return status;
    tenure_option_info found = {0};
    option_describe((enum option)index, &found);
    sized_write(info, &found);
    return TENURE_OK;
}

tenure_status tenure_get_driver_info(tenure_driver_info *info) {
    tenure_driver_info found = {0};
    tenure_status status = sized_check(info, tenure_driver_info);
    if (status || (status = device_count(&found.device_count)))
        return status;
    found.name = driver_name();
    found.library = driver_library();
    found.version = driver_version();
    found.context_fences = cuda.context_record_event != NULL;
    found.intercepting = watch_is_on();
    sized_write(info, &found);
    return TENURE_OK;
}

tenure_status tenure_get_device_info(int device, tenure_device_info *info) {
    tenure_device_info found = {0};
    tenure_status status = sized_check(info, tenure_device_info);
    if (status || (status = device_describe(device, &found)))
        return status;
    found.classic_tenants = source_has_classic_tenants(device);
    sized_write(info, &found);
    return TENURE_OK;
}
