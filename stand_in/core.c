#include "core.h"

#include "base/symbols.h"
#include "gated.h"

#include <dlfcn.h>
#include <limits.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CORE_NAME "libtenure.so.0"

enum { FIRST_WITH_64_BITS = 3020 }; /* a version of the driver's calls */

_Atomic(const struct hooks *) attached_hooks;
static _Atomic bool given_up;

void *tenure_stand_in_driver(void) {
    static _Atomic(void *) driver;
    if (!driver)
        driver = dlopen("libtenure_driver.so", RTLD_NOW | RTLD_NOLOAD);
    return driver;
}

/* The stand-in is loaded through a link, and the core lies beside the file itself. */
static void *open_core(void) {
    void *core = dlopen(CORE_NAME, RTLD_NOW | RTLD_NOLOAD);
    char own[PATH_MAX];
    char path[PATH_MAX + sizeof CORE_NAME];
    Dl_info info;
    if (core || !dladdr(CORE_NAME, &info) || !realpath(info.dli_fname, own))
        return core;
    (void)snprintf(path, sizeof path, "%.*s/" CORE_NAME, (int)(strrchr(own, '/') - own), own);
    return dlopen(path, RTLD_NOW);
}

static bool driver_is_initialised(void) {
    CUresult (*count_devices)(int *) = find_original("cuDeviceGetCount");
    int count;
    return count_devices && count_devices(&count) == CUDA_SUCCESS;
}

/* Otherwise linked callers would be served, while the runtime's calls went past unseen. */
static bool answers_can_be_swapped(void) {
    CUresult (*find)(const char *, void **, int, cuuint64_t) = find_original("cuGetProcAddress");
    void *found = NULL;
    return find && !find("cuMemFree", &found, FIRST_WITH_64_BITS, 0) &&
           found == find_original("cuMemFree_v2");
}

/* The driver refuses a forked child's calls, and has the right errors for them. */
static void after_fork_in_child(void) {
    attached_hooks = NULL;
    given_up = true;
}

static const struct hooks *give_up(const char *cause) {
    if (!atomic_exchange(&given_up, true) && cause)
        (void)fprintf(stderr, "tenure: the program's calls go straight to the driver: %s\n", cause);
    return NULL;
}

const struct hooks *core_attach(void) {
    if (given_up || !driver_is_initialised())
        return NULL;
    if (!answers_can_be_swapped())
        return give_up("it hands out functions that it does not export");
    void *core = open_core();
    if (!core)
        return give_up(CORE_NAME " cannot be loaded");
    attach_call *attach = dlsym(core, "tenure_attach_stand_in");
    if (!attach)
        return give_up(CORE_NAME " is of an earlier release than the command");
    if (pthread_atfork(NULL, NULL, after_fork_in_child))
        return give_up("the host has no memory left");
    const struct hooks *hooks = attach(HOOKS_LAYOUT, tenure_stand_in_driver());
    return hooks ? attached_hooks = hooks : give_up(NULL);
}

/* Some libraries ask for libcuda.so. Where the folder is not on the library path, that would give
 * them the driver itself. Finding the link once, by this library's own run path, makes the loader
 * remember the name. */
static void take_second_name(void) {
    dlopen("libcuda.so", RTLD_LAZY | RTLD_NOLOAD);
}

static void *choose_ours(const char *name, void *own, void *stand_in) {
    return dlsym(tenure_stand_in_driver(), name) == own ? dlsym(stand_in, name) : NULL;
}

/* Leads libraries that open the real driver by its path to the stand-in all the same. What the
 * driver's cuGetProcAddress answers does not change. */
static bool redirect_driver(void *stand_in) {
    return stand_in &&
           symbols_redirect(tenure_stand_in_driver(), dl_iterate_phdr, choose_ours, stand_in);
}

/* If another library has loaded the driver first, it may hold the driver's own functions. Then a
 * block of Tenure's could reach them, so the stand-in only passes calls on. */
__attribute__((constructor)) static void take_the_drivers_place(void) {
    take_second_name();
    entries_resolve_all();
    gated_resolve_all();
    Dl_info own;
    void *driver = tenure_stand_in_driver();
    if (dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) == driver)
        give_up("a library has loaded it by its path");
    else if (dladdr(CORE_NAME, &own) &&
             !redirect_driver(dlopen(own.dli_fname, RTLD_LAZY | RTLD_NOLOAD)))
        (void)fputs("tenure: a library that opens the driver by its path will not be seen, since "
                    "the system forbids changing its symbols\n",
                    stderr);
    dlerror(); /* none of which is the program's error */
}
