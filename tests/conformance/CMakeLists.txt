# These do not link Tenure. Passing on both drivers is what keeps the CPU driver honest.
tenure_add_test(driver_symbols)
tenure_add_test(driver_contexts)
tenure_add_test(driver_streams)
tenure_add_test(driver_memory)
tenure_add_test(driver_host_memory)
tenure_add_test(driver_pools)
tenure_add_test(driver_graph_memory)
tenure_add_test(driver_pointers)
tenure_add_test(driver_sharing SOURCES peer.c)
tenure_add_test(driver_captures)
tenure_add_test(driver_current_context SOURCES probes.c)
tenure_add_test(driver_capture_rules SOURCES probes.c)
tenure_add_test(driver_peers)
tenure_add_runs(driver_peers VARIANT no_peers DRIVERS cpu ENVIRONMENT TENURE_CPU_PEER_GROUP=1)
tenure_add_test(cpu_platforms DRIVERS cpu)
tenure_add_test(cpu_controls DRIVERS cpu)
tenure_add_test(cpu_pools DRIVERS cpu)

# The stand-in must leave all of that as it is, though Tenure now serves the memory.
foreach(program symbols contexts streams memory host_memory pools graph_memory pointers sharing captures
                current_context capture_rules)
  tenure_add_runs(driver_${program} VARIANT stand_in ENVIRONMENT TENURE_TEST_STAND_IN=1)
endforeach()

# Other tests on the card would disturb these, which read its free memory or make thousands of pages.
get_property(card_wide DIRECTORY PROPERTY TESTS)
list(FILTER card_wide INCLUDE REGEX
     "^gpu\\..*\\.(arrays_take_|arrays_die_|released_page_stays_|exported_page_is_counted|thousands_of_pages)")
set_tests_properties(${card_wide} PROPERTIES RUN_SERIAL ON)
