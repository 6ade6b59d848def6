// wmma. The manual leaves its fragments unspecified; these are an H100's, which are those of two
// mma instructions one after the other.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "emulator/decode/program.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/matrix/mma.h"
#include "emulator/instructions/scalar/lanewise.h"

namespace ws::emulator {
namespace {

enum class Role : uint8_t { a, b, accumulator };

// Where the elements of one matrix lie in a warp's registers.
class Fragment {
 public:
  Fragment(Role role, const Shape& shape, int bits)
      : rows_(role == Role::b ? shape.k : shape.m),
        columns_(role == Role::a ? shape.k : shape.n),
        bits_(bits),
        per_register_(std::max(32 / bits, 1)) {
    // Eight rows are too few for an mma, so that shape is computed as its own transpose.
    bool is_swapped = shape.m < shape.n;
    bool is_second_factor = role == (is_swapped ? Role::a : Role::b);
    is_transposed_ = role == Role::accumulator ? is_swapped : role == Role::b;
    run_ = role == Role::accumulator ? 2 : per_register_;
    tiles_down_ = is_second_factor || (is_transposed_ ? columns_ : rows_) == 8 ? 1 : 2;
  }

  int rows() const { return rows_; }
  int columns() const { return columns_; }
  int bits() const { return bits_; }
  int registers() const { return rows_ * columns_ / kWarpSize / per_register_; }

  // Calls `visit(row, column, bits)` for each element. Registers past `registers()` are not read.
  template <class Visit>
  void read(Warp& warp, const std::vector<Slot>& slots, const Visit& visit) const {
    for_each_element([&](int row, int column, int index, int lane, int shift) {
      visit(row, column, warp[slots[index]][lane] >> shift & low_mask(bits_));
    });
  }

  // Gives each element `bits_at(row, column)`. Registers past `registers()` repeat the others.
  template <class BitsAt>
  void write(Warp& warp, const std::vector<Slot>& slots, const BitsAt& bits_at) const {
    std::vector<Lanes> values(registers());
    for_each_element([&](int row, int column, int index, int lane, int shift) {
      values[index][lane] |= (bits_at(row, column) & low_mask(bits_)) << shift;
    });
    for (size_t i = 0; i < slots.size(); ++i) warp[slots[i]] = values[i % values.size()];
  }

  // Calls `visit(row, column, doubt)` for each doubtful element.
  template <class Visit>
  void read_doubts(Warp& warp, const std::vector<Slot>& slots, const Visit& visit) const {
    if (warp.doubtful_lanes(slots) == 0) return;
    for_each_element([&](int row, int column, int index, int lane, int shift) {
      Doubt doubt = warp.doubt(slots[index], lane) >> shift & low_mask(bits_);
      if (doubt) visit(row, column, doubt);
    });
  }

  // Puts each element in doubt for which `doubt_at(row, column)` is.
  template <class DoubtAt>
  void write_doubts(Warp& warp, const std::vector<Slot>& slots, const DoubtAt& doubt_at) const {
    warp.clear_doubts(slots, kAllLanes);
    for_each_element([&](int row, int column, int index, int lane, int shift) {
      Doubt doubt = doubt_at(row, column).spread(low_mask(bits_) << shift);
      if (doubt) warp.set_doubt(slots[index], lane, doubt |= warp.doubt(slots[index], lane));
    });
  }

 private:
  // Tiles are as in fragment.h, but run down only the rows of one mma before they run across.
  template <class Visit>
  void for_each_element(const Visit& visit) const {
    int tiles_across = (is_transposed_ ? rows_ : columns_) / (4 * run_);
    for (int element = 0; element < registers() * per_register_; ++element) {
      int tile = element / run_;
      int tile_row = tile / (tiles_down_ * tiles_across) * tiles_down_ + tile % tiles_down_;
      int tile_column = tile / tiles_down_ % tiles_across;
      for (int lane = 0; lane < kWarpSize; ++lane) {
        int row = 8 * tile_row + lane / 4;
        int column = (4 * tile_column + lane % 4) * run_ + element % run_;
        if (is_transposed_) std::swap(row, column);
        visit(row, column, element / per_register_, lane, element % per_register_ * bits_);
      }
    }
  }

