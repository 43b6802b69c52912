"""Runs and contexts through both Python SDKs."""

import base64

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException
from e2b_code_interpreter import Context


def test_cells_share_state_and_are_counted(sbx):
    first, second = sbx.run_code("x = 6"), sbx.run_code("x * 7")
    assert (first.execution_count, first.text, first.results) == (1, None, [])
    assert (second.execution_count, second.text) == (2, "42")


def test_callbacks_get_each_kind_of_output(sbx):
    out, err, results, errors = [], [], [], []
    execution = sbx.run_code(
        "import sys; print('a', 1); print('b', file=sys.stderr); display('shown'); 1 / 0",
        on_stdout=out.append,
        on_stderr=err.append,
        on_result=results.append,
        on_error=errors.append,
    )
    assert [message.line for message in out] == execution.logs.stdout == ["a 1\n"]
    assert [message.line for message in err] == execution.logs.stderr == ["b\n"]
    assert [(result.text, result.is_main_result) for result in results] == [("shown", False)]
    assert errors == [execution.error]
    assert (execution.error.name, execution.error.value) == ("ZeroDivisionError", "division by zero")
    assert "1 / 0" in execution.error.traceback


def test_line_separators_in_output_do_not_break_the_stream(sbx):
    text = "a\u2028b\u2029c\x85d\re\x0bf😀\n"
    assert "".join(sbx.run_code(f"print({text!a}, end='')").logs.stdout) == text


def test_an_analysis_from_upload_to_chart(sbx):
    sbx.files.write("sales.csv", "month,units\n1,3\n2,5\n")
    execution = sbx.run_code(
        "import pandas as pd, matplotlib.pyplot as plt\n"
        "sales = pd.read_csv('/mnt/data/sales.csv')\n"
        "plt.plot(sales.month, sales.units); plt.savefig('sales.png'); plt.show()\n"
        "sales"
    )
    chart, table = execution.results
    assert base64.b64decode(chart.png)[:4] == sbx.files.read("sales.png", format="bytes")[:4] == b"\x89PNG"
    assert table.data == {"month": [1, 2], "units": [3, 5]}
    assert "<table" in table.html


def test_envs_hold_for_one_run(sdk):
    sbx = sdk.create(envs={"A": "sandbox"})
    read = "import os; os.environ['A'], os.environ.get('B')"
    assert sbx.run_code(read, envs={"A": "run", "B": "run"}).text == "('run', 'run')"
    assert sbx.run_code(read).text == "('sandbox', None)"


def test_language_chooses_a_default_context(sbx):
    assert sbx.run_code("[1, 2].length", language="js").text == "2"


def test_the_clients_timeout_interrupts_the_run(sbx):
    sbx.run_code("import time; kept = 1")
    with pytest.raises(TimeoutException):
        sbx.run_code("time.sleep(600)", timeout=0.3)
    assert sbx.run_code("kept").text == "1"


def test_contexts(sbx):
    assert [context.language for context in sbx.list_code_contexts()] == ["python", "javascript"]
    context = sbx.create_code_context(cwd="/tmp")
    assert (context.language, context.cwd) == ("python", "/tmp")
    assert sbx.list_code_contexts()[-1] == context

    sbx.run_code("x = 'default'")
    assert sbx.run_code("x", context=context).error.name == "NameError"
    assert sbx.run_code("import os; x = os.getcwd(); x", context=context).text == "/tmp"

    sbx.restart_code_context(context)
    restarted = sbx.run_code("x", context=context)
    assert (restarted.error.name, restarted.execution_count) == ("NameError", 1)
    assert sbx.run_code("x").text == "default"

    sbx.remove_code_context(context.id)
    assert context not in sbx.list_code_contexts()


def test_unknown_contexts_and_languages(sbx):
    absent = Context("absent", "python", "/")
    for call in (sbx.restart_code_context, sbx.remove_code_context, lambda context: sbx.run_code("", context=context)):
        with pytest.raises(NotFoundException):
            call(absent)
    for call in (sbx.create_code_context, lambda language: sbx.run_code("", language=language)):
        with pytest.raises(SandboxException, match="cobol"):
            call(language="cobol")
    assert len(sbx.list_code_contexts()) == 2
