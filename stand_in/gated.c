#include "gated.h"

#include "core.h"

#include <dlfcn.h>
#include <string.h>

/* A later driver may have calls that are not listed. Those that are named like work get a spare. */
/* clang-format off */
#define EIGHT_SPARES(SPARE, row) \
    SPARE(row##0) SPARE(row##1) SPARE(row##2) SPARE(row##3) SPARE(row##4) SPARE(row##5) \
    SPARE(row##6) SPARE(row##7)
#define SPARES(SPARE) \
    EIGHT_SPARES(SPARE, spare_a) EIGHT_SPARES(SPARE, spare_b) EIGHT_SPARES(SPARE, spare_c) \
    EIGHT_SPARES(SPARE, spare_d) EIGHT_SPARES(SPARE, spare_e) EIGHT_SPARES(SPARE, spare_f)
/* clang-format on */

#define NUMBER(symbol) NUMBER_##symbol,
enum { GATED_SYMBOLS(NUMBER) SPARES(NUMBER) COUNT };

static _Atomic(void *) drivers_own[COUNT];

#define WORK_OF(symbol, work) [NUMBER_##symbol] = (work),
static const unsigned works[COUNT] = {SEEN_SYMBOLS(WORK_OF)};

#define LIST(...)                                                                                  \
    { __VA_ARGS__ }
#define AS_ARRAY(words) (const uintptr_t[]) LIST words

/* NULL if the driver is too old to have it. */
__attribute__((noinline)) static void *resolve(int number, const char *symbol) {
    void *function = dlsym(tenure_stand_in_driver(), symbol);
    if (!function)
        dlerror(); /* which is not the program's error */
    return drivers_own[number] = function;
}

static inline void *original(int number, const char *symbol) {
    void *function = atomic_load_explicit(&drivers_own[number], memory_order_relaxed);
    return function ? function : resolve(number, symbol);
}

#define BODY(number, symbol)                                                                       \
    {                                                                                              \
        any_call *pass_on = original(number, symbol);                                              \
        const struct hooks *hooks = pass_on ? core_hooks() : NULL;                                 \
        if (works[number] && hooks &&                                                              \
            ((works[number] & ~(unsigned)WORK_PER_THREAD) >= WORK_FIRST_COPY ||                    \
             atomic_load_explicit(hooks->sees_work, memory_order_relaxed)))                        \
            return hooks->work(works[number], pass_on, AS_ARRAY(THE_WORDS));                       \
        if (hooks)                                                                                 \
            hooks->enter_gate();                                                                   \
        CUresult result = pass_on ? pass_on THE_WORDS : CUDA_ERROR_NOT_SUPPORTED;                  \
        if (hooks)                                                                                 \
            hooks->leave_gate();                                                                   \
        return result;                                                                             \
    }
#define DEFINE(symbol)                                                                             \
    EXPORTED any_call entry_##symbol __asm__(#symbol);                                             \
    CUresult entry_##symbol WORDS BODY(NUMBER_##symbol, #symbol)
#define DEFINE_SPARE(spare) static CUresult spare WORDS BODY(NUMBER_##spare, "")

GATED_SYMBOLS(DEFINE)
SPARES(DEFINE_SPARE)

static const struct {
    const char *symbol; /* NULL for a spare */
    any_call *function;
} entries[COUNT] = {
#define DESCRIBE(symbol) {#symbol, entry_##symbol},
#define DESCRIBE_SPARE(spare) {NULL, spare},
    GATED_SYMBOLS(DESCRIBE) SPARES(DESCRIBE_SPARE)};

void gated_resolve_all(void) {
    for (int number = 0; entries[number].symbol; number++)
        original(number, entries[number].symbol);
}

void *gated_find_original(const char *symbol) {
    for (int number = 0; entries[number].symbol; number++)
        if (strcmp(entries[number].symbol, symbol) == 0)
            return original(number, symbol);
    return dlsym(tenure_stand_in_driver(), symbol);
}

static _Bool is_named_like_work(const char *name) {
    static const char *const starts[] = {"cuLaunch",      "cuMemcpy",           "cuMemset",
                                         "cuGraphLaunch", "cuStreamWriteValue", "cuStreamWaitValue",
                                         "cuTensorMap"};
    for (size_t i = 0; i < sizeof starts / sizeof *starts; i++)
        if (strncmp(name, starts[i], strlen(starts[i])) == 0)
            return 1;
    return 0;
}

/* A symbol is the name that was asked for, or that with a suffix. */
void *gated_swap(const char *name, void *function) {
    for (int number = 0; number < COUNT; number++) {
        const char *symbol = entries[number].symbol;
        void *held = NULL;
        if (symbol
                ? strncmp(symbol, name, strlen(name)) == 0 && original(number, symbol) == function
                : is_named_like_work(name) &&
                      (atomic_compare_exchange_strong(&drivers_own[number], &held, function) ||
                       held == function))
            return entries[number].function;
    }
    return function;
}
