/* The pages that each captured graph names. Captures that overlap in time are taken for one, and
 * only the latest graphs are remembered. No lock is held. */
#ifndef TENURE_SPILL_GRAPHS_H
#define TENURE_SPILL_GRAPHS_H

#include "spill/operands.h"

/* A launch has been captured. */
void graphs_add_captured(const struct operands *operands);

/* The graph is NULL if the capture has failed. */
void graphs_end_capture(const void *graph);
void graphs_add_executable(const void *executable, const void *graph);

/* Fills in empty operands. A graph that is not known, such as one that was built by hand, is taken
 * to name all of the device's pages, so that those do not look unused. */
void graphs_read(const void *executable, struct account *account, struct operands *operands);

#endif
