// A checked operation of any family, as the dispatcher and the reference see it.
#pragma once

#include "arguments.hpp"
#include "ckt/core/measure_params.hpp"
#include "ckt/host/selection.hpp"

namespace ckt::dispatcher::detail {

// What one result should hold.
struct Expected {
  const char* name;
  Tensor tensor;
  std::vector<Expectation> on_host = {};  // In row-major order.
  Tensor on_device = {};                  // The same, in the memory of the tensor's device.
};

class Call {
 public:
  virtual ~Call() = default;

  virtual Problem problem() const = 0;
  virtual ckt::Explanation explain(const Site& site, const Policy& policy) const = 0;
  // `kernel` may be null.
  virtual void run(ckt::Device& device, Stream stream, const Policy& policy,
                   const ckt::Kernel* kernel) const = 0;

  // Reads the tensors of indices, and throws if one is out of range.
  virtual void check_indices() const {}

  virtual std::vector<Expected> expect_on_host() const = 0;
  virtual std::vector<Expected> expect_on_device() const {
    throw UnsupportedError("only GEMM has a reference on the device");
  }

  Arguments arguments;

 protected:
  template <class Options>
  static Options with(Options options, const Policy& policy, const ckt::Kernel* kernel = nullptr) {
    options.policy = &policy;
    options.kernel = kernel;
    return options;
  }
};

// Each throws UnsupportedError if its family was left out of the build.
std::shared_ptr<const Call> make_call(const Gemm& gemm);
std::shared_ptr<const Call> make_call(const Conv& conv);
std::shared_ptr<const Call> make_call(const Attention& attention);
std::shared_ptr<const Call> make_call(const AttentionBackward& backward);
std::shared_ptr<const Call> make_call(const AttentionKvCache& cached);

// Of the families that were built.
std::vector<KernelTable*> family_tables();

}  // namespace ckt::dispatcher::detail
