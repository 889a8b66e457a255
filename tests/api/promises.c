/* Promising streams, making and ending them, and ordering one behind another. */
#include "scenarios/scenario.h"

TEST(promises_nest) {
    use_device(0);
    CUstream stream = new_stream();
    CHECK_OK(tenure_stream_promise(stream));
    CHECK_OK(tenure_stream_promise(stream));
    CHECK_REFUSED(tenure_stream_destroy(stream), TENURE_INVALID_ARGUMENT, "tenure_stream_create");
    CHECK_OK(tenure_stream_withdraw(stream));
    CHECK_OK(tenure_stream_withdraw(stream));
    CHECK_REFUSED(tenure_stream_withdraw(stream), TENURE_INVALID_ARGUMENT, "not promised");
    CHECK_REFUSED(tenure_stream_withdraw(NULL), TENURE_INVALID_ARGUMENT, "not promised");
}

TEST(created_stream_is_promised_until_it_is_destroyed) {
    use_device(0);
    tenure_stream stream;
    CHECK_OK(tenure_stream_create(&stream));
    CHECK_OK(tenure_stream_promise(stream));
    CHECK_OK(tenure_stream_withdraw(stream));
    CHECK_REFUSED(tenure_stream_withdraw(stream), TENURE_INVALID_ARGUMENT,
                  "until tenure_stream_destroy");
    CHECK_OK(tenure_stream_destroy(stream));
    CHECK_REFUSED(tenure_stream_destroy(stream), TENURE_INVALID_ARGUMENT, "has been destroyed");
}

TEST(stream_that_died_in_a_reset_is_ended_without_touching_it) {
    use_device(0);
    tenure_stream stream;
    CHECK_OK(tenure_stream_create(&stream));
    CHECK_CUDA(cuda.primary_reset(0));
    use_device(0);
    CHECK_OK(tenure_stream_destroy(stream));
    CHECK_EQUAL(cpu.calls("cuStreamDestroy"), 0);
}

TEST(calls_that_would_break_a_capture_are_refused_and_leave_it_whole) {
    use_device(0);
    tenure_stream created;
    CHECK_OK(tenure_stream_create(&created));
    CUstream plain = new_stream(), idle = new_stream();
    begin_capture(created);
    begin_capture(plain);
    CHECK_REFUSED(tenure_stream_destroy(created), TENURE_CAPTURING, "is capturing");
    CHECK_REFUSED(tenure_stream_promise(plain), TENURE_CAPTURING, "before the capture");
    CHECK_REFUSED(tenure_stream_wait(idle, plain), TENURE_CAPTURING, "end the capture");
    CHECK_REFUSED(tenure_stream_wait(plain, idle), TENURE_CAPTURING, "end the capture");
    end_capture(plain);
    end_capture(created);
    CHECK_OK(tenure_stream_destroy(created));
}

TEST(copy_on_the_default_stream_is_refused_while_a_blocking_stream_captures) {
    use_device(0);
    char *block = new_block(KIB, TENURE_DEVICE, NULL);
    CUstream blocking;
    CHECK_CUDA(cuda.stream_create(&blocking, CU_STREAM_DEFAULT));
    begin_capture(blocking);
    CHECK_REFUSED(tenure_copy(block, block + 8, 8, NULL), TENURE_CAPTURING, "blocking stream");
    end_capture(blocking);
}

TEST(stream_needs_no_wait_for_itself) {
    use_device(0);
    CUstream stream = new_stream();
    CHECK_OK(tenure_stream_wait(stream, stream));
    CHECK_OK(tenure_stream_wait(NULL, TENURE_STREAM_LEGACY));
    CHECK_EQUAL(cpu.calls("cuStreamWaitEvent"), 0);
    CHECK_OK(tenure_stream_wait(NULL, stream));
    CHECK_EQUAL(cpu.calls("cuStreamWaitEvent"), 1);
}
