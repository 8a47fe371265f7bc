#include "sim/actions.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <unordered_map>

#include "sim/arithmetic.h"
#include "sim/hopper.h"
#include "sim/workgroup.h"

namespace kiln::sim {
namespace {

template <class Formula>
void fill_lanes(const Step& step, Warp& warp, const Formula& formula) {
  Word* result = warp[step.out[0]];
  warp.for_each_lane([&](int lane) { result[lane] = formula(lane); });
}

void fill_with(const Step& step, Warp& warp, Word value) {
  fill_lanes(step, warp, [&](int) { return value; });
}

void count_traffic(Warp& warp, Space space, bool is_store, const Word* addresses, Mask lanes,
                   int bytes, int alignment) {
  if (TrafficCounter* counter = warp.group->counter)
    counter->count(space, is_store, addresses, lanes, bytes, alignment);
}

// Calls `access` with each active lane and its address.
template <class Access>
void for_each_address(const Step& step, Warp& warp, bool is_store, const Access& access) {
  const Word* addresses = warp[step.in[0]];
  warp.for_each_lane([&](int lane) {
    check_alignment(addresses[lane], step.alignment);
    access(lane, addresses[lane]);
  });
  count_traffic(warp, step.space, is_store, addresses, warp.active,
                static_cast<int>(step.immediate), step.alignment);
}

template <class Part>
Word read_part(const std::byte* data) {
  Part part;
  std::memcpy(&part, data, sizeof part);
  return part;
}

Word read_word(const std::byte* data, int bytes) {
  if (bytes == 4) return read_part<std::uint32_t>(data);
  if (bytes == 2) return read_part<std::uint16_t>(data);
  Word word = 0;
  for (int k = 0; k < bytes; ++k) word |= std::to_integer<Word>(data[k]) << 8 * k;
  return word;
}

// cp.async: `kBytes` to shared memory, of which a third argument may say how many are not zeros.
template <int kBytes>
void start_copy(const Step& step, Warp& warp) {
  const Word* to = warp[step.in[0]];
  const Word* from = warp[step.in[1]];
  Mask reading = 0;
  warp.for_each_lane([&](int lane) {
    const Word bytes = step.in.size() > 2 ? warp[step.in[2]][lane] : kBytes;
    if (bytes > kBytes) throw Fault{fmt::format("a copy of {} bytes into {}", bytes, kBytes)};
    std::array<std::byte, kBytes> value{};
    check_alignment(to[lane], kBytes);
    check_alignment(from[lane], kBytes);
    if (bytes > 0) {
      std::memcpy(value.data(),
                  warp.group->global.load(from[lane], static_cast<int>(bytes), warp.thread(lane)),
                  bytes);
      reading |= Mask{1} << lane;
    }
    warp.group->shared.start_copy(to[lane], value.data(), kBytes, warp.thread(lane));
    if (auto& proxy = warp.group->proxy)
      proxy->store(warp.number(), to[lane], kBytes, /*is_finished=*/false);
    warp.copies.push_back({to[lane], kBytes, lane, warp.batches[lane]});
  });
  count_traffic(warp, Space::global, false, from, reading, kBytes, kBytes);
  count_traffic(warp, Space::shared, true, to, warp.active, kBytes, kBytes);
}

void close_batch(const Step& /*step*/, Warp& warp) {
  warp.for_each_lane([&](int lane) { ++warp.batches[lane]; });
}

// Copies finish as late as they may. With no argument, it waits for those in no batch too.
void wait_for_copies(const Step& step, Warp& warp) {
  const auto pending = step.in.empty() ? -1 : static_cast<std::int64_t>(uniform(step, warp, 0));
  std::erase_if(warp.copies, [&](const Warp::Copy& copy) {
    if ((warp.active >> copy.lane & 1) == 0 || copy.batch >= warp.batches[copy.lane] - pending)
      return false;
    warp.group->shared.finish_copy(copy.address, copy.bytes, warp.thread(copy.lane));
    if (auto& proxy = warp.group->proxy) proxy->store(warp.number(), copy.address, copy.bytes);
    return true;
  });
}

// ldmatrix: lanes 8j to 8j + 7 point at the rows of matrix j. Four neighbouring lanes get a row, or
// if it is transposed a column, two elements each.
template <bool kTransposed>
void load_matrices(const Step& step, Warp& warp) {
  require_whole_warp(warp, "ldmatrix");
  const Word* addresses = warp[step.in[0]];
  const int matrices = static_cast<int>(step.out.size());
  for (int matrix = 0; matrix < matrices; ++matrix) {
    std::array<const std::byte*, 8> rows{};
    for (int row = 0; row < 8; ++row) {
      warp.lane = 8 * matrix + row;
      const Word address = addresses[warp.lane];
      check_alignment(address, 16);
      rows[row] = warp.group->shared.load(address, 16, SharedMemory::kWholeWarp);
      if (auto& proxy = warp.group->proxy) proxy->load(warp.number(), address, 16);
    }
    const auto element = [&](int row, int column) {
      if (kTransposed) std::swap(row, column);
      return read_part<std::uint16_t>(rows[row] + std::ptrdiff_t{2} * column);
    };
    Word* result = warp[step.out[matrix]];
    for (int lane = 0; lane < 32; ++lane)
      result[lane] = element(lane / 4, lane % 4 * 2) | element(lane / 4, lane % 4 * 2 + 1) << 16;
  }
  count_traffic(warp, Space::shared, false, addresses, low_bits(8 * matrices), 16, 16);
}

void stop_at_barrier(const Step& step, Warp& warp) {
  warp.lane = std::countr_zero(warp.active);
  if (warp.active != warp.present) {
    throw Fault{fmt::format("a divergent barrier: thread {} is elsewhere",
                            warp.thread(std::countr_zero(warp.present & ~warp.active)))};
  }
  warp.barrier = &step;
  warp.barrier_threads = step.in.size() > 1 ? static_cast<int>(uniform(step, warp, 1)) : 0;
}

// AMD's barrier does not wait for stores by itself.
void stop_at_bare_barrier(const Step& step, Warp& warp) {
  stop_at_barrier(step, warp);
  if (warp.has_unfenced_store)
    throw Fault{"a missing wait: no release fence lies between a store and this barrier"};
}

// Each lane gets the input `value` of the lane that `source` names.
template <class Source>
void exchange(const Step& step, Warp& warp, int value, const Source& source) {
  const Word* values = warp[step.in[value]];
  fill_lanes(step, warp, [&](int lane) {
    const int other = static_cast<int>(source(lane));
    if ((warp.active >> other & 1) == 0)
      throw Fault{fmt::format("a divergent shuffle: thread {} is elsewhere", warp.thread(other))};
    return values[other];
  });
}

// shfl.sync.bfly and .idx: (members, value, mask or lane, bounds).
template <bool kIsButterfly>
void shuffle(const Step& step, Warp& warp) {
  if (uniform(step, warp, 0) != low_bits(32) || uniform(step, warp, 3) != 31)
    throw Fault{"a shuffle within part of a warp, which it cannot run"};
  require_whole_warp(warp, "shuffle");
  const Word* given = warp[step.in[2]];
  exchange(step, warp, 1, [&](int lane) { return (given[lane] ^ (kIsButterfly ? lane : 0)) % 32; });
}

// ds.bpermute: (four times the lane, value).
void permute(const Step& step, Warp& warp) {
  const Word* given = warp[step.in[0]];
  exchange(step, warp, 1, [&](int lane) { return given[lane] / 4 % warp.lanes; });
}

void thread_number(const Step& step, Warp& warp) {
  fill_lanes(step, warp, [&](int lane) { return warp.thread(lane); });
}

void workgroup_number(const Step& step, Warp& warp) { fill_with(step, warp, warp.group->number); }

void count_workgroups(const Step& step, Warp& warp) {
  fill_with(step, warp, warp.group->grid.workgroups);
}

// cvt from two fp8 to two f16.
template <double (*kWiden)(Word)>
void widen_pair(const Step& step, Warp& warp) {
  const Word* pair = warp[step.in[0]];
  for (const int half : {0, 1})
    warp.for_each_lane([&](int lane) {
      warp[step.out[half]][lane] = narrow_f16(kWiden(pair[lane] >> 8 * half & 0xff));
    });
}

// cvt.satfinite from two f32, of which the first goes to the high byte.
template <double (*kWiden)(Word)>
void narrow_pair(const Step& step, Warp& warp) {
  const auto code = [&](int input, int lane) {
    return nearest_fp8(widen_f32(warp[step.in[input]][lane]), kWiden);
  };
  fill_lanes(step, warp, [&](int lane) { return code(0, lane) << 8 | code(1, lane); });
}

// v_cvt_f32_fp8: (a word, which of its bytes).
template <double (*kWiden)(Word), double (*kWidenFnuz)(Word)>
void widen_byte(const Step& step, Warp& warp) {
  const auto widen = warp.group->kernel.has_fnuz ? kWidenFnuz : kWiden;
  fill_lanes(step, warp, [&](int lane) {
    return std::bit_cast<std::uint32_t>(
        static_cast<float>(widen(warp[step.in[0]][lane] >> 8 * warp[step.in[1]][lane] & 0xff)));
  });
}

}  // namespace

Word uniform(const Step& step, Warp& warp, int input) {
  return warp[step.in[input]][std::countr_zero(warp.active)];
}

void check_alignment(Word address, int alignment) {
  if ((address & (alignment - 1)) == 0) return;
  throw Fault{fmt::format("a misaligned access: address {:#x} is not a multiple of {}", address,
                          alignment)};
}

void require_whole_warp(Warp& warp, const char* what) {
  warp.lane = std::countr_zero(warp.active);
  if (warp.active == low_bits(warp.lanes)) return;
  throw Fault{fmt::format("a divergent {}: thread {} is elsewhere", what,
                          warp.thread(std::countr_one(warp.active)))};
}

void set_constant(const Step& step, Warp& warp) {
  std::fill_n(warp[step.out[0]], warp.lanes, step.immediate);
}

void set_argument(const Step& step, Warp& warp) {
  // A tensor map's address is its number.
  const std::span<const std::int64_t> arguments = warp.group->grid.arguments;
  fill_with(step, warp,
            step.immediate < arguments.size() ? arguments[step.immediate] & low_bits(step.out_bits)
                                              : step.immediate - arguments.size());
}

void move_active_lanes(const Step& step, Warp& warp) {
  const Word* from = warp[step.in[0]];
  if (warp.active == warp.present) {
    std::copy_n(from, warp.lanes, warp[step.out[0]]);
  } else {
    fill_lanes(step, warp, [&](int lane) { return from[lane]; });
  }
}

void load_value(const Step& step, Warp& warp) {
  const int bytes = static_cast<int>(step.immediate);
  const int part = (step.out_bits + 7) / 8;
  const Word kept = low_bits(step.out_bits);
  for_each_address(step, warp, false, [&](int lane, Word address) {
    const int thread = warp.thread(lane);
    const std::byte* data = step.space == Space::shared
                                ? warp.group->shared.load(address, bytes, thread)
                                : warp.group->global.load(address, bytes, thread);
    if (auto& proxy = warp.group->proxy; proxy && step.space == Space::shared)
      proxy->load(warp.number(), address, bytes);
    int offset = 0;
    for (const Register result : step.out) {
      warp[result][lane] = read_word(data + offset, std::min(part, bytes - offset)) & kept;
      offset += part;
    }
  });
}

void store_value(const Step& step, Warp& warp) {
  const int bytes = static_cast<int>(step.immediate);
  const std::size_t part = (step.in_bits + 7) / 8;
  warp.has_unfenced_store = true;
  std::array<std::byte, kMaxAccessBytes + sizeof(Word)> value;
  for_each_address(step, warp, true, [&](int lane, Word address) {
    for (std::size_t k = 1; k < step.in.size(); ++k) {
      if (warp.group->proxy && part == 4) check_finished(warp[step.in[k]][lane]);
      std::memcpy(&value[(k - 1) * part], &warp[step.in[k]][lane], sizeof(Word));
    }
    if (step.space == Space::shared) {
      warp.group->shared.store(address, value.data(), bytes, warp.thread(lane));
      if (auto& proxy = warp.group->proxy) proxy->store(warp.number(), address, bytes);
    } else {
      warp.group->global.store(address, value.data(), bytes, warp.thread(lane));
    }
  });
}

void release_fence(const Step& /*step*/, Warp& warp) { warp.has_unfenced_store = false; }

void reach_unreachable(const Step& /*step*/, Warp& warp) {
  warp.lane = std::countr_zero(warp.active);
  throw Fault{"code that should be unreachable"};
}

Action find_intrinsic(std::string_view name) {
  static const auto& table = *new std::unordered_map<std::string_view, Action>{
      {"llvm.nvvm.read.ptx.sreg.tid.x", thread_number},
      {"llvm.nvvm.read.ptx.sreg.ctaid.x", workgroup_number},
      {"llvm.nvvm.barrier.cta.sync.aligned.all", stop_at_barrier},
      {"llvm.nvvm.barrier.cta.sync.aligned.count", stop_at_barrier},
      {"llvm.nvvm.read.ptx.sreg.nctaid.x", count_workgroups},
      {"llvm.nvvm.e4m3x2.to.f16x2.rn", widen_pair<widen_e4m3>},
      {"llvm.nvvm.e5m2x2.to.f16x2.rn", widen_pair<widen_e5m2>},
      {"llvm.nvvm.ff.to.e4m3x2.rn", narrow_pair<widen_e4m3>},
      {"llvm.nvvm.ff.to.e5m2x2.rn", narrow_pair<widen_e5m2>},
      {"llvm.nvvm.shfl.sync.bfly.i32", shuffle<true>},
      {"llvm.nvvm.shfl.sync.idx.i32", shuffle<false>},
      {"llvm.nvvm.shfl.sync.bfly.f32", shuffle<true>},
      {"llvm.nvvm.cp.async.ca.shared.global.4", start_copy<4>},
      {"llvm.nvvm.cp.async.ca.shared.global.4.s", start_copy<4>},
      {"llvm.nvvm.cp.async.ca.shared.global.8", start_copy<8>},
      {"llvm.nvvm.cp.async.ca.shared.global.8.s", start_copy<8>},
      {"llvm.nvvm.cp.async.cg.shared.global.16", start_copy<16>},
      {"llvm.nvvm.cp.async.cg.shared.global.16.s", start_copy<16>},
      {"llvm.nvvm.cp.async.commit.group", close_batch},
      {"llvm.nvvm.cp.async.wait.group", wait_for_copies},
      {"llvm.nvvm.cp.async.wait.all", wait_for_copies},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.b16", load_matrices<false>},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.b16", load_matrices<false>},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x2.trans.b16", load_matrices<true>},
      {"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4.trans.b16", load_matrices<true>},

      {"llvm.amdgcn.workitem.id.x", thread_number},
      {"llvm.amdgcn.workgroup.id.x", workgroup_number},
      {"llvm.amdgcn.s.barrier", stop_at_bare_barrier},
      {"llvm.amdgcn.ds.bpermute", permute},
      {"llvm.amdgcn.cvt.f32.fp8", widen_byte<widen_e4m3, widen_e4m3_fnuz>},
      {"llvm.amdgcn.cvt.f32.bf8", widen_byte<widen_e5m2, widen_e5m2_fnuz>},
  };
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

}  // namespace kiln::sim
