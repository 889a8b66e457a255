# The rules of the libraries' own pools, as the adapters ask for them.
set(classic TENURE_DEVICE_BACKING=classic)

foreach(program doors reuse controls differential stress)
  tenure_add_test(${program} LIBRARIES host_support)
  tenure_add_runs(${program} VARIANT old_driver DRIVERS cpu ENVIRONMENT TENURE_CPU_VERSION=12000)
endforeach()
foreach(program differential stress)
  tenure_add_runs(${program} VARIANT classic DRIVERS cpu ENVIRONMENT ${classic})
endforeach()
tenure_add_runs(doors VARIANT classic DRIVERS cpu ENVIRONMENT ${classic} CASES "grows|trim_waits")

tenure_add_test(no_peers DRIVERS cpu LIBRARIES host_support)
tenure_add_runs(no_peers VARIANT stand_in DRIVERS cpu ENVIRONMENT TENURE_TEST_STAND_IN=1)
tenure_add_runs(differential VARIANT no_peers DRIVERS cpu ENVIRONMENT TENURE_CPU_PEER_GROUP=1)
tenure_add_runs(reuse VARIANT no_peers DRIVERS cpu ENVIRONMENT TENURE_CPU_PEER_GROUP=1
                CASES "handle")

tenure_add_program(captures LIBRARIES host_support)
tenure_add_runs(captures VARIANT promised ARGUMENT promised)
foreach(stream plain per_thread)
  tenure_add_runs(captures VARIANT ${stream} ARGUMENT ${stream} CASES "^(twenty|side|generated)")
endforeach()
tenure_add_runs(captures VARIANT classic ARGUMENT plain DRIVERS cpu ENVIRONMENT ${classic}
                CASES "small_temp|^(thousands|trims|graphs_outlive|captures_begin|generated)")

# The generated programs do go wrong on plain stream-ordered allocations.
add_test(NAME cpu.differential.without_tenants
         COMMAND ./test_differential programs_give_the_stock_pools_results without_tenants)
set_tests_properties(cpu.differential.without_tenants PROPERTIES LABELS cpu
                     ENVIRONMENT TENURE_DRIVER=cpu PASS_REGULAR_EXPRESSION "differs from stock")
