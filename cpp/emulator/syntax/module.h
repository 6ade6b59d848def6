// PTX as written, before any name is resolved. Views point into the text that was parsed.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "emulator/dim3.h"
#include "emulator/type.h"

namespace ws::emulator {

struct Operand {
  enum class Kind : uint8_t {
    name,     // `name + value`, or `!name`.
    integer,  // `value`.
    f32,      // `value` holds the bits.
    f64,
    vector,   // `{items}`.
    address,  // `[items]`.
    list,     // `(items)`, in a call.
    pair,     // `item|item`.
  };

  Kind kind = Kind::integer;
  bool negated = false;
  std::string_view name;
  uint64_t value = 0;
  std::vector<Operand> items;
};

// A line of the source that the PTX was compiled from. Inlined code has its outermost caller's.
struct SourceLine {
  int file = 0;
  int line = 0;
};

struct Statement {
  std::string opcode;
  std::optional<Operand> guard;
  std::vector<Operand> operands;
  // The innermost braces around it, as an index into `Function::blocks`.
  uint32_t block = 0;
  SourceLine source;
  int ptx_line = 0;
  // Of a load that the compiler has widened: a bit for each byte that the program asked for.
  uint32_t used_bytes = ~0U;
  std::string_view text;
};

struct Variable {
  std::string_view name;
  // Empty for a register.
  std::optional<Space> space;
  Type type = Type::b8;
  uint32_t alignment = 1;
  uint64_t bytes = 0;
  // For `%r<count>`.
  std::optional<uint64_t> count;
  bool is_extern = false;
  std::vector<Operand> initializer;
  int ptx_line = 0;
};

template <class Value>
using ByName = std::unordered_map<std::string_view, Value>;

// What one pair of braces declares.
struct LexicalBlock {
  std::optional<uint32_t> parent;
  ByName<Variable> variables;
  // `%r<100>`, under the name `%r`.
  ByName<Variable> register_ranges;
  // The statement that follows each label.
  ByName<uint32_t> labels;
  ByName<std::vector<std::string_view>> branch_targets;
};

struct Function {
  std::string_view name;
  bool is_entry = false;
  bool has_body = false;
  int ptx_line = 0;
  // These name variables of `blocks[0]`.
  std::vector<std::string_view> parameters;
  std::vector<std::string_view> results;
  // `.reqntid 128, 1, 1` and its kin.
  ByName<Dim3> directives;
  std::vector<LexicalBlock> blocks;
  std::vector<Statement> statements;
};

struct Module {
  std::string_view text;
  // `sm_90a`.
  std::string_view target;
  std::unordered_map<int, std::string> files;
  ByName<Variable> variables;
  ByName<Function> functions;
};

inline constexpr size_t kMaxPtxBytes = size_t{64} << 20;
// Instructions and declarations together. Well within `Access::kMaxPc`.
inline constexpr size_t kMaxStatements = 1 << 22;
// How deeply braces and brackets may nest.
inline constexpr int kMaxNesting = 64;

// Throws an `unsupported` `EmulationError` for anything that is not PTX.
Module parse_module(std::string_view text);

}  // namespace ws::emulator
