/* Linked into the library by TENURE_COVERAGE alone. Forked children of tests run no exit handlers,
 * so they would lose their counts. */
#include <stdlib.h>

void __gcov_dump(void);

__attribute__((constructor)) static void keep_counts_at_quick_exit(void) {
    at_quick_exit(__gcov_dump);
}
