// The module of the attention family.
#include "ckt/host/attention.hpp"
#include "attention/operations.hpp"
#include "family.hpp"
#include "selection.hpp"

namespace ckt::python {

NB_MODULE(_attention, module) {
  define_family(module, attention_table());
  define_attention(module);
  define_attention_backward(module);
  define_attention_kvcache(module);
  define_attention_selection(module);
}

}  // namespace ckt::python
