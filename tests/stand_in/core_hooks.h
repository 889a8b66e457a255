/* The core's table of hooks, for calls that the CPU driver lacks. */
#ifndef TENURE_TESTS_CORE_HOOKS_H
#define TENURE_TESTS_CORE_HOOKS_H

#include "intercept/hooks.h"
#include "stand_in/unchanged.h"

#include <dlfcn.h>

static inline const struct hooks *hooks(void) {
    attach_call *attach =
        dlsym(dlopen("libtenure.so.0", RTLD_NOW | RTLD_NOLOAD), "tenure_attach_stand_in");
    CHECK(attach);
    const struct hooks *all = attach(HOOKS_LAYOUT, driver_behind_stand_in());
    CHECK(all);
    return all;
}

#endif
