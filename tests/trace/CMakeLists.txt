# Recording and checking.

# tests/scenarios has a races.c too, so this target needs another name than the usual one.
add_executable(test_trace_races races.c)
set_target_properties(test_trace_races PROPERTIES OUTPUT_NAME test_races)
target_link_libraries(test_trace_races PRIVATE heap_support)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS races.c)
tenure_add_runs(races DRIVERS cpu)

tenure_add_test(accusations LIBRARIES heap_support DRIVERS cpu)
tenure_add_test(files LIBRARIES scenario_support DRIVERS cpu)
