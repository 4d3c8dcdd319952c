// A bad access by a kernel or a copy must fail its context, as on a GPU, and not the process.
#include <setjmp.h>
#include <signal.h>

#include "streams.h"

namespace standin {
namespace {

thread_local sigjmp_buf* escape = nullptr;
struct sigaction previous[NSIG];

void on_fault(int number, siginfo_t* details, void* machine) {
  if (escape) siglongjmp(*escape, number);
  const struct sigaction& earlier = previous[number];
  if (earlier.sa_handler == SIG_DFL || earlier.sa_handler == SIG_IGN) {
    signal(number, SIG_DFL);
    raise(number);
  } else if (earlier.sa_flags & SA_SIGINFO) {
    earlier.sa_sigaction(number, details, machine);
  } else {
    earlier.sa_handler(number);
  }
}

bool install_handlers() {
  struct sigaction action = {};
  action.sa_sigaction = on_fault;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER;
  for (int number : {SIGSEGV, SIGBUS, SIGILL}) sigaction(number, &action, &previous[number]);
  return true;
}

}  // namespace

void run_as_device(const Action& action) {
  [[maybe_unused]] static const bool installed = install_handlers();
  sigjmp_buf here;
  int number = sigsetjmp(here, true);
  if (!number) {
    escape = &here;
    action();
  }
  escape = nullptr;
  // Kernels are compiled to trap on a misaligned access or a subscript past an array's end, which
  // x86 would let pass.
  if (number == SIGILL)
    refuse(CUDA_ERROR_MISALIGNED_ADDRESS, "a kernel made a misaligned access, or overran an array");
  if (number) refuse(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel or a copy touched unmapped memory");
}

}  // namespace standin
