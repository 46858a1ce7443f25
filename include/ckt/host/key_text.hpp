#pragma once

#include <charconv>
#include <cstdint>
#include <string>
#include <string_view>

namespace ckt {

// Builds a problem's key. `join` takes a microsecond, and every call with a tuning file makes a
// key.
class KeyText {
 public:
  KeyText() { text_.reserve(120); }

  template <class... Parts>
  void add(const Parts&... parts) {
    (append(parts), ...);
  }
  std::string take() { return std::move(text_); }

 private:
  void append(std::string_view part) { text_ += part; }
  void append(int64_t number) {
    char digits[24];
    text_.append(digits, std::to_chars(digits, std::end(digits), number).ptr);
  }

  std::string text_;
};

}  // namespace ckt
