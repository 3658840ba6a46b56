"""The token in a call's headers."""

from base64 import b64decode
from contextlib import suppress

import grpc


def bearer_token(context: grpc.ServicerContext) -> str:
    """Database drivers send it as the password of basic authentication, with any user name."""
    for key, value in context.invocation_metadata():
        if key == "authorization" and isinstance(value, str):
            scheme, _, given = value.partition(" ")
            if scheme.lower() == "bearer":
                return given.strip()
            if scheme.lower() == "basic":
                with suppress(ValueError):  # some leave out the padding
                    return b64decode(f"{given}==").decode().partition(":")[2].strip()
    return ""
