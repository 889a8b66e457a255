"""Shows that each ordering guard has a test, by taking the guards out of src/ one at a time.

It works on a copy of the tree. It fails if an edit no longer applies, if a test fails with its
guard in place, or if a test does not fail in the expected way without it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
FOLDERS = ("bench", "cmake", "cpu_driver", "examples", "include", "src", "stand_in", "tests")
# A test takes a fraction of a second, and its gates open by themselves after ten.
TEST_SECONDS = 30
# Without it, every edit would have the whole library compiled again when it is linked.
NO_LINK_TIME_OPTIMIZATION = (
    "set_property(TARGET tenure PROPERTY INTERPROCEDURAL_OPTIMIZATION OFF)\n"
)


class Guard(NamedTuple):
    file: str  # under src/
    code: str  # occurs once in the file, however its lines are broken
    replacement: str
    test: str  # PROGRAM.CASE in tests/guards, or stand_in/PROGRAM.CASE
    symptom: str = "data corrupted"  # part of the failing test's output


GUARDS = (
    # A block that is freed on another stream waits for the stream that reused it.
    Guard(
        "serve/free.c",
        "origin.earlier = allocating;",
        "origin.earlier = NULL;",
        "inherited_work.idle_block_freed_elsewhere_waits_for_its_earlier_user",
    ),
    Guard(
        "pool/cache.c",
        "block->reused = turn == AT_ONCE;",
        "",
        "inherited_work.cached_block_freed_elsewhere_waits_for_its_earlier_user",
    ),
    Guard(
        "pool/idle.c",
        "block->reused = lane->timeline;",
        "block->reused = false;",
        "inherited_work.idle_block_freed_elsewhere_waits_for_its_earlier_user",
    ),
    Guard(
        "pool/idle.c",
        "block->reused |= lane->timeline != NULL;",
        "",
        "inherited_work.half_clean_block_freed_elsewhere_waits_for_its_earlier_user",
    ),
    Guard(
        "pool/run.c",
        "rest->reused = block->reused;",
        "rest->reused = false;",
        "inherited_work.block_of_a_run_freed_elsewhere_waits_for_its_earlier_user",
    ),
    Guard(
        "pool/view.c",
        "block->reused |= view->taken[i]->reused;",
        "",
        "inherited_work.stitched_block_freed_elsewhere_waits_for_its_earlier_user",
    ),
    # Memory keeps its fence when it changes shape.
    Guard(
        "pool/run.c",
        "block->reused || lane->tenant",
        "lane->tenant",
        "inherited_work.rest_of_an_ended_run_waits_for_its_earlier_user",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    ),
    Guard(
        "pool/idle.c",
        "larger(ticket, before->ticket)",
        "ticket",
        "inherited_work.merged_block_waits_for_its_busy_lower_part",
    ),
    Guard(
        "pool/idle.c",
        "larger(ticket, after->ticket)",
        "ticket",
        "inherited_work.merged_block_waits_for_its_busy_upper_part",
    ),
    Guard(
        "growth/stitch.c",
        "unused && (!timeline ||",
        "unused && (true ||",
        "inherited_work.view_stays_mapped_until_its_work_has_ended",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
    ),
    Guard(
        "growth/stitch.c",
        "if ((*block)->reused)",
        "if (false)",
        "inherited_work.pieces_of_a_failed_view_wait_for_their_earlier_user",
    ),
    # What was read without a lock is checked again.
    Guard(
        "pool/cache.c",
        "!stream_is_bound(stream)",
        "false",
        "rebinding.allocation_leaves_a_newcomers_cached_block_alone",
    ),
    Guard(
        "serve/alloc.c",
        "LIKELY(stream_is_bound(stream))",
        "true",
        "rebinding.allocation_leaves_a_newcomers_idle_block_alone",
    ),
    Guard(
        "growth/attempt.c",
        "|| stream_is_bound(&attempt->stream)",
        "|| true",
        "rebinding.growth_leaves_a_newcomers_idle_block_alone",
    ),
    Guard(
        "order/timeline.c",
        "if (load_relaxed(&timeline->key) == key)",
        "if (true)",
        "rebinding.free_leaves_a_newcomers_fence_alone",
    ),
    Guard(
        "order/timeline.c",
        "== key ? close_epoch(timeline) : 0",
        "? close_epoch(timeline) : 0",
        "rebinding.synchronize_leaves_a_newcomers_fence_alone",
    ),
    Guard(
        "order/stream.c",
        "atomic_load(&timeline->promised) == stream->handle",
        "true",
        "rebinding.block_freed_as_its_promise_ends_comes_back",
        "reserved_bytes() is",
    ),
    *(
        Guard(
            "order/timeline.c",
            "!(stream && capture_involves(stream))",
            "true",
            f"fence_races.capture_survives_the_event_of_a_{caller}",
            "CUDA_ERROR_STREAM_CAPTURE_INVALIDATED",
        )
        for caller in ("free", "poll")
    ),
    # An epoch ends before its fence or wait. Each edit takes the ticket afterwards instead.
    Guard(
        "order/timeline.c",
        "recorded, stream, ticket)",
        "recorded, stream, ticket = close_epoch(timeline))",
        "fence_races.event_on_a_newly_promised_stream_covers_no_later_free",
    ),
    Guard(
        "order/timeline.c",
        "!result, stream, ticket)",
        "!result, stream, close_epoch(timeline))",
        "fence_races.event_on_a_promised_stream_covers_no_later_free",
    ),
    Guard(
        "order/timeline.c",
        "cuda.stream_query(CU_STREAM_LEGACY);",
        "cuda.stream_query(CU_STREAM_LEGACY); ticket = close_epoch(timeline);",
        "fence_races.query_of_the_legacy_stream_covers_no_later_free",
    ),
    Guard(
        "order/timeline.c",
        "cuda.stream_synchronize(stream);",
        "cuda.stream_synchronize(stream); ticket = close_epoch(timeline);",
        "fence_races.synchronize_covers_no_later_free",
    ),
    Guard(
        "pool/lease.c",
        "advance_all(account, tenant, FINISHED, term);",
        "term = ++terms_ended; advance_all(account, tenant, EPOCH, term + 1);"
        "advance_all(account, tenant, FINISHED, term);",
        "fence_races.tenants_wait_covers_no_later_free",
    ),
    # The tenants' other rules.
    Guard(
        "pool/idle.c",
        "neighbour->ticket == ticket || !lane->tenant",
        "true",
        "fence_races.tenants_wait_covers_the_neighbour_of_a_later_free",
        "== early is false",
    ),
    Guard(
        "pool/lease.c",
        "return timeline_finished(last, ticket);",
        "return true;",
        "handle_heirs.heir_gets_no_block_that_the_old_stream_still_writes",
    ),
    Guard(
        "serve/free.c",
        "if (stream->is == STREAM_PLAIN) stream_try_ticket(stream);",
        "",
        "handle_heirs.heir_gets_no_block_that_the_old_stream_still_writes",
    ),
    Guard(
        "pool/lease.c",
        "load_acquire(&last->key) != load_relaxed(&lease->stream_key)",
        "false",
        "handle_heirs.heir_gets_the_blocks_though_a_busy_stream_has_the_old_timeline",
        "== block is false",
    ),
    # The memory that a tenant's graphs share.
    Guard(
        "reuse/plot.c",
        "if (plot->users) return;",
        "",
        "shared_plots.array_avoids_a_temporary_until_its_last_graph_ends",
    ),
    Guard(
        "reuse/plot.c",
        "if (own->tenant) return !plot->users;",
        "if (own->tenant) return true;",
        "shared_plots.array_avoids_a_temporary_until_its_last_graph_ends",
    ),
    Guard(
        "reuse/plot.c",
        "|| !may_yield(plot, own)",
        "",
        "shared_plots.array_avoids_a_stitched_temporary_until_its_last_graph_ends",
    ),
    Guard(
        "reuse/plot.c",
        "plot_is_spent(piece) &&",
        "",
        "shared_plots.settling_leaves_a_living_graphs_temporary",
    ),
    Guard(
        "reuse/plot.c",
        "&& (heir->tenant || is_quiet(plot)))",
        ")",
        "shared_plots.wait_covers_no_result_that_is_dropped_later",
    ),
    Guard(
        "reuse/plot.c",
        "plot->users == 1 &&",
        "",
        "shared_plots.larger_result_avoids_a_temporary_that_its_graph_shares",
    ),
    Guard(
        "reuse/plot.c",
        "plot->last_user == load_relaxed(&own->timeline->key) &&",
        "",
        "shared_plots.larger_result_avoids_an_earlier_graphs_temporaries",
    ),
    Guard(
        "reuse/plot.c",
        "is_quiet(plot) ? clean_pieces(plot) : 0",
        "clean_pieces(plot)",
        "shared_plots.dropped_result_stays_with_its_stream",
    ),
    Guard(
        "reuse/plot.c",
        "is_quiet(plot) ? plot->lane->pool->clean : lane_of(block)",
        "plot->lane->pool->clean",
        "shared_plots.dropped_stitched_result_stays_with_its_stream",
    ),
    Guard(
        "reuse/plot.c",
        "&& is_quiet(plot);",
        ";",
        "shared_plots.dropped_result_stays_with_its_stream_after_a_later_graph",
    ),
    Guard(
        "reuse/plot.c",
        "block->reused = true;",
        "",
        "shared_plots.dropped_result_stays_its_graphs_under_check",
        "waiting_bytes is",
    ),
    Guard(
        "pool/lease.c",
        "return load_relaxed(&for_graphs->stream_key) == stream->key;",
        "return true;",
        "shared_plots.parallel_branch_with_a_reused_handle_gets_other_memory",
        "temporaries[1] is false",
    ),
    # Under the stand-in, a free covers every context that can reach its block.
    Guard(
        "intercept/free.c",
        "else if (result) *covered = false;",
        "",
        "stand_in/serving.block_that_a_peer_is_using_is_not_handed_out",
    ),
    # An allocation on the legacy stream orders the blocking streams.
    Guard(
        "intercept/ordered.c",
        "if (!status && stream_is_legacy(stream))",
        "if (false)",
        "stand_in/ordering.block_passes_between_blocking_streams_through_the_legacy_one",
    ),
    # A free that does not wait still follows the block's earlier user.
    Guard(
        "serve/free.c",
        "waited ? follow_earlier(&fences, &origin)",
        "waited ? true",
        "stand_in/ordering.plain_free_of_an_unused_ordered_block_follows_its_earlier_user",
    ),
    # Another process takes no bytes that the library's own pool would have kept.
    Guard(
        "reuse/waiting.c",
        "whole && i < lane->recent.count",
        "false",
        "stand_in/lodging.recent_blocks_beside_live_ones_pass_to_no_other_library",
    ),
    Guard(
        "pool/recent.h",
        "if (LIKELY(!account->recent_holds))",
        "if (account)",
        "stand_in/lodging.launch_and_allocation_that_come_during_the_wait_are_safe",
        "ILLEGAL_ADDRESS",
    ),
    Guard(
        "residency/lodge.c",
        "!drain_devices(device_reach(account->device), clock_milliseconds() + patience, NULL)",
        "patience",
        "stand_in/lodging_ends.lodged_page_outlasts_the_work_on_it",
        "lodged()",
    ),
    # A stream's promise ends with it.
    Guard(
        "intercept/streams.c",
        "promise_end_all(stream);",
        "",
        "stand_in/watching.heir_to_a_streams_handle_does_not_inherit_its_blocks",
    ),
    # No capture begins, and no context ends, between a check and the call that relies on it.
    *(
        Guard(
            "order/watch.c",
            "for (unsigned round = 0; is_held(context);)",
            "for (unsigned round = 0; false;)",
            f"stand_in/watching.capture_does_not_begin_under_{call}",
            "CAPTURE",
        )
        for call in ("a_frees_wait", "a_fence_on_the_context", "a_poll_of_the_legacy_stream")
    ),
    Guard(
        "driver/context.c",
        "atomic_load(&context->visitors) && clock_milliseconds() < end",
        "false",
        "stand_in/watching.context_does_not_end_while_another_thread_polls_its_stream",
        "violation",
    ),
    # An address is not reused while an adoption of it stands.
    Guard(
        "outside/foreign.c",
        "fences_merge(&block->fences, fences);",
        "",
        "stand_in/one_heap.address_is_not_reused_while_it_is_still_adopted",
        "tensor != (void *)segment",
    ),
    # Memory that is passed on has its room under the limit at every moment, and only once.
    Guard(
        "pool/pool.c",
        "+ account->counts[COUNT_PLEDGED]",
        "",
        "stand_in/pools.pool_that_is_growing_counts_once",
        "gave CUDA_SUCCESS",
    ),
    Guard(
        "intercept/pledge.c",
        "lock_acquire(&account->growth);",
        "",
        "stand_in/passing_on.page_does_not_get_the_room_that_the_pool_is_growing_into",
        "gave CUDA_SUCCESS",
    ),
    Guard(
        "intercept/free.c",
        "counted_trade(address, &pledge);",
        "counted_trade(address, NULL);",
        "stand_in/strangers.block_keeps_its_room_under_the_limit_until_the_driver_has_freed_it",
        "gave CUDA_SUCCESS",
    ),
    Guard(
        "intercept/gauge.c",
        "pledge_move(&gauge->pledge, &room, excess(bytes, gauge->bytes));",
        "",
        "stand_in/pools.pool_that_is_growing_counts_once",
        "gave CUDA_ERROR_OUT_OF_MEMORY",
    ),
    Guard(
        "intercept/gauge.c",
        "pledge_close(&unused);",
        "",
        "stand_in/pools.pool_that_fails_to_grow_keeps_no_room",
        "gave CUDA_ERROR_OUT_OF_MEMORY",
    ),
    # No page moves under a call, under work, or under another process.
    Guard(
        "residency/pause.c",
        "!status && !gate_is_clear()",
        "false",
        "stand_in/pausing.call_that_is_inside_the_gate_is_waited_for",
        "steps_done",
    ),
    Guard(
        "residency/pause.c",
        "drain_devices(UINT64_MAX, deadline, gives_up)",
        "TENURE_OK",
        "stand_in/pausing.kernel_that_waits_for_a_held_call_gets_it",
        "steps_done",
    ),
    Guard(
        "share/export.c",
        "marks_anchor(token.address, token.bytes);",
        "",
        "stand_in/pausing.memory_that_cannot_move_stays_and_is_reported",
        "saved_bytes",
    ),
)


class GuardError(Exception):
    """Why one guard has not been shown to have a test."""


def target_of(test: str) -> str:
    return f"test_{test.rpartition('/')[2].split('.')[0]}"


class Copy:
    """A copy of the tree, with the library and the tests built without optimisation."""

    def __init__(self, folder: Path, cmake: str) -> None:
        self.folder = folder
        self.cmake = cmake
        for name in FOLDERS:
            shutil.copytree(ROOT / name, folder / name)
        project = (ROOT / "CMakeLists.txt").read_text()
        (folder / "CMakeLists.txt").write_text(project + NO_LINK_TIME_OPTIMIZATION)

    def run_cmake(self, *arguments: str) -> None:
        result = subprocess.run(
            [self.cmake, *arguments], cwd=self.folder, capture_output=True, text=True
        )
        if result.returncode != 0:
            raise GuardError(f"the build failed:\n{result.stderr}")

    def configure(self, options: list[str]) -> None:
        # Assertions are off, so that it is the test that notices. Edits leave unused variables.
        ours = ("-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_C_FLAGS_RELEASE=-O0 -DNDEBUG -w")
        self.run_cmake("-S", ".", "-B", "build", "-G", "Unix Makefiles", *options, *ours)

    def build(self, *targets: str) -> None:
        jobs = str(len(os.sched_getaffinity(0)))
        self.run_cmake("--build", "build", "--parallel", jobs, "--target", *targets)

    def run_test(self, test: str) -> subprocess.CompletedProcess[str]:
        folder = test.rpartition("/")[0] or "guards"
        command = [str(self.folder / "build/tests" / folder / target_of(test)), test.split(".")[1]]
        environment = {k: v for k, v in os.environ.items() if not k.startswith("TENURE_")}
        environment["TENURE_DRIVER"] = "cpu"
        if folder == "stand_in":
            environment["TENURE_TEST_STAND_IN"] = "1"
        try:
            return subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=TEST_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise GuardError(f"{test} hangs") from None


def without(guard: Guard, source: str) -> str:
    pattern = r"\s+".join(map(re.escape, guard.code.split()))
    edited, count = re.subn(pattern, lambda _: guard.replacement, source)
    if count != 1:
        raise GuardError(f"the code occurs {count} times; bring its entry in GUARDS up to date")
    return edited


def check_passes_with(guard: Guard, copy: Copy) -> None:
    result = copy.run_test(guard.test)
    if result.returncode != 0:
        raise GuardError(f"{guard.test} fails with every guard in place:\n{result.stderr}")


def check_fails_without(guard: Guard, copy: Copy) -> None:
    path = copy.folder / "src" / guard.file
    if not path.exists():
        raise GuardError("the file is gone; bring its entry in GUARDS up to date")
    source = path.read_text()
    path.write_text(without(guard, source))
    try:
        copy.build("tenure/fast")  # the library alone, with no check of the other targets
        result = copy.run_test(guard.test)
    finally:
        path.write_text(source)
    if result.returncode == 0:
        raise GuardError(f"{guard.test} still passes")
    if guard.symptom not in result.stderr:
        raise GuardError(f"{guard.test} fails, but not with {guard.symptom!r}:\n{result.stderr}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to CMake.")
    parser.add_argument("--cmake", default="cmake", help="the CMake to build with")
    arguments, options = parser.parse_known_args()
    cmake = shutil.which(arguments.cmake)
    if not cmake:
        parser.error(f"there is no {arguments.cmake}")

    failures: dict[Guard, GuardError] = {}
    with tempfile.TemporaryDirectory(prefix="tenure-guards-") as folder:
        copy = Copy(Path(folder), os.path.abspath(cmake))
        try:
            copy.configure(options)
            copy.build(*sorted({target_of(guard.test) for guard in GUARDS}))
        except GuardError as error:
            print(error)
            return 1
        for check in (check_passes_with, check_fails_without):
            for guard in (each for each in GUARDS if each not in failures):
                try:
                    check(guard, copy)
                except GuardError as error:
                    failures[guard] = error

    for guard, failure in failures.items():
        print(f"src/{guard.file}, `{guard.code}`: {failure}")
    print(f"guards: {len(GUARDS) - len(failures)} of {len(GUARDS)} removals make their test fail")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
