"""Floating-point functions.

Most are the C library's, which answers a domain error with NaN or an infinity, as Go does. Python's `math` raises
instead, and has no Bessel functions.
"""

import ctypes
import math
import sys
from functools import partial
from typing import Any

from meteor_tasks.tengo.errors import LimitError
from meteor_tasks.tengo.native import Library

library = Library()

_C = ctypes.CDLL(None)
_C_NAMES = {"abs": "fabs", "gamma": "tgamma", "mod": "fmod"}
_OF_ONE = (
    *("abs", "ceil", "floor", "trunc", "sqrt", "exp", "exp2", "expm1", "log", "log2", "log1p", "logb"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
    *("erf", "erfc", "gamma", "j0", "j1", "y0", "y1"),
)
_OF_TWO = ("pow", "hypot", "atan2", "copysign", "nextafter", "mod", "remainder")
#: A Bessel function takes time in proportion to its order, and cannot be interrupted.
_HIGHEST_ORDER = 10**6
_PHI = (1 + math.sqrt(5)) / 2
_LOG10_E = 0.4342944819032518


def _from_c(name: str, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_double, *parameters)((_C_NAMES.get(name, name), _C))


def _bessel(name: str, function: Any, order: int, x: float) -> Any:
    if abs(order) > _HIGHEST_ORDER:
        raise LimitError(f"{name}: the order is above {_HIGHEST_ORDER:,}")
    return function(order, x)


library.adopt(float, is_nan=math.isnan, **{name: _from_c(name, ctypes.c_double) for name in _OF_ONE})
library.adopt(float, float, **{name: _from_c(name, ctypes.c_double, ctypes.c_double) for name in _OF_TWO})
for _name in ("jn", "yn"):
    library.adopt(int, float, **{_name: partial(_bessel, _name, _from_c(_name, ctypes.c_int, ctypes.c_double))})


@library
def cbrt(x: float) -> float:
    """With one step of Newton's method, since the C library misses the roots of perfect cubes."""
    root = math.cbrt(x)
    return root - (root - x / (root * root)) / 3 if x and math.isfinite(x) else x


@library
def log10(x: float) -> float:
    """By Go's formula, whose last digit decides what `int(log10(x))` is at a power of ten."""
    return math.log(x) * _LOG10_E if x > 0 else -math.inf if x == 0 else math.nan


@library
def ilogb(x: float) -> int:
    return -(2**31) if x == 0 else math.frexp(x)[1] - 1 if math.isfinite(x) else 2**31 - 1


@library
def _max(x: float, y: float) -> float:
    if math.inf in (x, y):
        return math.inf
    return math.nan if x != x or y != y else x + y if x == y == 0 else max(x, y)


@library
def _min(x: float, y: float) -> float:
    return -_max(-x, -y)


@library
def dim(x: float, y: float) -> float:
    return 0.0 if x - y <= 0 else x - y


@library
def nan() -> float:
    return math.nan


@library
def inf(sign: int) -> float:
    return math.inf if sign >= 0 else -math.inf


@library
def is_inf(x: float, sign: int) -> bool:
    return math.isinf(x) and (not sign or (x > 0) == (sign > 0))


@library
def signbit(x: float) -> bool:
    return math.copysign(1, x) < 0


@library
def pow10(n: int) -> float:
    return float(f"1e{n}")


@library
def ldexp(x: float, n: int) -> float:
    try:
        return math.ldexp(x, n)
    except OverflowError:
        return math.copysign(math.inf, x)


library.constants(
    e=math.e,
    pi=math.pi,
    phi=_PHI,
    sqrt2=math.sqrt(2),
    sqrtE=1.6487212707001282,
    sqrtPi=1.772453850905516,
    sqrtPhi=1.272019649514069,
    ln2=math.log(2),
    log2E=1.4426950408889634,
    ln10=math.log(10),
    log10E=_LOG10_E,
    maxFloat32=(2 - 2.0**-23) * 2.0**127,
    maxFloat64=sys.float_info.max,
    smallestNonzeroFloat32=2.0**-149,
    smallestNonzeroFloat64=math.ulp(0),
)
for _suffix, _bits in {"": 64, "8": 8, "16": 16, "32": 32, "64": 64}.items():
    library.constants(**{f"maxInt{_suffix}": (1 << _bits - 1) - 1, f"minInt{_suffix}": -(1 << _bits - 1)})
