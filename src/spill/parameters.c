/* The driver tells a kernel's sort and its number of parameters only by refusing a question, which
 * can take it longer than a launch. So its answers are kept.
 *
 * A handle may pass to another kernel unseen. Each launch therefore asks about the last parameter,
 * which shows that there are that many. A size may still be out of date. It is trusted only within
 * the page that its argument starts in, where reading too far can spoil no more than a guess. */
#include "spill/parameters.h"

#include "base/lock.h"
#include "driver/driver.h"

enum { MOST_KEPT = 112, PLACES = 4096, LEAST_HOST_PAGE = 4096 };

struct layout {
    CUfunction function;
    size_t end; /* of the last parameter */
    uint32_t count;
    bool is_kernel;
    uint16_t sizes[MOST_KEPT]; /* of the first ones */
};

STATIC_LOCK(layouts_lock, LOCK_SPILL)
static struct layout layouts[PLACES];

struct parameter {
    size_t offset, bytes; /* it has no bytes if there is none */
};

static struct parameter ask(const struct layout *layout, size_t index) {
    struct parameter it;
    CUresult result =
        layout->is_kernel
            ? cuda.kernel_parameter((CUkernel)layout->function, index, &it.offset, &it.bytes)
            : cuda.function_parameter(layout->function, index, &it.offset, &it.bytes);
    return result ? (struct parameter){0} : it;
}

static bool is_current(const struct layout *layout, CUfunction function) {
    if (layout->function != function || !layout->count)
        return false;
    struct parameter last = ask(layout, layout->count - 1);
    return last.bytes && last.offset + last.bytes == layout->end;
}

static void learn(struct layout *layout, CUfunction function) {
    *layout = (struct layout){.function = function};
    layout->is_kernel = !ask(layout, 0).bytes;
    for (struct parameter it; (it = ask(layout, layout->count)).bytes; layout->count++) {
        layout->end = it.offset + it.bytes;
        if (layout->count < MOST_KEPT)
            layout->sizes[layout->count] = (uint16_t)it.bytes;
    }
}

static void copy_layout(struct layout *target, const struct layout *source) {
    lock_acquire(&layouts_lock);
    *target = *source;
    lock_release(&layouts_lock);
}

void parameters_scan(CUfunction function, void *const *arguments, argument_reader *read,
                     void *state) {
    if (!cuda.function_parameter || !cuda.kernel_parameter)
        return;
    struct layout layout, *place = &layouts[scatter((uintptr_t)function) % PLACES];
    copy_layout(&layout, place);
    if (!is_current(&layout, function)) {
        learn(&layout, function);
        copy_layout(place, &layout);
    }
    for (size_t i = 0; i < layout.count && arguments[i]; i++) {
        size_t room = LEAST_HOST_PAGE - (uintptr_t)arguments[i] % LEAST_HOST_PAGE;
        bool trusted = i < MOST_KEPT && layout.sizes[i] <= room;
        read(state, arguments[i], trusted ? layout.sizes[i] : ask(&layout, i).bytes);
    }
}
