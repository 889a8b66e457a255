/* Frees a block in its destructor. It does not link to Tenure, so that may run after Tenure's. */
#include <stddef.h>

static int (*free_block)(void *, void *);
static void *kept;

void free_at_exit(int (*function)(void *, void *), void *block) {
    free_block = function;
    kept = block;
}

__attribute__((destructor)) static void tidy_up(void) {
    free_block(kept, NULL);
}
