// What every operation does round its kernels: the rules on devices, streams, `out` and `kernel`.
#pragma once

#include <initializer_list>

#include "array.hpp"
#include "ckt/host/staging.hpp"
#include "gil.hpp"

namespace ckt::python {

class Call {
 public:
  // Reads the first input into `first`. It decides the device and the kind of result.
  Call(Array& first, const char* argument, nb::handle object, nb::handle device, nb::handle stream);

  Device& device() const { return *device_; }
  Stream stream() const { return stream_; }

  // Reads a further array, which must live where the first does.
  void read(Array& array, const char* argument, nb::handle object);

  // Checks `out`, or allocates the result if it is None. Of `inputs`, null ones are skipped, and
  // `in_place` alone may be the very same view as `out`.
  void prepare_result(Array& result, nb::handle out, std::span<const int64_t> shape, DType dtype,
                      std::initializer_list<const Array*> inputs, const Array* in_place = nullptr);

  // Host arrays that go to a GPU are repointed at copies there. Other arrays stay as they are.
  void place(std::initializer_list<Array*> inputs, Array& result);

  // The kernel that `kernel=` names, or null for None.
  const Kernel* kernel(nb::handle choice, const char* op, DType dtype,
                       const std::string& layout = "") const;

  // Runs `operation` without the GIL, and returns the result as the caller knows it.
  template <class Operation>
  nb::object run(const Array& result, Operation operation) {
    {
      const WithoutGil unlocked;
      if (staging_) {
        staging_->run(operation);
      } else {
        operation();
      }
    }
    return deliver(result);
  }

 private:
  void note_lender(const Array& array);
  nb::object deliver(const Array& result) const;

  const Array& first_;
  Device* device_ = nullptr;
  Stream stream_ = nullptr;
  bool stream_is_current_ = true;
  bool out_is_given_ = false;
  // The GPU arrays, with their capsules, of libraries other than PyTorch.
  std::vector<nb::object> lent_;
  std::optional<Staging> staging_;
};

}  // namespace ckt::python
