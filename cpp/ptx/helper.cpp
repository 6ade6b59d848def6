#include "ptx/helper.h"

#include <algorithm>

#include "ptx/call.h"
#include "support/error.h"

namespace ws::ptx {
namespace {

bool is_half(DType dtype) { return dtype == dtypes::f16 || dtype == dtypes::bf16; }

// The nearest dtype that an inline-assembly constraint can bind.
DType carrier_of(DType dtype) {
  if (dtype.is_bool()) return dtypes::u32;
  if (is_half(dtype)) return dtypes::u16;
  return dtype.bits == 8 ? DType{dtype.kind, 16} : dtype;
}

char constraint_of(DType carrier) {
  if (carrier.is_float()) return carrier.bits == 32 ? 'f' : 'd';
  return carrier.bits == 16 ? 'h' : carrier.bits == 32 ? 'r' : carrier.bits == 64 ? 'l' : 'q';
}

std::string parameter_type(DType dtype) {
  return dtype.is_pointer() ? "const void*" : cuda_type(dtype);
}

std::string convert(const std::string& value, DType from, DType to) {
  if (from == to) return value;
  return format(is_half(from) || is_half(to) ? "ws_bit_cast<{}>({})" : "({}){}", cuda_type(to),
                value);
}

std::string short_name(DType dtype) {
  if (dtype.is_bool()) return "bool";
  if (dtype == dtypes::bf16) return "bf16";
  return format("{}{}", dtype.is_float() ? 'f' : dtype.is_signed() ? 's' : 'u', dtype.bits);
}

void append_to_name(std::string& name, std::string_view text) {
  name += '_';
  for (char letter : text) {
    if (letter != '%') name += letter == ':' || letter == '.' ? '_' : letter == '-' ? 'm' : letter;
  }
}

// Writes one helper. A predicate or a byte has no constraint, so the asm block declares a register
// for it and converts at the boundary; nothing else stands beside the instruction.
class HelperWriter {
 public:
  HelperWriter(const Form& form, const Specialization& specialization)
      : form_(form), given_(specialization), defaults_(default_dtypes(form)) {
    specialization.check(form);
    for (const Place& place : form.places) {
      for (int lane = 0; place.parameter->written && lane < place.lanes; ++lane) {
        if (!is_sunk(place, lane)) ++output_count_;
      }
    }
  }

  Helper write() {
    std::string instruction = form_.opcode() + operands() + ";";
    if (given_.predicated) {
      declarations_ += ".reg .pred p; ";
      before_ += format("setp.ne.b32 p, {}, 0; ", input("pred", dtypes::u32));
      instruction = "@p " + instruction;
    }
    if (!declarations_.empty()) {
      instruction = format("{ {}{}{}{} }", declarations_, before_, instruction, after_);
    }
    helper_.name = name();
    auto declare = [](const HelperParameter& parameter) {
      return parameter.type + (parameter.written ? "& " : " ") + parameter.name;
    };
    helper_.source = format("__forceinline__ __device__ void {}({}) {\n{}  {}\n{}}\n", helper_.name,
                            join(helper_.parameters, ", ", declare), prologue_,
                            asm_statement(instruction), epilogue_);
    return std::move(helper_);
  }

 private:
  bool is_sunk(const Place& place, int lane) const {
    return place.parameter->sinkable &&
           std::ranges::count(given_.sinks, lane_name(place, lane)) > 0;
  }

  std::string operands() {
    std::string text;
    for (const Place& place : form_.places) {
      const Parameter& parameter = *place.parameter;
      std::string item = place.is_address()                     ? address(place)
                         : place.kind() == Parameter::Kind::imm ? immediate(place)
                                                                : registers(place);
      if (!place.present) continue;
      text += text.empty() ? " " : parameter.after_bar ? "|" : ", ";
      text += (parameter.opens_bracket ? "[" : "") + item + (parameter.closes_bracket ? "]" : "");
    }
    return text;
  }

  std::string address(const Place& place) {
    int number = place.kind() == Parameter::Kind::addr ? address_count_++ : -1;
    if (!place.present) return "";
    std::string text = input(place.parameter->name, place.address_dtype());
    for (auto [which, offset] : given_.offsets) {
      if (which != number) continue;
      text += format("+{}", offset);
      append_to_name(suffix_, format("{}_at_{}", place.parameter->name, offset));
    }
    return text;
  }

  std::string immediate(const Place& place) {
    if (place.lanes == 0) return place.parameter->literal;
    size_t index = immediate_count_++;
    std::string value =
        given_.immediates.empty() ? example_immediates(place).front() : given_.immediates[index];
    append_to_name(suffix_, value);
    return replace_all(value, "%", "%%");
  }

  std::string registers(const Place& place) {
    size_t index = register_count_++;
    if (!place.present) return "";
    DType dtype = given_.dtypes.empty() ? defaults_[index] : given_.dtypes[index];
    unusual_dtypes_ = unusual_dtypes_ || dtype != defaults_[index];
    append_to_name(dtype_suffix_, short_name(dtype));
    std::string text;
    for (int lane = 0; lane < place.lanes; ++lane) {
      text += (lane == 0 ? "" : ", ") + one_register(place, lane, dtype);
    }
    return place.parameter->count.empty() ? text : "{" + text + "}";
  }

