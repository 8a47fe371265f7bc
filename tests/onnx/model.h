// Writes small ONNX models. Each function gives fields of a message, and messages join by `+`.
#pragma once

#include <cstdint>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <variant>
#include <vector>

#include "builder/harness.h"

namespace kiln::test {

using Message = std::string;
using Names = std::vector<std::string>;
using Numbers = std::vector<std::int64_t>;

enum OnnxType : std::uint8_t {
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kInt4 = 22
};

inline Message field(int number, const std::string& bytes) {
  Message message;
  protozero::pbf_writer(message).add_string(number, bytes);
  return message;
}

inline Message field(int number, std::int64_t value) {
  Message message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

template <class List>
Message fields(int number, const List& values) {
  Message message;
  for (const auto& value : values) message += field(number, value);
  return message;
}

template <class T>
std::string raw(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// ---- Parts of a node ----

inline Message attribute(const std::string& name, const Message& value) {
  return field(5, field(1, name) + value);
}
inline Message integers(const std::string& name, const Numbers& values) {
  return attribute(name, fields(8, values));
}
inline Message integer(const std::string& name, std::int64_t value) {
  return attribute(name, field(3, value));
}
inline Message word(const std::string& name, const std::string& value) {
  return attribute(name, field(4, value));
}
inline Message subgraph(const std::string& name, const Message& graph) {
  return attribute(name, field(6, graph));
}
inline Message domain(const std::string& name) { return field(7, name); }

// ---- Parts of a graph ----

inline Message node_body(const std::string& op, const Names& inputs, const Names& outputs,
                         const Message& rest = {}) {
  return fields(1, inputs) + fields(2, outputs) + field(3, "to " + outputs.at(0)) + field(4, op) +
         rest;
}

inline Message node(const std::string& op, const Names& inputs, const Names& outputs,
                    const Message& rest = {}) {
  return field(1, node_body(op, inputs, outputs, rest));
}

inline Message input(const std::string& name, OnnxType type,
                     const std::vector<std::variant<int, std::string>>& shape) {
  Message axes;
  for (const auto& size : shape) {
    const int* number = std::get_if<int>(&size);
    axes += field(1, number ? field(1, *number) : field(2, std::get<std::string>(size)));
  }
  return field(11, field(1, name) + field(2, field(1, field(1, type) + field(2, axes))));
}

inline Message output(const std::string& name) { return field(12, field(1, name)); }

inline Message initializer(const std::string& name, OnnxType type, const Numbers& shape,
                           const Message& data) {
  return field(5, fields(1, shape) + field(2, type) + field(8, name) + data);
}

inline Message floats(const std::string& name, const Numbers& shape,
                      const std::vector<float>& values) {
  return initializer(name, kFloat, shape, field(9, raw(values)));
}

inline Message sizes(const std::string& name, const Numbers& values) {
  return initializer(name, kInt64, {std::ssize(values)}, fields(7, values));
}

inline Message number(const std::string& name, std::int64_t value) {
  return initializer(name, kInt64, {}, field(7, value));
}

// ---- A model ----

inline Message opset(const std::string& name, int version) {
  return field(8, field(1, name) + field(2, version));
}

inline Message model(const Message& graph, int version = 21) {
  return field(1, 10) + field(7, graph) + opset("", version);
}

inline Program read(const Message& bytes, const LoadOptions& options = {}) {
  return Program::parse(bytes, "model.onnx", options);
}

inline Message stored_in(const std::string& name, const Numbers& shape, const std::string& location,
                         std::int64_t offset = 0) {
  const auto entry = [](const std::string& key, const std::string& value) {
    return field(13, field(1, key) + field(2, value));
  };
  return initializer(
      name, kFloat, shape,
      entry("location", location) + entry("offset", std::to_string(offset)) + field(14, 1));
}

inline Message adding(const Message& weight) {
  return model(input("x", kFloat, {2}) + weight + node("Add", {"x", "w"}, {"y"}) + output("y"));
}

}  // namespace kiln::test
