// Tensors into and out of Python, by DLPack and without copies.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <ingot/ingot.h>

namespace ingot::python {

/// The Python object that owns a borrowed tensor's memory is held here and not by the Tensor, whose last copy the
/// library may drop on a thread that does not have the GIL.
struct HeldTensor {
  Tensor tensor;
  nanobind::ndarray<nanobind::ro> array = {};
};

/// Of a host tensor of numbers.
Tensor copy_of(const Tensor& tensor);

/// From a NumPy array or a DLPack capsule. Empty for what cannot be used in place: strided, misaligned or of an unknown
/// type.
std::optional<HeldTensor> borrow_array(nanobind::handle value, bool writable);

/// A model's strings and a path in a message need not be valid UTF-8.
nanobind::str text(std::string_view bytes);

/// Throws unless it is a `str`.
std::string name_from(nanobind::handle name);

/// The tensors of one call, with what keeps them alive.
struct Borrowed {
  Tensors tensors;
  std::vector<nanobind::object> objects;
  std::vector<nanobind::ndarray<nanobind::ro>> arrays;
};

struct ExchangeTable;

/// Takes a call's arrays with no Python code in between, where they can be used as they are. DLPack's C exchange table
/// is many times quicker than `__dlpack__` but orders no streams, so on a GPU it serves only a tensor whose current
/// stream is the run's.
class Borrower {
 public:
  /// `adapt(name, value, stream, is_output)` gives a Tensor for all the rest, or raises.
  Borrower(nanobind::object array_type, nanobind::object adapt)
      : array_type_(std::move(array_type)), adapt_(std::move(adapt)) {}

  /// Whatever is queued on a GPU tensor's current stream comes before later work on `stream`.
  Borrowed borrow(const nanobind::dict& values, std::uintptr_t stream, bool is_output);
  /// That of the first value that is on a GPU and has an exchange table.
  std::optional<std::uintptr_t> current_stream(const nanobind::dict& values);

 private:
  const ExchangeTable* table_of(nanobind::handle value);
  std::optional<Tensor> exchanged(nanobind::handle value, std::uintptr_t stream);

  nanobind::object array_type_;
  nanobind::object adapt_;
  nanobind::object last_type_;
  const ExchangeTable* last_table_ = nullptr;  ///< That of `last_type_`.
};

/// An object with the buffer protocol and DLPack's methods, which keeps `held` alive. On the host, bfloat16 appears as
/// uint16, for which the buffer protocol has a code. Everywhere, a type of 8 bits or fewer appears as uint8 unless
/// DLPack can describe it.
nanobind::ndarray<nanobind::array_api> export_tensor(const HeldTensor& held);

}  // namespace ingot::python
