"""Translate one PTX instruction to C. The helpers are in driver/instructions.h."""

import re

_TYPE = re.compile(r"pred|[usbf](8|16|32|64)")
_SPECIAL_REGISTERS = {
    "%clock64": "(__builtin_ia32_rdtsc() * 1000)",  # Fast, so that a spin soon ends.
    "%laneid": "LANE",
    "%warpid": "(thread_rank >> 5)",
    "%lanemask_eq": "(1u << LANE)",
    "%lanemask_lt": "low_bits(LANE)",
    "%lanemask_le": "low_bits(LANE + 1)",
    "%lanemask_gt": "~low_bits(LANE + 1)",
    "%lanemask_ge": "~low_bits(LANE)",
    "WARP_SZ": "32",
}
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_COMPARISONS |= {"lo": "<", "ls": "<=", "hi": ">", "hs": ">="}
_ROUNDING_MODES = {"rm": 0x400, "rp": 0x800, "rz": 0xC00}  # As fesetround has them.
_TO_WHOLE = {"rni": "rint", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}

# In these, a, b and c are the sources, and f is the suffix of C's float functions.
_COMBINATIONS = {
    "add": "{a} + {b}",
    "and": "{a} & {b}",
    "or": "{a} | {b}",
    "xor": "{a} ^ {b}",
    "min": "{a} < {b} ? {a} : {b}",
    "max": "{a} > {b} ? {a} : {b}",
}
_ATOMICS = _COMBINATIONS | {
    "exch": "{b}",
    "cas": "{a} == {b} ? {c} : {a}",
    "inc": "{a} >= {b} ? 0 : {a} + 1",
    "dec": "!{a} || {a} > {b} ? {b} : {a} - 1",
}
_INTEGER = _COMBINATIONS | {
    "sub": "{a} - {b}",
    "div": "{b} == -1 && {b} < 0 ? -{a} : {b} ? {a} / {b} : -1",
    "rem": "{b} == -1 && {b} < 0 ? 0 : {b} ? {a} % {b} : -1",
    "not": "~{a}",
    "cnot": "!{a}",
    "neg": "-{a}",
    "abs": "{a} < 0 ? -{a} : {a}",
    "sad": "{c} + ({a} < {b} ? {b} - {a} : {a} - {b})",
    "popc": "__builtin_popcountll({a})",
    "clz": "{a} ? __builtin_clzll({a}) - (64 - {width}) : {width}",
    "brev": "reverse_bits({a}, {width})",
    "bfe": "extract_bits({a}, {b}, {c}, {is_signed})",
    "bfi": "insert_bits({a}, {b}, {c}, {d})",
    "lop3": "look_up_bits({a}, {b}, {c}, {d})",
    "prmt": "permute_bytes({a}, {b}, {c})",
}
_FLOAT = {
    "add": "{a} + {b}",
    "sub": "{a} - {b}",
    "mul": "{a} * {b}",
    "div": "{a} / {b}",
    "neg": "-{a}",
    "rcp": "1 / {a}",
    "fma": "__builtin_fma{f}({a}, {b}, {c})",
    "mad": "__builtin_fma{f}({a}, {b}, {c})",
    "abs": "__builtin_fabs{f}({a})",
    "min": "__builtin_fmin{f}({a}, {b})",
    "max": "__builtin_fmax{f}({a}, {b})",
    "sqrt": "__builtin_sqrt{f}({a})",
    "rsqrt": "1 / __builtin_sqrt({a})",
    "ex2": "__builtin_exp2({a})",
    "lg2": "__builtin_log2({a})",
    "sin": "__builtin_sin({a})",
    "cos": "__builtin_cos({a})",
    "tanh": "__builtin_tanh({a})",
    "copysign": "__builtin_copysign{f}({b}, {a})",
}
_MOVES = ("ld", "ldu", "st", "mov", "selp")
_NO_EFFECT = ("membar", "fence", "prefetch", "prefetchu", "nanosleep")
# A modifier that changes the result, and that is not translated.
_UNSUPPORTED = {"f16x2", "bf16", "bf16x2", "s16x2", "u16x2", "b128", "relu", "NaN"}
_UNSUPPORTED |= {"arrive", "cluster", "pack", "f4e", "b4e", "rc8", "rc16", "xorsign"}


