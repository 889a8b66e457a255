#include "backing/stage.h"

#include "base/crew.h"
#include "base/nvtx.h"

/* Large slots lose little between two copies on the bus, and small ones get it started sooner. */
#define SMALLEST_SLOT (512 * KIB)
#define LARGEST_SLOT (4 * MIB)
enum { LEAST_PARTS = 8 };

bool stage_is_worthwhile(size_t bytes, bool one_of_many) {
    return bytes >= (one_of_many ? SMALLEST_SLOT : LEAST_STAGED_BYTES) && crew_size() > 1;
}

void stage_destroy_events(struct stage *stage) {
    for (int slot = 0; slot < STAGE_SLOTS && stage->events[slot]; slot++)
        cuda.event_destroy(stage->events[slot]);
}

size_t stage_prepare(struct stage *stage, CUstream stream, size_t bytes) {
    size_t part = (size_t)1 << log2_floor(larger(bytes / LEAST_PARTS, SMALLEST_SLOT));
    *stage = (struct stage){.slot_bytes = smaller(part, LARGEST_SLOT), .stream = stream};
    for (int slot = 0; slot < STAGE_SLOTS; slot++) {
        CUevent event;
        if (cuda.event_create(&event, CU_EVENT_DISABLE_TIMING)) {
            stage_destroy_events(stage);
            return 0;
        }
        stage->events[slot] = event;
    }
    return STAGE_SLOTS * stage->slot_bytes;
}

/* Each part of a copy is brought into its slot, and then taken out. One of those two steps is the
 * crew's and the other the bus's, and either may begin once the other has left the slot. */
struct passage {
    struct stage *stage;
    enum direction direction;
    uintptr_t target, source;
    size_t bytes;
    struct errand errands[STAGE_SLOTS];
    CUresult result;
};

enum step { BRING_IN, TAKE_OUT };

static bool bus_has_left(struct passage *passage, unsigned slot) {
    CUresult result = cuda.event_query(passage->stage->events[slot]);
    if (result != CUDA_ERROR_NOT_READY)
        passage->result = result;
    return result == CUDA_SUCCESS;
}

/* Begins the step if it can. */
static bool try_step(struct passage *passage, enum step step, size_t part) {
    const struct stage *stage = passage->stage;
    unsigned slot = (unsigned)((stage->turn + part) % STAGE_SLOTS);
    size_t offset = part * stage->slot_bytes;
    size_t bytes = smaller(passage->bytes - offset, stage->slot_bytes);
    uintptr_t place = stage->base + slot * stage->slot_bytes;
    uintptr_t target = step == BRING_IN ? place : passage->target + offset;
    uintptr_t source = step == BRING_IN ? passage->source + offset : place;

    if ((step == BRING_IN) == (passage->direction == UPLOAD)) {
        if (!bus_has_left(passage, slot))
            return false;
        crew_submit(&passage->errands[slot], target, source, bytes);
        return true;
    }
    if (!errand_is_done(&passage->errands[slot]))
        return false;
    if (!(passage->result = cuda.copy_async(target, source, bytes, stage->stream)))
        passage->result = cuda.event_record(stage->events[slot], stage->stream);
    return true;
}

CUresult stage_copy(struct stage *stage, enum direction direction, uintptr_t target,
                    uintptr_t source, size_t bytes) {
    struct passage passage = {
        .stage = stage, .direction = direction, .target = target, .source = source, .bytes = bytes};
    size_t parts = (bytes + stage->slot_bytes - 1) / stage->slot_bytes;
    nvtx_begin("staged copy");
    crew_hire(bytes);
    for (size_t in = 0, out = 0; out < parts && !passage.result;) {
        if (out < in && try_step(&passage, TAKE_OUT, out))
            out++;
        else if (!passage.result && in < smaller(parts, out + STAGE_SLOTS) &&
                 try_step(&passage, BRING_IN, in))
            in++;
        else
            crew_help();
    }
    for (int slot = 0; slot < STAGE_SLOTS; slot++)
        crew_finish(&passage.errands[slot]);
    stage->turn = (unsigned)((stage->turn + parts) % STAGE_SLOTS);
    nvtx_end();
    return passage.result;
}
