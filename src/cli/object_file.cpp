#include "cli/object_file.h"

#include <elf.h>

#include <array>

#include "base/error.h"
#include "base/files.h"

namespace ingot::cli {
namespace {

#if defined(__aarch64__)
constexpr Elf64_Half kMachine = EM_AARCH64;
#else
constexpr Elf64_Half kMachine = EM_X86_64;
#endif

// A program's code reaches its data by offsets of 32 bits.
constexpr std::size_t kMostBytes = 2'000'000'000;
constexpr std::size_t kAlignment = 64;
static_assert(sizeof(Elf64_Ehdr) % kAlignment == 0);

}  // namespace

// The header, the bytes, the symbols, the sections' headers, and one table for all the names.
void write_object_file(const std::string& path, const std::string& symbol, std::span<const std::byte> bytes) {
  if (bytes.size() > kMostBytes) {
    fail(ErrorCode::unsupported,
         "an engine of over 2 GB cannot be linked into a program; shrink it with --precision or "
         "--weights, or use `ingot build` and ingot_load");
  }
  std::string names(1, '\0');
  const auto name = [&](const std::string& text) {
    const auto start = static_cast<Elf64_Word>(names.size());
    names.append(text).push_back('\0');
    return start;
  };
  enum Section : std::uint8_t { kNone, kData, kSymbols, kStack, kNames, kCount };
  const std::array<Elf64_Sym, 2> symbols{{{},
                                          {.st_name = name(symbol),
                                           .st_info = ELF64_ST_INFO(STB_GLOBAL, STT_OBJECT),
                                           .st_other = STV_HIDDEN,
                                           .st_shndx = kData,
                                           .st_size = bytes.size()}}};
  const std::string padding(-bytes.size() % alignof(Elf64_Sym), '\0');
  const std::size_t symbols_at = sizeof(Elf64_Ehdr) + bytes.size() + padding.size();
  const std::size_t sections_at = symbols_at + sizeof symbols;

  std::array<Elf64_Shdr, kCount> sections{};
  sections[kData] = {.sh_name = name(".rodata"),
                     .sh_type = SHT_PROGBITS,
                     .sh_flags = SHF_ALLOC,
                     .sh_offset = sizeof(Elf64_Ehdr),
                     .sh_size = bytes.size(),
                     .sh_addralign = kAlignment};
  sections[kSymbols] = {.sh_name = name(".symtab"),
                        .sh_type = SHT_SYMTAB,
                        .sh_offset = symbols_at,
                        .sh_size = sizeof symbols,
                        .sh_link = kNames,
                        .sh_info = 1,
                        .sh_addralign = alignof(Elf64_Sym),
                        .sh_entsize = sizeof(Elf64_Sym)};
  // Without it, the program would get an executable stack.
  sections[kStack] = {.sh_name = name(".note.GNU-stack"), .sh_type = SHT_PROGBITS, .sh_addralign = 1};
  sections[kNames] = {.sh_name = name(".strtab"),
                      .sh_type = SHT_STRTAB,
                      .sh_offset = sections_at + sizeof sections,
                      .sh_size = names.size(),
                      .sh_addralign = 1};
  const Elf64_Ehdr header{.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                          .e_type = ET_REL,
                          .e_machine = kMachine,
                          .e_version = EV_CURRENT,
                          .e_shoff = sections_at,
                          .e_ehsize = sizeof(Elf64_Ehdr),
                          .e_shentsize = sizeof(Elf64_Shdr),
                          .e_shnum = kCount,
                          .e_shstrndx = kNames};

  FileWriter writer(path);
  writer.write(std::as_bytes(std::span(&header, 1)));
  writer.write(bytes);
  writer.write(padding);
  writer.write(std::as_bytes(std::span(symbols)));
  writer.write(std::as_bytes(std::span(sections)));
  writer.write(names);
  writer.commit();
}

}  // namespace ingot::cli
