#include "cpu/vectorize/interleaving.h"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>
#include <set>

#include "analysis/access.h"
#include "analysis/lane_pattern.h"

namespace kiln::cpu {

using namespace ir;
using namespace analysis;

namespace {

std::vector<int> lane_numbers(int lanes, const std::function<int(int lane)>& number) {
  std::vector<int> numbers(lanes);
  for (int lane = 0; lane < lanes; ++lane) numbers[lane] = number(lane);
  return numbers;
}

// Lane l is lane `picks[l]` of the sources, which have one length and are laid end to end.
Val pick_lanes(Builder& b, const Vals& sources, std::span<const int> picks) {
  const int length = sources[0]->type.lanes;
  const int lanes = static_cast<int>(picks.size());
  if (sources.size() <= 2) {
    const bool changes_nothing =
        lanes == length && std::ranges::equal(picks, lane_numbers(lanes, std::identity()));
    return changes_nothing ? sources[0]
                           : b.shuffle(sources[0], sources.back(), {picks.begin(), picks.end()});
  }
  // Each shuffle takes in one more source.
  Val picked = b.shuffle(sources[0], sources[1], lane_numbers(length, [&](int lane) {
                           return picks[lane] < 2 * length ? picks[lane] : lane;
                         }));
  for (int k = 2; k < std::ssize(sources); ++k) {
    picked = b.shuffle(picked, sources[k], lane_numbers(length, [&](int lane) {
                         return picks[lane] / length == k ? length + picks[lane] % length : lane;
                       }));
  }
  return picked;
}

// Shuffles that treat each block of a vector alike, and never cross from one to another.
class Blocks {
 public:
  Blocks(Builder& builder, int lanes) : b(builder), lanes_(lanes) {}

  // From blocks of consecutive elements to as many blocks, each with every n-th element.
  Vals deinterleave(const Vals& mixed) const {
    const int count = static_cast<int>(mixed.size());
    Vals parted(count);
    if (count % 2 != 0) {
      // With an odd count, each lane holds one element of every sequence, so blends can sort them.
      for (int k = 0; k < count; ++k) parted[k * lanes_ % count] = mixed[k];
      parted = rotate_by_lane(parted, -1);
      for (int k = 0; k < count; ++k)
        parted[k] = shuffle(parted[k], parted[k], [&](int l) { return (count * l + k) % lanes_; });
      return parted;
    }
    for (const int parity : {0, 1}) {
      Vals half;
      for (int k = 0; k < count; k += 2)
        half.push_back(shuffle(mixed[k], mixed[k + 1], [&](int l) { return 2 * l + parity; }));
      half = deinterleave(half);
      for (int k = parity; k < count; k += 2) parted[k] = half[k / 2];
    }
    return parted;
  }

  Vals interleave(const Vals& parted) const {
    const int count = static_cast<int>(parted.size());
    Vals mixed;
    if (count % 2 != 0) {
      Vals sorted;
      for (int k = 0; k < count; ++k) {
        std::vector<int> picks(lanes_);
        for (int l = 0; l < lanes_; ++l) picks[(count * l + k) % lanes_] = l;
        sorted.push_back(shuffle(parted[k], parted[k], [&](int l) { return picks[l]; }));
      }
      sorted = rotate_by_lane(sorted, 1);
      for (int k = 0; k < count; ++k) mixed.push_back(sorted[k * lanes_ % count]);
      return mixed;
    }
    Vals halves[2];
    for (int k = 0; k < count; ++k) halves[k % 2].push_back(parted[k]);
    for (Vals& half : halves) half = interleave(half);
    for (int k = 0; k < count; ++k) {
      mixed.push_back(shuffle(halves[0][k / 2], halves[1][k / 2],
                              [&](int l) { return l % 2 * lanes_ + (k % 2 * lanes_ + l) / 2; }));
    }
    return mixed;
  }

 private:
  // Lane l of a block is lane `pick(l)` of the operands' blocks, laid end to end.
  Val shuffle(Val x, Val y, const std::function<int(int)>& pick) const {
    const int all = x->type.lanes;
    return pick_lanes(b, {x, y}, lane_numbers(all, [&](int lane) {
                        const int picked = pick(lane % lanes_);
                        return picked / lanes_ * all + lane / lanes_ * lanes_ + picked % lanes_;
                      }));
  }

