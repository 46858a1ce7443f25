// A row of data from the generator: "key=value" words separated by spaces.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace ckt {

class Row {
 public:
  explicit Row(std::string_view words);

  // These throw std::invalid_argument if the key is missing or its value is no number.
  const std::string& text(std::string_view key) const;
  double number(std::string_view key) const;
  int integer(std::string_view key) const { return static_cast<int>(number(key)); }

  bool has(std::string_view key) const { return fields_.contains(key); }
  const auto& fields() const { return fields_; }

 private:
  std::map<std::string, std::string, std::less<>> fields_;
};

}  // namespace ckt
