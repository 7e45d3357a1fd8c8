"""The messages that the app and a worker process exchange, pickled, over its standard input and output."""

from enum import Enum, auto
from typing import Any, NamedTuple


class Placeholder(Enum):
    """Stands in a request for an argument that cannot be pickled."""

    PROGRESS_CALLBACK = auto()  # the server substitutes a callback that sends `PROGRESS` responses


class Request(NamedTuple):
    """A call of one function of `WorkerApi`."""

    call_id: int
    module_name: str
    function_name: str
    arguments: tuple[Any, ...]


class ResponseKind(Enum):
    """What a response holds. Each call ends with exactly one `RESULT` or `ERROR`."""

    PROGRESS = auto()  # a `Progress`
    RESULT = auto()  # the function's return value
    ERROR = auto()  # a `TaggerError`


class Response(NamedTuple):
    """A message about the request that has the same `call_id`."""

    call_id: int
    kind: ResponseKind
    value: Any
