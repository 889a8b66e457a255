# The public API, feature by feature, and under random and threaded use.
add_library(api_support STATIC model.c)
target_link_libraries(api_support PUBLIC scenario_support)

set(classic TENURE_DEVICE_BACKING=classic)
foreach(program ledger lifetimes pressure stitching bad_input per_thread)
  tenure_add_test(${program} LIBRARIES api_support)
endforeach()
foreach(program refusals promises views)
  tenure_add_test(${program} LIBRARIES scenario_support DRIVERS cpu)
endforeach()
# A card of this size has the largest pages. Nothing is written, so the host needs no such memory.
tenure_add_program(survivors LIBRARIES scenario_support)
tenure_add_runs(survivors DRIVERS cpu ENVIRONMENT TENURE_CPU_MEMORY=80GiB)
tenure_add_runs(ledger VARIANT classic DRIVERS cpu ENVIRONMENT ${classic})
tenure_add_runs(stitching VARIANT without_fences CASES "_waits$" WITHOUT_FENCES)

foreach(program random threads)
  tenure_add_test(${program} LIBRARIES api_support)
  tenure_add_runs(${program} VARIANT classic ENVIRONMENT ${classic})
  tenure_add_runs(${program} VARIANT old_driver DRIVERS cpu ENVIRONMENT TENURE_CPU_VERSION=12000)
endforeach()
tenure_add_runs(random VARIANT without_fences CASES "under_a_limit" WITHOUT_FENCES)
# Without fences, a page may be unmapped under its work before any sample is read.
set_property(TEST cpu.random.random_use_under_a_limit.without_fences APPEND
             PROPERTY PASS_REGULAR_EXPRESSION "its memory was unmapped or freed first")
