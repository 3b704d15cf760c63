"""Cut a kernel out of a PTX module, and translate it to C."""

import functools
import math
import re
from typing import NamedTuple

from tests.standin.instructions import Instruction, bits, identifier, width_of

_IGNORED = re.compile(
    r"//.*|^\s*\.(version|target|address_size|pragma|file|loc)\b.*", re.MULTILINE
)
_HEADING = re.compile(
    r"^(?:\.\w+ +)?\.(?:entry|func)\s+(?:\.attribute\([^)]*\)\s*)?"
    r"(?:\((?P<result>[^)]*)\))?\s*(?P<name>[\w$]+)\s*(?:\((?P<parameters>[^)]*)\))?"
    r"(?P<attributes>[^;{]*)(?P<end>[;{])",
    re.MULTILINE,
)
_VARIABLE = re.compile(
    r"(?:\.align (?P<alignment>\d+)\s+)?\.(?P<kind>[usbf]\d+)\s+"
    r"(?:\.ptr\s+(?:\.\w+\s+)?\.align \d+\s+)?(?P<name>[\w$%]+)(?:\[(?P<count>\d*)\])?"
)
_DECLARATION = re.compile(r"^\s*(?:\.\w+ )?\.(?:shared|global|const) .*;", re.MULTILINE)
_TOKEN = re.compile(r"\s*(?:([{}])|([\w$]+):(?!:)(?!\s*\.branch)|([^;]*);)")
_WAITS = re.compile(r"\b(bar|barrier|shfl|vote|match|redux)\.")


class Function(NamedTuple):
    name: str
    parameters: tuple[str, ...]  # The result comes first.
    attributes: str
    body: str


class Program(NamedTuple):
    """A kernel, and what it uses of its module."""

    kernel: Function
    callees: tuple[Function, ...]
    declarations: tuple[str, ...]


class Variable(NamedTuple):
    name: str
    kind: str
    alignment: int
    size: int  # 0 for dynamic shared memory.


def _variable(declaration):
    alignment, kind, name, count = _VARIABLE.search(declaration).groups()
    item = width_of(kind) // 8
    count = 1 if count is None else int(count or 0)
    return Variable(name, kind, int(alignment or item), item * count)


@functools.lru_cache(maxsize=4)
def _parse(ptx):
    ptx, functions = _IGNORED.sub("", ptx), {}
    declarations = {_variable(line).name: line for line in _DECLARATION.findall(ptx)}
    for heading in _HEADING.finditer(ptx):
        if heading["end"] == ";":
            continue
        depth = 1
        for brace in re.compile("[{}]").finditer(ptx, heading.end()):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                break
        listed = f"{heading['result'] or ''},{heading['parameters'] or ''}".split(",")
        functions[heading["name"]] = Function(
            heading["name"],
            tuple(parameter for parameter in listed if parameter.strip()),
            heading["attributes"],
            _DECLARATION.sub("", ptx[heading.end() : brace.start()]),
        )
    return functions, declarations


def cut_out(ptx, name):
    functions, declarations = _parse(ptx)
    used, words = [functions[name]], set()
    for function in used:  # It grows.
        words.update(re.findall(r"[\w$]+", function.body))
        used += [f for f in functions.values() if f.name in words and f not in used]
    lines = tuple(line for key, line in declarations.items() if key in words)
    return Program(used[0], tuple(used[1:]), lines)


def _statement(text):
    if text.startswith(".reg"):
        names = []
        for register in re.sub(r"\.reg\s*\.\w+", "", text).split(","):
            stem, _, count = register.strip().rstrip(">").partition("<")
            names += [f"{stem}{i}" for i in range(int(count))] if count else [stem]
        return f"u64 {', '.join(map(identifier, names))};"
    if text.startswith((".local", ".param")):
        name, _, _, size = _variable(text)
        return f"char {identifier(name)}[{size}] __attribute__((aligned(16)));"
    if table := re.fullmatch(r"([\w$]+):\s*\.branchtargets(.*)", text, re.DOTALL):
        labels = ", ".join(f"&&{identifier(label)}" for label in table[2].split(","))
        return f"static void* {identifier(table[1])}[] = {{{labels}}};"
    if guard := re.match(r"@(\S+)\s+", text):
        return f"if ({bits(guard[1])}) {{{_statement(text[guard.end() :])}}}"
    try:
        return Instruction(text).translate()
    except Exception as error:
        raise NotImplementedError(f"the stand-in cannot translate `{text}`") from error


def _body(function):
    lines = ["u64 carry;"]
    for brace, label, text in _TOKEN.findall(function.body):
        if brace or label:
            lines.append(f";{brace}" if brace else f"{identifier(label)}:;")
        elif text:
            lines.append(_statement(text))
    return "\n".join(lines)


def _constant(declaration):
    name, kind, _, size = _variable(declaration)
    values = declaration.partition("=")[2].strip(" ;{}") or "0"
    values = ", ".join(bits(value.strip()) for value in values.split(","))
    width = width_of(kind)
    array = f"u{width} {identifier(name)}[{size * 8 // width}]"
    return f"static {array} __attribute__((aligned(16))) = {{{values}}};"


def _lay_out(declarations):
    """Give the macros that place shared variables, and the bytes that they take."""
    variables = sorted(map(_variable, declarations), key=lambda v: not v.size)
    macros, end = [], 0
    for name, _, alignment, size in variables:
        end += -end % (alignment if size else 16)
        macros.append(f"#define {identifier(name)} (shared_start + {end})")
        end += size
    return macros, end


def _heading(function):
    names = [identifier(_variable(text).name) for text in function.parameters]
    parameters = ", ".join(f"char* {name}" for name in names)
    return f"static void {identifier(function.name)}({parameters})"


def translate(program):
    """Give C source that defines `struct Kernel kernel`."""
    kernel, functions = program.kernel, (program.kernel, *program.callees)
    shared = [line for line in program.declarations if ".shared" in line]
    macros, static_bytes = _lay_out(shared)
    sizes = [_variable(text).size for text in kernel.parameters]
    arguments = ", ".join(f"values[{index}]" for index in range(len(sizes)))
    bound = re.search(r"\.(?:max|req)ntid ([\d, ]+)", kernel.attributes)
    threads = math.prod(map(int, bound[1].split(","))) if bound else 1024
    waits = any(_WAITS.search(function.body) for function in functions)
    lines = [
        '#include "instructions.h"',
        *macros,
        *(_constant(line) for line in program.declarations if line not in shared),
        *(f"{_heading(function)};" for function in functions),
        *(f"{_heading(function)} {{\n{_body(function)}\n}}" for function in functions),
        f"static void run(void** values) {{{identifier(kernel.name)}({arguments});}}",
        f"static const u32 sizes[] = {{{', '.join(map(str, sizes))}}};",
        f"struct Kernel kernel = {{run, {waits:d}, {static_bytes}, {threads},",
        f"{len(sizes)}, sizes}};",
    ]
    return "\n".join(lines)
