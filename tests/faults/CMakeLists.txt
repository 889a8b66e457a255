# Every driver call and host allocation of every public operation fails in turn.
# A small device has small tables, which each try would otherwise spend a sixth of its time touching.
tenure_add_test(faults DRIVERS cpu ENVIRONMENT TENURE_CPU_MEMORY=2GiB
                LIBRARIES stand_in_support heap_support
                SOURCES linkage.c host_calls.c holdings.c trial.c sweep.c fixture.c
                        blocks.c heaps.c observed.c sharing.c streams.c transfers.c upkeep.c
                        tenants.c stand_in.c pausing.c workloads.c)
