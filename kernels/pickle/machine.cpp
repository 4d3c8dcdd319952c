#include "pickle/machine.h"

#include <cstring>
#include <string_view>
#include <utility>
#include <vector>

namespace nb = nanobind;

namespace gpuload {
namespace {

// Named as in pickletools. Those whose argument is text or a long number are left to the rules.
// clang-format off
enum Opcode : uint8_t {
  kProto = 0x80, kFrame = 0x95, kMark = '(', kStop = '.',
  kNone = 'N', kNewTrue = 0x88, kNewFalse = 0x89,
  kBinInt = 'J', kBinInt1 = 'K', kBinInt2 = 'M', kBinFloat = 'G',
  kShortBinBytes = 'C', kBinBytes = 'B', kBinBytes8 = 0x8e, kByteArray8 = 0x96,
  kShortBinUnicode = 0x8c, kBinUnicode = 'X',
  kMemoize = 0x94, kPut = 'p', kBinPut = 'q', kLongBinPut = 'r',
  kGet = 'g', kBinGet = 'h', kLongBinGet = 'j',
  kEmptyTuple = ')', kTuple1 = 0x85, kTuple2 = 0x86, kTuple3 = 0x87, kTuple = 't',
  kEmptyList = ']', kList = 'l', kAppend = 'a', kAppends = 'e',
  kEmptyDict = '}', kDict = 'd', kSetItem = 's', kSetItems = 'u',
  kEmptySet = 0x8f, kAddItems = 0x90, kFrozenSet = 0x91,
  kStackGlobal = 0x93, kReduce = 'R', kBuild = 'b',
};
// clang-format on

nb::object owned(PyObject* made) {
  if (!made) throw nb::python_error();
  return nb::steal(made);
}

// It runs one pickle, under the GIL. No opcode reads past the data or takes from below the last
// mark, and nothing is allocated for a length until those bytes are known to be there. The memo is
// a dict, so a huge index costs nothing.
class Machine {
 public:
  Machine(std::string_view data, nb::handle rules, size_t most_marks)
      : data_(data), rules_(rules), most_marks_(most_marks) {}

  nb::object run(size_t most_opcodes) {
    while (most_opcodes--) {
      const auto code = Opcode(number(1));
      if (code == kStop) return top();
      if (!rearrange(code)) stack_.push_back(make(code));
    }
    return rules_.attr("too_long")();
  }

 private:
  // False for an opcode that pushes a value.
  bool rearrange(Opcode code) {
    // clang-format off
    switch (code) {
      case kProto:      read(1); break;
      case kFrame:      read(8); break;
      case kMark:       mark(); break;
      case kMemoize:    remember(nb::int_(memo_.size())); break;
      case kPut:        remember(read_by_rules(code)); break;
      case kBinPut:     remember(nb::int_(number(1))); break;
      case kLongBinPut: remember(nb::int_(number(4))); break;
      case kAppend:     extend(take(1)); break;
      case kAppends:    extend(take_marked()); break;
      case kSetItem:    update("set_items", take(2)); break;
      case kSetItems:   update("set_items", take_marked()); break;
      case kAddItems:   update("add_items", take_marked()); break;
      default:          return false;
    }
    // clang-format on
    return true;
  }

