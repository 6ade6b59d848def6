#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <utility>

#include "emulator/emulation_error.h"
#include "emulator/syntax/lexer.h"
#include "emulator/syntax/module.h"
#include "emulator/syntax/operand_parser.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

constexpr uint64_t kMaxVariableBytes = uint64_t{1} << 30;
constexpr uint64_t kMaxAlignment = 1 << 16;

void flatten(Operand initializer, std::vector<Operand>& elements) {
  if (initializer.kind != Operand::Kind::vector) return elements.push_back(std::move(initializer));
  for (Operand& item : initializer.items) flatten(std::move(item), elements);
}

void require_at_most(size_t count, size_t limit, std::string_view what) {
  if (count <= limit) return;
  throw EmulationError(FaultKind::unsupported,
                       format("the PTX has {} {}, over the limit of {}", count, what, limit), {});
}

class Parser {
 public:
  explicit Parser(std::string_view text) : lexer_(text) {}

  Module parse() && {
    while (!lexer_.at(Token::Kind::end)) parse_top_level();
    if (module_.target.empty()) lexer_.fail("it has no .target");
    return std::move(module_);
  }

 private:
  using Position = std::array<int, 3>;  // File, line and column.

  int parse_int() { return int(parse_count(lexer_, std::numeric_limits<int>::max())); }
  std::string_view parse_name() { return lexer_.take(Token::Kind::word, "a name").text; }

  void skip_past(std::string_view closer) {
    while (!lexer_.accept(closer)) lexer_.take();
  }

  void parse_top_level() {
    if (lexer_.accept(".version")) {
      lexer_.take(Token::Kind::number, "a version");
    } else if (lexer_.accept(".target")) {
      module_.target = parse_name();
      while (lexer_.accept(",")) parse_name();
    } else if (lexer_.accept(".address_size")) {
      lexer_.expect("64");
    } else if (lexer_.accept(".file")) {
      parse_file();
    } else if (lexer_.accept(".section")) {
      skip_past("}");
    } else if (lexer_.accept(".pragma")) {
      skip_past(";");
    } else {
      parse_definition();
    }
  }

  void parse_file() {
    int index = parse_int();
    module_.files[index] = unquote(lexer_.take(Token::Kind::string, "a file name").text);
    while (lexer_.accept(",")) lexer_.take(Token::Kind::number, "a time or a size");
  }

  void parse_definition() {
    bool is_extern = lexer_.accept(".extern");
    for (std::string_view linkage : {".visible", ".weak", ".common"}) lexer_.accept(linkage);
    if (lexer_.at(".entry") || lexer_.at(".func")) return parse_function();
    for (Variable& variable : parse_declaration()) {
      if (!variable.space || variable.space == Space::param || variable.space == Space::local) {
        lexer_.fail(format("{} must be declared inside a function", variable.name));
      }
      variable.is_extern = is_extern;
      module_.variables[variable.name] = std::move(variable);
    }
  }

  // Everything before the name: `.param .align 8 .v2 .u64 .ptr .global .align 1`.
  Variable parse_attributes() {
    Variable variable{.ptx_line = lexer_.peek().line};
    if (!lexer_.accept(".reg")) {
      if (lexer_.at(Token::Kind::directive)) {
        variable.space = parse_space(lexer_.peek().text.substr(1));
      }
      if (!variable.space) lexer_.fail_expecting("a declaration");
      lexer_.take();
    }
    uint32_t elements = 1;
    bool describes_pointee = false;
    while (lexer_.at(Token::Kind::directive)) {
      std::string_view word = lexer_.take().text.substr(1);
      if (word == "align") {
        auto alignment = uint32_t(parse_count(lexer_, kMaxAlignment));
        if (!std::has_single_bit(alignment)) lexer_.fail("an alignment must be a power of two");
        if (!describes_pointee) variable.alignment = alignment;
      } else if (word == "attribute") {
        skip_past(")");
      } else if (word == "ptr" || (describes_pointee && parse_space(word))) {
        describes_pointee = true;
      } else if (variable.space && (word == "v2" || word == "v4")) {
        elements = word[1] - '0';
      } else if (auto type = parse_type(word)) {
        variable.type = *type;
      } else {
        lexer_.fail(format("variables declared .{} are not supported", word));
      }
    }
    variable.bytes = (bits_of(variable.type) + 7) / 8 * elements;
    variable.alignment = std::max<uint32_t>(variable.alignment, variable.bytes);
    return variable;
  }

