#include "driver/cache.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <llvm/Config/llvm-config.h>
#include <llvm/Support/BLAKE3.h>
#include <sys/stat.h>

#include <deque>
#include <memory>
#include <string>

#include "ir/blob.h"
#include "ir/print.h"
#include "runtime/files.h"
#include "runtime/format.h"

namespace kiln::driver {
namespace {

class CacheKey {
 public:
  // Each part goes in with its length, so that no two lists of them give the same bytes.
  template <class... Parts>
  void add(const Parts&... parts) {
    for (const std::string& part : {fmt::to_string(parts)...}) {
      hash_.update(std::to_string(part.size()) + ':');
      hash_.update(part);
    }
  }

  // The text has neither the places that messages name, nor names exactly as they were given.
  void add_function(const ir::Function& function) {
    const auto add_place = [&](const ir::Location& at) {
      add(at.source().file, at.line, at.column);
    };
    add_text(function);
    for (const ir::Val result : function.body.yields) add(result->name);
    for (const ir::Val parameter : function.parameters) {
      add(parameter->name);
      for (const ir::Expr& size : parameter->type.shape) add(ir::print(size));
    }
    for (const ir::Requirement& requirement : function.requirements)
      add_place(requirement.location);
    ir::walk(function.body, [&](const ir::Op& op) {
      if ((op.code >= ir::Opcode::assertion && op.code <= ir::Opcode::sort) ||
          ir::is_loop_nest(op) || op.is_checked)
        add_place(op.location);
    });
  }

  void add_options(const CompileOptions& options) {
    // A new option does not compile until it is listed here.
    const auto& [target, strict_fp, entry, weights, strided, data_tiling, cache, after_pass,
                 schedule, winograd, tf32, fast_fp8, ptxas] = options;
    add(target, strict_fp, data_tiling, winograd, weights.size(), strided.size(), schedule.text());
    add(tf32, fast_fp8, ptxas.string());
    for (const std::string& weight : weights) add(weight);
    for (const auto& [name, unit_axis] : strided)
      add(name, unit_axis.has_value(), unit_axis.value_or(0));
  }

  std::string finish() { return fmt::format("{:02x}", fmt::join(hash_.final<20>(), "")); }

 private:
  // Constants go in as bytes, since printing a model's would take longer than compiling it.
  void add_text(ir::Function function) {
    std::deque<ir::Op> emptied;
    for (const ir::Op*& op : function.body.ops) {
      if (op->code != ir::Opcode::dense) continue;
      ir::Blob::Bytes bytes(op->data->size());  // a deferred blob would keep what `bytes()` makes
      op->data->copy_to(bytes.data());
      add(bytes.size());
      hash_.update(llvm::StringRef(reinterpret_cast<const char*>(bytes.data()), bytes.size()));
      emptied.push_back(*op);
      emptied.back().data = std::make_shared<const ir::Blob>(ir::Blob::Bytes());
      op = &emptied.back();
    }
    add(ir::print(function));
  }

  llvm::BLAKE3 hash_;
};

}  // namespace

std::optional<CacheEntry> find_cache_entry(std::span<const ir::Function> functions,
                                           const CompileOptions& options,
                                           std::span<const Toolchain> toolchains,
                                           std::string_view source_digest) {
  if (options.cache.empty() || options.after_pass) return std::nullopt;
  CacheKey key;
  key.add(source_digest, LLVM_VERSION_STRING, toolchains.size());
  for (const Toolchain& toolchain : toolchains) key.add(toolchain.identity);
  key.add_options(options);
  for (const ir::Function& function : functions) key.add_function(function);
  return CacheEntry{options.cache / (key.finish() + ".kmod")};
}

std::optional<std::vector<runtime::Variant>> CacheEntry::read() const try {
  return runtime::read_module(runtime::read_file(file));
} catch (const Error&) {
  return std::nullopt;
}

void CacheEntry::write(const std::vector<runtime::Variant>& variants) const try {
  std::error_code ignored;
  const std::filesystem::path directory = file.parent_path();
  std::filesystem::create_directories(directory.parent_path(), ignored);
  mkdir(directory.c_str(), 0700);  // whoever can write an entry can run code in this process
  runtime::save_module(variants, file);
} catch (const Error&) {
  return;  // the next compilation tries again
}

}  // namespace kiln::driver
