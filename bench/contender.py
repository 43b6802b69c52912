"""What the measures need from anything that runs cells."""

from typing import Protocol


class Session(Protocol):
    def run(self, code: str) -> str:
        """Returns the repr of the cell's last expression once the cell is done. Raises if the cell does."""

    def close(self) -> None: ...


class Contender(Protocol):
    @property
    def name(self) -> str: ...

    def start(self) -> Session: ...