  // The name and what follows it: `%r<9>`, `table[2][4] = {...}`.
  Variable parse_declarator(Variable variable) {
    variable.name = parse_name();
    if (!variable.space) {
      if (lexer_.accept("<")) {
        variable.count = parse_int();
        lexer_.expect(">");
      }
      return variable;
    }
    uint64_t element_bytes = (bits_of(variable.type) + 7) / 8;
    while (lexer_.accept("[")) {
      uint64_t limit = kMaxVariableBytes / std::max<uint64_t>(variable.bytes, 1);
      variable.bytes *= lexer_.at("]") ? 0 : parse_count(lexer_, limit);
      lexer_.expect("]");
    }
    if (lexer_.accept("=")) {
      flatten(parse_operand(lexer_), variable.initializer);
      uint64_t given = variable.initializer.size() * element_bytes;
      if (variable.bytes == 0) variable.bytes = given;
      if (given > variable.bytes) lexer_.fail(format("{} has too many values", variable.name));
    }
    return variable;
  }

  std::vector<Variable> parse_declaration() {
    Variable attributes = parse_attributes();
    std::vector<Variable> variables;
    do {
      variables.push_back(parse_declarator(attributes));
    } while (lexer_.accept(","));
    lexer_.expect(";");
    return variables;
  }

  void declare(LexicalBlock& block, Variable variable) {
    std::string_view name = variable.name;
    auto& names = variable.count ? block.register_ranges : block.variables;
    if (!names.emplace(name, std::move(variable)).second) {
      lexer_.fail(format("{} is declared twice", name));
    }
  }

  std::vector<std::string_view> parse_parameters(Function& function) {
    std::vector<std::string_view> names;
    if (!lexer_.accept("(") || lexer_.accept(")")) return names;
    do {
      Variable parameter = parse_declarator(parse_attributes());
      bool in_register = !parameter.space && !parameter.count && !function.is_entry;
      if (parameter.space != Space::param && !in_register) {
        lexer_.fail(format("{} cannot be a parameter", parameter.name));
      }
      names.push_back(parameter.name);
      declare(function.blocks[0], std::move(parameter));
    } while (lexer_.accept(","));
    lexer_.expect(")");
    return names;
  }

  void parse_function_directives(Function& function) {
    while (lexer_.at(Token::Kind::directive)) {
      std::string_view name = lexer_.take().text;
      if (name == ".pragma") {
        skip_past(";");
        continue;
      }
      Dim3 values{1, 1, 1};
      for (uint32_t& value : values) {
        if (!lexer_.at(Token::Kind::number)) break;
        value = parse_int();
        lexer_.accept(",");
      }
      function.directives[name] = values;
    }
  }

  void parse_function() {
    Function function{.ptx_line = lexer_.peek().line};
    function.is_entry = lexer_.take().text == ".entry";
    function.blocks.emplace_back();
    if (!function.is_entry) function.results = parse_parameters(function);
    function.name = parse_name();
    function.parameters = parse_parameters(function);
    parse_function_directives(function);
    function.has_body = !lexer_.accept(";");
    if (function.has_body) {
      source_ = {};
      lexer_.expect("{");
      parse_block(function, 0, 1);
    }
    Function& known = module_.functions[function.name];
    if (known.has_body && function.has_body) lexer_.fail(format("{} is defined twice", known.name));
    if (!known.has_body) known = std::move(function);
  }

