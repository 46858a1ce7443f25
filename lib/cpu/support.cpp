#include "ckt/cpu/support.hpp"

#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <charconv>
#include <cstdlib>
#include <fstream>
#include <memory>
#include <new>
#include <optional>
#include <stdexcept>
#include <string>

#if defined(__x86_64__)
#include <cpuid.h>
#endif

namespace ckt::cpu {
namespace {

struct Features {
  bool is_intel = false;
  bool avx2 = false;
  bool avx512 = false;
  bool avx512_bf16 = false;
  bool amx_bf16 = false;
};

Features detect_features() {
  Features features;
#if defined(__x86_64__)
  const auto has = [](unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; };
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  features.is_intel = __get_cpuid(0, &eax, &ebx, &ecx, &edx) && ebx == signature_INTEL_ebx;
  if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx)) return features;
  if (!has(ecx, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C)) return features;

  // The registers that the operating system saves on a context switch.
  constexpr unsigned kYmmState = 0x06, kZmmState = 0xe6, kTileState = 0x60000;
  unsigned saved = 0;
  asm volatile("xgetbv" : "=a"(saved), "=d"(edx) : "c"(0));

  if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx)) return features;
  features.avx2 = has(saved, kYmmState) && has(ebx, bit_AVX2);
  features.avx512 = features.avx2 && has(saved, kZmmState) &&
                    has(ebx, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
  constexpr unsigned kAmxBf16 = 1u << 22, kAmxTile = 1u << 24, kAmxInt8 = 1u << 25;
  const bool has_tiles = has(saved, kTileState) && has(edx, kAmxBf16 | kAmxTile | kAmxInt8);
  features.avx512_bf16 = features.avx512 && eax >= 1 &&
                         __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) &&
                         has(eax, bit_AVX512BF16);
  features.amx_bf16 = features.avx512_bf16 && has_tiles;
#endif
  return features;
}

// Linux refuses before 5.16, and while any thread's signal stack is too small for the tiles.
bool request_tile_state() {
#if defined(__x86_64__)
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

std::string_view trimmed(std::string_view text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == text.npos) return {};
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return trimmed(value ? value : "");
}

std::optional<int> parse_thread_count(std::string_view text) {
  int count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  if (count < 1 || count > kMostThreads) return std::nullopt;
  return count;
}

int cores_in_affinity() {
  cpu_set_t sets[16];  // One set holds only 1024 processors.
  if (sched_getaffinity(0, sizeof(sets), sets) == 0) return CPU_COUNT_S(sizeof(sets), sets);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

// No quota reads as "max" in cgroup v2 and as -1 in v1.
int64_t cores_in_quota(const std::string& folder, bool is_version_2) {
  int64_t quota = 0, period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : kMostThreads;
}

// The tightest quota of this process's cgroup and its ancestors.
int cores_in_cgroup() {
  int64_t cores = kMostThreads;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, path; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && ("," + controllers + ",").find(",cpu,") == std::string::npos) continue;
    const std::string root = is_version_2 ? "/sys/fs/cgroup" : "/sys/fs/cgroup/cpu";
    while (true) {
      cores = std::min(cores, cores_in_quota(root + path, is_version_2));
      const size_t slash = path.rfind('/');
      if (slash == path.npos) break;
      path.resize(slash);
    }
  }
  return static_cast<int>(cores);
}

int choose_thread_count() {
  if (const std::string_view text = environment("CK_TILE_NUM_THREADS"); !text.empty()) {
    if (const auto count = parse_thread_count(text)) return *count;
    throw std::invalid_argument("CK_TILE_NUM_THREADS is '" + std::string(text) +
                                "', but must be a whole number from 1 to " +
                                std::to_string(kMostThreads));
  }
  // OpenMP's variable lists a count for each level of nesting; its faults are not ours to report.
  const std::string_view levels = environment("OMP_NUM_THREADS");
  if (const auto count = parse_thread_count(trimmed(levels.substr(0, levels.find(','))))) {
    return *count;
  }
  return std::max(1, std::min(cores_in_affinity(), cores_in_cgroup()));
}

