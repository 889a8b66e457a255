/* What happens when a pool cannot simply grow. No lock is held. */
#ifndef TENURE_SERVE_PRESSURE_H
#define TENURE_SERVE_PRESSURE_H

#include "growth/attempt.h"

/* Lets go of the freed blocks that the option `check` keeps out of use. observe/guard.c sets it
 * when the library is loaded. */
extern void (*pressure_end_quarantine)(void);

/* A rung that the in-kernel heap sets when the library is loaded. It frees what it can of
 * the device's memory, and says whether there may have been any. */
extern bool (*pressure_shrink_heap)(int device);

/* Has the driver's own pools and graphs give up their idle memory, and says whether there may have
 * been any. intercept/gauge.c sets it. */
extern bool (*pressure_trim_drivers_pools)(int device);

/* Unmaps closed imports, whose exporters may have given the pages up, and returns their bytes.
 * share/mapping.c sets it. */
extern size_t (*pressure_end_imports)(void);

/* Frees the imports of legacy handles whose contexts have ended unseen. intercept/ipc.c sets it. */
extern void (*pressure_close_orphans)(void);

/* Ends the lodged pages of the device (of all, given NO_DEVICE), unless they hold less than the
 * host is `lacking`. Says whether any has gone since this thread last asked. residency/lodge.c sets
 * it. */
extern bool (*pressure_end_lodged)(int device, size_t lacking);

/* Two more, which residency/pause.c sets. It says whether the device may have more room now. */
enum last_resort { SPLIT_PAGES, ASK_NEIGHBOURS };
extern bool (*pressure_find_room)(struct account *account, size_t bytes, enum last_resort resort);

/* The most that the ladder could find in this process: all that is not live, and the headroom. */
size_t pressure_reach(const struct attempt *attempt);

/* The last rung. Ending lodged pages waits for the device and loses their bytes, so it is only for
 * a request that may lack their host memory or their addresses. Says whether to try again. */
bool pressure_end_lodged_for(const struct attempt *attempt);

/* Climbs the ladder until the request is granted, or fails with a message on who holds what. */
tenure_status pressure_serve(struct attempt *attempt);

/* Fails if a tenant's live blocks leave no room under its limit, even after the handlers. */
tenure_status pressure_admit(struct attempt *attempt);

/* Waits for the frees that are overdue (see reuse/waiting.h), so that the pool need not grow.
 * Returns false for a guarded request, which may then neither wait nor grow. */
bool pressure_obey_waiting_cap(struct attempt *attempt, struct lane *own);

#endif
