/* What a process under control does unasked, a few times a second. */
#ifndef TENURE_CONTROL_UPKEEP_H
#define TENURE_CONTROL_UPKEEP_H

/* The body of the thread. */
void *upkeep_run(void *unused);

#endif
