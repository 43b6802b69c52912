"""Reads what the Python SDK returns for a cell."""

from typing import Any

from e2b_code_interpreter import Execution, Sandbox


def succeed(sandbox: Sandbox, code: str, **options: Any) -> Execution:
    run = sandbox.run_code(code, **options)
    assert run.error is None, f"{run.error}\n{stderr_of(run)}"
    return run


def stdout_of(run: Execution) -> str:
    return "".join(run.logs.stdout)


def stderr_of(run: Execution) -> str:
    return "".join(run.logs.stderr)
