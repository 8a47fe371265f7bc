// The registers of one call, and every check of its arguments. The same for all targets.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "kiln/view.h"
#include "runtime/plan.h"

namespace kiln::runtime {

// Such as "input 'x'" or "output 0". The position counts the inputs and then the outputs.
std::string name_argument(const Plan& plan, std::size_t position);

// Of an integer tensor on the host: sign-extended, but 0 or 1 for i1, and 0 outside it.
std::int64_t integer_element(const ConstView& tensor, std::int64_t offset);

// Reused from call to call, so that binding allocates nothing.
class Frame {
 public:
  // Checks the inputs and the requirements, and computes every size.
  void bind_inputs(const Plan& plan, std::span<const ConstView> inputs);

  // These follow `bind_inputs`.
  void bind_outputs(const Plan& plan, std::span<const View> outputs);
  void check(const Plan& plan, const Requirement& requirement) const;
  void check_workspace(const Plan& plan, std::span<const std::byte> workspace) const;
  Extents result_shape(const Plan& plan, std::size_t output) const;

  std::int64_t operator[](Register index) const { return registers_[index]; }

  const void* address(Register index) const {
    return reinterpret_cast<const void*>(registers_[index]);
  }

  // How much memory an argument covers. Its position counts the inputs and then the outputs.
  std::int64_t bytes_of(std::size_t position) const {
    return static_cast<std::int64_t>(placed_[position].end - placed_[position].begin);
  }

  void set(Register index, std::int64_t value) { registers_[index] = value; }

  void set_address(Register index, const void* address) {
    registers_[index] = reinterpret_cast<std::intptr_t>(address);
  }

 private:
  struct Bytes {
    std::uintptr_t begin;
    std::uintptr_t end;
  };

  void place(const Plan& plan, const ConstView& view);
  std::int64_t set_strides(const Plan& plan, std::size_t position, const ConstView& view);
  void check_sizes(const Plan& plan, std::size_t position, const Extents& shape) const;
  std::int64_t result_size(const Plan& plan, std::size_t output, int axis) const;

  std::vector<std::int64_t> registers_;
  std::vector<Bytes> placed_;  // the memory of the arguments so far: inputs, then outputs
};

}  // namespace kiln::runtime
