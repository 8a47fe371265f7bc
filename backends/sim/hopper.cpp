#include "sim/hopper.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/Support/Regex.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <unordered_map>

#include "sim/actions.h"
#include "sim/arithmetic.h"
#include "sim/workgroup.h"

namespace kiln::sim {
namespace {

AsyncProxy& proxy_of(Warp& warp) { return *warp.group->proxy; }

// The 128-byte swizzle takes bits 7 to 9 of an address into bits 4 to 6.
Word swizzle(Word address) { return address ^ (address >> 3 & 0x70); }

// ---- mbarriers ----

void prepare_mbarrier(const Step& step, Warp& warp) {
  warp.for_each_lane([&](int lane) {
    check_alignment(warp[step.in[0]][lane], 8);
    proxy_of(warp).prepare(warp.number(), warp[step.in[0]][lane],
                           static_cast<int>(warp[step.in[1]][lane]));
  });
}

void arrive_at_mbarrier(const Step& step, Warp& warp) {
  warp.for_each_lane([&](int lane) {
    const Word bytes = step.in.size() > 1 ? warp[step.in[1]][lane] : 0;
    proxy_of(warp).arrive(warp.number(), warp[step.in[0]][lane], static_cast<std::int64_t>(bytes));
  });
}

// It never gives up.
void await_mbarrier(const Step& step, Warp& warp) {
  warp.for_each_lane([&](int lane) {
    warp[step.out[0]][lane] = 1;
    if (!proxy_of(warp).has_left_phase(warp.number(), warp[step.in[0]][lane],
                                       warp[step.in[1]][lane]))
      warp.awaiting = &step;
  });
}

void fence_proxy(const Step& /*step*/, Warp& warp) {
  require_whole_warp(warp, "fence");
  proxy_of(warp).fence(warp.number());
}

void move_registers(const Step& /*step*/, Warp& warp) { require_whole_warp(warp, "setmaxnreg"); }

// ---- TMA ----

// The limits of cuTensorMapEncodeTiled.
bool can_encode(const runtime::Device::Window& map) {
  bool is_valid = map.address % 16 == 0;
  for (unsigned d = 0; d < map.rank; ++d) {
    is_valid &= map.sizes[d] > 0 && map.box[d] > 0 && map.box[d] <= 256 &&
                (d == 0 || (map.strides[d] % 16 == 0 && map.strides[d] >> 40 == 0));
  }
  return is_valid;
}

// (to, mbarrier, tensor map, coordinates, and five modes).
void copy_box(const Step& step, Warp& warp) {
  warp.for_each_lane([&](int lane) {
    const auto input = [&](std::size_t k) { return warp[step.in[k]][lane]; };
    Workgroup& group = *warp.group;
    if (input(2) >= group.grid.tensor_maps.size()) throw Fault{"a bulk copy with no tensor map"};
    const runtime::Device::Window& map = group.grid.tensor_maps[input(2)];
    if (!can_encode(map)) throw Fault{"a tensor map that CUDA would refuse"};
    const int size = static_cast<int>(map.strides[0]);
    if (step.in.size() != map.rank + 8 || map.box[0] * size != 128)
      throw Fault{"a bulk copy that does not fit its tensor map"};
    check_alignment(input(0), 128);
    check_alignment(map.address + input(3) * size, 16);
    int count = 1;
    for (unsigned d = 0; d < map.rank; ++d) count *= static_cast<int>(map.box[d]);
    proxy_of(warp).copy(warp.number(), input(0), count * size, input(1));
    for (int element = 0; element < count; ++element) {
      Word from = map.address;
      bool is_inside = true;
      for (unsigned d = 0, rest = element; d < map.rank; rest /= map.box[d++]) {
        const std::int64_t at =
            std::int64_t{static_cast<std::int32_t>(input(3 + d))} + rest % map.box[d];
        is_inside &= at >= 0 && at < map.sizes[d];
        from += at * map.strides[d];
      }
      std::byte* to =
          group.shared.for_bulk_copy(swizzle(input(0) + Word{1} * element * size), size);
      std::memset(to, 0, size);
      if (is_inside) std::memcpy(to, group.global.load(from, size, warp.thread(lane)), size);
      if (is_inside && group.counter && element * size % 32 == 0)
        group.counter->count(Space::global, false, &from, 1, 32, 16);
    }
  });
}

// ---- wgmma ----

// A register whose result is in flight holds a NaN, and above that where its sum is kept.
constexpr Word kInFlight = 0x7fc1'7fc1;
constexpr std::size_t kKeptProducts = 64;

constexpr const char* kUnfinished =
    "a missing wait: the wgmma that writes this register may be unfinished";

// Unless `is_chained`, the sum must be finished.
std::uint32_t sum_in(Warp& warp, Word word, int lane, bool is_chained) {
  if (word >> 32 == 0) return static_cast<std::uint32_t>(word);
  const Word age = (warp.started_products - (word >> 40)) & low_bits(23);
  if (age >= warp.products.size()) throw Fault{"a result of a wgmma that is too old to follow"};
  const Warp::Product& product = warp.products.rbegin()[static_cast<std::ptrdiff_t>(age)];
  if (!is_chained && product.batch >= warp.finished_batches) throw Fault{kUnfinished};
  return product.sums[(word >> 32 & 0xff) * 32 + lane];
}

struct OperandType {
  llvm::StringLiteral name;
  int bytes;
  double (*widen)(Word);
};

constexpr OperandType kOperandTypes[] = {{"f16", 2, widen_f16},   {"bf16", 2, widen_bf16},
                                         {"tf32", 4, widen_tf32}, {"e4m3", 1, widen_e4m3},
                                         {"e5m2", 1, widen_e5m2}, {"s8", 1, widen_i8}};

// In a step's `immediate`, above the number of its type.
constexpr Word kAdds = 8;
constexpr Word kHoldsA = 16;
constexpr Word kTransposesA = 32;
constexpr Word kTransposesB = 64;

// Lines [first, first + count) of a matrix in shared memory, each with all its steps.
std::vector<double> read_matrix(Warp& warp, Word descriptor, bool is_transposed,
                                const OperandType& type, int first, int count) {
  if (descriptor >> 46 != 1 << 16)
    throw Fault{"a matrix descriptor without the 128-byte swizzle, which it cannot run"};
  const auto field = [&](int bit) { return (descriptor >> bit & 0x3fff) * 16; };
  const Word bytes = type.bytes;
  const Word depth = 32 / bytes;
  std::vector<double> matrix;
  for (Word line = first; line < Word{1} * first + count; ++line) {
    for (Word k = 0; k < depth; ++k) {
      const Word offset = is_transposed ? line * bytes % 128 + line * bytes / 128 * field(16) +
                                              k % 8 * 128 + k / 8 * field(32)
                                        : line % 8 * 128 + line / 8 * field(32) + k * bytes;
      const Word address = swizzle(field(0) + offset);
      if (address % AsyncProxy::kUnitBytes == 0) {
        warp.group->shared.load(address, AsyncProxy::kUnitBytes, SharedMemory::kWholeWarp);
        proxy_of(warp).start_read(warp.number(), address, warp.closed_batches);
      }
      Word bits = 0;
      std::memcpy(&bits, warp.group->shared.at(address), bytes);
      matrix.push_back(type.widen(bits));
    }
  }
  return matrix;
}

// One warp's 16 rows. in: the accumulators if it adds, then A's descriptor or four words, then B's.
void multiply_warpgroup(const Step& step, Warp& warp) {
  require_whole_warp(warp, "wgmma");
  if (!warp.has_fenced_registers) throw Fault{"a missing fence: no wgmma.fence starts this batch"};
  const OperandType& type = kOperandTypes[step.immediate % kAdds];
  const bool is_integer = type.widen == widen_i8;
  const int held = static_cast<int>(step.out.size());
  const int depth = 32 / type.bytes;
  const int last = static_cast<int>(step.in.size()) - 1;
  const std::vector<double> b = read_matrix(warp, uniform(step, warp, last),
                                            step.immediate & kTransposesB, type, 0, 2 * held);
  std::vector<double> a(std::size_t{16} * depth);
  if (step.immediate & kHoldsA) {
    for (int lane = 0; lane < 32; ++lane) {
      for (int i = 0; i < 8; ++i)
        a[(lane / 4 + i / 2 % 2 * 8) * 16 + lane % 4 * 2 + i % 2 + i / 4 * 8] =
            type.widen(warp[step.in[last - 4 + i / 2]][lane] >> i % 2 * 16 & 0xffff);
    }
  } else {
    a = read_matrix(warp, uniform(step, warp, last - 1), step.immediate & kTransposesA, type,
                    warp.number() % 4 * 16, 16);
  }
  Warp::Product product{warp.closed_batches};
  for (int i = 0; i < held; ++i) {
    for (int lane = 0; lane < 32; ++lane) {
      const int row = lane / 4 + i / 2 % 2 * 8;
      const int column = lane % 4 * 2 + i % 2 + i / 4 * 8;
      const std::uint32_t before =
          step.immediate & kAdds ? sum_in(warp, warp[step.in[i]][lane], lane, true) : 0;
      double sum = is_integer ? static_cast<std::int32_t>(before) : widen_f32(before);
      for (int k = 0; k < depth; ++k) sum += a[row * depth + k] * b[column * depth + k];
      product.sums.push_back(accumulator_bits(sum, is_integer));
    }
  }
  warp.products.push_back(std::move(product));
  if (warp.products.size() > kKeptProducts) warp.products.pop_front();
  const Word number = (++warp.started_products & low_bits(23)) | Word{1} << 23;
  for (int i = 0; i < held; ++i)
    std::fill_n(warp[step.out[i]], 32, number << 40 | Word{1} * i << 32 | kInFlight);
}

void fence_registers(const Step& /*step*/, Warp& warp) { warp.has_fenced_registers = true; }

void close_products(const Step& /*step*/, Warp& warp) {
  ++warp.closed_batches;
  warp.has_fenced_registers = false;
}

// in: how many batches may go on, and then the registers that pass through the wait.
void finish_products(const Step& step, Warp& warp) {
  require_whole_warp(warp, "wgmma");
  warp.finished_batches =
      std::max(warp.finished_batches,
               warp.closed_batches - static_cast<std::int64_t>(uniform(step, warp, 0)));
  proxy_of(warp).finish_reads(warp.number(), warp.finished_batches);
  for (std::size_t k = 0; k < step.out.size(); ++k)
    warp.for_each_lane([&](int lane) {
      warp[step.out[k]][lane] = sum_in(warp, warp[step.in[k + 1]][lane], lane, false);
    });
}

class AssemblyDecoder {
 public:
  AssemblyDecoder(const llvm::InlineAsm& assembly, const Registers& inputs, StepWriter& out)
      : out_(out) {
    for (const llvm::InlineAsm::ConstraintInfo& constraint : assembly.ParseConstraints()) {
      if (constraint.Type != llvm::InlineAsm::isOutput) continue;
      tied_.push_back(constraint.MatchingInput);
    }
    operands_.resize(tied_.size(), -1);
    operands_.append(inputs);
    for (std::size_t k = 0; k < tied_.size(); ++k)
      operands_[k] = tied_[k] < 0 ? -1 : operands_[tied_[k]];
    for (llvm::StringRef statement : llvm::split(assembly.getAsmString(), ';'))
      decode(statement.trim());
  }

