#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

namespace ws {

// `format` and `join` print any type that has a `to_text` overload in its own namespace.
inline std::string to_text(std::string_view text) { return std::string(text); }
inline std::string to_text(char letter) { return {letter}; }
template <std::integral Integer>
std::string to_text(Integer value) {
  return std::to_string(value);
}
// The shortest digits that read back as the same double.
std::string to_text(double value);

std::string fill_braces(std::string_view pattern, std::initializer_list<std::string> values);

// Replaces each `{}` in `pattern` with the next value. Every other brace stands for itself.
template <class... Values>
std::string format(std::string_view pattern, const Values&... values) {
  return fill_braces(pattern, {to_text(values)...});
}

template <class Range, class Spell>
std::string join(const Range& items, std::string_view separator, const Spell& spell) {
  std::string text;
  std::string_view gap;
  for (const auto& item : items) {
    text += gap;
    text += spell(item);
    gap = separator;
  }
  return text;
}

template <class Range>
std::string join(const Range& items, std::string_view separator) {
  return join(items, separator, [](const auto& item) { return to_text(item); });
}

// The non-empty pieces between separators.
std::vector<std::string_view> split(std::string_view text, char separator);

std::string replace_all(std::string_view text, std::string_view from, std::string_view to);

// A double-quoted C string literal of `text`, in ASCII.
std::string c_string(std::string_view text);

// The candidate that `word` is most likely a misspelling of, or "" if none is near.
std::string closest(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace ws
