/* The hooks that a process without the stand-in still has, for a transport that it loads after it
 * has allocated: those that make a block in pages pass for one from cuMemAlloc.
 *
 * They take the place of the driver's functions for whoever looks those up later. While the process
 * has no transport, they only pass calls on. */
#include "backing/transport.h"
#include "base/libraries.h"
#include "base/load.h"
#include "base/symbols.h"
#include "intercept/attach.h"
#include "order/watch.h"

#include <pthread.h>
#include <string.h>

/* A stand-in that has been attached since then answers for itself. */
static bool must_answer(void) {
    return driver_is_ready() && !watch_is_on() && transport_look();
}

#define DEFINE(hook, symbol, parameters, arguments)                                                \
    static _Atomic(void *) own_##symbol;                                                           \
    static CUresult bare_##symbol parameters {                                                     \
        hook##_call *pass_on = own_##symbol;                                                       \
        return must_answer() ? hook_##hook(pass_on, SPREAD arguments) : pass_on arguments;         \
    }
TRANSPORT_HOOKS(DEFINE)
TRANSPORT_VARIANTS(DEFINE)

static void *choose(const char *name, void *own, void *unused) {
    (void)unused;
    static const struct {
        const char *name;
        _Atomic(void *) *own;
        void *ours;
    } entries[] = {
#define DESCRIBE(hook, symbol, parameters, arguments) {#symbol, &own_##symbol, bare_##symbol},
        TRANSPORT_HOOKS(DESCRIBE) TRANSPORT_VARIANTS(DESCRIBE)};
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        if (!*entries[i].own && strcmp(name, entries[i].name) == 0) {
            *entries[i].own = own;
            return entries[i].ours;
        }
    }
    return NULL;
}

static bool placed;

static void place(void) {
    placed = symbols_redirect(driver_front(), libraries_walk, choose, NULL);
}

static bool place_once(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, place);
    return placed;
}

AT_LOAD(offer_bare_hooks) {
    transport_place_hooks = place_once;
}
