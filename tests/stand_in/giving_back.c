/* What the program has freed does not stay with Tenure, whatever delays its release. */
#include "stand_in/unchanged.h"

#include <stdlib.h>

TEST(streams_that_take_turns_share_their_memory) {
    use_card_of("2GiB");
    keep_pool();
    for (int i = 0; i < 8; i++) {
        CUstream stream = new_stream();
        CHECK_CUDA(cuda.free_async(new_ordered(64 * MIB, stream), stream));
        CHECK_CUDA(cuda.stream_synchronize(stream));
        gate_close(stream, GATE_BRIEF);
    }
    CHECK(reserved_on_card() <= 128 * MIB);
}

TEST(freed_memory_goes_back_beside_a_busy_peer) {
    use_card_of("2GiB");
    CUcontext first = current_context(), second = use_device(1);
    CUstream peers = new_stream();
    enable_peers(first, second);
    CUdeviceptr block = new_plain(1536 * MIB);
    CHECK_CUDA(cuda.context_set_current(second));
    gate_close(peers, GATE_BRIEF);
    CHECK_CUDA(cuda.context_set_current(first));
    CHECK_CUDA(cuda.memory_free(block));
    CHECK_CUDA(cuda.stream_synchronize(peers));
    CHECK_CUDA(cuda.context_synchronize());
    CHECK_CUDA(cuda.memory_free(new_plain(MIB)));
    CHECK(reserved_on_card() <= 64 * MIB);
}

TEST(freed_memory_goes_back_after_a_synchronize_of_another_stream) {
    use_card_of("2GiB");
    CUstream stream = new_stream(), other = new_stream();
    CUdeviceptr block = new_ordered(1536 * MIB, stream);
    struct gate gate = gate_close(stream, GATE_LONG);
    CHECK_CUDA(cuda.free_async(block, stream));
    CHECK_CUDA(cuda.stream_synchronize(other));
    gate_open(gate);
    CHECK_CUDA(cuda.context_synchronize());
    CHECK(reserved_on_card() <= 64 * MIB);
}

TEST(synchronize_gives_back_without_asking_about_an_event) {
    use_card_of("2GiB");
    CUstream stream = new_stream();
    CHECK_CUDA(cuda.free_async(new_ordered(1536 * MIB, stream), stream));
    CHECK_CUDA(cpu.fail("cuEventQuery", 1, CUDA_ERROR_NOT_READY, false));
    CHECK_CUDA(cuda.stream_synchronize(stream));
    cpu.stop_failing();
    CHECK_CUDA(cuda.context_synchronize());
    CHECK(reserved_on_card() <= 64 * MIB);
}

TEST(freed_memory_goes_back_in_any_order) {
    use_card_of("8GiB");
    static CUdeviceptr blocks[512];
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = new_plain(4 * MIB);
    for (size_t start = 0; start < 4; start++)
        for (size_t i = start; i < COUNT_OF(blocks); i += 4)
            CHECK_CUDA(cuda.memory_free(blocks[i]));
    CHECK(reserved_on_card() <= 150 * MIB);
}

TEST(memory_under_a_limit_is_kept_for_the_next_round) {
    use_card_of("2GiB");
    CHECK_OK(tenure_set_option("device_limit", "512MiB"));
    CHECK_CUDA(cuda.memory_free(new_plain(256 * MIB)));
    uint64_t before = cpu.calls("cuMemCreate");
    CHECK_CUDA(cuda.memory_free(new_plain(256 * MIB)));
    CHECK_EQUAL(cpu.calls("cuMemCreate"), before);
}

/* The driver reuses these at once, by following the events. */
TEST(blocks_that_pile_up_behind_events_are_left_to_the_driver) {
    use_device(0);
    keep_pool();
    CUstream producer = new_stream(), consumer = new_stream();
    CUevent event = new_event();
    struct gate gate = gate_close(producer, GATE_LONG);
    size_t served = 0;
    for (int i = 0; i < 16; i++) {
        CUdeviceptr block = new_ordered(share_kept() / 4, producer);
        served += is_served(block);
        CHECK_CUDA(cuda.event_record(event, producer));
        CHECK_CUDA(cuda.stream_wait_event(consumer, event, 0));
        CHECK_CUDA(cuda.free_async(block, consumer));
        CHECK_CUDA(cuda.event_record(event, consumer));
        CHECK_CUDA(cuda.stream_wait_event(producer, event, 0));
    }
    CHECK(served >= 4 && served <= 6);
    gate_open(gate);
}

TEST(blocks_that_are_kept_among_like_temporaries_reuse_their_holes) {
    use_device(0);
    CUdeviceptr temporary = 0;
    for (int kept = 0; kept < 300; kept++) {
        for (int i = 0; i < 7; i++) {
            CUdeviceptr next = new_plain(MIB);
            CHECK_CUDA(cuda.memory_free(temporary));
            temporary = next;
        }
        new_plain(MIB);
    }
    CHECK(reserved_on_card() <= live_on_card() + 16 * MIB);
}
