// The library's `matmul`, `linear` and `einsum`. Each labels the axes of its operands, and all end
// in the same sum of products.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "frontend/builder/call.h"
#include "kiln/library.h"

namespace kiln {
namespace {

using frontend::Call;
using frontend::fail;

// An axis is labelled by a letter or, if it broadcasts, by its place from the right: ... -2, -1.
using Labels = std::vector<int>;

Labels broadcast_labels(int count) {
  Labels labels;
  for (int label = -count; label < 0; ++label) labels.push_back(label);
  return labels;
}

Labels labels_of(int broadcast_count, std::string_view letters) {
  Labels labels = broadcast_labels(broadcast_count);
  labels.insert(labels.end(), letters.begin(), letters.end());
  return labels;
}

struct Factor {
  Tensor tensor;
  Labels labels;
  std::string name;

  bool stretches(int axis) const {
    return labels[axis] < 0 && tensor.size(axis).as_constant() == 1;
  }
};

struct Types {
  DType sum;
  DType result;
};

Types choose_types(DType operand, std::optional<DType> wanted) {
  if (operand == i1) fail("not defined for i1; convert the operands with cast");
  const DType least = size_of(operand) >= 4 ? operand : is_float(operand) ? f32 : i32;
  const DType result = wanted.value_or(is_float(operand) ? operand : least);
  const bool is_wider = is_float(result) == is_float(least) && size_of(result) > size_of(least);
  return {is_wider ? result : least, result};
}

// The size of each label, on which its axes must agree. A static one is preferred.
std::map<int, Index> measure(const std::vector<Factor>& factors) {
  std::map<int, Index> sizes;
  std::map<int, std::string> first_axis;
  for (const Factor& factor : factors) {
    for (int axis = 0; axis < factor.tensor.rank(); ++axis) {
      const int label = factor.labels[axis];
      const Index size = factor.tensor.size(axis);
      Index& known = sizes.emplace(label, size).first->second;
      if (factor.stretches(axis)) continue;
      const std::string here = fmt::format("axis {} of {}", axis, factor.name);
      const auto [first, is_new] = first_axis.emplace(label, here);
      if (!is_new) require(known == size, fmt::format("{} must match {}", first->second, here));
      if (is_new || size.as_constant()) known = size;
    }
  }
  return sizes;
}

// Sums over every label that is not in `output`.
Tensor sum_of_products(const std::vector<Factor>& factors, const Labels& output, DType type) {
  const std::map<int, Index> sizes = measure(factors);
  Labels loop_labels = output;
  Shape shape;
  Shape reduced;
  for (const int label : output) shape.push_back(sizes.at(label));
  for (const Factor& factor : factors) {
    if (factor.tensor.type() != factors[0].tensor.type()) {
      fail(fmt::format("{} is {}, but {} is {}; convert one with cast", factors[0].name,
                       name_of(factors[0].tensor.type()), factor.name,
                       name_of(factor.tensor.type())));
    }
    for (const int label : factor.labels) {
      if (std::ranges::count(loop_labels, label) > 0) continue;
      loop_labels.push_back(label);
      reduced.push_back(sizes.at(label));
    }
  }
  const auto product = [&](std::span<const Index> loops) {
    std::optional<Scalar> so_far;
    for (const Factor& factor : factors) {
      Shape subscripts;
      for (int axis = 0; axis < factor.tensor.rank(); ++axis) {
        const auto loop = std::ranges::find(loop_labels, factor.labels[axis]) - loop_labels.begin();
        subscripts.push_back(factor.stretches(axis) ? 0 : loops[loop]);
      }
      const Scalar element = cast(factor.tensor(subscripts), type);
      so_far = so_far ? *so_far * element : element;
    }
    return *so_far;
  };
  return reduced.empty() ? generic(shape, product) : reduce(Combiner::add, shape, reduced, product);
}

Tensor linear_sums(const Tensor& x, const Tensor& weight, DType type) {
  if (x.rank() < 1 || weight.rank() != 2) {
    fail(fmt::format("the input needs an axis and the weight two, but their ranks are {} and {}",
                     x.rank(), weight.rank()));
  }
  const int outer = x.rank() - 1;
  return sum_of_products(
      {{x, labels_of(outer, "k"), "the input"}, {weight, labels_of(0, "nk"), "the weight"}},
      labels_of(outer, "n"), type);
}

// ---- einsum's notation ----

// The letters of one operand, or of the result.
class Term {
 public:
  explicit Term(std::string text) : text_(std::move(text)), dots_(text_.find("...")) {
    letters = text_;
    if (has_dots()) letters.erase(dots_, 3);
    if (!std::ranges::all_of(letters, is_letter))
      fail(fmt::format("'{}' may hold only letters and one '...'", text_));
  }

