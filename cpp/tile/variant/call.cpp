#include "tile/variant/call.h"

#include <algorithm>

#include "expr/spell.h"
#include "support/error.h"

namespace ws::tile {
namespace {

struct Signature {
  std::string_view primitives;
  std::string_view operands;
};

constexpr Signature kSignatures[] = {
    {"copy copy_async cast permute_layout reciprocal silu", "dst src"},
    {"gemm", "D A B C transpose_A transpose_B alpha beta"},
    {"gemm_async", "C A B SFA SFB transA transB accum"},
    {"add sub mul fdiv maximum minimum", "dst src1 src2"},
    {"fma", "dst src scale bias"},
    {"select", "dst true_value false_value pred"},
    {"sqrt exp exp2 log2", "dst src bias scale"},
    {"zero", "dst"},
    {"fill memset", "dst value"},
    {"sum max min", "dst src axes accum"},
    {"map", "dst f"},
    {"reduce_into", "dst src op"},
    {"cumsum", "dst src axis"},
    {"print", "tile"},
};

constexpr std::string_view kAllowances[] = {
    "lossy_promotion", "undeclared_replicas", "rows_on_datapath_f", "column_major_as_k_major",
    "unused_vec_len",  "one_thread_copy",     "regions_by_thread"};

}  // namespace

std::string to_text(Allowance allowance) { return std::string(kAllowances[int(allowance)]); }

template <class Kind>
const Kind* Argument::as() const {
  return given_ != nullptr ? std::get_if<Kind>(&given_->value) : nullptr;
}

void Argument::refuse(std::string_view wanted) const {
  std::string given = !*this        ? "None"
                      : is_region() ? "a region of " + region().buffer->name
                      : is_word()   ? python_string(*as<std::string>())
                      : as<Expr>()  ? to_text(value())
                                    : "a list";
  throw CompileError(format("{} takes {}, not {}", name_, wanted, given));
}

Argument::operator bool() const { return given_ != nullptr && as<std::monostate>() == nullptr; }

bool Argument::is_region() const { return as<ir::Region>() != nullptr; }

bool Argument::is_word() const { return as<std::string>() != nullptr; }

bool Argument::is_list() const { return as<std::vector<ir::TileArg>>() != nullptr; }

const ir::Region& Argument::region() const {
  if (!is_region()) refuse("a buffer or a region");
  return *as<ir::Region>();
}

const Expr& Argument::value() const {
  if (as<Expr>() == nullptr) refuse("a value");
  return *as<Expr>();
}

const std::string& Argument::text() const {
  if (!is_word()) refuse("a string");
  return *as<std::string>();
}

std::vector<Argument> Argument::list() const {
  const auto* items = as<std::vector<ir::TileArg>>();
  if (items == nullptr) refuse("a list");
  std::vector<Argument> arguments;
  arguments.reserve(items->size());
  for (const ir::TileArg& item : *items) arguments.emplace_back("an item of " + name_, &item);
  return arguments;
}

int64_t Argument::integer(int64_t otherwise) const {
  if (!*this) return otherwise;
  if (as<Expr>() == nullptr || !as_int(value())) refuse("a constant integer");
  return *as_int(value());
}

bool Argument::flag(bool otherwise) const {
  if (!*this) return otherwise;
  if (as<Expr>() == nullptr || !(is_int(value(), 0) || is_int(value(), 1))) refuse("True or False");
  return is_int(value(), 1);
}

std::string Argument::word(const std::vector<std::string>& choices, std::string otherwise) const {
  if (!*this || (is_word() && text() == otherwise)) return otherwise;
  if (!is_word() || std::find(choices.begin(), choices.end(), text()) == choices.end()) {
    refuse(join(choices, " or ", python_string));
  }
  return text();
}

std::vector<std::string_view> operand_names(std::string_view op) {
  for (const auto& [primitives, operands] : kSignatures) {
    if (std::ranges::count(split(primitives, ' '), op) > 0) return split(operands, ' ');
  }
  return {};
}

Argument Call::operand(std::string_view name) const {
  std::vector<std::string_view> names = operand_names(op());
  size_t position = std::ranges::find(names, name) - names.begin();
  WS_CHECK(position < names.size());
  return {format("{}= of Tx.{}", name, op()),
          position < call_.args.size() ? &call_.args[position] : nullptr};
}

const ir::Region& Call::destination() const {
  return Argument("the destination of Tx." + op(), &call_.args.at(0)).region();
}

std::vector<const ir::Region*> Call::regions() const {
  std::vector<const ir::Region*> found;
  for (const ir::TileArg& arg : call_.args) {
    if (const auto* region = std::get_if<ir::Region>(&arg.value)) found.push_back(region);
  }
  return found;
}

Argument Call::option(std::string_view key) const {
  auto found = std::find_if(call_.options.begin(), call_.options.end(),
                            [&](const auto& option) { return option.first == key; });
  return {format("{}= of Tx.{}", key, op()),
          found != call_.options.end() ? &found->second : nullptr};
}

std::vector<Allowance> Call::allowances() const {
  std::vector<Allowance> allowed;
  if (!option("allow")) return allowed;
  std::vector<std::string> words(std::begin(kAllowances), std::end(kAllowances));
  for (const Argument& item : option("allow").list()) {
    auto found = std::ranges::find(words, item.word(words));
    if (found != words.end()) allowed.push_back(Allowance(found - words.begin()));
  }
  return allowed;
}

bool Call::allows(Allowance allowance) const {
  return std::ranges::count(allowances(), allowance) > 0;
}

}  // namespace ws::tile
