/* Pinned memory prefers its device's NUMA node, unless the user has set a policy, as numactl does.
 */
#include "host.h"
#include "kernel_files.h"
#include "system.h"

#include <linux/mempolicy.h>
#include <sys/syscall.h>
#include <unistd.h>

static const uint32_t own_mappings[] = {0, TENURE_HUGE_PAGES};

/* Node 0 is the one that every machine has. */
static void set_policy(int mode) {
    unsigned long nodes = mode != MPOL_DEFAULT && mode != MPOL_LOCAL;
    if (syscall(SYS_set_mempolicy, mode, &nodes, 2UL) != 0)
        skip("this process cannot set a policy for node 0");
}

static void start_on_node_zero(void) {
    show_file("/sys/bus/pci/devices/*", "numa_node", "0\n");
    show_file("/proc", "meminfo", "MemAvailable: 524288 kB\n");
    use_device(0);
}

/* The kernel follows a mapping's own policy before the thread's, and MPOL_DEFAULT is none. */
static void check_policy_of_new_blocks(int expected) {
    for (size_t i = 0; i < COUNT_OF(own_mappings); i++) {
        void *block = new_block_with(SLAB, TENURE_PINNED, own_mappings[i], NULL);
        int mode = -1;
        CHECK_EQUAL(syscall(SYS_get_mempolicy, &mode, NULL, 0UL, block, MPOL_F_ADDR), 0);
        CHECK_EQUAL(mode, expected);
        CHECK_OK(tenure_free(block, NULL));
        CHECK_OK(tenure_trim());
    }
}

TEST(without_a_policy_the_devices_node_is_preferred) {
    set_policy(MPOL_DEFAULT);
    start_on_node_zero();
    check_policy_of_new_blocks(MPOL_PREFERRED);
}

TEST(no_policy_of_the_users_is_overridden) {
    const int modes[] = {MPOL_BIND, MPOL_INTERLEAVE, MPOL_PREFERRED, MPOL_LOCAL};
    start_on_node_zero();
    for (size_t i = 0; i < COUNT_OF(modes); i++) {
        set_policy(modes[i]);
        check_policy_of_new_blocks(MPOL_DEFAULT);
    }
}

TEST(pinned_memory_has_huge_pages_unless_it_is_interleaved) {
    use_device(0);
    set_policy(MPOL_INTERLEAVE);
    need_huge_pages_on_request();
    uint64_t before = shared_huge_page_bytes();
    new_block(2 * SLAB, TENURE_PINNED, NULL);
    CHECK_EQUAL(shared_huge_page_bytes(), before);

    set_policy(MPOL_DEFAULT);
    new_block(2 * SLAB, TENURE_PINNED, NULL);
    need_huge_pages_on_request();
    CHECK(shared_huge_page_bytes() > before);
}

TEST(a_bound_process_is_refused_more_than_its_nodes_have) {
    start_on_node_zero();
    show_file("/sys/devices/system/node/node*", "meminfo",
              "Node 0 MemTotal:  1048576 kB\nNode 0 MemFree:   8192 kB\nNode 0 Active:  99 kB\n"
              "Node 0 Active(file):  4096 kB\nNode 0 Inactive(file):  2048 kB\n"
              "Node 0 SReclaimable:  1024 kB\n");
    set_policy(MPOL_BIND);
    check_available(15);
    CHECK_CONTAINS(tenure_last_error(), "more NUMA nodes");
    set_policy(MPOL_BIND | MPOL_F_STATIC_NODES);
    check_available(15);
    set_policy(MPOL_INTERLEAVE);
    check_available(512);
}