  Registers results() const { return {operands_.begin(), operands_.begin() + std::ssize(tied_)}; }

 private:
  // The operands that a list such as "{$0, $1}" names.
  std::vector<std::size_t> named(llvm::StringRef list) const {
    std::vector<std::size_t> numbers;
    for (const llvm::StringRef name : llvm::split(list, ',')) {
      if (name.trim("{}$ ").getAsInteger(10, numbers.emplace_back()) ||
          numbers.back() >= operands_.size())
        out_.refuse();
    }
    return numbers;
  }

  // Its step reads `in`, and gives new values to the operands `written`.
  Step& add(Action action, const Registers& in, const std::vector<std::size_t>& written) {
    if (llvm::is_contained(in, -1)) out_.refuse("a read of an operand that has no value");
    Step& step = out_.add(action, in, out_.fresh(written.size()));
    for (std::size_t k = 0; k < written.size(); ++k) operands_[written[k]] = step.out[k];
    return step;
  }

  void decode(llvm::StringRef statement) {
    if (statement.empty()) return;
    if (statement == "wgmma.fence.sync.aligned") return void(add(fence_registers, {}, {}));
    if (statement == "wgmma.commit_group.sync.aligned") return void(add(close_products, {}, {}));
    if (Word pending = 0; statement.consume_front("wgmma.wait_group.sync.aligned ") &&
                          !statement.getAsInteger(10, pending)) {
      Registers in{out_.constant(pending)};
      in.append(results());
      std::vector<std::size_t> all(tied_.size());
      std::iota(all.begin(), all.end(), 0);
      return void(add(finish_products, in, all));
    }
    decode_product(statement);
  }

