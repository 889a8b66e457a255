# Pinned, managed, registered and shared memory, tried through the public API with real processes.
add_library(host_support STATIC host.c system.c)
target_link_libraries(host_support PUBLIC scenario_support rt) # for shm_open() before glibc 2.34

foreach(program kinds pinned pinned_upkeep host_graphs host_exit_and_fork registration dropped shared
                tokens device_sharing classic host_threads)
  tenure_add_test(${program} LIBRARIES host_support)
endforeach()
foreach(program kinds pinned shared)
  tenure_add_runs(${program} VARIANT old_driver DRIVERS cpu ENVIRONMENT TENURE_CPU_VERSION=12000
                  CASES "free|reset|context")
endforeach()
# On a machine that has no GPU, NVIDIA's driver is really missing.
tenure_add_runs(shared VARIANT no_driver DRIVERS cpu ENVIRONMENT TENURE_DRIVER=cuda
                CASES "_need_no_driver$")

# These show Tenure files of their own in the place of the kernel's.
add_library(kernel_files STATIC kernel_files.c ../faults/linkage.c)
target_link_libraries(kernel_files PUBLIC host_support)
foreach(program control_groups numa_policy)
  tenure_add_test(${program} LIBRARIES kernel_files DRIVERS cpu)
endforeach()

tenure_add_program(host_races LIBRARIES host_support)
foreach(stream legacy promised plain per_thread unknown)
  # The stream cases are the same for every kind, so GPU time goes to two of them only.
  if(stream MATCHES "^(plain|unknown)$")
    set(drivers cpu gpu)
  else()
    set(drivers cpu)
  endif()
  tenure_add_runs(host_races VARIANT ${stream} ARGUMENT ${stream} DRIVERS ${drivers})
  tenure_add_runs(host_races VARIANT ${stream}.without_fences ARGUMENT ${stream} WITHOUT_FENCES)
endforeach()

# These read the whole machine's available memory, which other tests would disturb.
get_property(machine_wide DIRECTORY PROPERTY TESTS)
list(FILTER machine_wide INCLUDE REGEX "^gpu\\..*\\.system_gets_")
set_tests_properties(${machine_wide} PROPERTIES RUN_SERIAL ON)

# It maps thousands of pages, which takes fifty times as long while other processes make contexts.
set_tests_properties(gpu.device_sharing.usage_stays_bounded_over_many_exports
                     PROPERTIES RUN_SERIAL ON)
