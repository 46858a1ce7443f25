#include "runtime_gpu.hpp"

#include "ckt/host/errors.hpp"
#include "ckt/host/launch_log.hpp"
#include "ckt/host/launch_observer.hpp"
#include "code_object.hpp"

namespace ckt::driver {
namespace {

// By default a pool gives its memory back at every synchronisation.
constexpr uint64_t kPoolKeptBytes = uint64_t{1} << 30;

// Lets this thread make calls that belong to no stream while some stream is being captured into a
// graph. A runtime that lacks the call has no capture to disturb.
class RelaxedCapture {
 public:
  explicit RelaxedCapture(const Runtime& runtime) : runtime_(runtime) {
    if (runtime_.exchange_capture_mode.exists()) runtime_.exchange_capture_mode(&mode_);
  }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;
  ~RelaxedCapture() { runtime_.exchange_capture_mode.attempt(&mode_); }

 private:
  const Runtime& runtime_;
  int mode_ = kCaptureModeRelaxed;
};

}  // namespace

template <class Action>
void RuntimeGpu::clean_up(Action action) noexcept {
  try {
    const Current current(*this);
    action();
  } catch (const std::exception&) {
    // Destructors call this. A fault of the device shows again at its next use.
  }
}

Function RuntimeGpu::function_of(const Kernel& kernel) {
  const Function function = functions_.find(kernel);
  return function ? function : load(kernel);
}

Function RuntimeGpu::load(const Kernel& kernel) {
  if (kernel.arch != info().arch) {
    throw UnsupportedError(join(kernel.name, " is for ", kernel.arch, ", but the GPU (",
                                info().name, ") is ", info().arch));
  }
  std::string code = read_code_object(kernel);

  const std::lock_guard lock(set_up_mutex_);
  if (const Function loaded_meanwhile = functions_.find(kernel)) return loaded_meanwhile;
  const Current current(*this);
  const RelaxedCapture relaxed(*runtime_);
  Module module = nullptr;
  Function function = nullptr;
  try {
    runtime_->load_module(&module, module_images_.emplace_back(std::move(code)).data());
    runtime_->get_function(&function, module, kernel.name.c_str());
    configure(function, kernel);
  } catch (const DeviceError& error) {
    if (!module) module_images_.pop_back();
    throw DeviceError(join("cannot load ", kernel.name, ": ", error.what()));
  }
  functions_.insert(kernel, function);
  return function;
}

void RuntimeGpu::prepare(const Kernel& kernel) { function_of(kernel); }

void RuntimeGpu::launch(const Kernel& kernel, const Launch& launch) {
  const Function function = function_of(kernel);
  if (launch.blocks == 0) return;
  LaunchObserver* const observer = launch_observer();
  if (observer) observer->before_launch(*this, launch.stream);
  const Current current(*this);
  try {
    enqueue(function, kernel, launch);
  } catch (const DeviceError& error) {
    throw DeviceError(join("cannot launch ", kernel.name, ": ", error.what()));
  }
  if (observer) observer->after_launch(*this, launch.stream);
  note_launch(kernel);
}

// Ours, because the default pool's threshold is the application's to set.
Pool RuntimeGpu::pool() {
  if (pool_is_ready_.load(std::memory_order_acquire)) return pool_;
  const std::lock_guard lock(set_up_mutex_);
  if (pool_is_ready_.load(std::memory_order_relaxed)) return pool_;
  const RelaxedCapture relaxed(*runtime_);
  if (!pool_) {
    const PoolProperties properties{.location_id = info().index};
    Pool created = nullptr;
    runtime_->create_pool(&created, &properties);
    pool_ = created;
  }
  uint64_t threshold = kPoolKeptBytes;
  runtime_->set_pool_attribute(pool_, kPoolReleaseThreshold, &threshold);
  pool_is_ready_.store(true, std::memory_order_release);
  return pool_;
}

void* RuntimeGpu::allocate(size_t bytes, Stream stream) {
  if (bytes == 0) return nullptr;
  const Current current(*this);
  void* memory = nullptr;
  runtime_->allocate_on_stream(&memory, bytes, pool(), stream);
  return memory;
}

void RuntimeGpu::release(void* memory, Stream stream) noexcept {
  if (memory) clean_up([&] { runtime_->release_on_stream(memory, stream); });
}

void* RuntimeGpu::allocate_unordered(size_t bytes) {
  if (bytes == 0) return nullptr;
  const Current current(*this);
  const RelaxedCapture relaxed(*runtime_);
  void* memory = nullptr;
  runtime_->allocate(&memory, bytes);
  return memory;
}

void RuntimeGpu::release_unordered(void* memory) noexcept {
  if (!memory) return;
  clean_up([&] {
    const RelaxedCapture relaxed(*runtime_);
    runtime_->release(memory);
  });
}

void RuntimeGpu::copy_to_device(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Current current(*this);
  runtime_->copy_to_device(to, from, bytes, stream);
}

void RuntimeGpu::copy_to_host(void* to, const void* from, size_t bytes, Stream stream) {
  if (bytes == 0) return;
  const Current current(*this);
  runtime_->copy_to_host(to, from, bytes, stream);
}

Stream RuntimeGpu::create_stream() {
  const Current current(*this);
  Stream stream = nullptr;
  runtime_->create_stream(&stream, kStreamNonBlocking);
  return stream;
}

void RuntimeGpu::destroy_stream(Stream stream) noexcept {
  if (stream) clean_up([&] { runtime_->destroy_stream(stream); });
}

void RuntimeGpu::synchronize(Stream stream) {
  const Current current(*this);
  runtime_->synchronize_stream(stream);
}

Event RuntimeGpu::create_event() {
  const Current current(*this);
  return new_event();
}

void RuntimeGpu::destroy_event(Event event) noexcept {
  if (event) clean_up([&] { runtime_->destroy_event(event); });
}

void RuntimeGpu::record(Event event, Stream stream) {
  const Current current(*this);
  runtime_->record_event(event, stream);
}

void RuntimeGpu::wait(Stream stream, Event event) {
  const Current current(*this);
  runtime_->wait_for_event(stream, event, /*flags=*/0);
}

bool RuntimeGpu::has_happened(Event event) {
  const Current current(*this);
  // "Not ready" comes as a failure. A true one shows at the next call that waits.
  return runtime_->query_event.attempt(event);
}

float RuntimeGpu::elapsed_milliseconds(Event start, Event stop) {
  const Current current(*this);
  runtime_->synchronize_event(stop);
  float milliseconds = 0;
  runtime_->elapsed_time(&milliseconds, start, stop);
  return milliseconds;
}

}  // namespace ckt::driver
