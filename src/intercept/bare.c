/* The hooks that a process without the stand-in still has, for a transport that it loads after it
 * has allocated: those that make a block in pages pass for one from cuMemAlloc.
 *
 * They take the place of the driver's functions for whoever looks those up later. While the process
 * has no transport, and has been handed no token, they only pass calls on. */
#include "backing/transport.h"
#include "base/libraries.h"
#include "base/load.h"
#include "base/symbols.h"
#include "intercept/attach.h"
#include "intercept/ipc.h"
#include "order/watch.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

enum when { ALWAYS, IF_ONE_IS_KNOWN, IF_ONE_IS_FOUND };

/* A stand-in that has been attached since then answers for itself. */
static bool must_answer(enum when when) {
    if (!driver_is_ready() || watch_is_on())
        return false;
    return when == ALWAYS ||
           (when == IF_ONE_IS_FOUND ? transport_may_be_there()
                                    : !!load_relaxed(&transport_found)) ||
           load_relaxed(&ipc_has_opened);
}

/* The driver's own answers to these are right for a block in pages. Launchers ask them for each
 * argument, so they are spared the look. */
static bool is_the_same_for_pages(CUpointer_attribute attribute) {
    return attribute == CU_POINTER_ATTRIBUTE_DEVICE_POINTER ||
           attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER ||
           attribute == CU_POINTER_ATTRIBUTE_MEMORY_TYPE ||
           attribute == CU_POINTER_ATTRIBUTE_IS_MANAGED ||
           attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
}

#define WHEN_attribute (is_the_same_for_pages(attribute) ? IF_ONE_IS_KNOWN : IF_ONE_IS_FOUND)
#define WHEN_attributes IF_ONE_IS_FOUND
#define WHEN_set_attribute IF_ONE_IS_FOUND
#define WHEN_address_range IF_ONE_IS_FOUND
#define WHEN_page_retain IF_ONE_IS_FOUND
#define WHEN_ipc_get IF_ONE_IS_FOUND
#define WHEN_ipc_open ALWAYS /* the handle says whether it holds a token */
#define WHEN_ipc_close IF_ONE_IS_KNOWN

#define DEFINE(hook, symbol, parameters, arguments)                                                \
    static _Atomic(void *) own_##symbol;                                                           \
    static CUresult bare_##symbol parameters {                                                     \
        hook##_call *pass_on = own_##symbol;                                                       \
        return must_answer(WHEN_##hook) ? hook_##hook(pass_on, SPREAD arguments)                   \
                                        : pass_on arguments;                                       \
    }
TRANSPORT_HOOKS(DEFINE)
TRANSPORT_VARIANTS(DEFINE)

static const struct {
    const char *name;
    _Atomic(void *) *own;
    void *ours;
} entries[] = {
#define DESCRIBE(hook, symbol, parameters, arguments) {#symbol, &own_##symbol, bare_##symbol},
    TRANSPORT_HOOKS(DESCRIBE) TRANSPORT_VARIANTS(DESCRIBE)};

static void *choose(const char *name, void *own, void *unused) {
    (void)unused;
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        if (!*entries[i].own && strcmp(name, entries[i].name) == 0) {
            *entries[i].own = own;
            return entries[i].ours;
        }
    }
    return NULL;
}

static void *choose_again(const char *name, void *bound, void *unused) {
    (void)unused;
    for (size_t i = 0; i < COUNT_OF(entries); i++)
        if (bound && bound == *entries[i].own && strcmp(name, entries[i].name) == 0)
            return entries[i].ours;
    return NULL;
}

static _Thread_local bool met_busy_loader;

static int walk(library_visit *visit, void *argument) {
    int result = libraries_walk(visit, argument);
    met_busy_loader |= result == LIBRARIES_BUSY;
    return result;
}

struct search {
    unsigned left; /* to pass over */
    char path[PATH_MAX];
};

static int try_library(struct dl_phdr_info *library, size_t size, void *argument) {
    (void)size;
    struct search *search = argument;
    if (!transport_is_ucx(library->dlpi_name) || search->left--)
        return 0;
    (void)snprintf(search->path, sizeof search->path, "%s", library->dlpi_name);
    return 1;
}

/* A UCX that was loaded first may be bound to the driver already, and still be handed a token by a
 * process in which it came late. Opening a library waits until the loader has finished with it. */
static void rebind_ucx(void) {
    struct search search;
    for (unsigned count = 0; search.left = count, walk(try_library, &search) > 0; count++) {
        void *library = dlopen(search.path, RTLD_LAZY | RTLD_NOLOAD);
        if (!library)
            continue;
        symbols_rebind(library, walk, choose_again, NULL);
        dlclose(library);
    }
}

enum { PATIENCE_MILLISECONDS = 1000 };

enum step { DUE, UNDER_WAY, DONE, FORBIDDEN };

static bool begin(_Atomic enum step *step) {
    met_busy_loader = false;
    return *step == DUE && atomic_compare_exchange_strong(step, &(enum step){DUE}, UNDER_WAY);
}

/* The placing waits for the loader, and so may wait for a thread that waits for it here. No thread
 * waits for the rebinding, since the loader may be running a constructor that allocates. */
static bool place_once(void) {
    static _Atomic enum step placing, rebinding;
    if (begin(&placing)) {
        bool placed = symbols_redirect(driver_front(), walk, choose, NULL);
        placing = placed ? DONE : met_busy_loader ? DUE : FORBIDDEN;
    }
    uint64_t end = placing == UNDER_WAY ? clock_milliseconds() + PATIENCE_MILLISECONDS : 0;
    for (unsigned round = 0; placing == UNDER_WAY && clock_milliseconds() < end;)
        back_off(&round);
    if (placing == DONE && begin(&rebinding)) {
        rebind_ucx();
        rebinding = met_busy_loader ? DUE : DONE;
    }
    return placing == DONE;
}

AT_LOAD(offer_bare_hooks) {
    transport_place_hooks = place_once;
}
