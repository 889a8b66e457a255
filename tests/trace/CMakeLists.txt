# Recording and checking.
foreach(program undisturbed accusations)
  tenure_add_test(${program} SOURCES listening.c LIBRARIES heap_support DRIVERS cpu)
endforeach()
tenure_add_test(files LIBRARIES scenario_support DRIVERS cpu)
