// A wave runs alone from one barrier to the next. Its lanes run in turn, each up to its next
// wave-wide call; the scheduler, on the caller's stack, then serves that call for all of them.
#include "workgroup.hpp"

#include <atomic>
#include <chrono>
#include <cstring>
#include <exception>
#include <memory>
#include <utility>

#include "buffer_log.hpp"
#include "ckt/host/errors.hpp"
#include "fibre.hpp"
#include "global_memory.hpp"
#include "lds.hpp"
#include "matrix.hpp"

namespace ckt::sim {
namespace {

std::string describe(const Request& request) {
  switch (request.call) {
    case Call::exit:
      return "the kernel's end";
    case Call::barrier:
      return "a barrier";
    case Call::lds_load:
    case Call::lds_store:
      return join("an LDS ", request.call == Call::lds_load ? "load" : "store", " of ",
                  request.variant, " bytes at offset ", request.offset);
    case Call::lds_load_transposed:
      return join("a transposing LDS load at offset ", request.offset);
    case Call::lds_store_async:
      return "an asynchronous load";
    case Call::wait:
      return join("a wait that leaves ", request.variant, " loads");
    case Call::lane_xor:
      return join("an exchange between lanes, by the mask ", request.variant);
    case Call::any_lane:
      return "a vote";
    default:
      return "a matrix instruction";
  }
}

uint32_t& word_of(const Request& request) { return *static_cast<uint32_t*>(request.value); }

void exchange(WaveRequests requests) {
  for (size_t lane = 0; lane < requests.size(); ++lane) {
    const size_t partner = lane ^ requests[lane].variant;
    if (lane < partner) std::swap(word_of(requests[lane]), word_of(requests[partner]));
  }
}

// Of what each 16 lanes loaded, lane l gets element l % 4 of lanes l / 4, l / 4 + 4, and so on.
void transpose(WaveRequests requests) {
  for (size_t first = 0; first < requests.size(); first += 16) {
    uint16_t loaded[16][4];
    for (int lane = 0; lane < 16; ++lane) {
      std::memcpy(loaded[lane], requests[first + lane].value, sizeof(loaded[lane]));
    }
    for (int lane = 0; lane < 16; ++lane) {
      uint16_t column[4];
      for (int line = 0; line < 4; ++line) column[line] = loaded[4 * line + lane / 4][lane % 4];
      std::memcpy(requests[first + lane].value, column, sizeof(column));
    }
  }
}

void vote(WaveRequests requests) {
  uint32_t any = 0;
  for (const Request& request : requests) any |= word_of(request);
  for (const Request& request : requests) word_of(request) = any;
}

constinit std::atomic<void (*)()> interruption = nullptr;

// Paces the checks for an interruption, across all the launches of a thread.
bool is_check_due() {
  constexpr std::chrono::milliseconds kInterval{50};
  thread_local auto next = std::chrono::steady_clock::now() + kInterval;
  const auto now = std::chrono::steady_clock::now();
  if (now < next) return false;
  next = now + kInterval;
  return true;
}

// A thread keeps its fibres between launches. One that starts within another finds none, and makes
// its own.
class BorrowedFibres {
 public:
  explicit BorrowedFibres(size_t count) : fibres_(std::move(kept())) {
    while (fibres_.size() < count) fibres_.push_back(std::make_unique<Fibre>(fibres_.size()));
  }
  ~BorrowedFibres() { kept() = std::move(fibres_); }

  Fibre& operator[](size_t index) const { return *fibres_[index]; }

 private:
  using Fibres = std::vector<std::unique_ptr<Fibre>>;

  static Fibres& kept() {
    thread_local Fibres fibres;
    return fibres;
  }

  Fibres fibres_;
};

class Workgroup {
 public:
  Workgroup(const KernelEntry& entry, const Launch& launch, SimulatorCounts& counts);

  // Throws Fault, for the wave that wave() then gives.
  void run(uint32_t block);

  uint32_t block() const { return block_; }
  int wave() const { return wave_; }
  int thread() const { return wave_ * wave_size_ + lane_; }

