# Ways in which GPU memory managers have failed their users, tried through the public API.
add_library(scenario_support STATIC scenario.c)
target_link_libraries(scenario_support PUBLIC test_support tenure)

set(classic TENURE_DEVICE_BACKING=classic)
# The oldest driver that Tenure accepts has no context-wide fence that does not block.
set(old_driver TENURE_CPU_VERSION=12000)

foreach(program stream_identity exit_and_fork contexts devices sizes wrong_frees)
  tenure_add_test(${program} LIBRARIES scenario_support)
  tenure_add_runs(${program} VARIANT classic ENVIRONMENT ${classic})
endforeach()
foreach(program stream_identity contexts)
  tenure_add_runs(${program} VARIANT old_driver DRIVERS cpu ENVIRONMENT ${old_driver})
endforeach()
tenure_add_runs(stream_identity VARIANT without_fences CASES "_waits$" WITHOUT_FENCES)
tenure_add_runs(contexts VARIANT without_fences CASES "_waits$" WITHOUT_FENCES)

tenure_add_test(many_graphs LIBRARIES scenario_support)

# Registers a program's cases for each of the stream cases that follow its name.
function(add_stream_cases program)
  tenure_add_program(${program} LIBRARIES scenario_support)
  foreach(stream IN LISTS ARGN)
    tenure_add_runs(${program} VARIANT ${stream} ARGUMENT ${stream})
    # The backings share their ordering, so GPU time goes to one stream case only.
    if(stream STREQUAL "plain")
      set(drivers cpu gpu)
    else()
      set(drivers cpu)
    endif()
    tenure_add_runs(${program} VARIANT ${stream}.classic ARGUMENT ${stream} DRIVERS ${drivers}
                    ENVIRONMENT ${classic})
  endforeach()
  list(GET ARGN -1 stream)
  tenure_add_runs(${program} VARIANT ${stream}.old_driver ARGUMENT ${stream} DRIVERS cpu
                  ENVIRONMENT ${old_driver})
endfunction()

set(streams legacy promised plain per_thread unknown)
add_stream_cases(races ${streams})
add_stream_cases(waits ${streams})
add_stream_cases(graphs promised plain per_thread)
foreach(stream IN LISTS streams)
  tenure_add_runs(races VARIANT ${stream}.without_fences ARGUMENT ${stream} WITHOUT_FENCES)
endforeach()

tenure_add_program(features LIBRARIES host_support)
tenure_add_runs(features VARIANT old_driver DRIVERS cpu ENVIRONMENT ${old_driver})
tenure_add_runs(features VARIANT no_pages DRIVERS cpu ENVIRONMENT TENURE_CPU_MAPPED_PAGES=0)

tenure_add_test(several_gpus LIBRARIES host_support)
tenure_add_runs(several_gpus VARIANT classic DRIVERS cpu ENVIRONMENT ${classic}
                CASES "^(copies|all_devices|import_for)_")
tenure_add_runs(several_gpus VARIANT without_fences CASES "_keeps_its_place_" WITHOUT_FENCES)

set(in_pages TENURE_TEST_STAND_IN=1 TENURE_DEVICE_BACKING=mapped)
tenure_add_test(plain_copies LIBRARIES host_support ENVIRONMENT ${in_pages})
tenure_add_runs(plain_copies VARIANT no_peers DRIVERS cpu
                ENVIRONMENT ${in_pages} TENURE_CPU_PEER_GROUP=1)

tenure_add_test(platforms LIBRARIES host_support DRIVERS cpu)
