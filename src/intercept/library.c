#include "intercept/library.h"

#include "base/call_stack.h"
#include "trace/machine_code.h"

#include <stdlib.h>
#include <string.h>

/* Room for Tenure's own frames, the runtime's and its caller's. */
enum { MOST_FRAMES = 16, MEMO_BITS = 4 };

struct library {
    struct loaded_file file;
    const char *name;
    bool is_runtime;
    const struct library *next;
};

/* It also stands for code that is in no file. */
static const struct library program = {.name = "program"};

/* It only grows, so a library that is loaded where another was keeps the first one's name. */
static _Atomic(const struct library *) libraries;

SLOW_PATH static const struct library *add(uintptr_t address) {
    struct library *library = malloc(sizeof *library);
    if (!library || !machine_code_find_file(address, &library->file)) {
        free(library);
        return &program;
    }
    const char *known = library_known_as(library->file.name);
    library->name = known ? known : *library->file.name ? library->file.name : program.name;
    library->is_runtime = strcmp(library->name, CUDA_RUNTIME) == 0;
    library->next = load_relaxed(&libraries);
    while (!atomic_compare_exchange_weak(&libraries, &library->next, library)) {
    }
    return library;
}

static const struct library *find(const void *address) {
    for (const struct library *each = load_acquire(&libraries); each; each = each->next)
        if ((uintptr_t)address - each->file.start < each->file.end - each->file.start)
            return each;
    return add((uintptr_t)address);
}

SLOW_PATH static const char *look_past_runtime(const void *caller) {
    void *frames[MOST_FRAMES];
    int count = call_stack(frames, MOST_FRAMES);
    int depth = 0;
    while (depth < count && frames[depth] != caller)
        depth++;
    while (depth < count && find(frames[depth])->is_runtime)
        depth++;
    return depth < count ? find(frames[depth])->name : program.name;
}

const char *library_of(const void *caller, enum certainty certainty) {
    static _Thread_local struct memo {
        uintptr_t frame;
        const char *name;
    } memos[1 << MEMO_BITS];
    const struct library *library = find(caller);
    if (!library->is_runtime)
        return library->name;
    /* These come by other ways within Tenure, so their depths say nothing about the others'. */
    if (certainty == EXACTLY)
        return look_past_runtime(caller);
    uintptr_t frame = (uintptr_t)__builtin_frame_address(0);
    struct memo *memo = &memos[scatter(frame) >> (32 - MEMO_BITS)];
    if (memo->frame != frame)
        *memo = (struct memo){frame, look_past_runtime(caller)};
    return memo->name;
}
