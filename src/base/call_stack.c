#include "base/call_stack.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <unwind.h>

static _Atomic(__typeof__(&_Unwind_Backtrace)) walk;
static _Atomic(__typeof__(&_Unwind_GetIP)) address_of;
static _Atomic bool looked_for;

struct list {
    void **addresses;
    int count, most;
};

/* Threads that come at once all do this, and store the same. */
static void load_unwinder(void) {
    void *library = dlopen("libgcc_s.so.1", RTLD_NOW);
    if (library && (address_of = dlsym(library, "_Unwind_GetIP")))
        walk = dlsym(library, "_Unwind_Backtrace");
    looked_for = true;
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *frame, void *argument) {
    struct list *list = argument;
    void *address = (void *)atomic_load(&address_of)(frame);
    if (!address || list->count == list->most)
        return _URC_END_OF_STACK;
    if (list->count >= 0)
        list->addresses[list->count] = address;
    list->count++;
    return _URC_NO_REASON;
}

__attribute__((noinline)) int call_stack(void **addresses, int most) {
    if (!looked_for)
        load_unwinder();
    /* The walk begins with this function, which is left out. */
    struct list list = {.addresses = addresses, .count = -1, .most = most};
    if (walk)
        atomic_load (&walk)(add_frame, &list);
    return list.count < 0 ? 0 : list.count;
}