  void decode_product(llvm::StringRef statement) {
    const llvm::Regex form(
        R"(^wgmma\.mma_async\.sync\.aligned\.m64n([0-9]+)k([0-9]+)\.[fs]32\.([a-z0-9]+)\.([a-z0-9]+) )"
        R"((\{[^}]*\}), (\{[^}]*\}|\$[0-9]+), (\$[0-9]+), ([01])(, 1, 1)?(, [01])?(, [01])?$)");
    llvm::SmallVector<llvm::StringRef> parts;
    if (!form.match(statement, &parts)) out_.refuse();
    const auto* type = std::ranges::find(kOperandTypes, parts[3], &OperandType::name);
    const std::vector<std::size_t> sums = named(parts[5]);
    const bool holds_a = parts[6].starts_with('{');
    if (type == std::end(kOperandTypes) || parts[3] != parts[4] ||
        parts[1] != std::to_string(2 * sums.size()) ||
        parts[2] != std::to_string(32 / type->bytes) ||
        (holds_a && (type->bytes != 2 || named(parts[6]).size() != 4)))
      out_.refuse();
    Registers in;
    for (const int part : {5, 6, 7}) {
      if (part == 5 && parts[8] == "0") continue;
      for (const std::size_t number : named(parts[part])) in.push_back(operands_[number]);
    }
    add(multiply_warpgroup, in, sums).immediate =
        (type - kOperandTypes) | (parts[8] == "1" ? kAdds : 0) | (holds_a ? kHoldsA : 0) |
        (!holds_a && parts[10] == ", 1" ? kTransposesA : 0) |
        (parts[holds_a ? 10 : 11] == ", 1" ? kTransposesB : 0);
  }

