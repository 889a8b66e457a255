/* Host memory that would get the process killed by its control group is refused. */
#include "host.h"
#include "kernel_files.h"

#define V1 "/sys/fs/cgroup/memory"
#define V2 "/sys/fs/cgroup"
#define UNLIMITED "9223372036854771712\n"
#define MIB_16 "16777216\n"
#define MIB_32 "33554432\n"
#define MIB_64 "67108864\n"
#define MIB_128 "134217728\n"

static void start_in(const char *groups) {
    use_device(0);
    show_file("/proc", "meminfo", "MemTotal: 1048576 kB\nMemAvailable: 524288 kB\n");
    show_file("/proc/self", "cgroup", groups);
}

static void show_first_version(const char *folder, const char *limit, const char *usage) {
    show_file(folder, "cgroup.procs", "1\n");
    show_file(folder, "memory.limit_in_bytes", limit);
    show_file(folder, "memory.usage_in_bytes", usage);
}

static void show_second_version(const char *folder, const char *limit, const char *usage) {
    show_file(folder, "cgroup.procs", "1\n");
    show_file(folder, "memory.max", limit);
    show_file(folder, "memory.current", usage);
}

TEST(a_jobs_limit_holds_for_its_tasks) {
    start_in("5:cpu,cpuacct:/elsewhere\n4:memory:/slurm/job/task\n1:name=systemd:/\n0::/\n");
    show_first_version(V1, UNLIMITED, MIB_128);
    show_first_version(V1 "/slurm", UNLIMITED, MIB_128);
    show_first_version(V1 "/slurm/job", MIB_128, MIB_32);
    show_first_version(V1 "/slurm/job/task", UNLIMITED, MIB_16);
    check_available(96);
    CHECK_OK(tenure_free(new_block(95 * MIB, TENURE_PINNED, NULL), NULL));
}

TEST(the_group_with_the_least_room_decides) {
    start_in("4:memory:/job/task\n");
    show_first_version(V1 "/job", MIB_128, MIB_32);
    show_first_version(V1 "/job/task", MIB_64, MIB_16);
    check_available(48);
    show_first_version(V1 "/job", MIB_64, MIB_128);
    check_available(0);
}

TEST(the_file_cache_of_all_groups_below_counts_as_room) {
    start_in("4:memory:/job\n");
    show_first_version(V1 "/job", MIB_128, MIB_128);
    show_file(V1 "/job", "memory.stat",
              "inactive_file 0\nactive_file 0\ntotal_inactive_file " MIB_32
              "total_active_file " MIB_16);
    check_available(48);
}

TEST(memory_may_share_a_tree_with_other_controllers) {
    start_in("5:name=memory:/wrong\n4:cpu,memory,pids:/a:b\n");
    show_first_version(V1 "/wrong", MIB_32, MIB_16);
    show_first_version(V1 "/a:b", MIB_64, MIB_16);
    check_available(48);
}

TEST(a_container_has_only_its_own_part_of_the_tree) {
    start_in("4:memory:/docker/box\n");
    show_first_version(V1, MIB_128, MIB_32);
    check_available(96);

    start_in("4:memory:/docker/box/service\n");
    show_first_version(V1 "/service", MIB_64, MIB_16);
    check_available(48);
}

TEST(the_limit_of_a_hidden_group_above_holds) {
    start_in("4:memory:/kubepods/pod/box\n");
    show_first_version(V1, UNLIMITED, MIB_16);
    show_file(V1, "memory.stat", "cache 0\nhierarchical_memory_limit " MIB_128);
    check_available(112);
}

TEST(a_group_that_does_not_count_those_below_does_not_limit_them) {
    start_in("4:memory:/flat/job\n");
    show_first_version(V1 "/flat", MIB_32, MIB_16);
    show_file(V1 "/flat", "memory.use_hierarchy", "0\n");
    show_first_version(V1 "/flat/job", MIB_128, MIB_16);
    check_available(112);
}

TEST(the_limit_on_memory_and_swap_together_holds) {
    start_in("4:memory:/job\n");
    show_first_version(V1 "/job", MIB_128, MIB_16);
    show_file(V1 "/job", "memory.memsw.limit_in_bytes", MIB_128);
    show_file(V1 "/job", "memory.memsw.usage_in_bytes", MIB_64);
    check_available(64);
}

TEST(the_second_version_has_limits_and_a_cache_too) {
    start_in("1:name=systemd:/wrong\n0::/job/task\n");
    show_second_version(V2 "/job", MIB_128, MIB_64);
    show_file(V2 "/job", "memory.stat", "inactive_file " MIB_16 "active_file " MIB_32);
    show_second_version(V2 "/job/task", "max\n", MIB_16);
    check_available(112);

    start_in("0::/\n");
    show_second_version(V2, MIB_64, MIB_16);
    check_available(48);
}

TEST(with_no_limit_to_be_read_the_machine_decides) {
    const char *const groups[] = {
        NULL,          "\n", "4:memory\n", "4:memory:", "0::/missing\n", "4:memory:/garbled\n",
        "4:memory:/\n"};
    show_first_version(V1, UNLIMITED, MIB_128);
    show_first_version(V1 "/garbled", "much\n", MIB_128);
    for (size_t i = 0; i < COUNT_OF(groups); i++) {
        start_in(groups[i]);
        check_available(512);
    }
}
