import inspect
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any, get_type_hints

import pytest

import sandq
from sandq import errors
from sandq.tools import Tools


def test_state_persists_over_a_session_and_not_over_a_client(client: sandq.Client, session: sandq.Session) -> None:
    tools = Tools(session)
    assert tools.call("run_python", '{"code": "x = 6"}') == '{"status":"succeeded","exit_code":0}'
    assert json.loads(tools.run_python("x * 7"))["value"] == "42"
    assert "variables are gone" in json.loads(tools.run_python("import os; os._exit(1)"))["note"]
    fresh = Tools(client)
    fresh.run_terminal("touch f")
    assert json.loads(fresh.call("run_terminal", {"command": "ls; echo é >&2; exit 2"})) == {
        "status": "failed",
        "exit_code": 2,
        "stderr": "é\n",
    }
    assert "Nothing persists" in fresh.schemas[0]["description"] and "Nothing" not in tools.schemas[0]["description"]


def test_commands_overlap_and_a_wake_is_told(session: sandq.Session) -> None:
    tools = Tools(session)
    tools.run_terminal("mkfifo pipe")
    with ThreadPoolExecutor() as pool:
        assert "met" in list(pool.map(tools.run_terminal, ["cat pipe >kept; rm pipe; cat kept", "echo met >pipe"]))[0]
    session.hibernate()
    woken = json.loads(tools.run_terminal("cat kept"))
    assert woken["stdout"] == "met\n" and "processes and Python variables are gone. Files are kept" in woken["note"]
    assert "note" not in json.loads(tools.run_terminal("true"))


def test_the_functions_describe_themselves_as_their_schemas_do(client: sandq.Client) -> None:
    tools = Tools(client)
    for schema in tools.schemas:
        function, fields = getattr(tools, schema["name"]), schema["parameters"]["properties"]
        assert function.__name__ == schema["name"] and list(inspect.signature(function).parameters) == list(fields)
        assert list(get_type_hints(function)) == [*fields, "return"]
        assert all(f"{name}: {field['description']}" in function.__doc__ for name, field in fields.items())


def test_every_schema_describes_a_call_that_works(client: sandq.Client) -> None:
    tools = Tools(client)
    for schema in json.loads(json.dumps(tools.schemas)):
        arguments = {name: {"string": "#", "number": 200}[field["type"]] for name, field in schema["parameters"]["properties"].items()}
        assert json.loads(tools.call(schema["name"], arguments))["status"] == "succeeded"


@pytest.mark.parametrize(("last", "cut"), [(100, "[272 characters cut]"), (400_000, "[more than ")])
def test_long_output_keeps_its_ends(client: sandq.Client, last: int, cut: str) -> None:
    text = json.loads(Tools(client, max_chars=20).run_terminal(f"seq {last}"))["stdout"]
    assert text.startswith("1\n2\n") and text.endswith(f"{last}\n") and cut in text and len(text) < 70


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("run_ruby", {}),
        ("run_python", "{"),
        ("run_python", "[]"),
        ("run_python", {"code": 1}),
        ("run_python", {"code": "", "template": "other"}),
        ("run_terminal", {"command": "true", "timeout_s": 1e9}),
        ("run_terminal", {"command": "true", "timeout_s": "soon"}),
        ("run_terminal", {"command": "\x00"}),
    ],
)
def test_a_models_mistake_comes_back_with_advice(client: sandq.Client, name: str, arguments: Any) -> None:
    result = json.loads(Tools(client).call(name, arguments))
    assert result["error"] and result["advice"]


def test_a_timeout_is_a_result_and_a_dead_session_is_not(session: sandq.Session) -> None:
    assert json.loads(Tools(session).run_terminal("sleep 999", 0.05))["status"] == "timed_out"
    session.delete()
    with pytest.raises(errors.SessionEnded):
        Tools(session).run_terminal("true")
