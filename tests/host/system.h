/* What the operating system says about memory, and the limits that a test puts on itself. */
#ifndef TENURE_TESTS_SYSTEM_H
#define TENURE_TESTS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>
#include <time.h>

/* Of this process. */
uint64_t resident_bytes(void);
uint64_t shared_huge_page_bytes(void);
size_t open_descriptors(void);
size_t running_threads(void);
bool is_mapped(const void *address);
bool maps_file_named(const char *part);

/* Of the machine. Every other process changes the second. */
uint64_t total_memory_bytes(void);
uint64_t available_memory_bytes(void);

/* Skips the case unless the kernel gives a shared mapping a huge page on request, and only then. */
void need_huge_pages_on_request(void);

/* Lowers a soft limit, such as RLIMIT_NOFILE, and returns the old one. */
uint64_t set_limit(int resource, uint64_t value);

/* Gives this process, and the children that it starts, an empty /dev/shm of 64 MiB. It takes
 * privileges, and says whether it worked. */
bool use_private_dev_shm(void);
size_t dev_shm_files_since(time_t start);

/* Watches the process's one memory file of about this size, without keeping it alive. The kernel
 * reports its end when the last descriptor and mapping have gone, whatever other processes do. */
int watch_memory_file(pid_t process, size_t bytes);
bool memory_file_has_ended(int watch);
/* Waits for that, and ends the watch. Skips the case if this kernel makes no such reports. */
void check_memory_file_ends(int watch);

#endif
