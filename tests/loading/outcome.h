/* What a constructor's allocation came to. The harness cannot check it before main(). */
#ifndef TENURE_TESTS_OUTCOME_H
#define TENURE_TESTS_OUTCOME_H

#include <tenure/tenure.h>

enum { BYTES = 4096 };

struct outcome {
    tenure_status status;
    void *block;
};

extern struct outcome early_outcome, plugin_outcomes[2];

#endif
