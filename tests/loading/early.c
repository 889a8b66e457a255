/* A library whose constructor runs before Tenure's. */
#include "outcome.h"

struct outcome early_outcome;

__attribute__((constructor)) static void allocate(void) {
    tenure_alloc_options options = {.size = sizeof options};
    early_outcome.status = tenure_owner_create(&options.owner, "early");
    if (!early_outcome.status)
        early_outcome.status =
            tenure_alloc_with(&early_outcome.block, BYTES, TENURE_DEVICE, NULL, &options);
}
