/* The stand-in's own symbols. Each hands its call to the core, with the driver's function of the
 * same name. Any other symbol is found in the driver, which this library depends on. */
#include "core.h"
#include "gated.h"

#include <dlfcn.h>
#include <string.h>

#define ENTRY_NUMBER(hook, symbol, parameters, arguments) ENTRY_##symbol,
enum entry {
    HOOKS(ENTRY_NUMBER, ENTRY_NUMBER) VARIANTS(ENTRY_NUMBER, ENTRY_NUMBER) ENTRY_cuCtxSynchronize,
    ENTRY_cuGetProcAddress,
    ENTRY_cuGetProcAddress_v2,
    ENTRY_COUNT
};

static _Atomic(void *) drivers_own[ENTRY_COUNT];
static _Atomic _Bool resolved;

/* NULL if the driver is too old to have it. */
static inline void *original(enum entry entry) {
    if (!atomic_load_explicit(&resolved, memory_order_acquire))
        entries_resolve_all();
    return atomic_load_explicit(&drivers_own[entry], memory_order_relaxed);
}

static const struct {
#define FLAG(hook, symbol, parameters, arguments) _Bool(hook);
    HOOKS(FLAG, FLAG) FLAG(current_synchronize, , , )
#define SET(hook) .hook = 1,
} is_gated = {GATED_HOOKS(SET)};

static CUstream stream_or_default(CUstream stream) {
    return stream ? stream : CU_STREAM_PER_THREAD;
}

/* cuda.h renames many of these symbols, so they get their names from the assembler.
 *
 * UCX overwrites the first 13 bytes of some with a jump, and gives up its caches unless it knows
 * the instructions there. These three it does know, and they do no harm. */
#ifdef __x86_64__
#define EXPORT(entry, name, parameters)                                                            \
    EXPORTED CUresult entry parameters __asm__(name);                                              \
    __asm__(".pushsection .text\n.balign 32\n.globl " name "\n.type " name ", @function\n" name    \
            ":\n.cfi_startproc\n.rept 3\nmov $0, %eax\n.endr\njmp behind_" name                    \
            "\n.cfi_endproc\n.size " name ", . - " name "\n.popsection");                          \
    __attribute__((used)) static CUresult behind_##entry parameters __asm__("behind_" name);       \
    static CUresult behind_##entry parameters
#else
#define EXPORT(entry, name, parameters)                                                            \
    EXPORTED CUresult entry parameters __asm__(name);                                              \
    CUresult entry parameters
#endif

#define DEFINE(hook, entry, name, number, parameters, arguments, ...)                              \
    EXPORT(entry, name, parameters) {                                                              \
        hook##_call *pass_on = original(number);                                                   \
        if (!pass_on)                                                                              \
            return CUDA_ERROR_NOT_SUPPORTED;                                                       \
        const struct hooks *hooks = core_hooks();                                                  \
        if (!hooks || !is_gated.hook)                                                              \
            return hooks ? hooks->hook(__VA_ARGS__) : pass_on arguments;                           \
        hooks->enter_gate();                                                                       \
        CUresult result = hooks->hook(__VA_ARGS__);                                                \
        hooks->leave_gate();                                                                       \
        return result;                                                                             \
    }
#define DEFINE_HOOK(hook, symbol, parameters, arguments)                                           \
    DEFINE(hook, entry_##symbol, #symbol, ENTRY_##symbol, parameters, arguments, pass_on,          \
           SPREAD arguments)
#define DEFINE_ASKING(hook, symbol, parameters, arguments)                                         \
    DEFINE(hook, entry_##symbol, #symbol, ENTRY_##symbol, parameters, arguments, pass_on,          \
           __builtin_return_address(0), SPREAD arguments)

HOOKS(DEFINE_HOOK, DEFINE_ASKING)
VARIANTS(DEFINE_HOOK, DEFINE_ASKING)
DEFINE(current_synchronize, entry_cuCtxSynchronize, "cuCtxSynchronize", ENTRY_cuCtxSynchronize,
       (void), (), pass_on)

/* Numba, for one, prefers a name with _v2 wherever it finds one, and a 12.0 driver lacks these two.
 * Little rests on their hooks, so they are handed out only by cuGetProcAddress. */
__asm__(".hidden cuCtxSynchronize_v2\n.hidden cuMemAdvise_v2");

typedef CUresult find_call(const char *name, void **function, int version, cuuint64_t flags);
typedef CUresult find_call_v2(const char *name, void **function, int version, cuuint64_t flags,
                              CUdriverProcAddressQueryResult *status);
EXPORTED find_call entry_cuGetProcAddress __asm__("cuGetProcAddress");
EXPORTED find_call_v2 entry_cuGetProcAddress_v2 __asm__("cuGetProcAddress_v2");

static const struct {
    const char *symbol;
    void *function;
} entries[ENTRY_COUNT] = {
#define DESCRIBE(hook, symbol, parameters, arguments) [ENTRY_##symbol] = {#symbol, entry_##symbol},
    HOOKS(DESCRIBE, DESCRIBE) VARIANTS(DESCRIBE, DESCRIBE) DESCRIBE(, cuCtxSynchronize, , )
        DESCRIBE(, cuGetProcAddress, , ) DESCRIBE(, cuGetProcAddress_v2, , )};

void entries_resolve_all(void) {
    for (int entry = 0; entry < ENTRY_COUNT && !resolved; entry++)
        drivers_own[entry] = dlsym(tenure_stand_in_driver(), entries[entry].symbol);
    dlerror(); /* a symbol that an older driver lacks is not the program's error */
    resolved = 1;
}

void *find_original(const char *symbol) {
    for (int entry = 0; entry < ENTRY_COUNT; entry++)
        if (strcmp(entries[entry].symbol, symbol) == 0)
            return original((enum entry)entry);
    return gated_find_original(symbol);
}

/* The driver answers with the address of one of its symbols, which says what the signature is. */
static CUresult swap(CUresult result, const char *name, void **function) {
    if (result || !function || !*function)
        return result;
    int entry = 0;
    while (entry < ENTRY_COUNT && *function != original((enum entry)entry))
        entry++;
    *function = entry < ENTRY_COUNT ? entries[entry].function : gated_swap(name, *function);
    return result;
}

CUresult entry_cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags) {
    find_call *find = original(ENTRY_cuGetProcAddress);
    return find ? swap(find(name, function, version, flags), name, function)
                : CUDA_ERROR_NOT_SUPPORTED;
}

CUresult entry_cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                                   CUdriverProcAddressQueryResult *status) {
    if (name && function && strcmp(name, WAY_BEHIND_STAND_IN) == 0) {
        *function = find_original;
        return CUDA_SUCCESS;
    }
    find_call_v2 *find = original(ENTRY_cuGetProcAddress_v2);
    return find ? swap(find(name, function, version, flags, status), name, function)
                : CUDA_ERROR_NOT_SUPPORTED;
}
