// Networks, and operators that are written in Python.
#pragma once

#include <nanobind/nanobind.h>

namespace ingot::python {

void define_operators(nanobind::module_& module);

}  // namespace ingot::python
