// Modules, function signatures, aliases and resources.
#include <fmt/core.h>
#include <llvm/ADT/SmallVector.h>
#include <llvm/ADT/StringRef.h>
#include <llvm/Support/Regex.h>

#include "frontend/mlir/limits.h"
#include "frontend/mlir/parser.h"

namespace kiln::mlir {
namespace {

class FileParser : Parser {
 public:
  explicit FileParser(Source& source) : Parser(source), source_(source) {}

  File parse() {
    while (!in.at_end()) {
      if (in.at('#')) {
        attribute_alias();
      } else if (in.at('!')) {
        const std::string_view name = in.name('!');
        in.expect("=");
        type_aliases[name] = type();
      } else if (in.at('{')) {
        metadata();
      } else {
        member(0, 0);
      }
    }
    return std::move(file_);
  }

 private:
  void attribute_alias() {
    const std::string_view name = in.name('#');
    in.expect("=");
    std::size_t value = in.offset();
    if (Scanner other = in; other.at('#')) {
      const auto found = source_.aliases.find(other.name('#'));
      if (found != source_.aliases.end()) value = found->second;
    }
    if (!source_.aliases.emplace(name, value).second)
      in.fail(fmt::format("'#{}' is defined twice", name));
    in.skip_attribute();
  }

  // {-# dialect_resources: { builtin: { name: "0x..." } } #-}
  void metadata() {
    const auto key = [&] {
      const std::string_view name = in.word_or_string();
      in.expect(":");
      return name;
    };
    const auto resource = [&] {
      const std::string_view name = key();
      source_.resources[name] = in.raw_string();
    };
    const auto dialect = [&] { key() == "builtin" ? in.list("{", "}", resource) : in.skip_term(); };
    in.list("{-#", "#-}",
            [&] { key() == "dialect_resources" ? in.list("{", "}", dialect) : in.skip_term(); });
  }

  void member(int module, int depth) {
    const Scanner start = in;
    const bool is_generic = in.at('"');
    if (!is_generic && in.peek_word().empty()) in.expected("a function or a module");
    const std::string_view name = in.word_or_string();
    std::vector<Attribute> attributes;
    if (is_generic) {
      in.expect("(");
      in.expect(")");
      properties(attributes);
    }
    if (name == "module" || name == "builtin.module") {
      if (depth == kMaxNesting) start.fail("modules are nested too deeply");
      module_body(is_generic, depth + 1);
    } else if (name == "func.func" || name == "util.func") {
      Function& function = file_.functions.emplace_back();
      function.location = start.location();
      function.module = module;
      is_generic ? generic_function(function, attributes) : custom_function(function);
      if (!file_.symbols.emplace(std::pair(module, function.name), &function).second)
        start.fail(fmt::format("'@{}' is defined twice", function.name));
    } else if (name == "ml_program.global" || name == "util.global" || name == "memref.global") {
      if (!is_generic) global(module);
    } else {
      start.fail(fmt::format("kiln does not support the op '{}' outside a function", name));
    }
    if (is_generic) {
      skip_dictionary();
      in.expect(":");
      function_type();
    }
    skip_location();
  }

  void module_body(bool is_generic, int depth) {
    if (is_generic) in.expect("(");
    if (in.at('@')) in.name('@');
    if (in.take("attributes")) module_attributes();
    in.expect("{");
    if (in.at('^')) {
      in.name('^');
      in.expect(":");
    }
    const int module = ++modules_;
    while (!in.take("}")) member(module, depth);
    if (!is_generic) return;
    in.expect(")");
    module_attributes();
  }

  // A data layout can make `index` narrower, which changes where it wraps.
  void module_attributes() {
    std::vector<Attribute> attributes;
    dictionary(attributes);
    for (const Attribute& attribute : attributes) {
      if (attribute.name != "dlti.dl_spec") continue;
      Scanner end = attribute.value();
      end.skip_attribute();
      llvm::SmallVector<llvm::StringRef> found;
      if (llvm::Regex("[<, ]index *[,=] *([0-9]+)")
              .match(end.text_since(attribute.value()), &found) &&
          found[1] != "64") {
        attribute.start.fail(
            fmt::format("'index' has {} bits in this layout, but 64 in kiln", found[1].str()));
      }
    }
  }

  // `@name = value : type` or `@name(value : type) : type`, with any of these parts left out.
  void global(int module) {
    bool is_mutable = false;
    while (!in.at('@')) is_mutable |= in.word_or_string() == "mutable";
    const std::string_view name = in.name('@');
    std::optional<Attribute> value;
    Type written;
    while (true) {
      if (in.at('(') || (in.at('{') && !in.rest().starts_with("{-#"))) {
        if (Scanner inside = in; inside.take("(")) value = {name, inside};
        in.skip_brackets();
      } else if (in.take("=")) {
        value = {name, in};
        in.skip_term();
      } else if (in.take(":")) {
        written = type();
      } else {
        break;
      }
    }
    if (value && !is_mutable) file_.globals.insert({{module, name}, {*value, written}});
  }

  void custom_function(Function& function) {
    function.is_public = !in.take("private") && !in.take("nested");
    in.take("public");
    function.name = in.name('@');
    const std::vector<Argument> parameters = arguments();
    for (const Argument& parameter : parameters)
      function.argument_attributes.push_back(parameter.attributes);
    if (in.take("->")) function.result_types = types();
    if (in.take("attributes")) skip_dictionary();
    if (in.at('{') && !in.rest().starts_with("{-#")) {
      body(function, parameters);
    } else if (in.at_end() && function.is_public) {
      in.expected("'{'");
    }
  }

  void generic_function(Function& function, std::vector<Attribute>& attributes) {
    in.expect("(");
    Scanner empty = in;
    if (empty.take("{") && empty.take("}")) {
      in = empty;
    } else {
      body(function, {});
    }
    in.expect(")");
    dictionary(attributes);
    const Scanner end = in;
    for (const Attribute& attribute : attributes) {
      if (attribute.name == "sym_name") function.name = attribute.value().raw_string();
      if (attribute.name == "sym_visibility") function.is_public = attribute.keyword() == "public";
      if (attribute.name == "arg_attrs") {
        for (const Attribute& element : attribute.elements()) {
          in = element.value();
          dictionary(function.argument_attributes.emplace_back());
        }
      }
      if (attribute.name == "function_type") {
        in = attribute.value();
        function.result_types = function_type().results;
      }
    }
    in = end;
    if (function.name.empty()) in.fail("a function needs the attribute 'sym_name'");
  }

  // An error in a body belongs to its function alone, provided that the body's end can be found.
  void body(Function& function, const std::vector<Argument>& parameters) {
    const Scanner start = in;
    try {
      function.body = parse_body(*this, function, parameters);
    } catch (const Error& error) {
      function.error = error;
      in = start;
      try {
        in.skip_brackets();
      } catch (const Error&) {
        throw Error(*function.error);
      }
    }
  }

  Source& source_;
  File file_;
  int modules_ = 0;
};

}  // namespace

File parse_file(Source& source) { return FileParser(source).parse(); }

}  // namespace kiln::mlir