  StepWriter& out_;
  std::vector<int> tied_;  // for each result, the operand that it starts as, or -1
  Registers operands_;
};

}  // namespace

Action find_asynchronous(std::string_view name) {
  static const auto& table = *new std::unordered_map<std::string_view, Action>{
      {"llvm.nvvm.mbarrier.init.shared", prepare_mbarrier},
      {"llvm.nvvm.mbarrier.arrive.shared", arrive_at_mbarrier},
      {"llvm.nvvm.mbarrier.arrive.expect.tx.scope.cta.space.cta", arrive_at_mbarrier},
      {"llvm.nvvm.mbarrier.try.wait.parity.scope.cta.space.cta", await_mbarrier},
      {"llvm.nvvm.fence.proxy.async.shared_cta", fence_proxy},
      {"llvm.nvvm.setmaxnreg.inc.sync.aligned.u32", move_registers},
      {"llvm.nvvm.setmaxnreg.dec.sync.aligned.u32", move_registers},
      {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.2d", copy_box},
      {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.3d", copy_box},
      {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.4d", copy_box},
      {"llvm.nvvm.cp.async.bulk.tensor.g2s.tile.5d", copy_box},
      {"llvm.nvvm.wgmma.wait_group.sync.aligned", finish_products},
  };
  const auto found = table.find(name);
  return found == table.end() ? nullptr : found->second;
}

void check_finished(Word value) {
  if (value >> 32 != 0 && (value & low_bits(32)) == kInFlight) throw Fault{kUnfinished};
}

Registers decode_wgmma(const llvm::InlineAsm& assembly, const Registers& inputs, StepWriter& out) {
  return AssemblyDecoder(assembly, inputs, out).results();
}

}  // namespace kiln::sim