  // In lane l, vector k of the result is vector `k + direction * l` of these, counted around.
  Vals rotate_by_lane(Vals vectors, int direction) const {
    const int count = static_cast<int>(vectors.size());
    for (int distance = 1; distance < std::min(count, lanes_); distance *= 2) {
      const Vals before = vectors;
      for (int k = 0; k < count; ++k) {
        vectors[k] = shuffle(before[k], before[(k + count + direction * distance) % count],
                             [&](int l) { return (l % count & distance) != 0 ? lanes_ + l : l; });
      }
    }
    return vectors;
  }

  Builder& b;
  int lanes_;  // of a block
};

// The place in memory of element `position` of a run, counted lane after lane.
Expr place_in_run(int position, int count, const Expr& stride) {
  return stride * (position / count) + position % count;
}

Val concatenate(Builder& b, std::span<const Val> pieces) {
  if (pieces.size() == 1) return pieces[0];
  const Val front = concatenate(b, pieces.first(pieces.size() / 2));
  const Val back = concatenate(b, pieces.last(pieces.size() / 2));
  return b.shuffle(front, back, lane_numbers(2 * front->type.lanes, [](int lane) { return lane; }));
}

}  // namespace

Val load_compact(Builder& b, Val buffer, const Expr& first, std::span<const std::int64_t> amounts,
                 Val guard) {
  std::vector<int> picks(amounts.size());
  if (!is_one_run(amounts)) {
    const auto half = static_cast<int>(amounts.size() / 2);
    const Val front = b.broadcast(load_compact(b, buffer, first, amounts.first(half), guard), half);
    const Val back = b.broadcast(load_compact(b, buffer, first, amounts.last(half), guard), half);
    std::iota(picks.begin(), picks.end(), 0);
    return b.shuffle(front, back, std::move(picks));
  }
  const auto [low, high] = std::ranges::minmax(amounts);
  const auto span = static_cast<int>(high - low + 1);
  const auto count = static_cast<int>(std::min(amounts.size(), std::bit_floor<std::size_t>(span)));
  if (count == 1) return b.load(buffer, first + low, guard);
  // The last load ends at the last element that is needed, so that it stays in the buffer.
  const auto start_of = [&](int load) { return std::min(load * count, span - count); };
  Vals loads;
  for (int load = 0; load * count < span; ++load)
    loads.push_back(b.load(buffer, first + (low + start_of(load)), guard, count));
  for (std::size_t lane = 0; lane < picks.size(); ++lane) {
    const auto position = static_cast<int>(amounts[lane] - low);
    picks[lane] = position / count * count + position - start_of(position / count);
  }
  return pick_lanes(b, loads, picks);
}

bool updates(const Op& loop, Val buffer) {
  bool loads = false;
  bool stores = false;
  walk(loop.body(), [&](const Op& op) {
    loads |= op.code == Opcode::load && op.operands[0] == buffer;
    stores |= op.code == Opcode::store && op.operands[0] == buffer;
  });
  return loads && stores;
}

Interleaving::Interleaving(Builder& builder, const Op& loop, int lanes, const Target& target)
    : b(builder), loop_(loop), lanes_(lanes), shuffle_bytes_(target.shuffle_bytes) {
  find_runs(loop.body());
  walk(loop.body(), [&](const Op& op) {
    if (op.code == Opcode::for_loop) find_runs(op.body());
  });
}

void Interleaving::find_runs(const Region& region) {
  std::map<std::pair<int, Expr>, std::vector<const Op*>> alike;  // but for a constant in the offset
  for (const Op* op : region.ops) {
    const bool is_unguarded = (op->code == Opcode::load && op->operands.size() == 1) ||
                              (op->code == Opcode::store && op->operands.size() == 2);
    if (!is_unguarded || op->operands[0]->element() == i1) continue;
    const Expr& offset = op->indices[0];
    alike[{op->operands[0]->id, offset - offset.constant_term()}].push_back(op);
  }
  for (const auto& [key, accesses] : alike) {
    const std::optional<Expr> stride = key.second.stride(loop_.loops[0]);
    if (accesses.size() == 1 || !stride || *stride == 0 || *stride == 1) continue;
    // A run is loaded early or stored late, so it must not pass another access to its buffer.
    const Val buffer = accesses[0]->operands[0];
    std::size_t stores = 0;
    walk(region,
         [&](const Op& op) { stores += op.code == Opcode::store && op.operands[0] == buffer; });
    if (!updates(loop_, buffer) && stores <= accesses.size()) add_runs(accesses, *stride);
  }
}

void Interleaving::add_runs(const std::vector<const Op*>& accesses, const Expr& stride) {
  std::set<std::int64_t> left;  // the constants of the offsets that are in no run yet
  for (const Op* op : accesses) left.insert(op->indices[0].constant_term());
  const std::int64_t step = stride.as_constant().value_or(0);
  while (!left.empty()) {
    const std::int64_t first = *left.begin();
    int length = 1;
    while (left.contains(first + length)) ++length;
    const bool is_dense =
        step > 1 && step <= length && 2 * shuffles_to_interleave(static_cast<int>(step)) <= lanes_;
    auto count =
        static_cast<int>(is_dense ? step : std::bit_floor<unsigned>(std::min(length, lanes_)));
    // Each block is loaded on its own anyway, so square ones take the fewest shuffles. But far
    // rows may evict each other before the next square.
    const int block = block_lanes(accesses[0]->operands[0]);
    if (accesses[0]->code == Opcode::load && count % block == 0 && step > 0 && step < kFarStride)
      count = block;
    left.erase(left.begin(), left.lower_bound(first + count));
    if (count == 1) continue;
    Run& run = runs_.emplace_back(Run{.count = count, .vectors = Vals(count)});
    for (const Op* op : accesses) {
      const std::int64_t constant = op->indices[0].constant_term();
      if (constant < first || constant >= first + count) continue;
      places_[op] = {&run, static_cast<int>(constant - first)};
      if (!run.earliest) run.earliest = op;
      run.latest = op;
    }
  }
}

Val Interleaving::load(const Op& op, Val buffer, const Expr& first, const Expr& stride) {
  const auto [run, place] = places_.at(&op);
  if (&op == run->earliest) {
    const int count = run->count;
    const int block = block_lanes(buffer);
    const int length = stride == count ? block : std::min(block, count);
    Vals mixed;
    for (int k = 0; k < count; ++k) {
      Vals pieces;
      for (int lane = 0; lane < lanes_; lane += length) {
        const int position = (lane / block * count + k) * block + lane % block;
        pieces.push_back(
            b.load(buffer, first - place + place_in_run(position, count, stride), {}, length));
      }
      mixed.push_back(concatenate(b, pieces));
    }
    run->vectors = Blocks(b, block).deinterleave(mixed);
  }
  return run->vectors[place];
}

void Interleaving::store(const Op& op, Val buffer, Val value, const Expr& first, const Expr& stride,
                         const Expr& stream) {
  const auto [run, place] = places_.at(&op);
  run->vectors[place] = value;
  if (&op != run->latest) return;
  const int count = run->count;
  const int block = block_lanes(buffer);
  const int length = stride == count ? lanes_ : std::min(block, count);
  const Vals mixed = Blocks(b, block).interleave(run->vectors);
  for (int start = 0; start < count * lanes_; start += length) {
    Vals sources;
    const std::vector<int> picks = lane_numbers(length, [&](int lane) {
      const int number = (start + lane) / block;  // of the block, in memory
      const Val source = mixed[number % count];
      if (std::ranges::count(sources, source) == 0) sources.push_back(source);
      const auto which = static_cast<int>(std::ranges::find(sources, source) - sources.begin());
      return which * lanes_ + number / count * block + (start + lane) % block;
    });
    b.store(buffer, pick_lanes(b, sources, picks),
            first - place + place_in_run(start, count, stride), nullptr, 1,
            stride == count ? stream : 0);
  }
}

int Interleaving::block_lanes(Val buffer) const {
  return std::min(lanes_, shuffle_bytes_ / size_of(buffer->element()));
}

}  // namespace kiln::cpu
