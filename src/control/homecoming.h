/* Ending a spill once the job needs less, also in a process that has fallen silent. */
#ifndef TENURE_CONTROL_HOMECOMING_H
#define TENURE_CONTROL_HOMECOMING_H

/* One thread calls it four times a second, with no lock held. */
void homecoming_tick(void);

#endif
