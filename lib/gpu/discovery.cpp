// Which GPUs are present. Only finding some is remembered: a runtime that is absent now may yet
// arrive with PyTorch. What is found is never destroyed, so nothing calls a runtime at exit.
#include <atomic>
#include <mutex>

#include "backends.hpp"
#include "ckt/host/errors.hpp"

namespace ckt {
namespace {

using GpuList = std::vector<Gpu*>;

class Vendor {
 public:
  using Open = void*();
  using List = std::vector<std::unique_ptr<Gpu>>(void* library);

  constexpr Vendor(const char* name, Open* open, List* list)
      : name_(name), open_(open), list_(list) {}

  const char* name() const { return name_; }

  // Never empty: throws DeviceError with the runtime's answer instead.
  const GpuList& gpus() {
    if (const GpuList* known = gpus_.load(std::memory_order_acquire)) return *known;
    const std::lock_guard lock(mutex_);
    if (!gpus_.load()) {
      GpuList found;
      for (auto& gpu : ask_runtime()) found.push_back(gpu.release());
      gpus_.store(new GpuList(std::move(found)));
    }
    return *gpus_.load();
  }

 private:
  std::vector<std::unique_ptr<Gpu>> ask_runtime() const {
    void* library = open_();
    try {
      if (auto found = list_(library); !found.empty()) return found;
    } catch (const DeviceError& error) {
      throw DeviceError(join("no device (", error.what(), ")"));
    }
    throw DeviceError("no device");
  }

  const char* name_;
  Open* open_;
  List* list_;
  std::mutex mutex_;
  std::atomic<const GpuList*> gpus_ = nullptr;
};

constinit Vendor hip("HIP", driver::open_hip_library, driver::list_hip_gpus);
constinit Vendor cuda("CUDA", driver::open_cuda_library, driver::list_cuda_gpus);

struct Survey {
  GpuList gpus;
  std::string refusals;  // A sentence from each runtime that has no GPU.
};

// Once there is a GPU the list is fixed, so that an index keeps its meaning.
constinit std::atomic<const Survey*> fixed_survey = nullptr;

// The result is either the fixed survey or `scratch`, which then lists no GPU.
const Survey& survey(Survey& scratch) {
  if (const Survey* fixed = fixed_survey.load(std::memory_order_acquire)) return *fixed;
  for (Vendor* vendor : {&hip, &cuda}) {
    try {
      for (Gpu* gpu : vendor->gpus()) scratch.gpus.push_back(gpu);
    } catch (const DeviceError& error) {
      scratch.refusals += join(" ", vendor->name(), ": ", error.what(), ".");
    }
  }
  if (scratch.gpus.empty()) return scratch;
  const Survey* ours = new Survey(scratch);
  if (const Survey* none = nullptr; !fixed_survey.compare_exchange_strong(none, ours)) delete ours;
  return *fixed_survey.load();
}

bool has_index(const GpuList& list, int index) {
  return index >= 0 && static_cast<size_t>(index) < list.size();
}

std::string describe(const GpuList& list) {
  std::string text;
  for (size_t index = 0; index < list.size(); ++index) {
    const DeviceInfo& info = list[index]->info();
    text += join(index ? ", " : "", index, " (", info.name, ", ", info.arch, ")");
  }
  return text;
}

}  // namespace

const std::vector<Gpu*>& gpus() {
  static const GpuList none;
  Survey scratch;
  const GpuList& found = survey(scratch).gpus;
  return found.empty() ? none : found;
}

Gpu& gpu(int index) {
  Survey scratch;
  const auto& [found, refusals] = survey(scratch);
  if (has_index(found, index)) return *found[index];
  if (found.empty()) throw DeviceError(join("there is no GPU.", refusals));
  throw DeviceError(
      join("there is no GPU ", index, "; the GPUs present are ", describe(found), ".", refusals));
}

Gpu& gpu(Backend backend, int ordinal) {
  if (backend != Backend::hip && backend != Backend::cuda) {
    throw DeviceError("only the HIP and CUDA back ends have GPUs");
  }
  Vendor& vendor = backend == Backend::hip ? hip : cuda;
  const GpuList* found = nullptr;
  try {
    found = &vendor.gpus();
  } catch (const DeviceError& error) {
    throw DeviceError(join(vendor.name(), ": ", error.what()));
  }
  if (has_index(*found, ordinal)) return *(*found)[ordinal];
  throw DeviceError(
      join(vendor.name(), " has no GPU ", ordinal, "; its GPUs are ", describe(*found)));
}

}  // namespace ckt
