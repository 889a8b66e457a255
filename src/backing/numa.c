#include "backing/numa.h"

#include "backing/kernel_file.h"
#include "base/util.h"

#include <limits.h>
#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifndef MPOL_F_NUMA_BALANCING
#define MPOL_F_NUMA_BALANCING (1 << 13) /* since Linux 5.12 */
#endif

enum { WEIGHTED_INTERLEAVE = 6 }; /* since Linux 6.9, whose headers have no macro to test for */

enum { MOST_NODES = 1024, WORD_BITS = sizeof(unsigned long) * CHAR_BIT };

struct policy {
    int mode;
    unsigned long nodes[MOST_NODES / WORD_BITS];
};

/* A container may refuse the call, and then refuses to set a policy too. */
static struct policy policy_of_thread(void) {
    struct policy policy = {.mode = MPOL_DEFAULT};
    syscall(SYS_get_mempolicy, &policy.mode, policy.nodes, MOST_NODES + 1UL, NULL, 0UL);
    return policy;
}

/* A mapping with no policy of its own follows that of the thread that touches it, and the threads
 * that help with that inherit this one's. */
void numa_prefer(uintptr_t address, size_t bytes, int node) {
    if (node < 0 || node >= MOST_NODES || policy_of_thread().mode != MPOL_DEFAULT)
        return;
    unsigned long nodes[MOST_NODES / WORD_BITS] = {0};
    nodes[node / WORD_BITS] = 1UL << node % WORD_BITS;
    syscall(SYS_mbind, address, bytes, MPOL_PREFERRED, nodes, MOST_NODES + 1UL, 0U);
}

bool numa_interleaves(void) {
    int mode = policy_of_thread().mode & ~MPOL_MODE_FLAGS;
    return mode == MPOL_INTERLEAVE || mode == WEIGHTED_INTERLEAVE;
}

/* A node has no figure like MemAvailable, so this adds up the parts of that. */
static bool add_room_on(int node, size_t *room) {
    static const char *const parts[] = {"MemFree", "Active(file)", "Inactive(file)",
                                        "SReclaimable"};
    char name[32];
    (void)snprintf(name, sizeof name, "node%d/meminfo", node);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        char key[48];
        (void)snprintf(key, sizeof key, "Node %d %s:", node, parts[i]);
        uint64_t kibibytes = kernel_file_number("/sys/devices/system/node", name, key, UINT64_MAX);
        if (kibibytes == UINT64_MAX)
            return false;
        *room += kibibytes * KIB;
    }
    return true;
}

/* Every other policy goes on to other nodes when its own are full. One with relative numbers does
 * not say which nodes it means. */
size_t numa_room(void) {
    struct policy policy = policy_of_thread();
    if ((policy.mode & ~(MPOL_F_STATIC_NODES | MPOL_F_NUMA_BALANCING)) != MPOL_BIND)
        return SIZE_MAX;
    size_t room = 0;
    for (int node = 0; node < MOST_NODES; node++)
        if ((policy.nodes[node / WORD_BITS] >> node % WORD_BITS & 1) && !add_room_on(node, &room))
            return SIZE_MAX;
    return room;
}
