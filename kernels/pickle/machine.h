// The stack machine of a pickle. gpuload/_formats/plain/pickles.py says why it is our own.
#pragma once

#include <nanobind/nanobind.h>

namespace gpuload {

// It makes only numbers, text, bytes and containers, and leaves the rest to `rules`, an object
// of that file. A malformed pickle raises ValueError, TypeError or KeyError.
nanobind::object run_pickle(const nanobind::bytes& data, nanobind::handle rules,
                            size_t most_opcodes, size_t most_marks);

}  // namespace gpuload