  nb::object make(Opcode code) {
    // clang-format off
    switch (code) {
      case kNone:            return nb::none();
      case kNewTrue:         return nb::bool_(true);
      case kNewFalse:        return nb::bool_(false);
      case kBinInt:          return nb::int_(int32_t(number(4)));
      case kBinInt1:         return nb::int_(number(1));
      case kBinInt2:         return nb::int_(number(2));
      case kBinFloat:        return big_endian_float();
      case kShortBinBytes:   return counted(1, PyBytes_FromStringAndSize);
      case kBinBytes:        return counted(4, PyBytes_FromStringAndSize);
      case kBinBytes8:       return counted(8, PyBytes_FromStringAndSize);
      case kByteArray8:      return counted(8, PyByteArray_FromStringAndSize);
      case kShortBinUnicode: return counted(1, from_utf8);
      case kBinUnicode:      return counted(4, from_utf8);
      case kGet:             return recall(read_by_rules(code));
      case kBinGet:          return recall(nb::int_(number(1)));
      case kLongBinGet:      return recall(nb::int_(number(4)));
      case kEmptyTuple:      return take(0);
      case kTuple1:          return take(1);
      case kTuple2:          return take(2);
      case kTuple3:          return take(3);
      case kTuple:           return take_marked();
      case kEmptyList:       return nb::list();
      case kList:            return nb::list(take_marked());
      case kEmptyDict:       return nb::dict();
      case kDict:            return rules_.attr("make_dict")(take_marked());
      case kEmptySet:        return nb::set();
      case kFrozenSet:       return rules_.attr("make_frozenset")(take_marked());
      case kStackGlobal:     return apply("look_up");
      case kReduce:          return apply("call");
      case kBuild:           return apply("build");
      default:               return read_by_rules(code);
    }
    // clang-format on
  }

  const char* read(uint64_t count) {
    if (count > data_.size() - at_) throw nb::value_error("it is cut short");
    return data_.data() + std::exchange(at_, at_ + count);
  }

  uint64_t number(int bytes) {
    const char* from = read(bytes);
    uint64_t value = 0;
    while (bytes--) value = value << 8 | uint8_t(from[bytes]);
    return value;
  }

  nb::object big_endian_float() {
    const uint64_t bits = __builtin_bswap64(number(8));
    double value;
    std::memcpy(&value, &bits, sizeof value);
    return nb::float_(value);
  }

  static PyObject* from_utf8(const char* text, Py_ssize_t size) {
    return PyUnicode_DecodeUTF8(text, size, "surrogatepass");
  }

  nb::object counted(int count_bytes, PyObject* (*maker)(const char*, Py_ssize_t)) {
    const uint64_t count = number(count_bytes);
    return owned(maker(read(count), count));
  }

  nb::object read_by_rules(Opcode code) {
    const nb::object result = rules_.attr("read")(int(code), at_);
    read(nb::cast<size_t>(result[1]));
    return result[0];
  }

  void mark() {
    if (marks_.size() > most_marks_) rules_.attr("too_deep")();
    marks_.push_back(stack_.size());
  }

  void expect(size_t count) const {
    if (stack_.size() - (marks_.empty() ? 0 : marks_.back()) < count)
      throw nb::value_error("the stack is empty");
  }

  nb::object top() const {
    expect(1);
    return stack_.back();
  }

  nb::object take(size_t count) {
    expect(count);
    nb::object items = owned(PyTuple_New(count));
    for (; count--; stack_.pop_back())
      PyTuple_SET_ITEM(items.ptr(), count, stack_.back().release().ptr());
    return items;
  }

  nb::object take_marked() {
    if (marks_.empty()) throw nb::value_error("a mark is missing");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return take(count);
  }

  void extend(const nb::object& items) {
    const nb::object list = top();
    if (!PyList_CheckExact(list.ptr())) throw nb::value_error("it appends to what is no list");
    nb::borrow<nb::list>(list).extend(items);
  }

  void update(const char* rule, const nb::object& items) { rules_.attr(rule)(top(), items); }

  nb::object apply(const char* rule) {
    const nb::object two = take(2);
    return owned(PyObject_Call(rules_.attr(rule).ptr(), two.ptr(), nullptr));
  }

  void remember(const nb::object& key) { memo_[key] = top(); }
  nb::object recall(const nb::object& key) { return rules_.attr("recalled")(memo_[key]); }

  const std::string_view data_;
  const nb::handle rules_;
  const size_t most_marks_;
  size_t at_ = 0;
  std::vector<nb::object> stack_;
  std::vector<size_t> marks_;
  nb::dict memo_;
};

}  // namespace

nb::object run_pickle(const nb::bytes& data, nb::handle rules, size_t most_opcodes,
                      size_t most_marks) {
  return Machine({data.c_str(), data.size()}, rules, most_marks).run(most_opcodes);
}

}  // namespace gpuload