  int rows_, columns_, bits_, per_register_;
  bool is_transposed_;
  // How many neighbouring elements a lane holds.
  int run_;
  int tiles_down_;
};

// An f16 multiplicand has eight registers, however few it needs.
int declared_registers(const Fragment& fragment, Role role, std::string_view type) {
  return role != Role::accumulator && type == "f16" ? 8 : fragment.registers();
}

int bits_of_type(std::string_view name) {
  const Element* element = find_element(name);
  return element != nullptr ? element->bits : bits_of(*parse_type(name));
}

Shape take_wmma_shape(Decoder& in) {
  in.expect_whole_warp();
  Shape shape = take_shape(in);
  bool is_large = shape.m * shape.n == 256 && shape.m >= 8 && shape.n >= 8;
  if (!is_large && (shape.m != 8 || shape.n != 8)) in.fail("wmma has no such shape");
  return shape;
}

Fragment fragment_of(Decoder& in, Role role, const Shape& shape, std::string_view type) {
  int bits = bits_of_type(type);
  bool has_depth = shape.k >= 4 && (shape.k * bits == 128 || shape.k * bits == 256);
  bool fits = role == Role::accumulator ? bits >= 16 : has_depth;
  if (!fits) in.fail("its shape and types do not go together");
  return {role, shape, bits};
}

// A load or a store. In memory a matrix is lines, its rows or its columns, a stride apart.
struct WmmaTransfer {
  Fragment fragment;
  bool is_row_major;
  std::vector<Slot> slots;
  Address address;
  std::optional<Slot> stride;

  int line_length() const { return is_row_major ? fragment.columns() : fragment.rows(); }

  // Room for the lines end to end, and for a whole word to be copied from the last element.
  std::vector<std::byte> buffer() const {
    return std::vector<std::byte>(fragment.rows() * fragment.columns() * fragment.bits() / 8 +
                                  sizeof(Bits));
  }

  int bit_of(int row, int column) const {
    int index = is_row_major ? row * line_length() + column : column * line_length() + row;
    return index * fragment.bits();
  }

  // Calls `move(lane, address, bytes)` for each piece of `lines`.
  template <class Move>
  void for_each_piece(Warp& warp, std::span<std::byte> lines, const Move& move) const {
    uniform_value(warp[address.base], std::bit_width(address.mask), "matrix address");
    int64_t pitch = stride ? int32_t(uniform_value(warp[*stride], 32, "stride")) : line_length();
    int line_bytes = line_length() * fragment.bits() / 8;
    int bytes = int(lines.size() - sizeof(Bits));
    // Lines must be aligned to this, which is never more than the manual asks.
    int piece = std::min({16, line_bytes, bytes / kWarpSize});
    warp.synchronize(kAllLanes);
    for (int at = 0; at < bytes; at += piece) {
      int64_t offset = at / line_bytes * pitch * fragment.bits() / 8 + at % line_bytes;
      move(at / piece % kWarpSize, address.of(warp, 0) + offset, lines.subspan(at, piece));
    }
    warp.synchronize(kAllLanes);
  }
};

WmmaTransfer take_transfer(Decoder& in, Role role, bool stores) {
  Shape shape = take_wmma_shape(in);
  std::string_view type =
      in.expect_any({"f16", "bf16", "tf32", "f32", "f64", "s32", "s8", "u8", "s4", "u4", "b1"});
  WmmaTransfer transfer{fragment_of(in, role, shape, type), in.expect_any({"row", "col"}) == "row"};
  int count = declared_registers(transfer.fragment, role, type);
  if (!stores) transfer.slots = in.destinations(count);
  transfer.address = in.address(in.space());
  if (stores) transfer.slots = in.sources(type == "f64" ? Type::b64 : Type::b32, count);
  if (stores) in.carry(transfer.slots);
  in.instruction().loads_on_chip = !stores;
  if (in.operands_left() != 0) transfer.stride = in.source(Type::u32);
  return transfer;
}

template <Role Loaded>
Execute decode_wmma_load(Decoder& in) {
  return [load = take_transfer(in, Loaded, false)](Warp& warp, LaneMask /*lanes*/) {
    std::vector<std::byte> lines = load.buffer();
    std::vector<Doubt> doubts;
    load.for_each_piece(warp, lines, [&](int lane, uint64_t from, std::span<std::byte> piece) {
      std::vector<Doubt> loaded = warp.load(lane, load.address.space, from, piece);
      if (loaded.empty()) return;
      doubts.resize(lines.size());
      std::ranges::copy(loaded, &doubts[piece.data() - lines.data()]);
    });
    load.fragment.write(warp, load.slots, [&](int row, int column) {
      int bit = load.bit_of(row, column);
      Bits word = 0;
      std::memcpy(&word, &lines[bit / 8], sizeof word);
      return word >> bit % 8;
    });
    if (doubts.empty()) return;
    load.fragment.write_doubts(warp, load.slots, [&](int row, int column) {
      return any_doubt(
          std::span(doubts).subspan(load.bit_of(row, column) / 8, (load.fragment.bits() + 7) / 8));
    });
  };
}

Execute decode_wmma_store(Decoder& in) {
  return [store = take_transfer(in, Role::accumulator, true)](Warp& warp, LaneMask /*lanes*/) {
    std::vector<std::byte> lines = store.buffer();
    store.fragment.read(warp, store.slots, [&](int row, int column, Bits bits) {
      std::memcpy(&lines[store.bit_of(row, column) / 8], &bits, store.fragment.bits() / 8);
    });
    std::vector<Doubt> doubts;
    store.fragment.read_doubts(warp, store.slots, [&](int row, int column, const Doubt& doubt) {
      doubts.resize(lines.size());
      split_into_bytes(doubt, std::span(doubts).subspan(store.bit_of(row, column) / 8,
                                                        store.fragment.bits() / 8));
    });
    store.for_each_piece(warp, lines, [&](int lane, uint64_t to, std::span<std::byte> piece) {
      warp.store(lane, store.address.space, to, piece,
                 doubts.empty() ? ByteDoubts()
                                : ByteDoubts(&doubts[piece.data() - lines.data()], piece.size()));
    });
  };
}

struct Multiplicand {
  Multiplicand(Decoder& in, Role role, const Shape& shape, std::string_view type)
      : role(role),
        element(find_element(type)),
        fragment(fragment_of(in, role, shape, type)),
        slots(in.sources(Type::b32, declared_registers(fragment, role, type))) {
    in.carry(slots);
  }

