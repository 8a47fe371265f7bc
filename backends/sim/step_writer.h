// Writes the steps for operations on single registers, and knows how values divide into those.
#pragma once

#include <llvm/ADT/ArrayRef.h>
#include <llvm/IR/DataLayout.h>
#include <llvm/IR/Instruction.h>

#include <map>
#include <string>

#include "sim/kernel.h"

namespace kiln::sim {

using Widths = llvm::SmallVector<int, 4>;

class StepWriter {
 public:
  StepWriter(Kernel& kernel, const llvm::DataLayout& layout) : kernel_(kernel), layout_(layout) {}

  // Steps go to `steps`, and are blamed on `source`.
  void write_to(std::vector<Step>& steps, const llvm::Instruction* source);
  [[noreturn]] void refuse(const std::string& what = "this instruction") const;

  // The bits in each register of a value.
  Widths widths(llvm::Type* type) const;
  Registers fresh(std::size_t count);

  Step& add(Action action, llvm::ArrayRef<Register> in, llvm::ArrayRef<Register> out);
  Register constant(Word value);

  // An operation of `find_arithmetic`: on integers, or on whatever the scalar types say.
  Register compute(std::string_view name, llvm::ArrayRef<Register> in, int in_bits, int out_bits,
                   int float_bits = 0);
  Register compute(std::string_view name, Registers in, llvm::Type* from, llvm::Type* to);

  Register convert_float(Register value, llvm::Type* from, llvm::Type* to);

  // The bits of `value` from `first` on, cut into `to`. Those outside it are zeros.
  Registers repack(const Registers& value, const Widths& from, const Widths& to, int first = 0);

 private:
  Kernel& kernel_;
  const llvm::DataLayout& layout_;
  std::vector<Step>* steps_ = nullptr;
  const llvm::Instruction* source_ = nullptr;
  std::map<Word, Register> constants_;
};

}  // namespace kiln::sim
