# A short run of the soak. soak.c says how to ask for a long one.
tenure_add_test(soak SOURCES blocks.c captures.c plan.c steps.c usage.c LIBRARIES scenario_support)
tenure_add_runs(soak VARIANT pausing ENVIRONMENT TENURE_TEST_STAND_IN=1)
tenure_add_runs(soak VARIANT spilling DRIVERS cpu
                ENVIRONMENT TENURE_TEST_STAND_IN=1 TENURE_SPILL=on TENURE_SPILL_POLICY=random
                            TENURE_DEVICE_LIMIT=16MiB)
tenure_add_runs(soak VARIANT without_fences WITHOUT_FENCES)
# Without fences, a page may be unmapped under its work before any sample is read.
set_property(TEST cpu.soak.stays_right_and_flat.without_fences APPEND
             PROPERTY PASS_REGULAR_EXPRESSION "its memory was unmapped or freed first")
# It reads how much of the whole device is in use.
set_tests_properties(gpu.soak.stays_right_and_flat gpu.soak.stays_right_and_flat.pausing
                     PROPERTIES RUN_SERIAL ON)
