/* Linked into the library by TENURE_COVERAGE alone. Forked children of tests run no exit handlers,
 * so they would lose their counts. */
#include <stdlib.h>

void __gcov_dump(void);

__attribute__((constructor)) static void keep_counts_at_quick_exit(void) {
    at_quick_exit(__gcov_dump);
}

/* The counts are written by a destructor, so what AT_THE_END would put off runs at once. */
__attribute__((visibility("hidden"))) int on_exit(void (*handler)(int, void *), void *argument) {
    handler(0, argument);
    return 0;
}
