#include "ckt/host/row.hpp"

#include <locale>

#include "ckt/host/errors.hpp"

namespace ckt {

Row::Row(std::string_view words) {
  std::istringstream stream{std::string(words)};
  for (std::string word; stream >> word;) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) throw std::invalid_argument(join("no '=' in '", word, "'"));
    fields_[word.substr(0, equals)] = word.substr(equals + 1);
  }
}

const std::string& Row::text(std::string_view key) const {
  const auto field = fields_.find(key);
  if (field == fields_.end()) throw std::invalid_argument(join("the row has no '", key, "'"));
  return field->second;
}

double Row::number(std::string_view key) const {
  std::istringstream stream(text(key));
  stream.imbue(std::locale::classic());
  double value = 0;
  if (!(stream >> value) || !stream.eof()) {
    throw std::invalid_argument(join(key, " is '", text(key), "', not a number"));
  }
  return value;
}

}  // namespace ckt
