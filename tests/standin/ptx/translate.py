"""`python -m standin.ptx.translate FOLDER`: write NVRTC's PTX there, and each kernel as C++."""

import re
import sys
from pathlib import Path

from gpuload._devices.nvrtc import compile_kernels
from standin.ptx.instructions import Instruction

# For a GPU that it does not know, the compiler gives the PTX of the last one before it.
JUST_PAST_SM_90 = 91
IGNORED = re.compile(r"[{})]?|\.(param|pragma|minnctapersm).*")
SOURCE = """#include "machine.h"
namespace standin::ptx {{
static void thread(const uint64_t* arguments) {{
{body}
}}
static Translated entry("{name}", thread);
}}
"""


def kernels(ptx):
    """Give each kernel's statements, by its name."""
    bodies, body, shared = {}, None, ("", 0)
    for number, text in enumerate(ptx.splitlines(), 1):
        line = text.partition("//")[0].strip()
        if entry := re.match(r"\.visible \.entry (\w+)", line):
            body, shared = bodies.setdefault(entry[1], []), ("", 0)
        elif body is None or IGNORED.fullmatch(line):
            continue
        elif memory := re.match(r"\.shared .* (\w+)\[(\d+)\]", line):
            shared = memory[1], int(memory[2])
        else:
            body.append(statement(line, number, shared))
    return bodies


def statement(line, number, shared):
    if bound := re.match(r"\.maxntid (\d+)", line):
        return f'if (block_size.x > {bound[1]}) fault("too many threads", {number}, 0);'
    if registers := re.match(r"\.reg \.(\w+)\s+%(\w+)<(\d+)>", line):
        kind = {"pred": "bool", "f32": "float"}.get(registers[1], registers[1])
        return f"{kind} {', '.join(f'{registers[2]}{n}' for n in range(int(registers[3])))};"
    if line.endswith(":"):
        return line.lstrip("$") + ";"
    parts = re.fullmatch(r"(?:@(!?)%(p\d+)\s+)?([\w.]+)\s*(.*);", line)
    negation, predicate, opcode, rest = parts.groups()
    operands = re.findall(r"\{[^}]*\}|\[[^]]*\]|[^,\s]+", rest)
    code = Instruction(opcode, operands, number, shared).translated()
    return f"if ({negation}{predicate}) {{ {code} }}" if predicate else code


def main(folder):
    ptx = compile_kernels(JUST_PAST_SM_90).rstrip(b"\0").decode()
    for name, body in kernels(ptx).items():
        (folder / f"{name}.cpp").write_text(SOURCE.format(name=name, body="\n".join(body)))
    (folder / "kernels.ptx").write_text(ptx)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
