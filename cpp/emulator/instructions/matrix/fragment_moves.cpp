// ldmatrix, stmatrix and movmatrix. Lane `l` gives the address of 16-byte row `l`.
#include <algorithm>
#include <array>
#include <cstring>

#include "emulator/decode/program.h"
#include "emulator/instructions/instruction_set.h"
#include "emulator/instructions/matrix/element.h"
#include "emulator/instructions/matrix/fragment.h"
#include "emulator/instructions/memory_operands.h"
#include "emulator/instructions/scalar/lanewise.h"

namespace ws::emulator {
namespace {

constexpr int kRowBytes = 16;
using Rows = std::array<std::byte, kWarpSize * kRowBytes>;

// The offset in `Rows` of byte `byte` of a lane's register `index`.
using Placement = int (*)(int index, int lane, int byte);

int straight(int index, int lane, int byte) { return index * 8 * kRowBytes + lane * 4 + byte; }

int transposed_8x8(int index, int lane, int byte) {
  return (index * 8 + lane % 4 * 2 + byte / 2) * kRowBytes + lane / 4 * 2 + byte % 2;
}

int transposed_16x16(int index, int lane, int byte) {
  return (index / 2 * 16 + lane % 4 * 4 + byte) * kRowBytes + index % 2 * 8 + lane / 4;
}

int transposed_16x8(int index, int lane, int byte) {
  return (index * 8 + lane % 4 * 2 + byte % 2) * kRowBytes + byte / 2 * 8 + lane / 4;
}

struct Move {
  int registers = 0;
  int element_bits = 8;  // Less where a row holds sixteen narrow elements and then padding.
  Space space = Space::generic;
  std::vector<uint16_t> offsets;  // The placement of every byte of every lane's registers.

