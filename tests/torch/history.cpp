/* The memory history, with PyTorch's own records and made-up stacks. */
#include "history.hpp"

#define EXPECT(condition) TORCH_CHECK(condition, "line ", __LINE__, ": " #condition)

namespace {

using tenure_torch::History;
using Entry = History::Entry;

const tenure_torch::Tensor TENSOR = {100, nullptr, 1, false};
char first, second;

History::Stack gather() {
    return std::make_shared<c10::GatheredContext>();
}

std::vector<Entry> events_of(History &history, std::vector<Entry> stock = {}) {
    std::vector<std::vector<Entry>> traces = {{}, std::move(stock)};
    history.merge_into(traces);
    EXPECT(traces[0].empty());
    return traces[1];
}

bool has_actions(const std::vector<Entry> &events, const std::vector<Entry::Action> &actions) {
    return std::ranges::equal(events, actions, {}, &Entry::action_);
}

void a_tensor_comes_and_goes_in_a_segment(History &history) {
    history.configure(true, gather, 100, History::Detail::ALLOC, true, {});
    history.note_alloc(&first, TENSOR, "step 1");
    History::Stack stack = history.stack_of(&first);
    history.note_free(&first, TENSOR, "");
    std::vector<Entry> events = events_of(history);
    EXPECT(has_actions(events, {Entry::SEGMENT_ALLOC, Entry::ALLOC, Entry::FREE_REQUESTED,
                                Entry::FREE_COMPLETED, Entry::SEGMENT_FREE}));
    EXPECT(events[0].size_ == 512 && events[1].size_ == 100 &&
           events[1].user_metadata_ == "step 1");
    EXPECT(stack && events[1].context_ == stack && events[3].context_ == stack);
    EXPECT(!history.stack_of(&first));
}

void the_newest_of_both_allocators_are_kept_in_order(History &history) {
    history.configure(true, gather, 3, History::Detail::ALL, true, {"segment_alloc"});
    for (char *block : {&first, &second})
        history.note_alloc(block, TENSOR, "");
    Entry old(Entry::OOM, 1, 0, 0, nullptr, {0, 0}, 0), latest = old;
    latest.action_ = Entry::SNAPSHOT;
    latest.time_.t_ = c10::getTime() / 1000;
    EXPECT(has_actions(events_of(history, {old, latest}),
                       {Entry::ALLOC, Entry::ALLOC, Entry::SNAPSHOT}));
}

void a_live_tensor_keeps_its_stack_when_recording_ends(History &history) {
    history.configure(true, gather, 100, History::Detail::STATE, true, {});
    history.note_alloc(&first, TENSOR, "");
    EXPECT(!events_of(history)[1].context_);
    history.configure(false, nullptr, 1, History::Detail::NEVER, false, {});
    EXPECT(history.stack_of(&first) && history.listens() && !history.is_enabled());
    history.note_free(&first, TENSOR, "");
    EXPECT(!history.stack_of(&first) && events_of(history).empty());
}

} // namespace

int main() {
    for (auto test :
         {a_tensor_comes_and_goes_in_a_segment, the_newest_of_both_allocators_are_kept_in_order,
          a_live_tensor_keeps_its_stack_when_recording_ends}) {
        History history;
        test(history);
    }
}