  std::string one_register(const Place& place, int lane, DType dtype) {
    std::string name = lane_name(place, lane);
    if (is_sunk(place, lane)) {
      append_to_name(suffix_, "sink_" + name);
      return "_";
    }
    bool written = place.parameter->written;
    std::string bound = written ? output(name, dtype, place.parameter->read) : input(name, dtype);
    if (!place.is_predicate() && !place.byte_register) return bound;

    std::string inner = place.byte_register ? "raw_" + name
                        : written           ? format("pd{}", predicates_written_++)
                                            : format("ps{}", predicates_read_++);
    declarations_ += format(".reg .{} {}; ", place.byte_register ? "b8" : "pred", inner);
    if (written) {
      after_ += given_.preserve_dst ? " @p " : " ";
      after_ += format(place.byte_register ? "cvt.u16.u8 {}, {};" : "selp.b32 {}, 1, 0, {};", bound,
                       inner);
    } else {
      before_ += format(place.byte_register ? "cvt.u8.u16 {}, {}; " : "setp.ne.b32 {}, {}, 0; ",
                        inner, bound);
    }
    return inner;
  }

  // These two declare a parameter, and give its placeholder. Outputs are numbered first.
  std::string input(const std::string& name, DType dtype) {
    helper_.parameters.push_back({parameter_type(dtype), "__" + name});
    DType carrier = carrier_of(dtype);
    inputs_.push_back(
        format("\"{}\"({})", constraint_of(carrier), convert("__" + name, dtype, carrier)));
    return format("%{}", output_count_ + inputs_.size() - 1);
  }

  std::string output(const std::string& name, DType dtype, bool read) {
    std::string variable = "__" + name;
    helper_.parameters.push_back({parameter_type(dtype), variable, true});
    read = read || given_.preserve_dst;
    DType carrier = carrier_of(dtype);
    if (carrier != dtype) {
      std::string start = read ? " = " + convert(variable, dtype, carrier) : "";
      prologue_ += format("  {} {}_reg{};\n", cuda_type(carrier), variable, start);
      epilogue_ += format("  {} = {};\n", variable, convert(variable + "_reg", carrier, dtype));
      variable += "_reg";
    }
    outputs_.push_back(format("\"{}{}\"({})", read ? '+' : '=', constraint_of(carrier), variable));
    return format("%{}", outputs_.size() - 1);
  }

  std::string name() const {
    std::string text = "ws_ptx_" + form_.entry->name;
    for (std::string_view token : form_.tokens()) {
      if (!token.empty()) append_to_name(text, token);
    }
    text += (unusual_dtypes_ ? dtype_suffix_ : "") + suffix_;
    if (!given_.predicated) return text;
    return text + (given_.preserve_dst  ? "_pred_keep"
                   : form_.has_result() ? "_pred_undef"
                                        : "_pred");
  }

  std::string asm_statement(const std::string& instruction) const {
    Ordering ordering = form_.entry->ordering;
    auto part = [](const std::vector<std::string>& list) {
      return list.empty() ? " :" : " : " + join(list, ", ");
    };
    std::string lists = part(outputs_);
    if (!inputs_.empty() || ordering == Ordering::memory) lists += part(inputs_);
    if (ordering == Ordering::memory) lists += " : \"memory\"";
    return format("asm{}(\"{}\"{});", ordering == Ordering::pure ? "" : " volatile", instruction,
                  lists);
  }

  const Form& form_;
  const Specialization& given_;
  std::vector<DType> defaults_;
  Helper helper_;

  std::vector<std::string> outputs_, inputs_;
  std::string declarations_, before_, after_;  // Within the asm block.
  std::string prologue_, epilogue_;            // Around it.
  std::string dtype_suffix_, suffix_;
  bool unusual_dtypes_ = false;
  size_t output_count_ = 0, register_count_ = 0, immediate_count_ = 0;
  int address_count_ = 0, predicates_read_ = 0, predicates_written_ = 0;
};

}  // namespace

Helper make_helper(const Form& form, const Specialization& specialization) {
  return HelperWriter(form, specialization).write();
}

std::string cuda_type(DType dtype) {
  WS_CHECK(!dtype.is_vector());
  if (dtype.is_bool()) return "bool";
  if (dtype.is_integer()) {
    return format("{}{}int{}_t", dtype.bits == 128 ? "__" : "", dtype.is_signed() ? "" : "u",
                  dtype.bits);
  }
  if (is_half(dtype)) return dtype == dtypes::f16 ? "half" : "nv_bfloat16";
  WS_CHECK(dtype == dtypes::f32 || dtype == dtypes::f64);
  return dtype == dtypes::f32 ? "float" : "double";
}

std::string_view prelude() {
  return R"(using int8_t = signed char;
using int16_t = short;
using int32_t = int;
using int64_t = long long;
using uint8_t = unsigned char;
using uint16_t = unsigned short;
using uint32_t = unsigned int;
using uint64_t = unsigned long long;
#ifndef WS_CUDA_HEADERS
struct half { uint16_t bits; };
struct nv_bfloat16 { uint16_t bits; };
#endif
template <class To, class From>
__forceinline__ __device__ To ws_bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From), "ws_bit_cast keeps the size");
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}
)";
}

}  // namespace ws::ptx
