/* The way to the driver's own functions in a process that has the stand-in, where even the driver's
 * handle leads to the stand-in's. */
#ifndef TENURE_DRIVER_BEHIND_H
#define TENURE_DRIVER_BEHIND_H

/* For this name, the stand-in's cuGetProcAddress_v2 gives such a function. The driver's gives none.
 */
#define WAY_BEHIND_STAND_IN "tenure_find_original"
typedef void *original_call(const char *symbol);

#endif
