/* A library that makes a call of up to three words for its caller, from a frame of its own. */
#include <stdint.h>

typedef int call(uintptr_t, uintptr_t, uintptr_t);
int FUNCTION(call *const *chain, uintptr_t first, uintptr_t second, uintptr_t third);

/* The chain is the next such library's function and then the driver's, or NULL and the driver's. */
__attribute__((no_sanitize("undefined"))) int FUNCTION(call *const *chain, uintptr_t first,
                                                       uintptr_t second, uintptr_t third) {
    __typeof__(FUNCTION) *next = (__typeof__(FUNCTION) *)(void (*)(void))chain[0];
    call *const rest[] = {0, chain[1]};
    volatile int result = next ? next(rest, first, second, third) : chain[1](first, second, third);
    return result;
}
