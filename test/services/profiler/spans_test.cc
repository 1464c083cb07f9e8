#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <sstream>
#include <thread>
#include <vector>

#include "reactor/loop/thread_name.h"
#include "reactor/trace/span_recording.h"
#include "reactor/trace/trace.h"
#include "services/profiler/perfetto_trace.h"
#include "services/profiler/xspace.h"
#include "support/testing.h"

namespace feedline {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(SpanRecordingTest, KeepsOnlySpansThatBeginAndEndInIt) {
  std::optional<Span> early(std::in_place, "early");
  SpanRecording recording(10);
  early.reset();
  {
    const Span span("inside", 7);
  }
  std::optional<Span> late(std::in_place, "late");
  recording.Stop();
  late.reset();

  const RecordedSpans taken = std::move(recording).Take();
  ASSERT_EQ(taken.spans.size(), 1);
  EXPECT_STREQ(taken.spans[0].name, "inside");
  EXPECT_EQ(taken.spans[0].task_id, 7);
  EXPECT_EQ(taken.dropped, 0);
}

TEST(SpanRecordingTest, ThreadsThatHaveExitedKeepTheirSpansUpToTheLimit) {
  SpanRecording recording(1000);
  for (int round = 0; round < 2; ++round) {
    std::vector<std::jthread> threads(4);
    for (std::jthread& thread : threads) {
      thread = std::jthread([] {
        NameThisThread("brief");
        for (int i = 0; i < 250; ++i) const Span span("work");
      });
    }
  }
  const RecordedSpans taken = std::move(recording).Take();
  EXPECT_EQ(taken.spans.size(), 1000);
  EXPECT_EQ(taken.dropped, 1000);
  ASSERT_EQ(taken.threads.size(), 4);
  EXPECT_EQ(taken.threads.at(taken.spans[0].thread).name, "brief");
}

TEST(SpanRecordingTest, AWaitFromAnEarlierRecordingIsCutToThisOne) {
  std::optional<SpanRecording> recording(std::in_place, 10);
  {
    const Span span("never taken");
  }
  std::optional<WaitSpan> wait(std::in_place, "wait");
  recording.emplace(10);
  wait.reset();

  const RecordedSpans taken = std::move(*recording).Take();
  ASSERT_EQ(taken.spans.size(), 1);
  EXPECT_EQ(taken.spans[0].began, taken.began);
  EXPECT_EQ(taken.spans[0].thread, 0);
}

TEST(XSpaceTest, WaitsTakeTheFewestLinesOnWhichNoneOverlap) {
  std::mt19937 random(1);
  std::vector<RecordedSpan> waits;
  std::vector<int> waiting_at(1100);
  for (int i = 0; i < 500; ++i) {
    const auto began = static_cast<int64_t>(random() % 1000);
    waits.push_back({"queue wait", began, began + static_cast<int64_t>(random() % 100)});
    for (int64_t time = began; time <= waits.back().ended; ++time) ++waiting_at[time];
  }
  XSpaceBuilder builder(0, 1100, "");
  builder.AddSpans(waits, {});

  EXPECT_EQ(CountEvents(builder.space()), 500);
  const auto& lines = builder.space().planes(0).lines();
  EXPECT_EQ(lines.size(), std::ranges::max(waiting_at));
  EXPECT_EQ(lines[1].name(), "queue wait 001");
  for (const wire::XLine& line : lines) {
    int64_t busy_until = -1;
    for (const wire::XEvent& event : line.events()) {
      ASSERT_GT(event.offset_ps(), busy_until);
      busy_until = event.offset_ps() + event.duration_ps();
    }
  }
}

TEST(XSpaceTest, SaysWhenWaitsWereLeftOut) {
  XSpaceBuilder builder(0, 3'000'000'000, "");
  builder.AddSpans(std::vector(XSpaceBuilder::kMaxLinesPerWait + 5,
                               RecordedSpan{"split wait", 1'500'000'000, 2'000'000'000}),
                   {});
  EXPECT_THAT(builder.space().warnings(),
              ElementsAre(HasSubstr("From 1.500 s on: Dropped 5 spans of split wait")));
  EXPECT_EQ(builder.space().planes(0).lines().rbegin()->name(), "Warning");
}

TEST(PerfettoTraceTest, PutsProcessesAndTensorFlowsEventsOnOneAxis) {
  wire::XPlane tensorflow;
  (*tensorflow.mutable_event_metadata())[2].set_name("Iterator::\"Map\"\xff");
  wire::XLine& line = *tensorflow.add_lines();
  line.set_id(static_cast<int64_t>(std::hash<std::thread::id>()(std::this_thread::get_id())));
  line.set_timestamp_ns(1'000'000);
  line.add_events()->set_metadata_id(2);
  line.mutable_events(0)->set_offset_ps(3'000'000);
  XSpaceBuilder first(1'000'000, 9'000'000, tensorflow.SerializeAsString());
  first.AddSpans({{"produce", 1'002'000, 1'006'500, 7, 42}},
                 {{42, {"fl-pool", std::this_thread::get_id()}}});
  XSpaceBuilder second(2'000'000, 9'000'000, "");
  second.AddSpans({{"send", 2'001'000, 2'002'000, 0, 42}}, {{42, {"fl-loop"}}});

  std::stringstream text;
  WritePerfettoTrace({{{"a:1", first.space()}, {"b:2", second.space()}}}, text);
  EXPECT_EQ(nlohmann::json::parse(text)["traceEvents"], nlohmann::json::parse(R"([
    {"ph": "M", "pid": 1, "tid": 1, "name": "process_name", "args": {"name": "a:1"}},
    {"ph": "M", "pid": 1, "tid": 2, "name": "thread_name", "args": {"name": "fl-pool/42"}},
    {"ph": "X", "pid": 1, "tid": 2, "name": "Iterator::\"Map\"\ufffd", "ts": 3, "dur": 0},
    {"ph": "X", "pid": 1, "tid": 2, "name": "produce", "ts": 2, "dur": 4.5, "args": {"task_id": "7"}},
    {"ph": "M", "pid": 3, "tid": 3, "name": "process_name", "args": {"name": "b:2"}},
    {"ph": "M", "pid": 3, "tid": 4, "name": "thread_name", "args": {"name": "fl-loop/42"}},
    {"ph": "X", "pid": 3, "tid": 4, "name": "send", "ts": 1001, "dur": 1}
  ])"));
}

}  // namespace
}  // namespace feedline
