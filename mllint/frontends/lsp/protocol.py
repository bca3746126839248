"""The life cycle and the errors of LSP 3.17, where pygls answers with a traceback or not at all."""

from enum import Enum, auto
from typing import Any

from cattrs import transform_error
from lsprotocol import types
from pygls.exceptions import (
    JsonRpcException,
    JsonRpcInvalidParams,
    JsonRpcInvalidRequest,
    JsonRpcServerNotInitialized,
)
from pygls.protocol import LanguageServerProtocol


class _Stage(Enum):
    NEW = auto()
    RUNNING = auto()
    SHUT_DOWN = auto()


class StrictProtocol(LanguageServerProtocol):
    exit_code = 0
    _stage = _Stage.NEW

    def structure_message(self, data: dict[str, Any]) -> dict[str, Any]:
        """Put off until `handle_message`: a failure while the JSON is read loses the id that its answer needs."""
        return data

    def handle_message(self, message: Any) -> None:
        if not isinstance(message, dict):
            self.refuse(None, JsonRpcInvalidRequest("a message must be a JSON object"))
        elif "method" not in message and ("result" in message or "error" in message):
            super().handle_message(super().structure_message(message))
        elif "id" not in message and isinstance(message.get("method"), str):
            self._notify(message)
        elif type(message.get("id")) not in (int, str):
            self.refuse(None, JsonRpcInvalidRequest("a request's `id` must be an integer or a string"))
        else:
            try:
                request = self._admit(message)
            except JsonRpcException as error:
                self.refuse(message["id"], error)
            else:
                super().handle_message(request)

    def refuse(self, request_id: int | str | None, error: JsonRpcException) -> None:
        # A dictionary, because lsprotocol would leave out an id that is null.
        self._send_data({"jsonrpc": self.VERSION, "id": request_id, "error": error.to_response_error()})

    def _notify(self, message: dict[str, Any]) -> None:
        if message["method"] == types.EXIT:
            self.exit_code = 0 if self._stage is _Stage.SHUT_DOWN else 1
        elif self._stage is not _Stage.RUNNING:
            return
        super().handle_message(self._structured(message))

    def _admit(self, message: dict[str, Any]) -> Any:
        method = message.get("method")
        if not isinstance(method, str):
            raise JsonRpcInvalidRequest("a request's `method` must be a string")
        if self._stage is _Stage.NEW and method != types.INITIALIZE:
            raise JsonRpcServerNotInitialized(f"`{method}` came before `initialize`")
        if self._stage is _Stage.RUNNING and method == types.INITIALIZE:
            raise JsonRpcInvalidRequest("`initialize` may be sent only once")
        if self._stage is _Stage.SHUT_DOWN:
            raise JsonRpcInvalidRequest(f"`{method}` came after `shutdown`")
        request = self._structured(message)
        if not hasattr(request, "id"):
            raise JsonRpcInvalidRequest(f"`{method}` is a notification, and takes no `id`")
        self._stage = _Stage.SHUT_DOWN if method == types.SHUTDOWN else _Stage.RUNNING
        return request

    def _structured(self, message: dict[str, Any]) -> Any:
        if message.get("jsonrpc") != self.VERSION:
            raise JsonRpcInvalidRequest(f'`jsonrpc` must be "{self.VERSION}"')
        try:
            return super().structure_message({"params": None} | message)  # they may be left out
        except JsonRpcException as error:
            faults = "; ".join(transform_error(error.__cause__ or error))
            raise JsonRpcInvalidParams(f"`{message['method']}` has wrong parameters: {faults}") from error
