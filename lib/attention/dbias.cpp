#include "dbias.hpp"

#include "ckt/host/errors.hpp"

namespace ckt::attention_detail {

void launch_dbias(Launches&, const map::AttentionBackwardPlan&) {
  throw UnsupportedError("the kernel sets have no kernel for dbias");
}

}  // namespace ckt::attention_detail
