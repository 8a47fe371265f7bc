// The launch plan: all that a call needs besides the kernels' code, as plain data.
//
// Sizes and addresses live in registers. A call copies `registers`, fills in what the arguments
// decide, runs `instructions`, checks the arguments against the results, and then takes `steps`.
//
// Saved modules hold these structs: see format.cpp before you change one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "kiln/error.h"
#include "kiln/module.h"
#include "runtime/memory.h"

namespace kiln::runtime {

using Register = std::int32_t;

inline constexpr std::int64_t kMaxDimension = std::int64_t{1} << 48;

// The result of arithmetic that overflows. Like NaN it passes through later instructions, so that
// each reader decides what it means: an error for a size, but only "very large" for an estimate.
inline constexpr std::int64_t kOverflow = std::numeric_limits<std::int64_t>::min();

struct Instruction {
  enum class Code : std::uint8_t {
    add,
    multiply,
    floordiv,  // by zero, gives 0
    mod,       // by zero, gives `lhs`
    min,
    max,
    element,  // of the integer input number `lhs`, at the offset in `rhs`; 0 if that is outside it
  };

  Code code = Code::add;
  Register result = 0;
  Register lhs = 0;
  Register rhs = 0;
};

// Any instruction but `element`.
std::int64_t evaluate(Instruction::Code code, std::int64_t lhs, std::int64_t rhs);

// An input or an output.
struct Argument {
  struct Axis {
    Register size = 0;
    bool sets_size = false;               // otherwise it is checked against it
    std::optional<Register> stride = {};  // of a strided input, unless it must be 1
  };

  Register address = 0;
  std::vector<Axis> axes;
  bool is_read = true;  // otherwise only its shape is used, and it need have no memory
};

struct Requirement {
  enum class Relation : std::uint8_t { equal, at_most, multiple_of };

  Relation relation = Relation::equal;
  Register lhs = 0;
  Register rhs = 0;
  std::string reason;
  SourceLocation location;
};

struct Constant {
  Register address = 0;
  std::shared_ptr<const Buffer> data;  // on the host
};

// A part of the workspace. Slots lie one after another.
struct Slot {
  Register address = 0;
  Register bytes = 0;  // a multiple of 64
};

// A strided view of a buffer, out of which a kernel copies boxes. The first axis has the stride 1.
struct TensorMap {
  struct Axis {
    Register size = 0;
    Register stride = 0;  // in elements, as is the offset
    int box = 1;
  };

  Register address = 0;
  Register offset = 0;
  int element_bytes = 1;
  std::vector<Axis> axes;
};

struct Launch {
  int kernel = 0;  // counted within the function
  std::string description;
  std::vector<Register> arguments;
  Register tasks = 0;
  Register scratch_bytes = 0;  // for each worker; a multiple of 64
  int threads = 0;             // of a workgroup, on a GPU

  // Estimates, for all tasks together.
  Register instructions = 0;
  Register bytes = 0;
  Register flops = 0;

  // On a GPU.
  std::vector<TensorMap> tensor_maps = {};  // its last arguments
  bool is_persistent = false;               // one workgroup for each core sees to all the tasks
};

// Ends the call unless the byte at `address` is set.
struct Assertion {
  // An index that is out of range, for the message.
  struct Index {
    Register address = 0;  // of an i64
    Register size = 0;
  };

  Register address = 0;
  std::string message;
  SourceLocation location;
  std::optional<Index> index = {};

  Error failure(std::int64_t stray_index, std::int64_t size) const;
};

// The steps of a function that branches, loops, sorts or computes sizes. Its kernels belong to
// other plans, its parts. Tensors go by number, first the inputs, and may share their memory.
struct Flow {
  using Tensor = std::int32_t;

  // The part takes `inputs` and then `sizes`: each as an i64[], or as an i8[size, 0]. An output
  // that aliases an input takes over that tensor.
  struct Call {
    int part = 0;  // among the module's plans
    std::vector<Tensor> inputs;
    std::vector<Register> sizes;
    std::vector<Tensor> outputs;
  };

  // The size of an axis or, with none, the one integer that the tensor holds.
  struct Read {
    Register result = 0;
    Tensor tensor = 0;
    std::optional<int> axis = {};
  };

  // Goes on at the step `target`, unless `condition` is positive.
  struct Jump {
    Register condition = 0;
    int target = 0;
  };

  // All at once. Those of `to` that have no partner lose their memory.
  struct Assign {
    std::vector<Tensor> to;
    std::vector<Tensor> from;
  };

  struct Allocate {
    Tensor tensor = 0;
    DType type = f32;
    std::vector<Register> shape;
  };

  // Copies `slice` to `position` along the first axis of `stack`. The first sets the other sizes.
  struct Stack {
    Tensor stack = 0;
    Tensor slice = 0;
    Register position = 0;
    SourceLocation location;
  };

  using Step = std::variant<Instruction, Requirement, Call, Read, Jump, Assign, Allocate, Stack>;

  std::vector<Step> steps;
  std::vector<Tensor> results;
  int tensors = 0;
};

struct Plan {
  std::string name;
  Signature signature;
  std::vector<Argument> inputs;
  std::vector<Argument> outputs;
  std::size_t weights = 0;  // how many of the first inputs come from `bind`

  std::vector<std::int64_t> registers;  // their first values
  std::vector<Instruction> instructions;
  std::vector<Requirement> requirements;

  std::vector<Constant> constants;
  std::vector<Slot> slots;
  std::vector<std::variant<Launch, Assertion>> steps;

  std::optional<Flow> flow = {};  // in place of those three
  bool is_part = false;           // which only a flow calls
};

// "f32[rows, 4096]" and "f32[5, 4096]".
std::string describe(const Signature::Parameter& tensor);
std::string describe(DType type, const Extents& shape, bool is_unsigned = false);

// Whether only running a call finds the shape of one of its outputs.
bool has_computed_shape(const Signature& signature);

}  // namespace kiln::runtime
