/* A library whose constructor runs before Tenure's. */
#include "outcome.h"

#include <string.h>

struct outcome early_outcome;

/* The loader passes the program's arguments. */
__attribute__((constructor)) static void allocate(int count, char **arguments) {
    if (count > 2 && strcmp(arguments[2], "trim") == 0 && (early_outcome.status = tenure_trim()))
        return;
    tenure_alloc_options options = {.size = sizeof options};
    early_outcome.status = tenure_owner_create(&options.owner, "early");
    if (!early_outcome.status)
        early_outcome.status =
            tenure_alloc_with(&early_outcome.block, BYTES, TENURE_DEVICE, NULL, &options);
}
