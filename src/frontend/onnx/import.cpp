// A model's signature, and the attempts at reading it.
#include "onnx/import.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "onnx/importer.h"

namespace kiln::onnx {
namespace {

// An argument with more elements is data, and no shape or list of axes.
constexpr std::int64_t kMaxFixable = 64;

[[noreturn]] void refuse_option(const std::string& message) {
  throw Error(Error::Kind::argument, frontend::Call::current().describe(message));
}

DType signature_type(const proto::ValueInfo& info, Type type) {
  if (!info.is_tensor) fail(fmt::format("'{}' is not a tensor, which is not supported", info.name));
  if (bits_of(type) < 8)
    fail(fmt::format("'{}' is {}, which no input or output may be", info.name, name_of(type)));
  return dtype_of(type);
}

// Some exporters give every unknown size the same name.
std::string dimension_name(const proto::ValueInfo& input, std::size_t axis) {
  const std::string_view name = (*input.shape)[axis].name;
  if (name.empty() || name == "?" || name == "-1" || name == "None")
    return fmt::format("{}.{}", input.name, axis);
  return std::string(name);
}

// One of the model's inputs, and what is known of it before any call.
struct Input {
  int position;
  const proto::ValueInfo* info;
  std::optional<OwnedTensor> owner = {};
  std::optional<ConstView> given = {};
  bool is_parameter = true;
  bool is_constant = false;
};

class Reader {
 public:
  Reader(Storage storage, std::string file_name, const Options& options)
      : storage_(std::move(storage)),
        file_name_(std::move(file_name)),
        options_(options),
        model_(proto::parse(storage_.bytes())) {
    check_support(model_);
    list_inputs();
    check_options();
  }

  Program read() {
    while (true) {
      try {
        return attempt();
      } catch (const NeedsFixing& needed) {
        for (Input& input : inputs_) input.is_constant |= needed.inputs.contains(input.position);
      }
    }
  }

 private:
  void list_inputs() {
    std::set<std::string_view> initialized;
    for (const proto::Tensor& tensor : model_.graph.initializers) initialized.insert(tensor.name);
    std::size_t parameters = 0;
    for (const proto::ValueInfo& info : model_.graph.inputs) {
      const std::string name(info.name);
      const DType type = signature_type(info, info.type);
      Input input{static_cast<int>(&info - model_.graph.inputs.data()), &info};
      if (options_.fixed.contains(name)) input.owner = options_.fixed.at(name)(type);
      if (input.owner) input.given = input.owner->view();
      if (options_.load.fixed.contains(name)) input.given = options_.load.fixed.at(name);
      input.is_constant = input.given.has_value();
      input.is_parameter = !input.is_constant;
      // An initializer is the default of the input of its name, and stands unless that is fixed.
      if (input.is_parameter && initialized.contains(info.name)) continue;
      if (input.is_parameter && options_.argument)
        input.owner = options_.argument(parameters++, name, type);
      if (input.owner) input.given = input.owner->view();
      if (input.given) check_given(input, type);
      inputs_.push_back(std::move(input));
    }
  }

  static void check_given(const Input& input, DType type) {
    const ConstView& view = *input.given;
    std::vector<std::string> sizes;
    bool fits = view.type() == type;
    if (const auto& shape = input.info->shape) {
      fits = fits && view.shape().rank() == std::ssize(*shape);
      for (int axis = 0; axis < std::ssize(*shape); ++axis) {
        const std::int64_t size = (*shape)[axis].size;
        sizes.push_back(size < 0 ? dimension_name(*input.info, axis) : std::to_string(size));
        fits = fits && (size < 0 || size == view.shape()[axis]);
      }
    }
    if (!fits) {
      refuse_option(fmt::format("the input '{}' is {}[{}], but got {}[{}]", input.info->name,
                                name_of(type), fmt::join(sizes, ", "), name_of(view.type()),
                                fmt::join(view.shape(), ", ")));
    }
    if (view.is_on_device() || !view.is_dense())
      refuse_option(fmt::format("'{}' must be dense, and on the host", input.info->name));
  }

  void check_options() const {
    std::set<std::string> names;
    std::set<std::string> dimensions;
    for (const Input& input : inputs_) {
      names.emplace(input.info->name);
      for (std::size_t axis = 0; input.info->shape && axis < input.info->shape->size(); ++axis) {
        if ((*input.info->shape)[axis].size < 0)
          dimensions.insert(dimension_name(*input.info, axis));
      }
    }
    const auto check = [](const auto& given, const std::set<std::string>& known, const char* kind) {
      for (const std::string& name : std::views::keys(given)) {
        if (known.contains(name)) continue;
        refuse_option(fmt::format("there is no {0} '{1}'; the {0}s are: {2}", kind, name,
                                  known.empty() ? "none" : fmt::to_string(fmt::join(known, ", "))));
      }
    };
    check(options_.load.fixed, names, "input");
    check(options_.fixed, names, "input");
    check(options_.load.sizes, dimensions, "dimension");
  }

