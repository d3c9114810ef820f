"""Go's `Sprintf`, as Tengo applies it to its own types."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from meteor_tasks.tengo.casts import display, to_int
from meteor_tasks.tengo.limits import Output, tick
from meteor_tasks.tengo.spelling import character, format_float, quote, runes, utf8
from meteor_tasks.tengo.values import Value, type_name

#: Go's own bound on a width or a precision.
_WIDEST = 10**6
_DIRECTIVE = re.compile(
    r"%(?P<flags>[-+# 0]*+)(?P<width_index>\[[^]]{0,9}])?(?P<width>\*|[0-9]{1,7})?"
    r"(?:(?P<dot>\.)(?=.)(?P<precision_index>\[[^]]{0,9}])?(?P<precision>\*|[0-9]{1,7})?)?"
    r"(?P<index>\[[^]]{0,9}])?(?P<verb>.)?",
    re.DOTALL,
)


@dataclass
class _Style:
    flags: str = ""
    width: int = 0
    precision: int | None = None

    @property
    def pads_with_zeros(self) -> bool:
        return "0" in self.flags and "-" not in self.flags

    def sign(self, is_negative: bool) -> str:
        return "-" if is_negative else "+" if "+" in self.flags else " " if " " in self.flags else ""

    def padded(self, text: str, may_use_zeros: bool = True) -> str:
        if "-" in self.flags:
            return text.ljust(self.width)
        return text.rjust(self.width, "0" if may_use_zeros and self.pads_with_zeros else " ")


def sprintf(template: bytes, arguments: Sequence[Value]) -> bytes:
    text, at = runes(template), 0
    output, printer = Output(), _Printer(arguments)
    for directive in _DIRECTIVE.finditer(text):
        tick()
        output.write(utf8(text[at : directive.start()] + printer.fill(directive)))
        at = directive.end()
    output.write(utf8(text[at:]))
    if not printer.reordered and printer.next < len(arguments):
        for n, extra in enumerate(arguments[printer.next :]):
            output.write((b", " if n else b"%!(EXTRA ") + type_name(extra).encode() + b"=" + display(extra))
        output.write(b")")
    return bytes(output)


class _Printer:
    """Keeps track of which argument comes next."""

    def __init__(self, arguments: Sequence[Value]) -> None:
        self.arguments = arguments
        self.next = 0
        self.reordered = False
        self.bad_index = False

    def fill(self, directive: re.Match[str]) -> str:
        style, verb, complaints = _Style(directive["flags"]), directive["verb"], ""
        self.bad_index = False
        width = self.number(directive["width_index"], directive["width"])
        if width is None:
            complaints += "%!(BADWIDTH)"
        else:
            style.flags, style.width = style.flags + "-" * (width < 0), abs(width)
        if directive["dot"]:
            style.precision = self.number(directive["precision_index"], directive["precision"])
            if style.precision is None or style.precision < 0:
                style.precision, complaints = None, complaints + "%!(BADPREC)"
        self.move_to(directive["index"])
        if verb in (None, "%"):
            return complaints + (verb or "%!(NOVERB)")
        if self.bad_index or self.next >= len(self.arguments):
            return f"{complaints}%!{verb}({'BADINDEX' if self.bad_index else 'MISSING'})"
        self.next += 1
        return complaints + _formatted(self.arguments[self.next - 1], verb, style)

    def move_to(self, index: str | None) -> None:
        if index:
            self.reordered = True
            if re.fullmatch(r"\[[0-9]+]", index) and 1 <= int(index[1:-1]) <= len(self.arguments):
                self.next = int(index[1:-1]) - 1
            else:
                self.bad_index = True

    def number(self, index: str | None, text: str | None) -> int | None:
        self.move_to(index)
        number = None
        if text != "*":
            number = int(text or 0)
        elif self.next < len(self.arguments):
            number = to_int(self.arguments[self.next])
            self.next += 1
        return number if number is not None and abs(number) <= _WIDEST else None


def _formatted(value: Value, verb: str, style: _Style) -> str:
    if verb in "Tv":
        return _string(type_name(value).encode() if verb == "T" else display(value), "s", style)
    if type(value) is bool:
        if verb == "t":
            return style.padded(str(value).lower())
    elif type(value) is int:
        if verb in "dboOxXcqU":
            return _rune(value, verb, style) if verb in "cqU" else _integer(value, verb, style)
    elif isinstance(value, float):
        if verb in "beEfFgGxX":
            return _float(value, verb, style)
    elif type(value) is bytearray and verb == "d":
        output = Output()
        for n, byte in enumerate(value):
            output.write((" " * bool(n) + _integer(byte, verb, style)).encode())
        return f"[{output.decode()}]"
    elif verb in "sqxX":
        return _string(value if type(value) is bytes else display(value), verb, style)
    return f"%!{verb}({runes(display(value))}={_formatted(value, 'v', style)})"


def _integer(number: int, verb: str, style: _Style) -> str:
    sign = style.sign(number < 0)
    digits = format(abs(number), "o" if verb == "O" else verb)
    if style.precision == 0 and not number:
        return " " * style.width
    if style.precision is not None:
        digits = digits.zfill(style.precision)
    elif style.pads_with_zeros:
        digits = digits.zfill(style.width - len(sign))
    prefix = "0o" if verb == "O" else ""
    if "#" in style.flags:
        prefix += "0" + verb if verb in "bxX" else "0" if verb in "oO" and digits[0] != "0" else ""
    return style.padded(sign + prefix + digits, may_use_zeros=False)


def _rune(code: int, verb: str, style: _Style) -> str:
    rune = character(code)
    if verb == "U":
        shown = f" '{rune}'" if "#" in style.flags and ord(rune) == code and rune.isprintable() else ""
        return style.padded(f"U+{code % 2**64:0{max(style.precision or 0, 4)}X}{shown}", may_use_zeros=False)
    return style.padded(rune if verb == "c" else quote(rune.encode(), "'", "+" in style.flags).decode())


def _float(number: float, verb: str, style: _Style) -> str:
    precision = (6 if verb in "eEfF" else -1) if style.precision is None else style.precision
    text = format_float(number, "f" if verb == "F" else verb, precision)
    sign, digits = style.sign(text[0] == "-"), text.lstrip("+-")
    if not math.isfinite(number):
        return style.padded((sign or "+" * math.isinf(number)) + digits, may_use_zeros=False)
    if "#" in style.flags and verb in "eEfFgG":
        digits = format(abs(number), f"#.{6 if precision < 0 else precision}{verb}")
    if style.pads_with_zeros:
        return sign + replace(style, width=style.width - len(sign)).padded(digits)
    return style.padded(sign + digits)


def _string(text: bytes, verb: str, style: _Style) -> str:
    if verb in "xX":
        text = text[: style.precision]
        prefix = "0x" if "#" in style.flags and text else ""
        digits = prefix + (text.hex(" ").replace(" ", " " + prefix) if " " in style.flags else text.hex())
        return style.padded(digits.upper() if verb == "X" else digits)
    shown = runes(text)[: style.precision]
    if verb == "q":
        is_raw = "#" in style.flags and not re.search("[\0-\b\n-\x1f`\x7f\ufeff\udc80-\udcff]", shown)
        shown = f"`{shown}`" if is_raw else quote(utf8(shown), ascii_only="+" in style.flags).decode()
    return style.padded(shown)
