// Links LLVM's object file into one image, which runs at any address that starts a page. Kernels
// call nothing and write no global, so every reference is relative, and is resolved here for good.
#include <elf.h>
#include <fmt/core.h>
#include <llvm/Support/LEB128.h>

#include <cstring>
#include <map>
#include <optional>

#include "codegen/module.h"
#include "cpu/batches.h"
#include "cpu/llvm_machine.h"

namespace kiln::cpu {
namespace {

[[noreturn]] void cannot_link(const std::string& cause) {
  throw Error(Error::Kind::internal, "a bug in kiln: cannot link the compiled code: " + cause);
}

// The bits of a 32-bit word that a relocation sets.
struct Patch {
  std::uint32_t mask;
  std::uint32_t bits;
};

Patch signed_field(std::int64_t value, int width) {
  if (value >> (width - 1) != value >> 63) cannot_link("a reference is out of reach");
  const auto mask = static_cast<std::uint32_t>((std::uint64_t{1} << width) - 1);
  return {mask, static_cast<std::uint32_t>(value) & mask};
}

// The two architectures number their relocations apart.
Patch patch_for(std::uint32_t type, std::int64_t target, std::int64_t place) {
  const auto within_page = [&](int scale) {
    return Patch{0xfff << 10, static_cast<std::uint32_t>(target & 0xfff) >> scale << 10};
  };
  switch (type) {
    case R_X86_64_PC32:
    case R_X86_64_PLT32:
    case R_AARCH64_PREL32: return signed_field(target - place, 32);
    case R_AARCH64_ADR_PREL_PG_HI21: {
      const std::uint32_t pages = signed_field((target >> 12) - (place >> 12), 21).bits;
      return {0x60ffffe0, (pages & 3) << 29 | pages >> 2 << 5};
    }
    case R_AARCH64_ADD_ABS_LO12_NC:
    case R_AARCH64_LDST8_ABS_LO12_NC: return within_page(0);
    case R_AARCH64_LDST16_ABS_LO12_NC: return within_page(1);
    case R_AARCH64_LDST32_ABS_LO12_NC: return within_page(2);
    case R_AARCH64_LDST64_ABS_LO12_NC: return within_page(3);
    case R_AARCH64_LDST128_ABS_LO12_NC: return within_page(4);
    default: cannot_link(fmt::format("it has a relocation of type {}", type));
  }
}

class Linker {
 public:
  explicit Linker(const std::string& object) : object_(object) {
    const auto header = table<Elf64_Ehdr>(0, sizeof(Elf64_Ehdr))[0];
    sections_ = table<Elf64_Shdr>(header.e_shoff, header.e_shnum * sizeof(Elf64_Shdr));
    section_names_ = header.e_shstrndx;
    for (const Elf64_Shdr& section : sections_) {
      starts_.push_back(place(section, name_in(section_names_, section.sh_name)));
      if (section.sh_type != SHT_SYMTAB) continue;
      symbols_ = table<Elf64_Sym>(section.sh_offset, section.sh_size);
      symbol_names_ = section.sh_link;
    }
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA || !starts_[section.sh_info]) continue;
      for (const Elf64_Rela& relocation : table<Elf64_Rela>(section.sh_offset, section.sh_size))
        relocate(relocation, *starts_[section.sh_info]);
    }
  }

