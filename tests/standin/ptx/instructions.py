"""One PTX instruction as C++ in the terms of machine.h. Any that is not known here is an error."""

import re
from dataclasses import dataclass

COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*", "div": "/", "rem": "%"}
LOGIC = {"and": "&", "or": "|", "xor": "^"}
SPECIAL = {
    "tid": "thread_index",
    "ntid": "block_size",
    "ctaid": "block_index",
    "nctaid": "grid_size",
}


def is_float_register(name):
    return bool(re.fullmatch(r"%f\d+", name))


def members(vector):
    return re.split(r",\s*", vector.strip("{}"))


def assign(target, expression, kind):
    if target == "_":
        return ""
    if is_float_register(target) != (kind == "f32"):
        expression = f"{'AS_FLOAT' if is_float_register(target) else 'AS_BITS'}({expression})"
    elif kind not in ("f32", "pred"):
        expression = f"{kind}({expression})"
    return f"{target.lstrip('%')} = {expression};"


@dataclass
class Instruction:
    """`shared` is the name and size of the kernel's shared memory."""

    opcode: str
    operands: list[str]
    line: int
    shared: tuple[str, int]

    def __post_init__(self):
        self.name, *self.modifiers = self.opcode.split(".")
        self.kind = self.opcode.rpartition(".")[2]

    def translated(self):
        method = getattr(self, f"_{self.name}", None)
        code = (
            method() if method else self._of_floats() if self.kind == "f32" else self._of_wholes()
        )
        if code is None:
            raise NotImplementedError(f"{self.opcode}, at line {self.line} of the PTX")
        return code

    def value(self, operand, kind):
        if special := re.fullmatch(r"%(\w+)\.([xyz])", operand):
            return f"{SPECIAL[special[1]]}.{special[2]}"
        if operand == self.shared[0]:
            return "kSharedStart"
        if operand.startswith("0f"):
            return f"AS_FLOAT(0x{operand[2:]}u)"
        name = operand.lstrip("%")
        if is_float_register(operand):
            return name if kind == "f32" else f"AS_BITS({name})"
        if kind in ("f32", "pred"):
            return f"{'AS_FLOAT' if kind == 'f32' else 'bool'}({name})"
        return f"{kind}({name}{'ll' if re.fullmatch('-?[0-9]+', name) else ''})"

    def source(self, number, kind=None):
        return self.value(self.operands[number], kind or self.kind)

    def result(self, expression, kind=None):
        return assign(self.operands[0], expression, kind or self.kind)

    def pointer(self, operand, nbytes, access):
        base, _, offset = operand.strip("[]").partition("+")
        if "shared" in self.modifiers:
            address = f"{self.value(base, 'u32')} + ({offset or 0})"
            place = f"shared_at({address}, {nbytes}, {self.shared[1]}, {access}, {self.line})"
        else:
            address = f"u64({self.value(base, 'u64')} + ({offset or 0}ll))"
            place = f"GLOBAL_AT({address}, {nbytes}, {self.line})"
        return f"auto* at = ({self.kind.replace('f32', 'float')}*){place};"

    def _ret(self):
        return "return;"

    def _bra(self):
        return f"goto {self.operands[0].lstrip('$')};"

    def _bar(self):
        return "barrier(1); pass_barrier();"

    def _prefetch(self):
        return f"(void)*(volatile u8*){self.operands[0].strip('[%]')};"

    def _cvta(self):
        return self.result(self.source(1))

    def _ld(self):
        if "param" in self.modifiers:
            name, _, offset = self.operands[1].strip("[]").partition("+")
            word = f"(const u8*)&arguments[{name.rpartition('_')[2]}] + {offset or 0}"
            return self.result(f"*(const {self.kind.replace('f32', 'float')}*)({word})")
        registers = members(self.operands[0])
        loads = (assign(name, f"at[{i}]", self.kind) for i, name in enumerate(registers))
        nbytes = int(self.kind[1:]) // 8 * len(registers)
        return f"{{ {self.pointer(self.operands[1], nbytes, 'kRead')} {' '.join(loads)} }}"

    def _st(self):
        registers = members(self.operands[1])
        stores = (f"at[{i}] = {self.value(name, self.kind)};" for i, name in enumerate(registers))
        nbytes = int(self.kind[1:]) // 8 * len(registers)
        return f"{{ {self.pointer(self.operands[0], nbytes, 'kWrite')} {' '.join(stores)} }}"

    def _atom(self):
        if self.opcode != "atom.shared.add.u32":
            return None
        pointer = self.pointer(self.operands[1], 4, "kAtomic")
        return f"{{ {pointer} u32 old = *at; *at += {self.source(2)}; {self.result('old')} }}"

    def _mov(self):
        target, source = self.operands
        if "{" not in target + source:
            return self.result(self.source(1), "f32" if source.startswith("0f") else None)
        half = int(self.kind[1:]) // 2
        if target.startswith("{"):
            (low, high), whole = members(target), self.source(1)
            return assign(low, whole, f"u{half}") + assign(high, f"{whole} >> {half}", f"u{half}")
        low, high = (self.value(name, f"u{half}") for name in members(source))
        return self.result(f"{self.kind}({high}) << {half} | {low}")

    def _selp(self):
        return self.result(f"{self.source(3, 'pred')} ? {self.source(1)} : {self.source(2)}")

    def _setp(self):
        test, a, b = self.modifiers[0], self.source(1), self.source(2)
        if test in ("geu", "neu"):  # These are true of a NaN.
            return self.result(f"!({a} {'<' if test == 'geu' else '=='} {b})", "pred")
        if test not in COMPARISONS or (test, self.kind) == ("ne", "f32"):
            return None
        return self.result(f"{a} {COMPARISONS[test]} {b}", "pred")

    def _cvt(self):
        mode, to, a = self.modifiers[0], self.modifiers[-2], self.source(1)
        if to in ("f16x2", "bf16x2"):
            half = "u32(_cvtss_sh({}, 0))" if to == "f16x2" else "to_bfloat16({})"
            return self.result(f"{half.format(a)} << 16 | {half.format(self.source(2))}", "u32")
        if mode == "rzi":
            return self.result(f"to_{to}({a})", to)
        if mode == "rpi":
            return self.result(f"__builtin_ceilf({a})")
        if mode == "sat":
            return self.result(f"float_min(float_max({a}, 0), 1)")
        if self.kind == "f32":
            return None
        return self.result(f"{to.replace('f32', 'float')}({a})", to)

    def _prmt(self):
        return self.result(f"permute({self.source(1)}, {self.source(2)}, {self.source(3)})")

    def _of_floats(self):
        sources = [self.source(number) for number in range(1, len(self.operands))]
        functions = {
            "fma.rn.f32": "__builtin_fmaf",
            "min.f32": "float_min",
            "max.f32": "float_max",
            "div.approx.f32": "divide_roughly",
            "abs.f32": "__builtin_fabsf",
            "neg.f32": "-",
            "rcp.rn.f32": "1.0f / ",
        }
        if self.opcode in functions:
            return self.result(f"{functions[self.opcode]}({', '.join(sources)})")
        if self.name in ARITHMETIC and self.modifiers[0] == "rn":
            return self.result(f" {ARITHMETIC[self.name]} ".join(sources))
        return None

    def _of_wholes(self):
        name, kind, numbers = self.name, self.kind, range(1, len(self.operands))
        a, b, *_ = *map(self.source, numbers), None
        # Signed arithmetic wraps in PTX, so it is done without a sign here.
        wrapping = [self.source(number, "u64" if kind[1:] == "64" else "u32") for number in numbers]
        if name == "not":
            return self.result(("!" if kind == "pred" else "~") + a)
        if name == "neg":
            return self.result(f"0 - {wrapping[0]}")
        if name in LOGIC:
            return self.result(f"{a} {LOGIC[name]} {b}")
        if name in ("add", "sub") or self.opcode.startswith("mul.lo"):
            return self.result(f" {ARITHMETIC[name]} ".join(wrapping))
        if self.opcode.startswith("mad.lo"):
            return self.result("{} * {} + {}".format(*wrapping))
        if name in ("min", "max"):
            return self.result(f"{a} {'<' if name == 'min' else '>'} {b} ? {a} : {b}")
        if name in ("div", "rem"):
            return self.result(f"{b} ? {a} {ARITHMETIC[name]} {b} : -1")
        if name in ("shl", "shr"):
            bits, by = int(kind[1:]), self.source(2, "u32")
            if kind.startswith("s"):
                return self.result(f"{a} >> ({by} < {bits} ? {by} : {bits - 1})")
            return self.result(f"{by} < {bits} ? {a} {'<<' if name == 'shl' else '>>'} {by} : 0")
        if self.opcode in ("mul.wide.s32", "mul.wide.u32"):
            return self.result(f"{kind[0]}64({a}) * {b}", f"{kind[0]}64")
        if self.opcode == "mul.hi.s32":
            return self.result(f"s64({a}) * {b} >> 32")
        return None
