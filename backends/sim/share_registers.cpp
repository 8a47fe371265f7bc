#include <utility>
#include <vector>

#include "sim/decode.h"

namespace kiln::sim {
namespace {

template <class Visit>
void for_each_step(Block& block, const Visit& visit) {
  for (Step& step : block.steps) visit(step);
  for (Edge& edge : block.edges) {
    for (Step& step : edge.steps) visit(step);
  }
}

struct Lifetime {
  const Block* block = nullptr;
  bool is_local = true;
  int reads = 0;  // that are still to come
  Register place = -1;
};

std::vector<Lifetime> find_lifetimes(Kernel& kernel) {
  std::vector<Lifetime> lifetimes(kernel.registers);
  for (Block& block : kernel.blocks) {
    const auto mention = [&](Register index, bool is_read) {
      Lifetime& lifetime = lifetimes[index];
      // A value that is read before it is written comes from an earlier turn of a loop.
      if (lifetime.block ? lifetime.block != &block : is_read) lifetime.is_local = false;
      lifetime.block = &block;
      lifetime.reads += is_read ? 1 : 0;
    };
    for_each_step(block, [&](const Step& step) {
      for (const Register input : step.in) mention(input, true);
      for (const Register output : step.out) mention(output, false);
    });
    if (block.selector >= 0) mention(block.selector, true);
  }
  return lifetimes;
}

}  // namespace

void share_registers(Kernel& kernel) {
  std::vector<Lifetime> lifetimes = find_lifetimes(kernel);
  kernel.registers = 0;
  for (Lifetime& lifetime : lifetimes) {
    if (!lifetime.is_local) lifetime.place = kernel.registers++;
  }
  std::vector<Register> unused;
  const auto release = [&](const Lifetime& lifetime) {
    if (lifetime.is_local && lifetime.reads == 0) unused.push_back(lifetime.place);
  };
  const auto read = [&](Register& index) {
    Lifetime& lifetime = lifetimes[std::exchange(index, lifetimes[index].place)];
    --lifetime.reads;
    release(lifetime);
  };
  for (Block& block : kernel.blocks) {
    for_each_step(block, [&](Step& step) {
      // Results are placed first, so that none shares a register with an input.
      for (const Register output : step.out) {
        Lifetime& lifetime = lifetimes[output];
        step.restores_idle_lanes = step.fills_idle_lanes && !lifetime.is_local;
        if (!lifetime.is_local) continue;
        if (unused.empty()) unused.push_back(kernel.registers++);
        lifetime.place = unused.back();
        unused.pop_back();
      }
      for (Register& output : step.out)
        release(lifetimes[std::exchange(output, lifetimes[output].place)]);
      for (Register& input : step.in) read(input);
    });
    if (block.selector >= 0) read(block.selector);
  }
}

}  // namespace kiln::sim
