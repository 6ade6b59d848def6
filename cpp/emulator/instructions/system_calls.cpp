#include "emulator/instructions/system_calls.h"

#include <bit>
#include <cstdio>
#include <cstring>

#include "emulator/machine/calls.h"
#include "emulator/machine/state.h"
#include "support/text.h"

namespace ws::emulator {
namespace {

constexpr int kMaxFieldWidth = 4096;

uint64_t load(Warp& warp, int lane, uint64_t address, size_t size) {
  uint64_t value = 0;
  warp.load_surely(lane, Space::generic, address,
                   std::as_writable_bytes(std::span(&value, 1)).first(size), "prints it");
  return value;
}

uint64_t argument(Warp& warp, int lane, const CallValue& value) {
  std::vector<std::byte> bytes = read_value(warp.state(), lane, value);
  uint64_t bits = 0;
  std::copy_n(bytes.begin(), std::min(bytes.size(), sizeof bits),
              reinterpret_cast<std::byte*>(&bits));
  return bits;
}

std::string load_string(Warp& warp, int lane, uint64_t address) {
  if (address == 0) return "(null)";
  std::string text;
  while (auto letter = char(load(warp, lane, address++, 1))) text += letter;
  return text;
}

// Formats one thread's `printf`. Each argument lies at a multiple of its own size.
class Printer {
 public:
  Printer(Warp& warp, int lane, uint64_t arguments) : warp_(warp), lane_(lane), next_(arguments) {}

  int arguments_used() const { return used_; }

  std::string print(std::string_view pattern) {
    std::string text;
    rest_ = pattern;
    while (!rest_.empty()) {
      char letter = take_letter();
      text += letter == '%' ? convert() : std::string(1, letter);
    }
    return text;
  }

 private:
  char take_letter() {
    if (rest_.empty()) return '\0';
    char letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }

  std::string_view take_run(std::string_view letters) {
    std::string_view run = rest_.substr(0, rest_.find_first_not_of(letters));
    rest_.remove_prefix(run.size());
    return run;
  }

  uint64_t take_argument(size_t size) {
    ++used_;
    next_ = align_up(next_, size) + size;
    return load(warp_, lane_, next_ - size, size);
  }

  std::optional<int> take_number() {
    if (!take_run("*").empty()) {
      return std::clamp(int(take_argument(4)), -kMaxFieldWidth, kMaxFieldWidth);
    }
    std::optional<int> number;
    for (char digit : take_run("0123456789")) {
      number = std::min(number.value_or(0) * 10 + (digit - '0'), kMaxFieldWidth);
    }
    return number;
  }

  // The host's printf sees only a specification that was put together here.
  std::string convert() {
    std::string flags(take_run("-+ #0"));
    int width = take_number().value_or(0);
    int precision = take_run(".").empty() ? -1 : take_number().value_or(0);
    std::string_view length = take_run("hlzjt");
    char kind = take_letter();
    auto host = [&](const std::string& conversion, auto value) {
      std::string specification = "%" + flags + "*.*" + conversion;
      std::string text(std::snprintf(nullptr, 0, specification.c_str(), width, precision, value),
                       ' ');
      std::snprintf(text.data(), text.size() + 1, specification.c_str(), width, precision, value);
      return text;
    };
    auto is_one_of = [&](std::string_view kinds) {
      return kinds.find(kind) != std::string_view::npos;
    };
    if (kind == '%') return "%";
    if (kind == 's') return host("s", load_string(warp_, lane_, take_argument(8)).c_str());
    if (kind == 'p') return "0x" + host("llx", take_argument(8));
    if (is_one_of("fFeEgGaA")) return host({kind}, std::bit_cast<double>(take_argument(8)));
    if (!is_one_of("cdiuoxX")) {
      throw Fault(FaultKind::unsupported, format("prints with the unknown conversion %{}", kind),
                  lane_);
    }
    if (kind != 'c' && !length.empty() && length[0] != 'h') {
      return host({'l', 'l', kind}, take_argument(8));
    }
    std::string narrow = kind == 'c' || length.empty() ? "" : length == "hh" ? "hh" : "h";
    return host(narrow + kind, int(take_argument(4)));
  }

  Warp& warp_;
  int lane_;
  uint64_t next_;
  int used_ = 0;
  std::string_view rest_;
};

Execute decode_vprintf(const std::vector<CallValue>& arguments,
                       const std::vector<CallValue>& results) {
  return [=](Warp& warp, LaneMask lanes) {
    std::string text;
    for (int lane : each_lane(lanes)) {
      Printer printer(warp, lane, argument(warp, lane, arguments[1]));
      text += printer.print(load_string(warp, lane, argument(warp, lane, arguments[0])));
      int used = printer.arguments_used();
      for (const CallValue& result : results) {
        write_value(warp.state(), lane, result, std::as_bytes(std::span(&used, 1)));
      }
    }
    if (const auto& print = warp.state().machine.host.print) print(text);
  };
}

Execute decode_assertfail(const CallValue& message) {
  return [=](Warp& warp, LaneMask lanes) {
    int lane = first_lane(lanes);
    throw Fault(FaultKind::trap,
                "fails an assertion: " + load_string(warp, lane, argument(warp, lane, message)));
  };
}

}  // namespace

Execute decode_system_call(Decoder& in, std::string_view name,
                           const std::vector<CallValue>& arguments,
                           const std::vector<CallValue>& results) {
  if (name == "vprintf" && arguments.size() == 2) return decode_vprintf(arguments, results);
  if (name == "__assertfail" && !arguments.empty()) return decode_assertfail(arguments[0]);
  in.fail(format("{} is not defined in this module", name));
}

}  // namespace ws::emulator
