#include "driver/quiesce.h"

#include <sys/mman.h>

/* The driver takes twenty times as long over a byte if it has to get a page for that. So a context
 * that has been waited for this often keeps one byte, and with it the page, until it ends. */
enum { WAITS_BEFORE_KEEPING = 64 };

static bool free_device_memory(struct context *context) {
    CUdeviceptr block;
    if (atomic_fetch_add(&context->waits, 1) == WAITS_BEFORE_KEEPING)
        cuda.memory_alloc(&block, 1);
    return !cuda.memory_alloc(&block, 1) && !cuda.memory_free(block);
}

/* Slower, but needs no room on the card. A page that stays registered stays mapped. */
static bool unpin_a_page(void) {
    void *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (page == MAP_FAILED)
        return false;
    bool pinned = !cuda.host_register(page, 1, 0);
    bool unpinned = pinned && !cuda.host_unregister(page);
    if (pinned == unpinned)
        munmap(page, 1);
    return unpinned;
}

static bool quiesce_context(struct context *context) {
    struct context_scope scope;
    if (!context_enter(context, &scope))
        return context_is_dead(context);
    bool waited = free_device_memory(context) || unpin_a_page();
    context_leave(&scope);
    return waited;
}

bool quiesce(uint64_t devices) {
    struct context *current; /* which joins the list if it is new */
    bool quiet = driver_is_ready() && context_current(&current) == TENURE_OK;
    for (struct context *each = context_first(); each && quiet; each = context_next(each))
        quiet = !(devices >> each->device & 1) || quiesce_context(each);
    return quiet;
}