  bool has_dots() const { return dots_ != std::string::npos; }

  // How many axes of an operand the dots stand for.
  int count_broadcast(int rank, const std::string& name) const {
    const int rest = rank - static_cast<int>(letters.size());
    if (rest < 0 || (rest > 0 && !has_dots()))
      fail(fmt::format("'{}' names {} axes, but {} has {}", text_, letters.size(), name, rank));
    return rest;
  }

  Labels labels(int broadcast_count) const {
    Labels all(letters.begin(), letters.end());
    const Labels middle = broadcast_labels(broadcast_count);
    if (has_dots()) all.insert(all.begin() + static_cast<int>(dots_), middle.begin(), middle.end());
    return all;
  }

  std::string letters;

 private:
  static bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

  std::string text_;
  std::size_t dots_;
};

std::vector<Term> split_terms(const std::string& list) {
  std::vector<Term> terms;
  for (std::size_t start = 0; start <= list.size();) {
    const std::size_t end = std::min(list.find(',', start), list.size());
    terms.emplace_back(list.substr(start, end - start));
    start = end + 1;
  }
  return terms;
}

// The dots, then the letters that appear once, in order.
Term implicit_output(const std::string& input_letters) {
  std::string once = input_letters;
  std::erase_if(once, [&](char letter) { return std::ranges::count(input_letters, letter) > 1; });
  std::ranges::sort(once);
  return Term("..." + once);
}

}  // namespace

Tensor matmul(const Tensor& a, const Tensor& b, std::optional<DType> type, Caller at) {
  const Call call("matmul", at);
  if (a.rank() == 0 || b.rank() == 0)
    fail(
        fmt::format("each operand needs an axis, but the ranks are {} and {}", a.rank(), b.rank()));
  const std::string m = a.rank() > 1 ? "m" : "";
  const std::string n = b.rank() > 1 ? "n" : "";
  const int a_batch = std::max(a.rank() - 2, 0);
  const int b_batch = std::max(b.rank() - 2, 0);
  const Types types = choose_types(a.type(), type);
  const Tensor sums = sum_of_products({{a, labels_of(a_batch, m + "k"), "the left operand"},
                                       {b, labels_of(b_batch, "k" + n), "the right operand"}},
                                      labels_of(std::max(a_batch, b_batch), m + n), types.sum);
  return cast(sums, types.result);
}

Tensor linear(const Tensor& x, const Tensor& weight, std::optional<DType> type, Caller at) {
  const Call call("linear", at);
  const Types types = choose_types(x.type(), type);
  return cast(linear_sums(x, weight, types.sum), types.result);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias, std::optional<DType> type,
              Caller at) {
  const Call call("linear", at);
  const Types types = choose_types(x.type(), type);
  const Tensor sums = linear_sums(x, weight, types.sum);
  if (bias.rank() != 1 || (bias.type() != x.type() && bias.type() != types.sum)) {
    fail(fmt::format(
        "the bias must be a vector with the type of the input or of the sums ({}), but has rank {} "
        "and type {}",
        name_of(types.sum), bias.rank(), name_of(bias.type())));
  }
  require(bias.size(0) == weight.size(0), "the bias must match axis 0 of the weight");
  return cast(sums + cast(bias, types.sum), types.result);
}

Tensor einsum(std::string_view equation, const std::vector<Tensor>& operands,
              std::optional<DType> type, Caller at) {
  const Call call("einsum", at);
  std::string text(equation);
  std::erase(text, ' ');
  const std::size_t arrow = text.find("->");
  const std::vector<Term> inputs = split_terms(text.substr(0, arrow));
  if (inputs.size() != operands.size())
    fail(fmt::format("'{}' takes {} operands, but got {}", text, inputs.size(), operands.size()));

  std::vector<Factor> factors;
  std::string letters;
  int broadcast_count = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const std::string name = fmt::format("operand {}", i);
    const int count = inputs[i].count_broadcast(operands[i].rank(), name);
    factors.push_back({operands[i], inputs[i].labels(count), name});
    letters += inputs[i].letters;
    broadcast_count = std::max(broadcast_count, count);
  }

  const Term output = arrow == text.npos ? implicit_output(letters) : Term(text.substr(arrow + 2));
  if (broadcast_count > 0 && !output.has_dots())
    fail("the result needs a '...', because that of an operand stands for some axes");
  for (const char letter : output.letters) {
    if (std::ranges::count(output.letters, letter) > 1)
      fail(fmt::format("the result has the letter '{}' twice", letter));
    if (letters.find(letter) == letters.npos)
      fail(fmt::format("the result has the letter '{}', but no operand does", letter));
  }
  const Types types = choose_types(operands[0].type(), type);
  return cast(sum_of_products(factors, output.labels(broadcast_count), types.sum), types.result);
}

}  // namespace kiln