  // What follows runs on a lane's stack.
  void run_lane() noexcept;
  void park(const Request& request) noexcept;
  void check_global(const void* address, uint32_t bytes, uint32_t alignment,
                    bool is_store) noexcept;
  void buffer_load(Buffer buffer, uint32_t offset, void* value) noexcept;

 private:
  Call run_wave();
  void check_convergence() const;
  void allow_interruption();
  template <class Check>
  void on_lane(Check check) noexcept;

  const KernelEntry& entry_;
  const void* params_;
  SimulatorCounts& counts_;
  const int wave_size_;
  const int waves_;
  GlobalMemory global_memory_;
  BufferLog buffer_log_;
  CheckedLds lds_;

  Context scheduler_;
  BorrowedFibres fibres_;          // By thread.
  std::vector<Request> requests_;  // By lane.
  std::exception_ptr lane_error_;
  uint32_t calls_ = 0;
  uint32_t block_ = 0;
  int wave_ = 0;
  int lane_ = 0;
};

thread_local Workgroup* running = nullptr;

Workgroup::Workgroup(const KernelEntry& entry, const Launch& launch, SimulatorCounts& counts)
    : entry_(entry),
      params_(launch.params),
      counts_(counts),
      wave_size_(wave_size_of(entry.family)),
      waves_(entry.threads / wave_size_),
      global_memory_(launch.extents),
      lds_(entry.family, waves_, entry.lds_bytes, counts),
      fibres_(entry.threads),
      requests_(wave_size_) {}

void Workgroup::run(uint32_t block) {
  [[maybe_unused]] const DroppedFrames dropped;
  running = this;
  block_ = block;
  lds_.start_workgroup();
  for (int thread = 0; thread < entry_.threads; ++thread) {
    fibres_[thread].restart([] { running->run_lane(); });
  }

  // Barriers match by count, not by call site: ping-pong schedules depend on that.
  for (uint64_t barrier = 1;; ++barrier) {
    wave_ = 0;
    const Call first = run_wave();
    while (++wave_ < waves_) {
      if (run_wave() == first) continue;
      throw Fault{0, join("divergent barrier: wave ", first == Call::barrier ? 0 : wave_,
                          " waits at its barrier number ", barrier, ", but wave ",
                          first == Call::barrier ? wave_ : 0, " has ended")};
    }
    if (first == Call::exit) return;
    lds_.pass_barrier();
  }
}

// Returns at a barrier or at the kernel's end.
Call Workgroup::run_wave() {
  lds_.start_wave(wave_);
  for (;;) {
    allow_interruption();
    lane_ = 0;
    buffer_log_.clear();
    scheduler_.switch_to(fibres_[thread()]);
    if (lane_error_) std::rethrow_exception(lane_error_);
    check_convergence();
    switch (const Request& request = requests_[0]; request.call) {
      case Call::exit:
      case Call::barrier:
        return request.call;
      case Call::lds_load:
      case Call::lds_store:
        lds_.access(requests_);
        break;
      case Call::lds_load_transposed:
        lds_.access(requests_);
        transpose(requests_);
        break;
      case Call::lds_store_async:
        lds_.store_async(requests_);
        break;
      case Call::wait:
        lds_.wait(request.variant);
        break;
      case Call::multiply:
        multiply(entry_.family, requests_);
        ++counts_.matrix_instructions;
        break;
      case Call::lane_xor:
        exchange(requests_);
        break;
      case Call::any_lane:
        vote(requests_);
        break;
    }
  }
}

void Workgroup::allow_interruption() {
  if (calls_++ % 64 != 0 || !is_check_due()) return;
  if (const auto check = interruption.load()) check();
  running = this;
}

void Workgroup::check_convergence() const {
  const Request& first = requests_[0];
  for (int lane = 1; lane < wave_size_; ++lane) {
    const Request& other = requests_[lane];
    if (other.call == first.call && other.variant == first.variant) continue;
    const bool at_barrier = first.call == Call::barrier || other.call == Call::barrier;
    throw Fault{lane,
                join("divergent ", at_barrier ? "barrier" : "wave-wide call", ": this lane is at ",
                     describe(other), ", but lane 0 is at ", describe(first))};
  }
}

// No exception can leave a fibre, so the scheduler rethrows it. The lane is never resumed.
template <class Check>
void Workgroup::on_lane(Check check) noexcept {
  try {
    return check();
  } catch (...) {
    lane_error_ = std::current_exception();
  }
  fibres_[thread()].switch_to(scheduler_);
}

void Workgroup::run_lane() noexcept {
  entry_.run_lane(params_);
  park({.call = Call::exit});
}

inline void Workgroup::park(const Request& request) noexcept {
  requests_[lane_] = request;
  if (buffer_log_.lane_has_loaded()) on_lane([this] { buffer_log_.finish_lane(lane_); });
  const int own = thread();
  fibres_[own].switch_to(++lane_ < wave_size_ ? fibres_[own + 1] : scheduler_);
}

void Workgroup::check_global(const void* address, uint32_t bytes, uint32_t alignment,
                             bool is_store) noexcept {
  on_lane([&] {
    global_memory_.check(lane_, reinterpret_cast<uintptr_t>(address), bytes, alignment, is_store);
  });
  counts_.global_bytes += bytes;
}

void Workgroup::buffer_load(Buffer buffer, uint32_t offset, void* value) noexcept {
  on_lane([&] {
    buffer_log_.add(buffer);
    if (offset >= buffer.bytes || buffer.bytes - offset >= kVectorBytes) return;
    throw Fault{lane_, join("a buffer load straddles the end: ", kVectorBytes, " bytes at offset ",
                            offset, " of ", buffer.bytes, " bytes at ", buffer.base)};
  });
  if (offset >= buffer.bytes) {
    std::memset(value, 0, kVectorBytes);
  } else {
    const char* address = static_cast<const char*>(buffer.base) + offset;
    check_global(address, kVectorBytes, kVectorBytes, false);
    std::memcpy(value, address, kVectorBytes);
  }
}

}  // namespace

constinit const Engine kEngine = {
    .thread_index = []() noexcept { return running->thread(); },
    .block_index = []() noexcept { return running->block(); },
    .check_global =
        [](const void* address, uint32_t bytes, uint32_t alignment, bool is_store) noexcept {
          running->check_global(address, bytes, alignment, is_store);
        },
    .buffer_load = [](const void* base, uint32_t bytes, uint32_t offset,
                      void* value) noexcept { running->buffer_load({base, bytes}, offset, value); },
    .barrier = []() noexcept { running->park({.call = Call::barrier}); },
    .lds_load = [](uint32_t bytes, uint32_t offset,
                   void* value) noexcept { running->park({Call::lds_load, bytes, offset, value}); },
    .lds_load_transposed =
        [](uint32_t offset, void* value) noexcept {
          running->park({Call::lds_load_transposed, 8, offset, value});
        },
    .lds_store =
        [](uint32_t bytes, uint32_t offset, void* value) noexcept {
          running->park({Call::lds_store, bytes, offset, value});
        },
    .lds_store_async =
        [](uint32_t wave_offset, void* value) noexcept {
          running->park({Call::lds_store_async, kVectorBytes, wave_offset, value});
        },
    .wait_for_async_loads = [](uint32_t pending) noexcept { running->park({Call::wait, pending}); },
    .multiply = [](uint32_t opcode, const void* a, const void* b,
                   void* sums) noexcept { running->park({Call::multiply, opcode, 0, sums, a, b}); },
    .lane_xor = [](uint32_t mask,
                   uint32_t* word) noexcept { running->park({Call::lane_xor, mask, 0, word}); },
    .any_lane = [](uint32_t* word) noexcept { running->park({Call::any_lane, 0, 0, word}); },
};

void run_workgroups(const std::string& kernel_name, const KernelEntry& entry, const Launch& launch,
                    std::span<const uint32_t> blocks, SimulatorCounts& counts) {
  Workgroup workgroup(entry, launch, counts);
  try {
    for (const uint32_t block : blocks) workgroup.run(block);
  } catch (const Fault& fault) {
    throw SimulationError(join(fault.what, " (kernel ", kernel_name, ", workgroup ",
                               workgroup.block(), ", wave ", workgroup.wave(), ", lane ",
                               fault.lane, ")"));
  }
}

}  // namespace ckt::sim

void ckt::set_simulator_interruption(void (*check)()) { sim::interruption = check; }