  Shape shape_of(const Input& input, Builder& builder, std::map<std::string, Index>& dimensions) {
    if (!input.info->shape && !input.given)
      fail(fmt::format("the input '{}' has no shape, so its rank is not known", input.info->name));
    if (!input.info->shape) return {input.given->shape().begin(), input.given->shape().end()};
    Shape shape;
    for (const proto::ValueInfo::Dimension& dimension : *input.info->shape) {
      const int axis = static_cast<int>(shape.size());
      const std::string name = dimension_name(*input.info, axis);
      if (dimension.size >= 0) {
        shape.emplace_back(dimension.size);
      } else if (options_.load.sizes.contains(name)) {
        shape.emplace_back(options_.load.sizes.at(name));
      } else if (input.given) {
        shape.emplace_back(input.given->shape()[axis]);
      } else {
        // A dimension may not have the name of an input.
        const bool clashes = std::ranges::count(model_.graph.inputs, name, &proto::ValueInfo::name);
        if (!dimensions.contains(name))
          dimensions[name] = builder.dim(clashes ? name + ".size" : name);
        shape.push_back(dimensions[name]);
      }
    }
    return shape;
  }

  Value declare(const Input& input, Importer& importer, std::map<std::string, Index>& dimensions) {
    const std::string name(input.info->name);
    const Type type = input.info->type;
    const Shape shape = shape_of(input, importer.builder, dimensions);
    Value value(Tensor(), type);
    if (input.is_parameter) {
      value.tensor = is_unsigned(type)
                         ? importer.builder.unsigned_input(name, dtype_of(type), shape)
                         : importer.builder.input(name, dtype_of(type), shape);
      value.origin.inputs = {input.position};
      if (input.given && input.given->shape().count() <= kMaxFixable)
        importer.fixable.insert(input.position);
    }
    if (!input.is_constant) return value;
    const std::span bytes(static_cast<const std::byte*>(input.given->data()),
                          input.given->shape().count() * size_of(dtype_of(type)));
    return folded({constant(shape, bytes, dtype_of(type)), type});
  }

  Program attempt() {
    Importer importer(model_, storage_, file_name_);
    Frame frame{.opsets = &model_.opsets};
    std::map<std::string, Index> dimensions;
    for (const Input& input : inputs_)
      frame.values.emplace(input.info->name, declare(input, importer, dimensions));
    const std::string& seed = options_.load.seed_input;
    frame.seed = seed.empty() ? cast(0, i64) : importer.builder.scalar_input(seed, i64);

    const Values results = importer.run(model_.graph, frame);
    for (std::size_t k = 0; k < results.size(); ++k) {
      const proto::ValueInfo& info = model_.graph.outputs[k];
      const Value& result = results[k];
      if (result.items)
        fail(fmt::format("the output '{}' is a sequence, which is not supported", info.name));
      signature_type(info, result.type);
      if (info.type != Type::undefined && info.type != result.type) {
        fail(fmt::format("the output '{}' is declared as {}, but is {}", info.name,
                         name_of(info.type), name_of(result.type)));
      }
      if (result.is_unsigned()) {
        importer.builder.unsigned_output(std::string(info.name), result.tensor);
      } else {
        importer.builder.output(std::string(info.name), result.tensor);
      }
    }
    return importer.builder.finish();
  }

  Storage storage_;
  std::string file_name_;
  const Options& options_;
  proto::Model model_;
  std::vector<Input> inputs_;
};

Program read_model(Storage storage, const std::string& file_name, const Options& options) {
  const frontend::Call call(file_name, file_name, 0);
  return Reader(std::move(storage), file_name, options).read();
}

}  // namespace

bool is_model_file(const std::filesystem::path& file) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(file, ignored)) return false;
  char first[1];
  return file.extension() == ".onnx" ||
         looks_like_model(frontend::SourceFile(file).read_at(0, first));
}

Program load(const std::filesystem::path& file, const Options& options) {
  return read_model(Storage(file, options.on_data_file), file.string(), options);
}

Program parse(std::string_view bytes, const std::string& file_name, const Options& options) {
  return read_model(Storage(bytes), file_name, options);
}

}  // namespace kiln::onnx
