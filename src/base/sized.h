/* The public structs, which start with their size.
 *
 * A caller's struct is smaller than ours if it was compiled for an earlier release, and larger for
 * a later one. So it is never used in place, unless its size has been seen to be ours. */
#ifndef TENURE_BASE_SIZED_H
#define TENURE_BASE_SIZED_H

#include "base/error.h"

/* The last field that each struct had when it was first released. These never change. A new field
 * goes after the struct's old size, and never into its padding. */
#define FIRST_END_tenure_alloc_options tag
#define FIRST_END_tenure_pipeline_array role
#define FIRST_END_tenure_pipeline_options stream
#define FIRST_END_tenure_chunk stream
#define FIRST_END_tenure_heap_info wrong_frees
#define FIRST_END_tenure_field flags
#define FIRST_END_tenure_type field_count
#define FIRST_END_tenure_tenant_info retries
#define FIRST_END_tenure_pause_info staying_bytes
#define FIRST_END_tenure_stats allocations
#define FIRST_END_tenure_address_info orphaned
#define FIRST_END_tenure_option_info number
#define FIRST_END_tenure_driver_info context_fences
#define FIRST_END_tenure_device_info compute_minor

#define FIRST_SIZE(type) round_up(offsetof(type, FIRST_END_##type) + 1, _Alignof(type))

/* Refuses a struct that is missing, or whose size no release has had. */
#define sized_check(theirs, type) sized_check_bytes(theirs, FIRST_SIZE(type), #type)

/* The same, and copies it. Fields that it lacks become zero, and those that we lack must be zero.
 */
#define sized_read(ours, theirs, type)                                                             \
    sized_read_bytes(ours, sizeof(type), theirs, FIRST_SIZE(type), #type)

/* Fills all of a struct that has been checked, but for its size. Fields that we lack become zero.
 */
#define sized_write(theirs, ours) sized_write_bytes(theirs, ours, sizeof *(ours))

tenure_status sized_check_bytes(const void *theirs, size_t least, const char *type);
tenure_status sized_read_bytes(void *ours, size_t size, const void *theirs, size_t least,
                               const char *type);
void sized_write_bytes(void *theirs, const void *ours, size_t size);

#endif
