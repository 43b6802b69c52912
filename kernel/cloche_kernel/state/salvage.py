"""An unpickler that goes on after a failure, and knows which objects the failure has spoilt.

Later variables refer to objects inside the failed one, sound or not, so its pickle must be read to the end. Only the
unpickler that is written in Python can be made to do that.
"""

import pickle
from collections.abc import Callable, Iterator
from types import NoneType, SimpleNamespace
from typing import Any, ClassVar

from cloche_kernel.state.guards import Stalled, StallGuard
from cloche_kernel.state.names import reason_for

Operation = Callable[[Any], None]

_UP_TO_MARK = 0
# How many operands each takes from the stack. The first group pushes a new object; the second changes the one below.
_MAKERS = {
    pickle.TUPLE: _UP_TO_MARK,
    pickle.TUPLE1: 1,
    pickle.TUPLE2: 2,
    pickle.TUPLE3: 3,
    pickle.FROZENSET: _UP_TO_MARK,
    pickle.REDUCE: 2,
    pickle.NEWOBJ: 2,
    pickle.NEWOBJ_EX: 3,
    pickle.STACK_GLOBAL: 2,
}
_CHANGERS = {
    pickle.APPEND: 1,
    pickle.SETITEM: 2,
    pickle.BUILD: 1,
    **dict.fromkeys((pickle.APPENDS, pickle.SETITEMS, pickle.ADDITEMS), _UP_TO_MARK),
}
_ATOMS = frozenset(map(id, (NoneType, bool, int, float, str, bytes)))
_STANDARD: dict[int, Operation] = pickle._Unpickler.dispatch


class _Missing:
    """Takes the place of an object that could not be made."""

    def __init__(self, operands: list[Any]) -> None:
        self.operands = operands


def _surviving(opcode: bytes, count: int, *, makes: bool) -> Operation:
    return lambda unpickler: unpickler.attempt(_STANDARD[opcode[0]], count, makes)


class SalvagingUnpickler(pickle._Unpickler):
    stack: list[Any]
    metastack: list[list[Any]]
    dispatch: ClassVar[dict[int, Operation]] = {
        **_STANDARD,
        **{opcode[0]: _surviving(opcode, count, makes=True) for opcode, count in _MAKERS.items()},
        **{opcode[0]: _surviving(opcode, count, makes=False) for opcode, count in _CHANGERS.items()},
        pickle.POP[0]: lambda unpickler: unpickler.discard_result(),
    }

    def __init__(
        self, read: Callable[[int], memoryview], buffers: Iterator[memoryview], memo: dict[int, Any], stalls: StallGuard
    ) -> None:
        file = SimpleNamespace(read=lambda count: bytes(read(count)), readline=bytes)
        super().__init__(file, buffers=buffers)
        self.memo = dict(memo)
        self._stalls = stalls
        self._flaws: dict[int, str] = {}
        self._holders: dict[int, list[object]] = {}
        self._stalled_on: dict[object, str] = {}
        self._last_operands: list[Any] = []
        # The spoilt objects and their parts.
        self.casualties: list[object] = []
        self.missing_names: set[str | None] = set()

    def flaw_of(self, value: object) -> str | None:
        return self._flaws.get(id(value))

    def attempt(self, operation: Operation, count: int, makes: bool) -> None:
        operands = self._last_operands = self.stack[-count:]
        stack = self.stack if count else self.metastack[-1]
        depth = len(stack) - count
        inputs = operands if makes else [stack[depth - 1], *operands]
        flaw = next(filter(None, map(self.flaw_of, inputs)), None) or self._run(operation, inputs, makes)
        if flaw is None:
            for operand in operands:
                self._note_holder(stack[-1], operand)
            return
        if self.stack is not stack:
            vars(pickle._Unpickler)["pop_mark"](self)
        del stack[depth:]
        if makes:
            stack.append(_Missing(operands))
        self.casualties.append(operands)
        self._spoil(stack[-1], flaw)

    def discard_result(self) -> None:
        """A state setter is called as setter(target, state) with the target below it, and its result is dropped."""
        if not self.stack:
            _STANDARD[pickle.POP[0]](self)
            return
        result = self.stack.pop()
        arguments = self._last_operands[-1] if self._last_operands else None
        if not self.stack or not self._is_setter_call(arguments):
            return
        if flaw := self.flaw_of(result):
            self._spoil(self.stack[-1], flaw)
        else:
            self._note_holder(self.stack[-1], arguments)

    def _is_setter_call(self, arguments: Any) -> bool:
        if type(arguments) is _Missing:
            arguments = tuple(arguments.operands)
        return type(arguments) is tuple and len(arguments) == 2 and arguments[0] is self.stack[-1]

    def _run(self, operation: Operation, inputs: list[Any], makes: bool) -> str | None:
        """Returns the reason if it fails."""
        # Waiting once for each instance of a class that hangs would take too long.
        culprit = (operation, id(inputs[0] if makes else type(inputs[0]))) if inputs else None
        if culprit in self._stalled_on:
            return self._stalled_on[culprit]
        try:
            self._stalls.call(lambda: operation(self))
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            reason = str(error) if isinstance(error, Stalled) else reason_for(error, "loading")
            if isinstance(error, Stalled):
                self._stalled_on[culprit] = reason
            elif isinstance(error, NameError):
                self.missing_names.add(error.name)
            return reason
        return None

    def _note_holder(self, holder: object, part: object) -> None:
        """In a cycle, a part can turn out to be spoilt after it has been put into something else."""
        if id(type(part)) not in _ATOMS and id(type(holder)) not in _ATOMS:
            # The part is kept too, so that no other object can take its address.
            self._holders.setdefault(id(part), [part]).append(holder)

    def _spoil(self, value: object, flaw: str) -> None:
        pending = [value]
        while pending:
            value = pending.pop()
            if id(value) not in self._flaws:
                self._flaws[id(value)] = flaw
                self.casualties.append(value)
                pending += self._holders.pop(id(value), [])
