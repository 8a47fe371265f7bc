// What filling the GPU bundle needs of the compiler, beyond the `kiln` command.
//
//   gpu_packer random SEED FOLDER           writes program.kiln, and in0.npy and so on
//   gpu_packer schedule PROGRAM TARGET STRICT SEED     prints a random legal schedule
//   gpu_packer permit PROGRAM TARGET STRICT ENTRY FOLDER INPUT...
//                                           writes what each result may be, and prints whether the
//                                           call "returns", "fails" or "may fail"
//   gpu_packer digest MODULE                prints a number that ignores the name of the target
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "driver/emit.h"
#include "driver/pipeline.h"
#include "driver/schedule.h"
#include "fuzz/generator.h"
#include "fuzz/random_schedule.h"
#include "interp/oracle.h"
#include "ir/print.h"
#include "runner/npy.h"
#include "runner/output.h"
#include "runtime/format.h"

namespace kiln::bundle {
namespace {

using Words = std::vector<std::string>;

void save(const OwnedTensor& array, const std::string& folder, const char* kind,
          std::size_t position) {
  runtime::OutputFile file(fmt::format("{}/{}{}.npy", folder, kind, position));
  runner::write_npy(file, array);
  file.commit();
}

void write_random(std::uint64_t seed, const std::string& folder) {
  const fuzz::Case program = fuzz::generate_plain(seed);
  runner::write_text(folder + "/program.kiln", ir::print(program.function));
  for (std::size_t position = 0; const interp::Array& input : fuzz::make_arguments(program, seed)) {
    const OwnedTensor array(input.type, input.shape);
    std::ranges::copy(input.data, array.data());
    save(array, folder, "in", position++);
  }
}

void print_schedule(const Program& program, const CompileOptions& options, std::uint64_t seed) {
  fmt::print("{}", driver::steered_schedule(program, options, fuzz::random_steering(seed)).text());
}

// An attention that a pass recognizes has wider liberties than the ops that spelled it.
ir::Function contract_of(const ir::Function& source, const CompileOptions& options) {
  const passes::Options settings = driver::find_backend(options.target, options.strict_fp).options;
  ir::Function contract = source;
  ir::Function function = source;
  for (const driver::Pass& pass : driver::pipeline(settings.target)) {
    const ir::Function before = function;
    function = driver::run_passes({&pass, 1}, before, settings);
    if (pass.effect != driver::Effect::raising) continue;
    if (ir::print(function) != ir::print(before)) contract = function;
    break;
  }
  return passes::widen_sums(contract, {.strict_fp = options.strict_fp});
}

// An integer that may be anything has a low above its high, as has a float that must be a NaN.
std::pair<ir::Scalar, ir::Scalar> ends_of(const interp::Permitted& element, DType type) {
  if (is_float(type))
    return {ir::Scalar::real(type, element.low), ir::Scalar::real(type, element.high)};
  if (element.is_single) return {{type, element.bits}, {type, element.bits}};
  return {{type, 1}, {type, 0}};
}

void save_permitted(const interp::Oracle::Result& result, const std::string& folder,
                    std::size_t position) {
  // Some small floats have no infinity.
  const DType type = is_float(result.type) && result.type != f64 ? f32 : result.type;
  const OwnedTensor low(type, result.shape);
  const OwnedTensor high(type, result.shape);
  const OwnedTensor nan(i1, result.shape);
  const int size = size_of(type);
  for (std::size_t k = 0; k < result.elements.size(); ++k) {
    const auto [least, most] = ends_of(result.elements[k], type);
    std::memcpy(low.data() + k * size, &least.bits, size);
    std::memcpy(high.data() + k * size, &most.bits, size);
    nan.data()[k] = static_cast<std::byte>(result.elements[k].may_be_nan);
  }
  save(low, folder, "low", position);
  save(high, folder, "high", position);
  save(nan, folder, "nan", position);
}

const char* permit(const Program& program, const CompileOptions& options, const std::string& folder,
                   std::span<const std::string> files) try {
  const ir::Function source = driver::select_function(program, options.entry);
  std::vector<interp::Array> inputs;
  for (const std::string& file : files) {
    const DType type = source.parameters.at(inputs.size())->element();
    const OwnedTensor array = runner::read_npy(file, type, "an input");
    inputs.push_back({type,
                      {array.shape().begin(), array.shape().end()},
                      {array.data(), array.data() + array.bytes()}});
  }
  const interp::Oracle oracle(contract_of(source, options), inputs, options.strict_fp);
  for (std::size_t k = 0; k < oracle.results().size(); ++k)
    save_permitted(oracle.results()[k], folder, k);
  return oracle.may_fail() ? "may fail" : "returns";
} catch (const Error& error) {
  if (error.kind() != Error::Kind::assertion) throw;
  return "fails";
}

std::size_t digest(const std::string& file) {
  std::vector<runtime::Variant> variants = runtime::read_module(runtime::read_file(file));
  runtime::Code& code = variants.at(0).code;
  // In PTX, the version and the target come before this.
  const auto rest =
      std::ranges::search(*code.image, std::as_bytes(std::span(std::string_view(".address_size"))));
  if (!rest.empty()) {
    code.image = std::make_shared<std::vector<std::byte>>(rest.begin(), code.image->end());
    code.target.clear();
  }
  const std::vector<std::byte> bytes = runtime::write_module(variants);
  return std::hash<std::string_view>()({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

int run_command_line(int argc, char** argv) {
  const Words words(argv + 1, argv + argc);
  const auto is = [&](std::string_view verb, std::size_t least) {
    return words.size() > least && words[0] == verb;
  };
  if (is("random", 2)) {
    write_random(std::stoull(words[1]), words[2]);
  } else if (is("schedule", 4)) {
    print_schedule(Program::load(words[1]), {words[2], words[3] == "1"}, std::stoull(words[4]));
  } else if (is("permit", 5)) {
    fmt::print("{}", permit(Program::load(words[1]), {words[2], words[3] == "1", words[4]},
                            words[5], std::span(words).subspan(6)));
  } else if (is("digest", 1)) {
    fmt::print("{:016x}", digest(words[1]));
  } else {
    fmt::print(stderr, "usage: gpu_packer random|schedule|permit|digest ARGUMENT...\n");
    return runner::kBadUsage;
  }
  return 0;
}

}  // namespace
}  // namespace kiln::bundle

int main(int argc, char** argv) {
  return kiln::runner::run_main(kiln::bundle::run_command_line, argc, argv);
}
