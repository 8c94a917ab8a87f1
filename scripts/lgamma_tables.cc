// Writes the CPU's lgamma and digamma tables as the initialiser that src/ops/lgamma/cuda.cu needs.

#include <bit>
#include <cstdint>
#include <fstream>

#include "ops/lgamma/tables.h"

namespace halfulp {
namespace {

template <class Bits, class Table>
void print(std::ostream& out, const Table& table) {
  out << "{\n";
  for (const auto value : table) out << "0x" << std::hex << std::bit_cast<Bits>(value) << ",\n";
  out << "},\n";
}

template <Half F>
void print_format(std::ostream& out) {
  out << "{\n";
  print<uint16_t>(out, LgammaTable<F>::get().values);
  print<uint32_t>(out, DigammaTable<F>::get().rough);
  print<uint64_t>(out, DigammaTable<F>::get().values);
  out << "},\n";
}

}  // namespace
}  // namespace halfulp

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ofstream out(argv[1]);
  halfulp::print_format<halfulp::Float16>(out);
  halfulp::print_format<halfulp::BFloat16>(out);
  out.close();
  return out ? 0 : 1;
}
