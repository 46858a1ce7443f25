// All of a GPU that is the same through HIP and through CUDA.
#pragma once

#include <atomic>
#include <deque>
#include <memory>
#include <mutex>
#include <string>

#include "function_table.hpp"
#include "runtime.hpp"

namespace ckt::driver {

class RuntimeGpu : public Gpu {
 public:
  RuntimeGpu(DeviceInfo info, std::shared_ptr<const Runtime> runtime)
      : Gpu(std::move(info)), runtime_(std::move(runtime)) {}

  void prepare(const Kernel& kernel) final;
  void launch(const Kernel& kernel, const Launch& launch) final;

  void* allocate(size_t bytes, Stream stream) final;
  void release(void* memory, Stream stream) noexcept final;
  void* allocate_unordered(size_t bytes) final;
  void release_unordered(void* memory) noexcept final;
  void copy_to_device(void* to, const void* from, size_t bytes, Stream stream) final;
  void copy_to_host(void* to, const void* from, size_t bytes, Stream stream) final;

  Stream create_stream() final;
  void destroy_stream(Stream stream) noexcept final;
  void synchronize(Stream stream) final;

  Event create_event() final;
  void destroy_event(Event event) noexcept final;
  void record(Event event, Stream stream) final;
  void wait(Stream stream, Event event) final;
  bool has_happened(Event event) final;
  float elapsed_milliseconds(Event start, Event stop) final;

 protected:
  // Makes this GPU the thread's current one until the end of the scope.
  class Current {
   public:
    explicit Current(RuntimeGpu& gpu) : gpu_(gpu), previous_(gpu.enter()) {}
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current() {
      if (previous_ != kAlreadyCurrent) gpu_.leave(previous_);
    }

   private:
    RuntimeGpu& gpu_;
    int previous_;
  };

  static constexpr int kAlreadyCurrent = -1;

 private:
  // Returns kAlreadyCurrent, or what leave() needs to undo the change.
  virtual int enter() = 0;
  virtual void leave(int previous) noexcept = 0;

  // These run with the GPU current.
  virtual void configure(Function /*function*/, const Kernel& /*kernel*/) {}
  virtual void enqueue(Function function, const Kernel& kernel, const Launch& launch) = 0;
  virtual Event new_event() = 0;

  Function function_of(const Kernel& kernel);
  Function load(const Kernel& kernel);
  Pool pool();

  template <class Action>
  void clean_up(Action action) noexcept;

  std::shared_ptr<const Runtime> runtime_;
  std::mutex set_up_mutex_;
  FunctionTable functions_;
  std::deque<std::string> module_images_;  // A runtime may read them after loading.
  Pool pool_ = nullptr;
  std::atomic<bool> pool_is_ready_ = false;
};

}  // namespace ckt::driver
