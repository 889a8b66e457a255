/* Fails each driver call and each host allocation of an operation in turn, once and lastingly. */
#ifndef TENURE_TESTS_SWEEP_H
#define TENURE_TESTS_SWEEP_H

#include "faults/operation.h"

/* Takes those of the table whose names contain the test's argument. */
void sweep(const struct operation *table);

#endif