int64_t detect_level2_cache_bytes() {
  constexpr int64_t kLeast = 128 * 1024, kUsual = 512 * 1024;
  for (int index = 0; index < 4; ++index) {
    const std::string folder = "/sys/devices/system/cpu/cpu0/cache/index" + std::to_string(index);
    int64_t level = 0, kibibytes = 0;
    std::ifstream(folder + "/level") >> level;
    std::ifstream(folder + "/size") >> kibibytes;
    if (level != 2 || kibibytes <= 0) continue;
    int sharers = 0;
    std::ifstream map(folder + "/shared_cpu_map");
    for (unsigned bits = 0; map >> std::hex >> bits; map.ignore()) sharers += std::popcount(bits);
    return std::max(kLeast, kibibytes * 1024 / std::max(sharers, 1));
  }
#if defined(_SC_LEVEL2_CACHE_SIZE)
  if (const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes >= kLeast) return bytes;
#endif
  return kUsual;
}

// Atomics, not function-local statics: a fork during one's initialisation would hang the child.
std::atomic<int> known_thread_count;
std::atomic<int64_t> known_level2_cache_bytes;
enum class Permission { unknown, granted, refused };
std::atomic<Permission> known_tile_permission;
const Features kFeatures = detect_features();

// The first answer stands, so that a process keeps to one kernel and its bits.
bool may_use_tiles() {
  if (Permission known = known_tile_permission; known == Permission::unknown) {
    known_tile_permission.compare_exchange_strong(
        known, request_tile_state() ? Permission::granted : Permission::refused);
  }
  return known_tile_permission == Permission::granted;
}

// A child often narrows its affinity or sets its own count.
[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { known_thread_count = 0; });

constexpr size_t kPage = 4096, kHugePage = 2 * 1024 * 1024;

class Buffer {
 public:
  float* reserve(size_t bytes) {
    if (bytes > capacity_) grow(bytes);
    return memory_.get();
  }

 private:
  struct Free {
    void operator()(float* memory) const { std::free(memory); }
  };

  // In a huge page a packed block spreads evenly over the cache's sets, and needs one TLB entry.
  void grow(size_t bytes) {
    constexpr size_t kSmall = 128 * 1024;
    const size_t capacity =
        bytes <= kSmall ? kSmall : (bytes + kHugePage - 1) / kHugePage * kHugePage;
    memory_.reset(static_cast<float*>(allocate_pages(capacity)));
    capacity_ = capacity;
  }

  std::unique_ptr<float, Free> memory_;
  size_t capacity_ = 0;
};

}  // namespace

bool supports(std::string_view isa) {
  if (isa == "amx_bf16") return kFeatures.amx_bf16 && may_use_tiles();
  if (isa == "avx512_bf16") return kFeatures.avx512_bf16;
  if (isa == "avx512") return kFeatures.avx512;
  if (isa == "avx2") return kFeatures.avx2;
  return isa == "portable";
}

bool has_slow_bf16_pairs() { return kFeatures.is_intel; }

int thread_count() {
  if (const int count = known_thread_count) return count;
  return known_thread_count = choose_thread_count();
}

int64_t level2_cache_bytes() {
  if (const int64_t bytes = known_level2_cache_bytes) return bytes;
  return known_level2_cache_bytes = detect_level2_cache_bytes();
}

void* allocate_pages(size_t bytes) {
  const bool is_huge = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, is_huge ? kHugePage : kPage, std::max<size_t>(bytes, 1))) {
    throw std::bad_alloc();
  }
  if (is_huge) madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

float* scratch(Scratch buffer, int64_t count) {
  thread_local Buffer buffers[2];
  return buffers[static_cast<int>(buffer)].reserve(count * sizeof(float));
}

Workspace::Workspace(Scratch buffer, int64_t count) {
  constexpr int64_t kFloatsInMebibyte = (1 << 20) / sizeof(float);
  if (count > INT64_MAX / 8) throw std::bad_alloc();
  is_own_ = count > kFloatsInMebibyte * (buffer == Scratch::task ? 4 : thread_count());
  data_ =
      is_own_ ? static_cast<float*>(allocate_pages(count * sizeof(float))) : scratch(buffer, count);
}

Workspace::~Workspace() {
  if (is_own_) std::free(data_);
}

}  // namespace ckt::cpu
