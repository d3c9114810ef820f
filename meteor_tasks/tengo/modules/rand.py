"""Random numbers. Each run has its own generator, so a seed affects no other record."""

from collections.abc import Callable
from random import Random
from types import MappingProxyType

from meteor_tasks.tengo.errors import ScriptError
from meteor_tasks.tengo.limits import allow_array, current_run
from meteor_tasks.tengo.native import Library, Strict
from meteor_tasks.tengo.values import Array, Value


def _drawing_from(generator: Callable[[], Random]) -> Library:
    functions = Library()
    functions(lambda: generator().getrandbits(63), "int")
    functions(lambda: generator().random(), "float")
    functions(lambda: generator().expovariate(1), "exp_float")
    functions(lambda: generator().normalvariate(0, 1), "norm_float")

    @functions
    def intn(n: int) -> int:
        if n <= 0:
            raise ScriptError("intn: the bound must be greater than 0")
        return generator().randrange(n)

    @functions
    def perm(n: int) -> Array:
        if n < 0:
            raise ScriptError("perm: the length is negative")
        allow_array(n)
        return Array(generator().sample(range(n), n))

    @functions
    def seed(n: int) -> None:
        generator().seed(n % 2**64)

    @functions
    def read(target: Strict[bytearray]) -> int:
        target[:] = generator().randbytes(len(target))
        return len(target)

    return functions


library = _drawing_from(lambda: current_run().random)


@library
def rand(seed: int) -> Value:
    generator = Random(seed % 2**64)
    return MappingProxyType(dict(_drawing_from(lambda: generator)))
