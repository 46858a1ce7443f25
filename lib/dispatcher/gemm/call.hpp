#pragma once

#include "../call.hpp"
#include "ckt/host/gemm.hpp"

namespace ckt::dispatcher::detail {

class GemmCall final : public Call {
 public:
  explicit GemmCall(const Gemm& gemm);

  Problem problem() const override;
  ckt::Explanation explain(const Site& site, const Policy& policy) const override {
    return explain_gemm(site, params_, with(options_, policy));
  }
  void run(ckt::Device& device, Stream stream, const Policy& policy,
           const ckt::Kernel* kernel) const override {
    gemm(device, params_, stream, with(options_, policy, kernel));
  }
  std::vector<Expected> expect_on_host() const override;
  std::vector<Expected> expect_on_device() const override;

 private:
  void read_operands();
  void read_scale(const char* name, const Tensor& scale, bool is_of_a);
  void read_epilogue();
  Shape with_batch(int64_t rows, int64_t columns) const;
  MatrixRef matrix_of(const Tensor& tensor) const;

  Gemm given_;
  GemmParams params_;
  GemmOptions options_;
};

}  // namespace ckt::dispatcher::detail
