// Each thread of a block is a coroutine that runs alone from one barrier to the next. Blocks take
// their threads forwards and backwards in turn, and start with poisoned shared memory. So without
// a barrier, a thread reads what another has not yet written, or has already overwritten.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include "blocks.h"

#include <setjmp.h>
#include <ucontext.h>

#include <cstring>

// The linker's bounds of the section that `__shared__` names.
extern char __start_standin_shared[], __stop_standin_shared[];

namespace standin {
namespace {

constexpr int kMostThreads = 1024;

// `swapcontext` makes a system call, so it only starts a coroutine; `_longjmp` does the rest.
struct Coroutine {
  alignas(64) char stack[64 << 10];
  jmp_buf resume;
  bool ended;
};

Coroutine coroutines[kMostThreads], *running;
jmp_buf scheduler;
const std::function<void()>* body;
int ignored_barrier;

[[gnu::noinline]] void yield() {
  if (!_setjmp(running->resume)) _longjmp(scheduler, 1);
}

// One coroutine serves the same thread of every block.
void serve_blocks() {
  for (;;) {
    yield();
    (*body)();
    running->ended = true;
  }
}

[[gnu::noinline]] void start(Coroutine& coroutine) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {coroutine.stack, 0, sizeof coroutine.stack};
  makecontext(&context, serve_blocks, 0);
  running = &coroutine;
  if (!_setjmp(scheduler)) setcontext(&context);
}

// Whether the thread ended, rather than stopped at a barrier.
[[gnu::noinline]] bool advance(unsigned thread) {
  const Dimensions size = block_size;
  thread_index = {thread % size.x, thread / size.x % size.y, thread / size.x / size.y};
  running = &coroutines[thread];
  running->ended = false;
  if (!_setjmp(scheduler)) _longjmp(running->resume, 1);
  return running->ended;
}

bool run_block(unsigned threads, bool backwards) {
  memset(__start_standin_shared, 0xff, __stop_standin_shared - __start_standin_shared);
  unsigned ended = 0;
  while (!ended)
    for (unsigned i = 0; i < threads; ++i) ended += advance(backwards ? threads - 1 - i : i);
  return ended == threads;
}

}  // namespace

void barrier(int number) {
  if (number != ignored_barrier) yield();
}

bool run_blocks(const Launch& launch, const std::function<void()>& thread) {
  grid_size = launch.grid, block_size = launch.block;
  ignored_barrier = launch.ignored_barrier, body = &thread;
  const unsigned threads = block_size.x * block_size.y * block_size.z;
  for (unsigned i = 0; i < threads; ++i) start(coroutines[i]);
  for (unsigned z = 0; z < grid_size.z; ++z)
    for (unsigned y = 0; y < grid_size.y; ++y)
      for (unsigned x = 0; x < grid_size.x; ++x) {
        block_index = {x, y, z};
        if (!run_block(threads, (x + y + z) % 2)) return false;
      }
  return true;
}

}  // namespace standin
