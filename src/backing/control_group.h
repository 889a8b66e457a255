/* The memory limits that a container or a job scheduler sets, in control groups of version 1 or 2.
 */
#ifndef TENURE_BACKING_CONTROL_GROUP_H
#define TENURE_BACKING_CONTROL_GROUP_H

#include <stddef.h>

/* The least room under a limit of the process's group or of one above it, or SIZE_MAX. */
size_t control_group_room(void);

#endif
