"""The life cycle and the errors of LSP 3.17, in raw messages that a client library would refuse to send."""

import json
import re
import subprocess

from lsprotocol.types import ErrorCodes

from tests.frontends.support import DROPOUT, SCRIPTS, environment

URI = "untitled:net.py"
AT_START = {"textDocument": {"uri": URI}, "position": {"line": 0, "character": 0}}


def notification(method, params=None):
    return {"jsonrpc": "2.0", "method": method} | ({} if params is None else {"params": params})


def request(number, method, params=None):
    return notification(method, params) | {"id": number}


INITIALIZE = request("start", "initialize", {"capabilities": {}})
OPEN = notification(
    "textDocument/didOpen", {"textDocument": {"uri": URI, "languageId": "python", "version": 1, "text": DROPOUT}}
)
EXIT = notification("exit")


def converse(folder, *messages):
    """The ended process, and all that it sent."""
    bodies = [message if isinstance(message, bytes) else json.dumps(message).encode() for message in messages]
    stream = b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)
    server = subprocess.run(
        [SCRIPTS / "mllint-lsp"], input=stream, cwd=folder, env=environment(), capture_output=True, timeout=120
    )
    return server, [json.loads(body) for body in re.split(rb"Content-Length.*?\r\n\r\n", server.stdout, flags=re.S)[1:]]


def errors(replies):
    return [(reply["id"], reply["error"]["code"]) for reply in replies if "error" in reply]


def test_before_initialize_requests_are_refused_and_notifications_dropped(tmp_path):
    early = [OPEN, request(1, "textDocument/hover", AT_START), request(2, "shutdown")]
    server, replies = converse(tmp_path, *early, INITIALIZE, INITIALIZE | {"id": 3}, EXIT)
    refused = ErrorCodes.ServerNotInitialized
    assert errors(replies) == [(1, refused), (2, refused), (3, ErrorCodes.InvalidRequest)]
    assert [reply.get("id") for reply in replies] == [1, 2, "start", 3]
    assert server.stderr == b""
    assert server.returncode == 1  # `exit` without `shutdown`


def test_after_shutdown_requests_are_invalid(tmp_path):
    late = [request(2, "textDocument/hover", AT_START), OPEN, request(3, "shutdown"), INITIALIZE | {"id": 4}]
    server, replies = converse(tmp_path, INITIALIZE, request(1, "shutdown", {}), *late, EXIT)
    assert errors(replies) == [(number, ErrorCodes.InvalidRequest) for number in (2, 3, 4)]
    assert not any("method" in reply for reply in replies)
    assert server.returncode == 0


def test_a_malformed_initialize_can_be_sent_again(tmp_path):
    _, replies = converse(tmp_path, request(1, "initialize", {}), INITIALIZE, EXIT)
    assert errors(replies) == [(1, ErrorCodes.InvalidParams)]
    assert "params.capabilities" in replies[0]["error"]["message"]
    assert replies[1]["result"]["serverInfo"]["name"] == "mllint"


def test_every_malformed_request_is_answered(tmp_path):
    cases = [
        (b'{"jsonrpc": "2.0", "id": 1, "met', None, ErrorCodes.ParseError),
        (b'"\xff"', None, ErrorCodes.ParseError),
        ([request(2, "shutdown")], None, ErrorCodes.InvalidRequest),
        ({}, None, ErrorCodes.InvalidRequest),
        (request([3], "shutdown"), None, ErrorCodes.InvalidRequest),
        ({"jsonrpc": "2.0", "id": 4}, 4, ErrorCodes.InvalidRequest),
        (request(5, 7), 5, ErrorCodes.InvalidRequest),
        ({"id": 6, "method": "shutdown"}, 6, ErrorCodes.InvalidRequest),
        (OPEN | {"id": 7}, 7, ErrorCodes.InvalidRequest),
        (request(8, "textDocument/hover"), 8, ErrorCodes.InvalidParams),
        (request(9, "textDocument/hover", AT_START | {"position": {"line": -1}}), 9, ErrorCodes.InvalidParams),
        (request("ten", "textDocument/codeAction", []), "ten", ErrorCodes.InvalidParams),
        (request(11, "$/unheardOf"), 11, ErrorCodes.MethodNotFound),
    ]
    _, replies = converse(tmp_path, INITIALIZE, *(message for message, _, _ in cases), EXIT)
    assert errors(replies) == [(number, code) for _, number, code in cases]
