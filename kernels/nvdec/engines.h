#pragma once

#include <nanobind/nanobind.h>

namespace gpuload::nvdec {

void bind(nanobind::module_& module);

}  // namespace gpuload::nvdec
