#include "onnx/proto.h"

#include <fmt/core.h>

#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "frontend/builder/call.h"

namespace kiln::onnx::proto {
namespace {

using frontend::fail;
using protozero::pbf_reader;
using protozero::pbf_wire_type;

// The field that a reader stands at. Protozero only asserts that it has the expected wire type.
class Field {
 public:
  explicit Field(pbf_reader& reader) : reader_(reader) {}

  std::uint32_t number() const { return reader_.tag(); }
  std::int64_t integer() const { return expect(pbf_wire_type::varint).get_int64(); }

  void skip() const {
    if (!is_packed()) return reader_.skip();
    bytes();
  }

  // What the file has of a string or a message, which it may cut short.
  std::string_view remnant() const {
    const auto [rest, length] = after_length();
    return rest.substr(0, length);
  }

  // Protozero's own lengths have 32 bits, and a graph may be longer.
  std::string_view bytes() const {
    const auto [rest, length] = after_length();
    if (length > rest.size()) throw protozero::end_of_buffer_exception();
    reader_ = pbf_reader(rest.data() + length, rest.size() - length);
    return rest.substr(0, length);
  }

  // A repeated number may be packed or not, whatever the schema says.
  template <class T>
  void add_integers(std::vector<T>& list) const {
    if (!is_packed()) return list.push_back(integer());
    for (const std::int64_t number : reader_.get_packed_int64()) list.push_back(number);
  }

  // The bytes of one float or double, or of a packed run of them.
  std::string_view floats(pbf_wire_type type) const {
    if (is_packed()) return bytes();
    const char* start = expect(type).data().data();
    reader_.skip();
    return {start, reader_.data().data()};
  }

 private:
  bool is_packed() const { return reader_.wire_type() == pbf_wire_type::length_delimited; }

  std::pair<std::string_view, std::uint64_t> after_length() const {
    const protozero::data_view rest = expect(pbf_wire_type::length_delimited).data();
    const char* start = rest.data();
    const char* end = start + rest.size();
    const std::uint64_t length = protozero::decode_varint(&start, end);
    return {{start, end}, length};
  }

  pbf_reader& expect(pbf_wire_type type) const {
    if (reader_.wire_type() != type) throw protozero::unknown_pbf_wire_type_exception();
    return reader_;
  }

