#include "ptx/notation.h"

#include "support/error.h"

namespace ws::ptx {
namespace {

constexpr std::string_view kContinuation = "      ";

std::vector<Line> logical_lines(std::string_view text) {
  std::vector<Line> lines;
  for (std::string_view line : split(text, '\n')) {
    std::string_view content = trim(line);
    if (content.starts_with('#')) continue;
    if (line.starts_with(kContinuation)) {
      lines.back().text += format(" {}", content);
    } else {
      lines.push_back({std::string(content), line.starts_with(' ')});
    }
  }
  return lines;
}

// Leaves a name alone if it has no one-line definition.
std::string substitute(std::string_view text, const Definitions& definitions) {
  size_t open = text.find('<');
  if (open == std::string_view::npos) return std::string(text);
  size_t end = text.find('>', open) + 1;
  WS_CHECK(end != 0);
  auto found = definitions.find(text.substr(open + 1, end - open - 2));
  std::string head =
      found == definitions.end()
          ? std::string(text.substr(0, end))
          : std::string(text.substr(0, open)) + substitute(found->second.front().text, definitions);
  return head + substitute(text.substr(end), definitions);
}

void expand(const Line& line, const Definitions& definitions, std::vector<Line>& out) {
  if (!line.text.starts_with('<')) {
    out.push_back({substitute(line.text, definitions), line.indented});
    return;
  }
  for (const Line& inner : definitions.at(line.text.substr(1, line.text.size() - 2))) {
    expand({inner.text, line.indented}, definitions, out);
  }
}

// Extends each of `choices` by each row of an `each` line.
std::vector<Definitions> multiply(const std::vector<Definitions>& choices, std::string_view each) {
  auto [names, rows] = cut(each, "=");
  std::vector<std::string_view> columns = fields(names, ',');
  std::vector<Definitions> product;
  for (const Definitions& choice : choices) {
    for (std::string_view row : fields(rows, ';')) {
      std::vector<std::string_view> values = fields(row, ',');
      WS_CHECK(values.size() == columns.size());
      Definitions& extended = product.emplace_back(choice);
      for (size_t i = 0; i < columns.size(); ++i) {
        extended[std::string(columns[i])] = {{std::string(values[i])}};
      }
    }
  }
  return product;
}

void expand_groups(std::string_view word, std::vector<std::string>& out) {
  size_t open = word.find('(');
  if (open == std::string_view::npos) {
    out.emplace_back(word);
    return;
  }
  size_t close = word.find(')');
  for (std::string_view member : split(word.substr(open + 1, close - open - 1), ' ')) {
    expand_groups(format("{}{}{}", word.substr(0, open), member, word.substr(close + 1)), out);
  }
}

}  // namespace

std::vector<Section> split_sections(const Chapter& chapter) {
  auto definitions = std::make_shared<Definitions>();
  std::vector<Section> sections;
  std::vector<Line>* body = nullptr;
  for (Line& line : logical_lines(format("{}{}", common_definitions(), chapter.text))) {
    std::string_view text = line.text;
    if (consume(text, "define ")) {
      auto [name, value] = cut(text, "=");
      body = &(*definitions)[std::string(name)];
      WS_CHECK(body->empty());
      if (!value.empty()) body->push_back({std::string(value)});
    } else if (consume(text, "== ")) {
      auto [mnemonics, summary] = cut(text, ":");
      sections.push_back(
          {&chapter, expand_words(mnemonics), std::string(summary), {}, definitions});
      body = &sections.back().lines;
    } else {
      WS_CHECK(body != nullptr);
      body->push_back(std::move(line));
    }
  }
  return sections;
}

std::vector<std::vector<Line>> instantiate(const Section& section) {
  std::vector<Line> expanded;
  for (const Line& line : section.lines) expand(line, *section.definitions, expanded);

  std::vector<Definitions> choices(1);
  std::vector<Line> body;
  for (const Line& line : expanded) {
    std::string_view text = line.text;
    if (consume(text, "each ")) {
      choices = multiply(choices, text);
    } else {
      body.push_back(line);
    }
  }

  std::vector<std::vector<Line>> copies;
  for (const Definitions& choice : choices) {
    for (Line& line : copies.emplace_back(body)) {
      line.text = substitute(line.text, choice);
      WS_CHECK(line.text.find('<') == std::string::npos);
    }
  }
  return copies;
}

std::vector<std::string> expand_words(std::string_view list) {
  std::vector<std::string> words;
  size_t start = 0;
  for (size_t i = 0; i <= list.size(); ++i) {
    if (i < list.size() && list[i] == '(') i = list.find(')', i);
    if (i < list.size() && list[i] != ' ' && list[i] != '|') continue;
    if (i > start) expand_groups(list.substr(start, i - start), words);
    start = i + 1;
  }
  return words;
}

std::string_view trim(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

std::pair<std::string_view, std::string_view> cut(std::string_view text,
                                                  std::string_view separator) {
  size_t at = text.find(separator);
  if (at == std::string_view::npos) return {trim(text), {}};
  return {trim(text.substr(0, at)), trim(text.substr(at + separator.size()))};
}

std::vector<std::string_view> fields(std::string_view text, char separator) {
  std::vector<std::string_view> pieces;
  for (size_t start = 0; start <= text.size();) {
    size_t end = std::min(text.find(separator, start), text.size());
    pieces.push_back(trim(text.substr(start, end - start)));
    start = end + 1;
  }
  return pieces;
}

bool consume(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

}  // namespace ws::ptx
