#include "faults/holdings.h"

#include "faults/host_calls.h"
#include "scenarios/scenario.h"

static uint64_t used_on(int device) {
    open_driver();
    if (!primary_is_active(device))
        return 0;
    size_t free_bytes, total_bytes;
    use_device(device);
    CHECK_CUDA(cuda.memory_info(&free_bytes, &total_bytes));
    return total_bytes - free_bytes;
}

enum call holdings_maker(enum resource resource) {
    return resource == STREAMS  ? CALL_stream_create
           : resource == EVENTS ? CALL_event_create
                                : CALL_address_reserve;
}

struct holdings holdings_read(void) {
    CHECK_OK(tenure_trim());
    struct holdings now = {
        {[DEVICE_BYTES] = used_on(1) + used_on(0),
         [MAPPED_BYTES] = host_bytes_mapped(),
         [HOST_ALLOCATIONS] = host_allocations_held(),
         [DESCRIPTORS] = count_entries("/proc/self/fd"),
         [STREAMS] = cpu.calls("cuStreamCreate") - cpu.calls("cuStreamDestroy"),
         [EVENTS] = cpu.calls("cuEventCreate") - cpu.calls("cuEventDestroy"),
         [ADDRESS_RANGES] = cpu.calls("cuMemAddressReserve") - cpu.calls("cuMemAddressFree")}};
    for (tenure_kind kind = TENURE_DEVICE; kind <= TENURE_KERNEL; kind++) {
        tenure_stats stats = stats_of(kind, TENURE_ALL_DEVICES);
        now.of[LIVE_BLOCKS] += kind == TENURE_REGISTERED ? 0 : stats.live_blocks;
        now.of[WAITING_BYTES] += stats.waiting_bytes;
        now.of[RESERVED_BYTES] += stats.reserved_bytes;
    }
    return now;
}

void check_holdings_within(struct holdings most) {
    static const char *const names[RESOURCES] = {
        "live blocks", "waiting bytes", "reserved bytes", "device bytes", "mapped bytes",
        "allocations", "descriptors",   "streams",        "events",       "address ranges"};
    for (uint64_t end = now_milliseconds() + GATE_LONG;; sleep_milliseconds(1)) {
        struct holdings now = holdings_read();
        enum resource over = 0;
        while (over < RESOURCES && now.of[over] <= most.of[over])
            over++;
        if (over == RESOURCES)
            return;
        if (now_milliseconds() > end)
            FAIL("%s have leaked: %llu are held, not %llu", names[over],
                 (unsigned long long)now.of[over], (unsigned long long)most.of[over]);
    }
}
