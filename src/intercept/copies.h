/* Copies between devices that the stand-in cannot send on a detour. */
#ifndef TENURE_INTERCEPT_COPIES_H
#define TENURE_INTERCEPT_COPIES_H

/* Comes before a graph's copy node, a batch or a copy of an array's row. It opens the devices in
 * use to each other, and to the current one. */
void copies_open_peers(void);

#endif
