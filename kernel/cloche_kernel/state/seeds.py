"""Knows which random generators were seeded on purpose. Those keep their sequence in a copy; the others diverge."""

import functools
import random
import sys
import weakref
from typing import Any

from cloche_kernel.patching import Function, when_imported, wraps_function
from cloche_kernel.scripts.workspace_modules import is_installed


class DrawnEntropy(int):
    """Marks the seed that numpy drew by itself for a generator that was given none."""

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        # The code's own pickles must load where this package does not exist.
        return int, (int(self),)


class _GlobalGenerator:
    def __init__(self) -> None:
        self.seeded = False
        self._lent: tuple[int, bool] | None = None

    def lend(self, state: object) -> None:
        self._lent = (id(state), self.seeded) if _called_by_library() else None

    def take_back(self, state: object) -> None:
        """A library that saves the state, seeds for its own ends and puts the state back has seeded nothing."""
        lent, self._lent = self._lent, None
        self.seeded = lent[1] if lent and lent[0] == id(state) and _called_by_library() else True


_python, _numpy = _GlobalGenerator(), _GlobalGenerator()
_python_instance: random.Random = vars(random)["_inst"]
_seeded_instances: weakref.WeakValueDictionary[int, random.Random] = weakref.WeakValueDictionary()


def install() -> None:
    _watch_python()
    when_imported("numpy.random", _watch_numpy)


def forget() -> None:
    """Declares that whatever has seeded the global generators so far was not the user."""
    _python.seeded = _numpy.seeded = False


def _called_by_library() -> bool:
    frame = sys._getframe()
    # The patching module's wrappers are in between as well.
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, wraps_function.__module__):
        frame = frame.f_back
    return is_installed(frame.f_code.co_filename)


def _watch_python() -> None:
    @wraps_function(random.Random, "seed")
    def seed(original: Function, generator: random.Random, /, *arguments: Any, **options: Any) -> None:
        original(generator, *arguments, **options)
        seeded = (arguments[0] if arguments else options.get("a")) is not None
        if generator is _python_instance:
            _python.seeded = seeded
        elif seeded:
            _seeded_instances[id(generator)] = generator
        else:
            _seeded_instances.pop(id(generator), None)

    @wraps_function(random.Random, "getstate")
    def getstate(original: Function, generator: random.Random) -> object:
        state = original(generator)
        if generator is _python_instance:
            _python.lend(state)
        return state

    @wraps_function(random.Random, "setstate")
    def setstate(original: Function, generator: random.Random, state: object) -> None:
        original(generator, state)
        if generator is _python_instance:
            _python.take_back(state)
        else:
            _seeded_instances[id(generator)] = generator

    # The module's functions are methods that were bound before the class was changed.
    vars(random).update({name: getattr(_python_instance, name) for name in ("seed", "getstate", "setstate")})


def _watch_numpy(module: Any) -> None:
    @wraps_function(module, "seed")
    def seed(original: Function, seed: object = None) -> None:
        original(seed)
        _numpy.seeded = seed is not None

    @wraps_function(module, "get_state")
    def get_state(original: Function, legacy: bool = True) -> object:
        state = original(legacy=legacy)
        _numpy.lend(state)
        return state

    @wraps_function(module, "set_state")
    def set_state(original: Function, state: object) -> None:
        original(state)
        _numpy.take_back(state)

    @wraps_function(module, "set_bit_generator")
    def set_bit_generator(original: Function, bitgen: object) -> None:
        original(bitgen)
        _numpy.seeded = not is_unseeded(bitgen)

    draw = module.bit_generator.randbits
    module.bit_generator.randbits = functools.wraps(draw)(lambda bits: DrawnEntropy(draw(bits)))


def is_unseeded(generator: Any) -> bool:
    """For a random.Random or one of numpy's bit generators."""
    if isinstance(generator, random.Random):
        return id(generator) not in _seeded_instances
    if type(getattr(generator.seed_seq, "entropy", None)) is not DrawnEntropy:
        return False
    # Assigning to `state` cannot be watched. In the default generator it shows in the increment, which draws keep.
    state = generator.state["state"]
    return "inc" not in state or bool(state["inc"] == type(generator)(generator.seed_seq).state["state"]["inc"])


def adopt_unseeded(generators: list[Any], *, reseed: bool) -> None:
    """Takes over generators that a checkpoint brought, and that the user had not seeded."""
    for generator in generators:
        if isinstance(generator, random.Random):
            if reseed:
                random.Random.seed(generator)
            _seeded_instances.pop(id(generator), None)
        elif reseed:
            generator.__setstate__(type(generator)().__getstate__())


def seeded_states() -> dict[str, object]:
    """The states of the global generators that the user seeded. A new kernel has its own for the others."""
    states: dict[str, object] = {}
    if _python.seeded:
        states["random"] = random.getstate()
    if _numpy.seeded:
        module = sys.modules["numpy.random"]
        states["numpy"] = (module.get_bit_generator(), module.get_state(legacy=False))
    return states


def restore_states(states: dict[str, Any]) -> None:
    if "random" in states:
        random.setstate(states["random"])
        _python.seeded = True
    if "numpy" in states:
        module = sys.modules["numpy.random"]
        bit_generator, state = states["numpy"]
        module.set_bit_generator(bit_generator)
        module.set_state(state)
        _numpy.seeded = True