  // With a row for each step along K.
  Matrix of(Warp& warp) const {
    Matrix matrix = role == Role::a ? Matrix(fragment.columns(), fragment.rows())
                                    : Matrix(fragment.rows(), fragment.columns());
    fragment.read(warp, slots, [&](int row, int column, Bits bits) {
      float& value = role == Role::a ? matrix[column][row] : matrix[row][column];
      element->unpack(reinterpret_cast<const std::byte*>(&bits), 1, &value, 1);
    });
    fragment.read_doubts(warp, slots, [&](int row, int column, const Doubt& doubt) {
      matrix.add_doubt(role == Role::a ? row : column, doubt);
    });
    return matrix;
  }

  Role role;
  const Element* element;
  Fragment fragment;
  std::vector<Slot> slots;
};

Fragment accumulator_fragment(const Shape& shape, Accumulator type) {
  return {Role::accumulator, shape, type == Accumulator::f16 ? 16 : 32};
}

Execute decode_wmma_mma(Decoder& in) {
  Shape shape = take_wmma_shape(in);
  // The loads have already undone the layouts in memory.
  for (int i = 0; i < 2; ++i) in.expect_any({"row", "col"});
  if (in.accept("f64")) return decode_double_mma(in, shape);
  Accumulator d_type = take_accumulator(in);
  auto take_type = [&] {
    return in.accept_any({"bf16", "tf32", "s8", "u8", "s4", "u4", "b1"}).value_or("f16");
  };
  std::array types{take_type(), take_type()};
  Accumulator c_type = take_accumulator(in);
  bool is_xor = types[0] == "b1" && take_bit_operation(in) == "xor";
  Fragment d = accumulator_fragment(shape, d_type);
  Fragment c = accumulator_fragment(shape, c_type);
  std::vector<Slot> d_slots = in.destinations(d.registers());
  Multiplicand a(in, Role::a, shape, types[0]);
  Multiplicand b(in, Role::b, shape, types[1]);
  std::vector<Slot> c_slots = in.sources(Type::b32, c.registers());
  in.carry(c_slots);
  for (bool is_integer : {a.element->is_integer, b.element->is_integer, holds_integers(c_type)}) {
    if (is_integer != holds_integers(d_type)) in.fail("its types do not go together");
  }
  return [=](Warp& warp, LaneMask /*lanes*/) {
    warp.count_mma(shape.m * shape.n * shape.k, a.element->bits);
    Matrix product = (is_xor ? count_differences : multiply)(a.of(warp), b.of(warp));
    std::vector<uint32_t> results(shape.m * shape.n);
    c.read(warp, c_slots, [&](int row, int column, uint32_t bits) {
      float sum = product[row][column];
      results[row * shape.n + column] = holds_integers(d_type)
                                            ? accumulate(d_type, bits, sum)
                                            : bits_of(d_type, value_of(c_type, bits) + sum);
    });
    d.write(warp, d_slots, [&](int row, int column) { return results[row * shape.n + column]; });
    if (!product.has_doubts() && warp.doubtful_lanes(c_slots) == 0) {
      return warp.clear_doubts(d_slots, kAllLanes);
    }
    std::vector<Doubt> doubts(results.size());
    c.read_doubts(warp, c_slots, [&](int row, int column, const Doubt& doubt) {
      doubts[row * shape.n + column] = doubt;
    });
    d.write_doubts(warp, d_slots, [&](int row, int column) {
      return doubts[row * shape.n + column] |= product.doubt(row, column);
    });
  };
}

}  // namespace

Mnemonics wmma_instructions() {
  return {{"wmma.load.a", decode_wmma_load<Role::a>},
          {"wmma.load.b", decode_wmma_load<Role::b>},
          {"wmma.load.c", decode_wmma_load<Role::accumulator>},
          {"wmma.store.d", decode_wmma_store},
          {"wmma.mma", decode_wmma_mma}};
}

}  // namespace ws::emulator