def width_of(kind):
    return 1 if kind == "pred" else int(kind[1:])


def identifier(name):
    return "v_" + re.sub(r"\W", "_", name.strip())


def bits(operand):
    """Give an operand's bits, as a u64."""
    if operand in _SPECIAL_REGISTERS:
        return _SPECIAL_REGISTERS[operand]
    if match := re.fullmatch(r"%(n?tid|n?ctaid)\.([xyz])", operand):
        return f"{match[1]}[{'xyz'.index(match[2])}]"
    if operand[:2].lower() in ("0d", "0f"):
        return f"0x{operand[2:]}ull"
    if re.match(r"-?\d", operand):
        return f"({operand.rstrip('U')}ull)"
    if operand[0] == "!":
        return f"(!{bits(operand[1:])})"
    return f"((u64){identifier(operand)})"


def _c_type(kind):
    return kind.replace("b", "u")


def _elements(operand):
    return [part.strip() for part in operand.strip("{}()").split(",") if part.strip()]


class Instruction:
    """A method `_name` translates the operation of that name."""

    def __init__(self, text):
        head, _, rest = " ".join(text.split()).partition(" ")
        self.operation, *self.modifiers = head.split(".")
        operands = re.findall(r"\{[^}]*\}|\([^)]*\)|[^,\s][^,]*", rest)
        self.operands = [operand.strip() for operand in operands]
        self.kinds = [name for name in self.modifiers if _TYPE.fullmatch(name)]
        self.kind = self.kinds[-1] if self.kinds else "b32"
        self.width = width_of(self.kind)

    def translate(self):
        is_counted = "f64" in self.kinds and self.operation not in _MOVES
        return "float64_instructions++;" * is_counted + self.effect()

    def effect(self):
        if _UNSUPPORTED.intersection(self.modifiers):
            raise NotImplementedError
        if self.operation in _NO_EFFECT:
            return ";"
        if self.has("cc") or self.operation in ("addc", "subc", "madc"):
            return self.with_carry()
        if self.kind[0] == "f" and self.operation in _FLOAT:
            return self.float_arithmetic()
        if self.operation in _INTEGER:
            return self.integer_arithmetic()
        return getattr(self, "_" + self.operation)()

    def has(self, modifier):
        return modifier in self.modifiers

    def choose(self, table):
        return next((table[name] for name in self.modifiers if name in table), None)

    def read(self, operand, kind=None):
        kind = kind or self.kind
        if kind == "pred":
            return f"({bits(operand)} != 0)"
        if kind[0] != "f":
            return f"(({_c_type(kind)}){bits(operand)})"
        return self.flushed(f"as_{kind}({bits(operand)})", kind)

    def sources(self):
        return [self.read(operand) for operand in self.operands[1:]]

    def flushed(self, value, kind):
        return f"flush({value})" if kind == "f32" and self.has("ftz") else value

    def write(self, value, kind=None, operand=None):
        kind, operand = kind or self.kind, operand or self.operands[0]
        if operand == "_":
            return ""
        if kind == "pred":
            return f"{identifier(operand)} = ({value}) & 1;"
        if kind[0] != "f":
            return f"{identifier(operand)} = ({_c_type(kind)})({value});"
        if self.has("sat"):
            value = f"__builtin_fmin(1, __builtin_fmax(0, {value}))"
        return f"{identifier(operand)} = bits_{kind}({self.flushed(value, kind)});"

    def write_pair(self, value, predicate):
        """Write a target of the form `value` or `value|predicate`."""
        first, _, second = self.operands[0].partition("|")
        code = self.write(value, "b32", first.strip())
        return code + (self.write(predicate, "pred", second.strip()) if second else "")

    def write_rounded(self, pattern, sources, kind):
        """Write a float that is rounded as the modifiers say."""
        suffix = "f" if kind == "f32" else ""
        if not (mode := self.choose(_ROUNDING_MODES)):
            named = dict(zip("abc", sources, strict=False))
            return self.write(pattern.format(**named, f=suffix), kind)
        # Volatile values keep the arithmetic between the two changes of mode.
        named = dict(zip("abc", sources, strict=False))
        held = "".join(f"volatile __auto_type {n} = {v};" for n, v in named.items())
        value = pattern.format(a="a", b="b", c="c", f=suffix)
        return (
            f"{{{held} fesetround({mode}); volatile {kind} result = {value};"
            f"fesetround(0); {self.write('result', kind)}}}"
        )

    # Arithmetic

    def float_arithmetic(self):
        return self.write_rounded(_FLOAT[self.operation], self.sources(), self.kind)

    def integer_arithmetic(self):
        if self.has("sat"):
            raise NotImplementedError
        named = dict(zip("abcd", self.sources(), strict=False))
        named |= {"width": self.width, "is_signed": int(self.kind[0] == "s")}
        return self.write(_INTEGER[self.operation].format(**named))

    def product(self):
        a, b, *_ = self.sources()
        if not self.has("hi"):
            return f"(u64){a} * (u64){b}"
        wide = "__int128" if self.kind[0] == "s" else "unsigned __int128"
        return f"(u64)(({wide}){a} * {b} >> {self.width})"

    def _mul(self):
        kind = f"{self.kind[0]}{2 * self.width}" if self.has("wide") else self.kind
        addend = "".join(f" + {bits(operand)}" for operand in self.operands[3:])
        return self.write(self.product() + addend, kind)

    _mad = _mul

    def with_carry(self):
        unsigned = f"u{self.width}"
        a, b = (self.read(operand, unsigned) for operand in self.operands[-2:])
        if self.operation.startswith("mad"):
            a = f"({unsigned})({self.product()})"
        sign = "-" if self.operation.startswith("sub") else "+"
        carry_in = f"{sign} carry" if self.operation.endswith("c") else ""
        carry_out = f"carry = sum >> {self.width} & 1;" if self.has("cc") else ""
        total = f"__int128 sum = (__int128){a} {sign} {b} {carry_in};"
        return f"{{{total}{self.write('sum')}{carry_out}}}"

    def _shl(self):
        value, count = self.read(self.operands[1]), self.read(self.operands[2], "u32")
        if self.operation == "shr" and self.kind[0] == "s":
            return self.write(f"(s64){value} >> ({count} > 63 ? 63 : {count})")
        shift = "<<" if self.operation == "shl" else ">>"
        return self.write(f"{count} > 63 ? 0 : (u64){value} {shift} {count}")

    _shr = _shl

    def clamped(self, count):
        return f"({count} & 31)" if self.has("wrap") else f"({count}>32 ? 32 : {count})"

    def _shf(self):
        low, high, count = self.sources()
        both, count = f"((u64){high} << 32 | {low})", self.clamped(count)
        left, right = f"{both} << {count} >> 32", f"{both} >> {count}"
        return self.write(left if self.has("l") else right)

    def _bmsk(self):
        start, length = map(self.clamped, self.sources())
        return self.write(f"low_bits({length}) << {start}")

    def _bfind(self):
        (value,) = self.sources()
        value = f"(u64)({value} < 0 ? ~{value} : {value})"
        place = f"(63 - __builtin_clzll({value}))"
        place = f"{self.width - 1} - {place}" if self.has("shiftamt") else place
        return self.write(f"{value} ? {place} : -1", "u32")

    def _cvt(self):
        target, source = self.kinds
        (value,) = self.sources()
        if whole := self.choose(_TO_WHOLE):
            value = f"__builtin_{whole}({value})"
        if target[0] == "f":
            return self.write_rounded(f"({target}){{a}}", [value], target)
        if source[0] == "f" or self.has("sat"):
            width = width_of(target)
            least = -(2 ** (width - 1)) if target[0] == "s" else 0
            most = least + 2**width - 1
            of_nan = 2 ** (width - 1) if width == 64 or source == "f64" else 0
            limits = f"{least}.0, {most}.0, {least % 2**64}ull, {most}ull, {of_nan}ull"
            value = f"saturate({value}, {limits})"
        return self.write(value, target)

    # Comparison and selection

    def comparison(self):
        name, (a, b, *_) = self.modifiers[0], self.sources()
        unordered = f"({a} != {a} || {b} != {b})"
        if name in ("nan", "num"):
            return unordered if name == "nan" else f"!{unordered}"
        plain = f"({a} {_COMPARISONS[name[:2]]} {b})"
        if name.endswith("u"):
            return f"({unordered} || {plain})"
        is_float_inequality = self.kind[0] == "f" and name == "ne"
        return f"(!{unordered} && {plain})" if is_float_inequality else plain

    def combined(self, truth):
        if not (pattern := self.choose(_COMBINATIONS)):
            return truth
        return pattern.format(a=truth, b=self.read(self.operands[3], "pred"))

    def _setp(self):
        truths = f"holds = {self.combined('truth')}, fails = {self.combined('!truth')}"
        written = self.write_pair("holds", "fails")
        return f"{{int truth = {self.comparison()}, {truths}; {written}}}"

    def _set(self):
        true = 1 if self.kinds[0][0] == "f" else -1
        value = f"({self.combined(self.comparison())}) ? {true} : 0"
        return self.write(value, self.kinds[0])

    def _testp(self):
        tests = {"finite": "isfinite", "infinite": "isinf", "notanumber": "isnan"}
        test = tests[self.modifiers[0]]
        return self.write(f"!!__builtin_{test}({self.sources()[0]})", "pred")

    def _selp(self):
        yes, no, condition = map(bits, self.operands[1:])
        return self.write(f"{condition} ? {yes} : {no}", "b64")

    def _mov(self):
        target, source = self.operands
        if target[0] != "{" and source[0] != "{":
            return self.write(bits(source), "pred" if self.kind == "pred" else "b64")
        parts = _elements(target if target[0] == "{" else source)
        width = self.width // len(parts)
        places = [(part, width * index) for index, part in enumerate(parts)]
        if source[0] == "{":
            packed = [f"(u64){self.read(p, f'u{width}')} << {at}" for p, at in places]
            return self.write(" | ".join(packed), "b64")
        unpacked = [self.write(f"whole >> {at}", f"u{width}", p) for p, at in places]
        return f"{{u64 whole = {bits(source)}; {''.join(unpacked)}}}"

    # Memory

    def pointer(self, operand, kind, count=1):
        base, _, offset = operand.strip("[] ").partition("+")
        address = f"{bits(base.strip())} + ({offset or 0}ll)"
        spaces = [name.partition("::")[0] for name in self.modifiers]
        if not {"param", "local", "const"}.intersection(spaces):
            space = next((s for s in spaces if s in ("shared", "global")), "generic")
            address = f"{space}_address({address}, {count * self.width // 8})"
        return f"{kind}* place = ({kind}*)({address});"

    def _ld(self):
        targets, kind = _elements(self.operands[0]), _c_type(self.kind)
        kind = kind.replace("f", "u")
        loads = [self.write(f"place[{i}]", kind, t) for i, t in enumerate(targets)]
        return f"{{{self.pointer(self.operands[1], kind, len(loads))}{''.join(loads)}}}"

    _ldu = _ld

    def _st(self):
        values = _elements(self.operands[1])
        pointer = self.pointer(self.operands[0], f"u{self.width}", len(values))
        stores = [f"place[{i}] = {bits(value)};" for i, value in enumerate(values)]
        return f"{{{pointer}{''.join(stores)}}}"

    def _atom(self):
        if self.kind == "f32" and not self.has("shared"):
            self.modifiers.append("ftz")  # As the hardware does, unasked.
        named = dict(zip("bc", map(self.read, self.operands[2:]), strict=False))
        new = self.choose(_ATOMICS).format(a=self.flushed("old", self.kind), **named)
        kind = _c_type(self.kind)
        return (
            f"{{{self.pointer(self.operands[1], kind)} {kind} old = *place;"
            f"*place = {self.flushed(new, self.kind)}; {self.write('old')}}}"
        )

    def _red(self):
        self.operands.insert(0, "_")
        return self._atom()

    def _cvta(self):
        return self.write(bits(self.operands[1]), "b64")

    def _isspacep(self):
        address = bits(self.operands[1])
        tests = {"shared": "is_shared({})", "global": "{} >> 40 == card_prefix"}
        tests["local"] = "!is_shared({0}) && {0} >> 40 != card_prefix"
        return self.write(tests[self.modifiers[0]].format(address), "pred")

    # Threads together

    def meeting(self, lanes, value, then):
        return f"{{meet_warp({bits(lanes)}, {value}); {then}}}"

    def _bar(self):
        if self.has("warp"):
            return self.meeting(self.operands[0], 0, "")
        if len(self.operands) != (3 if self.has("red") else 1):
            raise NotImplementedError  # A barrier for a part of the block.
        if not self.has("red"):
            return "meet_block(0);"
        vote = self.read(self.operands[2], "pred")
        results = {"popc": "meet_block({})", "or": "!!meet_block({})"}
        results["and"] = "!meet_block(!{})"
        return self.write(self.choose(results).format(vote))

    _barrier = _bar

    def _shfl(self):
        value, step, limits = self.sources()[:3]
        source = self.choose(
            {
                "up": "lane - step",
                "down": "lane + step",
                "bfly": "lane ^ step",
                "idx": "(lane & segment) | (step & ~segment)",
            }
        )
        written = self.write_pair("met_values[is_inside ? from : lane]", "is_inside")
        return (
            f"{{int lane = LANE, step = {step} & 31, segment = {limits} >> 8 & 31,"
            f"limit = (lane & segment) | ({limits} & 31 & ~segment), from = {source},"
            f"is_inside = from {'>=' if self.has('up') else '<='} limit;"
            f"{self.meeting(self.operands[4], value, written)}}}"
        )

    def _vote(self):
        result = self.choose(
            {
                "ballot": "lanes_with(1)",
                "any": "!!lanes_with(1)",
                "all": "!lanes_with(0)",
                "uni": "!lanes_with(0) || !lanes_with(1)",
            }
        )
        vote = self.read(self.operands[1], "pred")
        return self.meeting(self.operands[2], vote, self.write(result))

    def _match(self):
        value, _ = self.sources()
        lanes = "same" if self.has("any") else "same == met_lanes ? same : 0"
        written = self.write_pair(lanes, "same == met_lanes")
        then = f"u32 same = lanes_with({value}); {written}"
        return self.meeting(self.operands[2], value, then)

    def _redux(self):
        (value, _), kind = self.sources(), _c_type(self.kind)
        step = self.choose(_COMBINATIONS).format(a="all", b=f"({kind})met_values[lane]")
        then = (
            f"{kind} all = {value}; FOR_MET_LANES(lane) if (lane != LANE) all={step};"
        )
        return self.meeting(self.operands[2], value, then + self.write("all"))

    def _activemask(self):
        return self.write("1u << LANE")  # Nothing promises that lanes run together.

    # Control

    def _bra(self):
        return f"goto {identifier(self.operands[0])};"

    def _brx(self):
        index, targets = self.operands
        return f"goto *{identifier(targets)}[{self.read(index, 'u32')}];"

    def _ret(self):
        return "return;"

    _exit = _ret

    def _trap(self):
        return 'kernel_fault("trap", 0);'

    def _call(self):
        operands = list(self.operands)
        results = _elements(operands.pop(0)) if operands[0][0] == "(" else []
        if operands[0] == "__assertfail":
            return 'kernel_fault("an assertion failed", 0);'
        arguments = results + (_elements(operands[1]) if operands[1:] else [])
        return f"{identifier(operands[0])}({', '.join(map(identifier, arguments))});"
