// Running a grid of blocks on one host thread, with barriers and shared memory.
#pragma once

#include <functional>

#include "kernels.h"

namespace standin {

// One grid runs at a time, so these and the shared memory are plain globals.
inline Dimensions thread_index, block_index, block_size, grid_size;

// Calls `thread` once for each thread of each block. False if some threads of a block ended while
// others waited at a barrier.
bool run_blocks(const Launch& launch, const std::function<void()>& thread);

// `number` counts the barriers of the source from 1, in the order in which they are written.
void barrier(int number);

}  // namespace standin
