#include "ir/literal.h"

#include <fmt/core.h>

#include <charconv>
#include <cmath>
#include <limits>

namespace kiln::ir {
namespace {

template <typename T, typename... Base>
std::optional<T> read_whole(std::string_view text, Base... base) {
  T value{};
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value, base...);
  return error == std::errc() && stop == end ? std::optional(value) : std::nullopt;
}

Scalar plain_nan(DType type) {
  return Scalar::real(type, std::numeric_limits<double>::quiet_NaN());
}

std::optional<Scalar> from_bits(std::optional<std::uint64_t> bits, DType type) {
  if (!bits || *bits > Scalar::integer(type, -1).bits) return std::nullopt;
  return Scalar{type, *bits};
}

std::optional<Scalar> parse_integer(std::string_view text, DType type) {
  if (type == i1 && (text == "true" || text == "false")) return Scalar{i1, text == "true"};
  if (!text.starts_with('-')) return from_bits(read_whole<std::uint64_t>(text), type);
  const auto number = read_whole<std::int64_t>(text);
  if (!number || Scalar::integer(type, *number).as_signed() != *number) return std::nullopt;
  return Scalar::integer(type, *number);
}

std::optional<Scalar> parse_float(std::string_view text, DType type) {
  if (text == "nan") return plain_nan(type);
  // Going through double would round an f32 twice.
  const std::optional<double> number =
      type == f32 ? std::optional<double>(read_whole<float>(text)) : read_whole<double>(text);
  if (!number) return std::nullopt;
  const Scalar value = Scalar::real(type, *number);
  const double held = value.as_double();
  const bool overflowed = std::isnan(held) || std::isinf(held) != std::isinf(*number);
  return overflowed ? std::nullopt : std::optional(value);
}

}  // namespace

std::string print_number(Scalar value) {
  if (value.type == i1) return std::to_string(value.bits);
  if (!is_float(value.type)) return std::to_string(value.as_signed());
  const double number = value.as_double();
  if (std::isnan(number))
    return value == plain_nan(value.type) ? "nan" : fmt::format("{:#x}", value.bits);
  return value.type == f64 ? fmt::format("{}", number)
                           : fmt::format("{}", static_cast<float>(number));
}

std::optional<Scalar> parse_number(std::string_view text, DType type) {
  if (text.starts_with("0x")) return from_bits(read_whole<std::uint64_t>(text.substr(2), 16), type);
  return is_float(type) ? parse_float(text, type) : parse_integer(text, type);
}

std::string quote(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') {
      quoted += {'\\', c};
    } else if (c == '\n') {
      quoted += "\\n";
    } else if (static_cast<unsigned char>(c) < ' ') {
      quoted += fmt::format("\\x{:02x}", static_cast<int>(c));
    } else {
      quoted += c;
    }
  }
  return quoted + '"';
}

std::optional<std::string> unquote(std::string_view text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] != '\\') {
      plain += text[at];
      continue;
    }
    const std::string_view escape = text.substr(++at, 3);
    if (escape.starts_with('"') || escape.starts_with('\\')) {
      plain += escape[0];
    } else if (escape.starts_with('n')) {
      plain += '\n';
    } else {
      if (!escape.starts_with('x') || escape.size() < 3) return std::nullopt;
      const auto code = read_whole<unsigned char>(escape.substr(1), 16);
      if (!code) return std::nullopt;
      plain += static_cast<char>(*code);
      at += 2;
    }
  }
  return plain;
}

}  // namespace kiln::ir