  pbf_reader& reader_;
};

template <class Visit>
void each_field(std::string_view message, const Visit& visit) {
  for (pbf_reader reader(message.data(), message.size()); reader.next();) visit(Field(reader));
}

// The last field of that number, which is a string or a message.
std::optional<std::string_view> find_field(std::string_view message, std::uint32_t number) {
  std::optional<std::string_view> found;
  each_field(message, [&](const Field& field) {
    if (field.number() != number) return field.skip();
    found = field.bytes();
  });
  return found;
}

std::string_view own_domain_as_empty(std::string_view domain) {
  return domain == "ai.onnx" ? "" : domain;
}

void add_opset(std::string_view message, Opsets& opsets) {
  std::int64_t& version = opsets[own_domain_as_empty(find_field(message, 1).value_or(""))];
  each_field(message, [&](const Field& field) {
    if (field.number() != 2) return field.skip();
    version = std::max(version, field.integer());
  });
}

Tensor parse_tensor(std::string_view message) {
  Tensor tensor;
  std::map<std::string_view, std::string_view> entries;
  bool is_external = false;
  each_field(message, [&](const Field& field) {
    switch (field.number()) {
      case 1: field.add_integers(tensor.dims); break;
      case 2: tensor.type = static_cast<Type>(field.integer()); break;
      case 4: tensor.raw.push_back(field.floats(pbf_wire_type::fixed32)); break;
      case 5:
      case 7:
      case 11: field.add_integers(tensor.listed); break;
      case 8: tensor.name = field.bytes(); break;
      case 9: tensor.raw = {field.bytes()}; break;
      case 10: tensor.raw.push_back(field.floats(pbf_wire_type::fixed64)); break;
      case 13: {
        const std::string_view entry = field.bytes();
        entries[find_field(entry, 1).value_or("")] = find_field(entry, 2).value_or("");
        break;
      }
      case 14: is_external = field.integer() == 1; break;
      default: field.skip();
    }
  });
  if (is_external) tensor.external = std::move(entries);
  return tensor;
}

ValueInfo::Dimension parse_dimension(std::string_view message) {
  ValueInfo::Dimension dimension{.name = find_field(message, 2).value_or("")};
  each_field(message, [&](const Field& field) {
    if (field.number() != 1) return field.skip();
    dimension.size = field.integer();
  });
  return dimension;
}

ValueInfo parse_value_info(std::string_view message) {
  ValueInfo info{.name = find_field(message, 1).value_or("")};
  const std::string_view type = find_field(message, 2).value_or("");
  const std::optional<std::string_view> tensor_type = find_field(type, 1);
  info.is_tensor = type.empty() || tensor_type;
  each_field(tensor_type.value_or(""), [&](const Field& field) {
    if (field.number() == 1) {
      info.type = static_cast<Type>(field.integer());
    } else if (field.number() == 2) {
      info.shape.emplace();
      each_field(field.bytes(),
                 [&](const Field& axis) { info.shape->push_back(parse_dimension(axis.bytes())); });
    } else {
      field.skip();
    }
  });
  return info;
}

class Parser {
 public:
  Model model(std::string_view message) {
    Model model;
    bool has_graph = false;
    each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 7:
          model.graph = graph(field.remnant(), 0);
          has_graph = true;
          field.skip();
          break;
        case 8: add_opset(field.bytes(), model.opsets); break;
        case 25: add_function(field.bytes(), model); break;
        default: field.skip();
      }
    });
    if (!has_graph) fail("it is no ONNX model, as it has no graph");
    if (model.opsets.empty()) fail("it names no opset, so its end may be cut off");
    return model;
  }

  std::string last_read = "its start";

 private:
  Graph graph(std::string_view message, int depth) {
    if (depth > kMaxDepth) fail(fmt::format("subgraphs nest more than {} deep", kMaxDepth));
    Graph graph;
    each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1: graph.nodes.push_back(node(field.bytes(), depth)); break;
        case 5:
          graph.initializers.push_back(parse_tensor(field.bytes()));
          last_read = fmt::format("initializer '{}'", graph.initializers.back().name);
          break;
        case 11: graph.inputs.push_back(parse_value_info(field.bytes())); break;
        case 12: graph.outputs.push_back(parse_value_info(field.bytes())); break;
        case 15: fail("sparse initializers are not supported");
        default: field.skip();
      }
    });
    return graph;
  }

  Node node(std::string_view message, int depth) {
    Node node{.number = ++nodes_};
    each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1: node.inputs.push_back(field.bytes()); break;
        case 2: node.outputs.push_back(field.bytes()); break;
        case 3: node.name = field.bytes(); break;
        case 4: node.op = field.bytes(); break;
        case 5: node.attributes.push_back(attribute(field.bytes(), depth)); break;
        case 7: node.domain = own_domain_as_empty(field.bytes()); break;
        case 8: node.overload = field.bytes(); break;
        default: field.skip();
      }
    });
    last_read = node.describe();
    return node;
  }

  Attribute attribute(std::string_view message, int depth) {
    Attribute attribute;
    std::int64_t kind = 0;
    const auto add_reals = [&](std::string_view bytes) {
      for (; bytes.size() >= sizeof(float); bytes.remove_prefix(sizeof(float))) {
        float real = 0;
        std::memcpy(&real, bytes.data(), sizeof real);
        attribute.reals.push_back(real);
      }
    };
    each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1: attribute.name = field.bytes(); break;
        case 2:
        case 7: add_reals(field.floats(pbf_wire_type::fixed32)); break;
        case 3:
        case 8: field.add_integers(attribute.integers); break;
        case 4:
        case 9: attribute.strings.push_back(field.bytes()); break;
        case 5: attribute.tensor = std::make_shared<Tensor>(parse_tensor(field.bytes())); break;
        case 6: attribute.graph = std::make_shared<Graph>(graph(field.bytes(), depth + 1)); break;
        case 20: kind = field.integer(); break;
        case 21: attribute.reference = field.bytes(); break;
        default: field.skip();
      }
    });
    // A writer of proto3 leaves out a FLOAT, an INT or a STRING that is zero.
    if (kind == 1) attribute.reals.resize(1);
    if (kind == 2) attribute.integers.resize(1);
    if (kind == 3) attribute.strings.resize(1);
    return attribute;
  }

  void add_function(std::string_view message, Model& model) {
    FunctionKey key;
    Function function;
    each_field(message, [&](const Field& field) {
      switch (field.number()) {
        case 1: std::get<1>(key) = field.bytes(); break;
        case 4: function.body.inputs.push_back({field.bytes()}); break;
        case 5: function.body.outputs.push_back({field.bytes()}); break;
        case 7: function.body.nodes.push_back(node(field.bytes(), 0)); break;
        case 9: add_opset(field.bytes(), function.opsets); break;
        case 10: std::get<0>(key) = own_domain_as_empty(field.bytes()); break;
        case 11: function.defaults.push_back(attribute(field.bytes(), 0)); break;
        case 13: std::get<2>(key) = field.bytes(); break;
        default: field.skip();
      }
    });
    if (!model.functions.emplace(key, std::move(function)).second)
      fail(fmt::format("the function '{}' is defined twice", std::get<1>(key)));
  }

  int nodes_ = 0;
};

}  // namespace

std::string Node::full_name() const {
  return domain.empty() ? std::string(op) : fmt::format("{}.{}", domain, op);
}

std::string Node::describe() const {
  if (!name.empty()) return fmt::format("node '{}' ({})", name, op);
  return fmt::format("node {} ({}, giving '{}')", number, op, outputs.empty() ? "" : outputs[0]);
}

Model parse(std::string_view bytes) {
  Parser parser;
  try {
    return parser.model(bytes);
  } catch (const protozero::end_of_buffer_exception&) {
    fail(fmt::format("the file is cut short or damaged after {}", parser.last_read));
  } catch (const protozero::exception&) {
    fail(fmt::format("the file is damaged, or no ONNX model, after {}", parser.last_read));
  }
}

}  // namespace kiln::onnx::proto