  void parse_block(Function& function, uint32_t parent, int depth) {
    if (depth > kMaxNesting) lexer_.fail(format("braces nest over {} deep", kMaxNesting));
    auto block = uint32_t(function.blocks.size());
    function.blocks.push_back({.parent = parent});
    while (!lexer_.accept("}")) {
      if (lexer_.accept(";")) continue;
      if (lexer_.accept("{")) {
        parse_block(function, block, depth + 1);
      } else if (lexer_.accept(".loc")) {
        parse_location();
      } else if (lexer_.accept(".pragma")) {
        parse_statement_pragma();
      } else if (lexer_.at(Token::Kind::directive)) {
        for (Variable& variable : parse_declaration()) {
          declare(function.blocks[block], std::move(variable));
        }
      } else {
        parse_statement(function, block);
      }
    }
  }

  void parse_statement_pragma() {
    std::string text = unquote(lexer_.take(Token::Kind::string, "a pragma").text);
    if (text.starts_with("used_bytes_mask ")) {
      Lexer words(text, lexer_.peek().line);
      words.take();
      used_bytes_ = parse_count(words, ~0U);
    }
    skip_past(";");
  }

  Position parse_position() { return {parse_int(), parse_int(), parse_int()}; }

  // `inlined_at` names the position of an earlier `.loc`, which may have been inlined in turn.
  void parse_location() {
    Position position = parse_position();
    SourceLine outermost{position[0], position[1]};
    while (lexer_.accept(",")) {
      if (lexer_.accept("function_name")) {
        parse_operand(lexer_);
        continue;
      }
      lexer_.expect("inlined_at");
      Position caller = parse_position();
      auto known = outermost_.find(caller);
      outermost = known == outermost_.end() ? SourceLine{caller[0], caller[1]} : known->second;
    }
    outermost_[position] = outermost;
    // Line 0 marks code that the compiler merged from several lines.
    if (outermost.line != 0) source_ = outermost;
  }

  void parse_label(Function& function, uint32_t block, std::string_view name) {
    if (lexer_.accept(".callprototype") || lexer_.accept(".calltargets")) return skip_past(";");
    if (lexer_.accept(".branchtargets")) {
      auto& targets = function.blocks[block].branch_targets[name];
      do {
        targets.push_back(parse_name());
      } while (lexer_.accept(","));
      return lexer_.expect(";");
    }
    if (!function.blocks[block].labels.emplace(name, function.statements.size()).second) {
      lexer_.fail(format("the label {} is defined twice", name));
    }
  }

  void parse_statement(Function& function, uint32_t block) {
    Token first = lexer_.peek();
    Statement statement{.block = block, .source = source_, .ptx_line = first.line};
    if (lexer_.accept("@")) {
      bool negated = lexer_.accept("!");
      statement.guard = {.kind = Operand::Kind::name, .negated = negated, .name = parse_name()};
    }
    std::string_view word = lexer_.take(Token::Kind::word, "an instruction").text;
    if (!statement.guard && lexer_.accept(":")) return parse_label(function, block, word);
    statement.opcode = word;
    statement.used_bytes = std::exchange(used_bytes_, ~0U);
    while (lexer_.at(Token::Kind::directive)) statement.opcode += lexer_.take().text;
    if (!lexer_.at(";")) {
      do {
        statement.operands.push_back(parse_operand(lexer_, word.starts_with("call")));
      } while (lexer_.accept(","));
    }
    Token semicolon = lexer_.peek();
    lexer_.expect(";");
    statement.text = {first.text.begin(), semicolon.text.begin()};
    function.statements.push_back(std::move(statement));
  }

  Lexer lexer_;
  Module module_;
  SourceLine source_;
  // For the next statement.
  uint32_t used_bytes_ = ~0U;
  std::map<Position, SourceLine> outermost_;
};

}  // namespace

Module parse_module(std::string_view text) {
  require_at_most(text.size(), kMaxPtxBytes, "bytes");
  // Counted first, since a parsed statement takes far more memory than its text.
  require_at_most(std::count(text.begin(), text.end(), ';'), kMaxStatements, "statements");
  Module module = Parser(text).parse();
  module.text = text;
  return module;
}

}  // namespace ws::emulator
