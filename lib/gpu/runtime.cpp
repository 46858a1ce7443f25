#include "runtime.hpp"

#include <dlfcn.h>

#include "ckt/host/errors.hpp"

namespace ckt::driver {

void Symbol::throw_missing() const {
  throw DeviceError(join("this GPU runtime has no ", name, "; a newer one is needed"));
}

void Symbol::throw_failed(Status status) const {
  const std::string words = runtime->describe(status);
  forget_failure();
  throw DeviceError(join(name, " failed with error ", status, words.empty() ? "" : ": ", words));
}

void Symbol::forget_failure() const noexcept { runtime->forget_failure(); }

Symbol Runtime::bind(const char* name) const { return {this, name, dlsym(library_, name)}; }

std::string error_words(const char* name, const char* meaning) {
  if (!name || !meaning) return name ? name : meaning ? meaning : "";
  // HIP 5 gives the name as the meaning.
  return std::string_view(name) == meaning ? name : join(meaning, " (", name, ")");
}

}  // namespace ckt::driver
