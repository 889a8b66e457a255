# A test for each check in src/ that keeps memory from its next user until the last one's work has
# ended. remove_each.py shows that the test fails without the check.
add_library(guard_support STATIC late_write.c meanwhile.c)
target_link_libraries(guard_support PUBLIC scenario_support)

foreach(program inherited_work handle_heirs shared_plots)
  tenure_add_test(${program} LIBRARIES guard_support)
endforeach()

foreach(program rebinding fence_races)
  tenure_add_test(${program} DRIVERS cpu LIBRARIES guard_support)
endforeach()
