"""A reader's state, as plain values that JSON can hold."""

import base64
from collections.abc import Mapping
from typing import Any

from feedline import _native
from feedline._errors import Error, WrongKindError

State = dict[str, Any]


def to_dict(state: bytes) -> State:
    return {
        "version": _native.STATE_VERSION,
        "epoch": _native.epoch_of_state(state),
        "data": base64.b64encode(state).decode(),
    }


def at_start_of(epoch: int) -> State:
    return to_dict(_native.state_at_start_of(epoch))


def to_bytes(state: Mapping[str, Any]) -> bytes:
    if not isinstance(state, Mapping):
        raise WrongKindError.of("state", state, "the dict that state_dict returned")
    try:
        data = base64.b64decode(state["data"], validate=True)
    except (KeyError, TypeError, ValueError):
        data = b""
    if (epoch := _native.epoch_of_state(data)) != state.get("epoch"):
        raise Error(
            f"The state is damaged: it says epoch {state.get('epoch')!r}, but its data is from "
            f"epoch {epoch}. Resume from a state as it was saved.",
            "DATA_LOSS",
        )
    return data
