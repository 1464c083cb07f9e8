#include "loadtest/cpu_meter.h"

#include <sched.h>
#include <uv.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_format.h"
#include "feedline/clock.h"
#include "services/admin/process.h"

namespace feedline {

CpuReading::CpuReading(std::vector<absl::Duration> reader_threads)
    : taken_at_(SystemClock().Now()),
      reader_threads_(std::move(reader_threads)),
      own_(ProcessCpuTime()) {
  cpu_set_t allowed{};
  uv_cpu_info_t* cpus = nullptr;
  int count = 0;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0 || uv_cpu_info(&cpus, &count) != 0)
    return;
  for (int i = 0; i < count; ++i) {
    if (!CPU_ISSET(i, &allowed)) continue;
    ++cores_;
    idle_ += absl::Milliseconds(cpus[i].cpu_times.idle);
  }
  uv_free_cpu_info(cpus, count);
}

CpuUse CpuReading::Since(const CpuReading& earlier) const {
  const absl::Duration elapsed = std::max(taken_at_ - earlier.taken_at_, absl::Nanoseconds(1));
  CpuUse use{.own = absl::FDivDuration(own_ - earlier.own_, elapsed),
             .idle = absl::FDivDuration(idle_ - earlier.idle_, elapsed),
             .cores = cores_};
  for (size_t i = 0; i < reader_threads_.size(); ++i) {
    use.busiest_reader_thread =
        std::max(use.busiest_reader_thread,
                 absl::FDivDuration(reader_threads_[i] - earlier.reader_threads_[i], elapsed));
  }
  return use;
}

std::string TesterLimit(const CpuUse& cpu, absl::Duration standstill) {
  if (standstill > absl::ZeroDuration()) {
    return absl::StrFormat(
        "The load tester itself stood still for %.1f s, which is in the latencies. Check its "
        "machine.",
        absl::ToDoubleSeconds(standstill));
  }
  constexpr double kSaturated = 0.85;
  const auto cores = static_cast<double>(cpu.cores);
  const bool machine_is_full = cpu.idle < (1 - kSaturated) * cores;
  if (machine_is_full && cpu.own >= cores / 3) {
    return absl::StrFormat(
        "The load tester was a limit: this machine's %d cores were full, and it took %.0f%% of "
        "them. Run it on a machine of its own.",
        cpu.cores, 100 * cpu.own / cores);
  }
  if (cpu.busiest_reader_thread >= kSaturated) {
    return absl::StrFormat(
        "The load tester was the limit: one of its threads was %.0f%% busy. Raise --threads.",
        100 * cpu.busiest_reader_thread);
  }
  return "";
}

}  // namespace feedline