  std::map<std::string_view, std::int64_t> functions() const {
    std::map<std::string_view, std::int64_t> offsets;
    for (const Elf64_Sym& symbol : symbols_) {
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC)
        offsets[name_in(symbol_names_, symbol.st_name)] = offset_of(symbol);
    }
    return offsets;
  }

  // The stack that each function needs, by its offset. An entry is a relocated address and a size.
  std::map<std::int64_t, std::int64_t> frames() const {
    std::map<std::int64_t, std::int64_t> sizes;
    for (const Elf64_Shdr& section : sections_) {
      if (section.sh_type != SHT_RELA) continue;
      const Elf64_Shdr& entries = sections_[section.sh_info];
      if (name_in(section_names_, entries.sh_name) != ".stack_sizes") continue;
      for (const Elf64_Rela& relocation : table<Elf64_Rela>(section.sh_offset, section.sh_size)) {
        const char* const size = &object_[entries.sh_offset + relocation.r_offset + 8];
        sizes[target_of(relocation)] =
            llvm::decodeULEB128(reinterpret_cast<const std::uint8_t*>(size));
      }
    }
    return sizes;
  }

  std::vector<std::byte> image;

 private:
  template <class Entry>
  std::vector<Entry> table(std::size_t offset, std::size_t bytes) const {
    std::vector<Entry> entries(bytes / sizeof(Entry));
    object_.copy(reinterpret_cast<char*>(entries.data()), bytes, offset);
    return entries;
  }

  std::string_view name_in(std::size_t strings, std::size_t offset) const {
    return object_.c_str() + sections_[strings].sh_offset + offset;
  }

  // Nothing unwinds through a kernel, so the tables for that are left out.
  std::optional<std::int64_t> place(const Elf64_Shdr& section, std::string_view name) {
    if (!(section.sh_flags & SHF_ALLOC) || name == ".eh_frame") return std::nullopt;
    if (section.sh_flags & SHF_WRITE) cannot_link(fmt::format("{} is writable", name));
    const std::size_t alignment = std::max<std::size_t>(section.sh_addralign, 1);
    const std::size_t start = (image.size() + alignment - 1) / alignment * alignment;
    image.resize(start + section.sh_size);
    object_.copy(reinterpret_cast<char*>(image.data()) + start, section.sh_size, section.sh_offset);
    return start;
  }

  std::int64_t offset_of(const Elf64_Sym& symbol) const {
    if (symbol.st_shndx >= starts_.size() || !starts_[symbol.st_shndx])
      cannot_link(fmt::format("it needs '{}'", name_in(symbol_names_, symbol.st_name)));
    return *starts_[symbol.st_shndx] + static_cast<std::int64_t>(symbol.st_value);
  }

  std::int64_t target_of(const Elf64_Rela& relocation) const {
    return offset_of(symbols_[ELF64_R_SYM(relocation.r_info)]) + relocation.r_addend;
  }

  void relocate(const Elf64_Rela& relocation, std::int64_t start) {
    const std::int64_t at = start + static_cast<std::int64_t>(relocation.r_offset);
    const Patch patch = patch_for(ELF64_R_TYPE(relocation.r_info), target_of(relocation), at);
    std::uint32_t word = 0;
    std::memcpy(&word, &image[at], sizeof word);
    word = (word & ~patch.mask) | patch.bits;
    std::memcpy(&image[at], &word, sizeof word);
  }

  const std::string& object_;
  std::vector<Elf64_Shdr> sections_;
  std::vector<std::optional<std::int64_t>> starts_;  // in the image, of each section that is there
  std::vector<Elf64_Sym> symbols_;
  std::size_t symbol_names_ = 0;   // a section
  std::size_t section_names_ = 0;  // likewise
};

}  // namespace

runtime::Code compile(std::span<const ir::Function> functions, const Machine& machine) {
  constexpr std::size_t kPage = 4096;  // as AArch64's relocations mean it
  const std::vector<std::string> symbols = codegen::kernel_symbols(functions);
  runtime::Code code = requirements_of(machine);
  std::vector<std::byte> image;
  for (const auto& [batch, object] : generate_in_batches(functions, machine)) {
    const Linker linker(object);
    const auto offsets = linker.functions();
    const auto frames = linker.frames();
    image.resize((image.size() + kPage - 1) / kPage * kPage);
    for (const std::string& symbol : batch) {
      const std::int64_t offset = offsets.at(symbol);
      code.kernels.push_back(
          {symbols[code.kernels.size()], std::ssize(image) + offset, frames.at(offset)});
    }
    image.insert(image.end(), linker.image.begin(), linker.image.end());
  }
  code.image = std::make_shared<const std::vector<std::byte>>(std::move(image));
  return code;
}

runtime::MappedCode load(std::span<const ir::Function> functions, const Machine& machine) {
  return runtime::map_code(compile(functions, machine));
}

}  // namespace kiln::cpu
