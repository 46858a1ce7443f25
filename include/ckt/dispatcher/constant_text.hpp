// JSON that the compiler writes, so that declarations reach the generator in object files. Not
// public.
#pragma once

#include <string_view>

namespace ckt::dispatcher::detail {

// Clang 16 cannot evaluate libstdc++ 12's std::string, and a vector takes too many steps.
class Text {
 public:
  constexpr Text() = default;
  constexpr Text(const Text& other) { add(other.view()); }
  constexpr Text& operator=(const Text& other) {
    if (this != &other) {
      size_ = 0;
      add(other.view());
    }
    return *this;
  }
  constexpr ~Text() { delete[] chars_; }

  constexpr std::string_view view() const { return {chars_, size_}; }

  // `text` may be this one's own.
  constexpr Text& add(std::string_view text) {
    const char* from = text.data();
    const size_t count = text.size();
    char* old = nullptr;
    if (size_ + count > capacity_) {
      old = chars_;
      capacity_ = 2 * (size_ + count) + 128;
      chars_ = new char[capacity_];
      for (size_t i = 0; i < size_; ++i) chars_[i] = old[i];
    }
    for (size_t i = 0; i < count; ++i) chars_[size_++] = from[i];
    delete[] old;
    return *this;
  }

  constexpr Text& add_number(long long number) {
    char digits[24] = {};
    size_t first = sizeof digits;
    for (long long rest = number; rest != 0 || first == sizeof digits; rest /= 10) {
      digits[--first] = static_cast<char>('0' + (number < 0 ? -(rest % 10) : rest % 10));
    }
    if (number < 0) digits[--first] = '-';
    return add({digits + first, sizeof digits - first});
  }

  constexpr Text& add_quoted(std::string_view text) {
    add("\"");
    size_t start = 0;
    for (size_t i = 0; i < text.size(); ++i) {
      const auto code = static_cast<unsigned char>(text[i]);
      if (code >= ' ' && code != '"' && code != '\\') continue;
      const char digits[] = {"0123456789abcdef"[code / 16], "0123456789abcdef"[code % 16]};
      add(text.substr(start, i - start)).add("\\u00").add({digits, 2});
      start = i + 1;
    }
    return add(text.substr(start)).add("\"");
  }

 private:
  char* chars_ = nullptr;
  size_t size_ = 0;
  size_t capacity_ = 0;
};

// Members of a JSON object, each followed by a comma. Of a repeated key, the last counts.
template <class Builder>
class Fields {
 public:
  constexpr std::string_view json() const { return text_.view(); }

 protected:
  constexpr Builder& word(std::string_view key, std::string_view value) {
    start(key).add_quoted(value);
    return finish();
  }
  constexpr Builder& number(std::string_view key, int value) {
    if (value == -1) return word(key, "*");
    start(key).add_number(value);
    return finish();
  }
  constexpr Builder& flag(std::string_view key, bool value) {
    start(key).add(value ? "true" : "false");
    return finish();
  }
  // The keys are prefix + m, n or k + suffix.
  constexpr Builder& sizes(std::string_view prefix, int m, int n, int k,
                           std::string_view suffix = "") {
    number(Text().add(prefix).add("m").add(suffix).view(), m);
    number(Text().add(prefix).add("n").add(suffix).view(), n);
    return number(Text().add(prefix).add("k").add(suffix).view(), k);
  }

 private:
  constexpr Text& start(std::string_view key) { return text_.add("\"").add(key).add("\":"); }
  constexpr Builder& finish() {
    text_.add(",");
    return static_cast<Builder&>(*this);
  }

  Text text_;
};

template <size_t kSize>
struct Chars {
  char chars[kSize];
};

// The Text that `Make` gives, as a C string with no allocation.
template <class Make>
consteval auto frozen(Make) {
  constexpr size_t kSize = Make{}().view().size();
  Chars<kSize + 1> result = {};
  const Text text = Make{}();
  const char* from = text.view().data();
  for (size_t i = 0; i < kSize; ++i) result.chars[i] = from[i];
  return result;
}

}  // namespace ckt::dispatcher::detail
