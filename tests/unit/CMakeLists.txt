# Modules that need no driver, compiled into the tests because the library exports none of them.
set(core "${PROJECT_SOURCE_DIR}/src")
add_library(unit_core STATIC ${core}/base/error.c ${core}/base/load.c ${core}/base/lock.c ${core}/base/parse.c
            ${core}/base/table.c ${core}/base/thread.c ${core}/placement/bins.c ${core}/placement/block.c
            ${core}/placement/index.c ${core}/placement/span.c)
target_include_directories(unit_core PUBLIC "${core}" "${PROJECT_SOURCE_DIR}/include")

tenure_add_test(placement LIBRARIES unit_core DRIVERS cpu)
tenure_add_test(locks LIBRARIES unit_core DRIVERS cpu)
# Nothing else draws the constructor out of the archive.
foreach(program placement locks)
  target_link_options(test_${program} PRIVATE LINKER:--undefined=load_ensure)
endforeach()
tenure_add_test(text LIBRARIES unit_core DRIVERS cpu)

add_library(spill_simulator STATIC spill_simulator.c ${core}/base/map.c ${core}/spill/costs.c
            ${core}/spill/history.c ${core}/spill/policy.c)
target_include_directories(spill_simulator PUBLIC "${core}")
tenure_add_test(spill_policy LIBRARIES spill_simulator DRIVERS cpu)
tenure_add_test(spill_repeats LIBRARIES unit_core DRIVERS cpu)
target_sources(test_spill_repeats PRIVATE ${core}/spill/repeats.c)
add_executable(spill_replay spill_replay.c)
target_link_libraries(spill_replay PRIVATE spill_simulator)

if(TENURE_COVERAGE)
  foreach(copy unit_core spill_simulator)
    target_compile_options(${copy} PRIVATE -O0 --coverage -fprofile-update=atomic)
    target_link_options(${copy} INTERFACE --coverage)
  endforeach()
endif()