  int rows() const { return registers * 8; }
  LaneMask row_lanes() const { return kAllLanes >> (kWarpSize - rows()); }
};

Move take_move(Decoder& in, std::initializer_list<std::string_view> shapes) {
  in.expect_whole_warp();
  std::string_view shape = in.expect_any(shapes);
  Move move{(in.expect_any({"x1", "x2", "x4"})[1] - '0') * (shape == "m16n16" ? 2 : 1)};
  move.space = in.space();
  if (move.registers > 4) in.fail("16 x 16 matrices come one or two at a time");
  if (move.space != Space::generic && move.space != Space::shared) {
    in.fail("it works on shared memory");
  }
  Placement place = straight;
  if (shape == "m8n8") {
    in.expect("b16");
    if (in.accept("trans")) place = transposed_8x8;
  } else {
    if (shape != "m8n16") {
      in.expect("trans");
      place = shape == "m16n8" ? transposed_16x8 : transposed_16x16;
    }
    if (in.expect_any({"b8", "b8x16"}) == "b8x16" && shape != "m16n8") {
      move.element_bits = in.expect_any({"b4x16_p64", "b6x16_p32"})[1] - '0';
    }
  }
  for (int i = 0; i < move.registers * kWarpSize * 4; ++i) {
    move.offsets.push_back(place(i / (kWarpSize * 4), i / 4 % kWarpSize, i % 4));
  }
  return move;
}

// Gives each of a row's sixteen narrow elements the low bits of a byte of its own.
void spread(std::span<std::byte> row, int bits) {
  for (int i = kRowBytes - 1; i >= 0; --i) {
    row[i] = std::byte(field_at(row.data(), i, bits));
  }
}

Execute decode_ldmatrix(Decoder& in) {
  Move move = take_move(in, {"m8n8", "m16n16", "m8n16"});
  std::vector<Slot> d = in.destinations(move.registers);
  Address address = in.address(move.space);
  in.instruction().loads_on_chip = true;
  return [=](Warp& warp, LaneMask lanes) {
    Rows rows;
    std::vector<Doubt> doubts;
    warp.synchronize(lanes);
    const LaneAddresses addresses = addresses_of(warp, address, move.row_lanes(), kRowBytes);
    Together sure =
        Accessor(warp.state())
            .access_together(address.space, addresses, move.row_lanes(), kRowBytes, false);
    for (int lane = 0; lane < move.rows(); ++lane) {
      auto row = std::span(rows).subspan(lane * kRowBytes, kRowBytes);
      std::vector<Doubt> loaded;
      if (has_lane(sure.lanes, lane)) {
        std::memcpy(row.data(), sure.at(addresses[lane]), kRowBytes);
      } else {
        loaded = warp.load(lane, address.space, addresses[lane], row);
      }
      if (move.element_bits < 8) spread(row, move.element_bits);
      for (size_t i = 0; i < loaded.size(); ++i) {
        doubts.resize(rows.size());
        doubts[lane * kRowBytes + i] = loaded[i * move.element_bits / 8];
      }
    }
    warp.synchronize(lanes);
    const uint16_t* offset = move.offsets.data();
    for (Slot slot : d) {
      for (Bits& value : warp[slot]) {
        auto byte = [&](int i) { return std::to_integer<Bits>(rows[offset[i]]) << (8 * i); };
        value = byte(0) | byte(1) | byte(2) | byte(3);
        offset += 4;
      }
    }
    for (size_t i = 0; i < move.offsets.size() && !doubts.empty(); i += 4) {
      Doubt doubt;
      for (int byte = 0; byte < 4; ++byte) doubt |= doubts[move.offsets[i + byte]] << 8 * byte;
      warp.set_doubt(d[i / 4 / kWarpSize], int(i / 4 % kWarpSize), doubt);
    }
  };
}

Execute decode_stmatrix(Decoder& in) {
  Move move = take_move(in, {"m8n8", "m16n8"});
  Address address = in.address(move.space);
  std::vector<Slot> sources = in.sources(Type::b32, move.registers);
  in.carry(sources);
  return [=](Warp& warp, LaneMask lanes) {
    std::vector<Doubt> doubts(warp.doubtful_lanes(sources) != 0 ? sizeof(Rows) : 0);
    for (size_t i = 0; i < move.offsets.size() && !doubts.empty(); ++i) {
      Doubt doubt = warp.doubt(sources[i / 4 / kWarpSize], int(i / 4 % kWarpSize));
      doubts[move.offsets[i]] = doubt >> int(i % 4 * 8) & 0xff;
    }
    Rows rows;
    const uint16_t* offset = move.offsets.data();
    for (Slot slot : sources) {
      for (Bits value : warp[slot]) {
        for (int i = 0; i < 4; ++i) rows[*offset++] = std::byte(value >> (8 * i));
      }
    }
    warp.synchronize(lanes);
    for (int lane = 0; lane < move.rows(); ++lane) {
      warp.store(
          lane, address.space, address.of(warp, lane),
          std::span(rows).subspan(lane * kRowBytes, kRowBytes),
          doubts.empty() ? ByteDoubts() : ByteDoubts(doubts).subspan(lane * kRowBytes, kRowBytes));
    }
    warp.synchronize(lanes);
  };
}

Execute decode_movmatrix(Decoder& in) {
  in.expect_whole_warp();
  for (const char* modifier : {"m8n8", "trans", "b16"}) in.expect(modifier);
  Slot d = in.destination();
  Slot a = in.source(Type::b32);
  in.carry(a);
  return [=](Warp& warp, LaneMask /*lanes*/) {
    Lanes source = warp[a];
    std::array<Doubt, kWarpSize> doubts;
    for (int lane = 0; lane < kWarpSize; ++lane) doubts[lane] = warp.doubt(a, lane);
    for (int lane = 0; lane < kWarpSize; ++lane) {
      int shift = lane / 4 % 2 * 16;
      int low = lane % 4 * 8 + lane / 8, high = low + 4;
      warp[d][lane] = (source[low] >> shift & 0xffff) | (source[high] >> shift & 0xffff) << 16;
      Doubt doubt = doubts[low] >> shift & 0xffff;
      doubt |= (doubts[high] >> shift & 0xffff) << 16;
      warp.set_doubt(d, lane, doubt);
    }
  };
}

}  // namespace

Mnemonics fragment_move_instructions() {
  return {{"ldmatrix", decode_ldmatrix},
          {"stmatrix", decode_stmatrix},
          {"movmatrix", decode_movmatrix}};
}

}  // namespace ws::emulator
