# Copies by every route, and pipelines.
tenure_add_test(copies LIBRARIES host_support)
tenure_add_test(pipeline_exit LIBRARIES host_support)
tenure_add_test(pipelines LIBRARIES host_support)
tenure_add_runs(pipelines VARIANT without_fences CASES "_waits_" WITHOUT_FENCES)
