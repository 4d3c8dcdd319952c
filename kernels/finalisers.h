// Finalisers that lose no Ctrl-C.
//
// A signal's handler runs in whatever Python code is running, and the interpreter prints and
// discards what a finaliser raises. Python code cannot catch that for certain, since the handler
// may run before its `try`, nor raise it later, since that too would happen inside the finaliser.
#pragma once

#include <nanobind/nanobind.h>

namespace gpuload {

// The interpreter calls this on the main thread, in the next Python code that runs there.
inline int raise_pending(void* exception) {
  const nanobind::object error = nanobind::steal(static_cast<PyObject*>(exception));
  PyErr_SetObject(error.type().ptr(), error.ptr());
  return -1;
}

inline nanobind::object uninterrupted(nanobind::object method) {
  const auto call = [method](nanobind::handle self, nanobind::args rest) -> nanobind::object {
    try {
      return method(self, *rest);
    } catch (const nanobind::python_error& error) {
      if (error.matches(PyExc_Exception)) throw;
      nanobind::object interrupt = nanobind::borrow(error.value()), result = method(self, *rest);
      if (Py_AddPendingCall(raise_pending, interrupt.ptr())) throw;
      interrupt.release();
      return result;
    }
  };
  return nanobind::cpp_function(call, nanobind::is_method());
}

}  // namespace gpuload
