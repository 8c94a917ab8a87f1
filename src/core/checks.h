#pragma once

#include <cstdint>
#include <ostream>
#include <span>
#include <sstream>
#include <string>

#include "halfulp/array.h"
#include "halfulp/error.h"

namespace halfulp {

// Prints as "[1, 2, 3]".
struct Listed {
  std::span<const int64_t> values;
};

std::ostream& operator<<(std::ostream& out, Listed list);
std::ostream& operator<<(std::ostream& out, const Dims& dims);
std::ostream& operator<<(std::ostream& out, DType dtype);
std::ostream& operator<<(std::ostream& out, Device device);
std::ostream& operator<<(std::ostream& out, DataFormat format);

// The argument checks that ops share. Each error starts with the op's name.
class Checks {
 public:
  explicit Checks(const char* op) : op_(op) {}

  template <class Error = ValueError, class... Parts>
  [[noreturn, gnu::cold]] void fail(const Parts&... parts) const {
    std::ostringstream message;
    ((message << op_ << ": ") << ... << parts);
    throw Error(message.str());
  }

  // No length is negative, and the size in bytes fits 64 bits.
  void shape(const char* name, const Dims& shape, int element_size = 1) const;

  // The same for a result that is yet to be allocated, in any dtype.
  void result_shape(const Dims& result) const { shape("the result", result, sizeof(int64_t)); }

  // A well-formed view.
  void input(const char* name, const ConstView& view) const;
  // A well-formed view with this shape and dtype, on this device.
  void input(const char* name, const ConstView& view, const Dims& shape, DType dtype,
             Device device) const;

  // A well-formed view with the dtype and the device of another input.
  void companion(const char* name, const ConstView& view, const char* other_name,
                 const ConstView& other) const;

  // A well-formed, dense view.
  void output(const char* name, const View& view) const;
  // A well-formed, dense view with this shape and dtype, on this device.
  void output(const char* name, const View& view, const Dims& shape, DType dtype,
              Device device) const;

  // An output's memory does not overlap that of another argument.
  void apart(const char* name, const View& output, const char* other_name,
             const ConstView& other) const;

  [[nodiscard]] Dims broadcast(const char* a_name, const Dims& a, const char* b_name,
                               const Dims& b) const;

  void broadcasts_to(const char* name, const Dims& shape, const Dims& result) const;

  // x has the axes of `format`, with or without the batch axis. Returns the first spatial one.
  [[nodiscard]] int first_spatial_axis(const Dims& x_shape, DataFormat format) const;

 private:
  const char* op_;
};

}  // namespace halfulp
