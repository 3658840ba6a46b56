"""Calls made without the client, so that they can stall or be too large."""

import threading
from contextlib import contextmanager

import grpc

HEALTH = "/grpc.health.v1.Health/Check"
WATCH = "/grpc.health.v1.Health/Watch"
REFLECTION = "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
LOAD = "/privacy_accountant.v1.AdminService/LoadTable"


def path_of(method):
    return f"/privacy_accountant.v1.AccountantService/{method}"


class Raw:
    """One connection. Its window stays small, so a reply that is not read stays on the server."""

    def __init__(self, channel, token):
        self._channel = channel
        self._metadata = [("authorization", f"Bearer {token}")] if token else []
        self.closing = threading.Event()

    def call(self, path, message, **options):
        return self._channel.unary_unary(path).future(message, metadata=self._metadata, **options)

    def unread(self, path, message):
        return self._channel.unary_stream(path)(message, metadata=self._metadata)

    def stall(self, path, *first, replies=True):
        """Sends these messages, and never the next."""

        def messages():
            yield from first
            self.closing.wait()

        channel = self._channel
        start = channel.stream_stream(path) if replies else channel.stream_unary(path).future
        return start(messages(), metadata=self._metadata)


@contextmanager
def raw(address, token=None):
    options = [
        ("grpc.http2.bdp_probe", 0),
        ("grpc.max_receive_message_length", -1),
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.enable_retries", 0),
    ]
    with grpc.insecure_channel(address, options) as channel:
        connection = Raw(channel, token)
        try:
            yield connection
        finally:
            connection.closing.set()
