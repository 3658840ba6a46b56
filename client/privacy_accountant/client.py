"""The two clients, which differ only in how they wait."""

import asyncio
import time
from functools import cached_property
from typing import Any, Self

import grpc

from privacy_accountant.audit_methods import AuditMethods
from privacy_accountant.batch_methods import BatchMethods
from privacy_accountant.calls import Awaiting, Blocking, Steps, methods_of
from privacy_accountant.dataset_methods import DatasetMethods
from privacy_accountant.methods import Methods
from privacy_accountant.query_methods import QueryMethods
from privacy_accountant.token_methods import TokenMethods


class _AllMethods(QueryMethods, BatchMethods, Methods, DatasetMethods, TokenMethods, AuditMethods):
    pass


class Client(_AllMethods, Blocking):
    """A connection to the service. Threads may share it."""

    def _open(self) -> None:
        self._channel = self._endpoint.channel()
        self._methods = methods_of(self._channel)

    def _run(self, steps: Steps[Any]) -> Any:
        outcome = None
        try:
            while True:
                step = steps.send(outcome)
                if not isinstance(step, tuple):
                    time.sleep(step)
                    continue
                method, request, timeout = step
                try:
                    outcome = self._methods[method](request, timeout, self._metadata)
                except grpc.RpcError as error:
                    outcome = error
        except StopIteration as finished:
            return finished.value

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class AsyncClient(_AllMethods, Awaiting):
    """The methods of Client as coroutines. It belongs to the event loop of its first call."""

    def _open(self) -> None:
        """Waits for the first call, since there may be no event loop yet."""

    @cached_property
    def _channel(self) -> grpc.aio.Channel:
        return self._endpoint.async_channel()

    @cached_property
    def _methods(self) -> dict[str, Any]:
        return methods_of(self._channel)

    async def _run(self, steps: Steps[Any]) -> Any:
        outcome = None
        try:
            while True:
                step = steps.send(outcome)
                if not isinstance(step, tuple):
                    await asyncio.sleep(step)
                    continue
                try:
                    outcome = await self._carry_out(*step)
                except grpc.RpcError as error:
                    outcome = error
        except StopIteration as finished:
            return finished.value

    async def _carry_out(self, method: str, request: Any, timeout: float | None) -> Any:
        if method not in ("LoadTable", "EraseRows"):
            return await self._methods[method](request, timeout=timeout, metadata=self._metadata)
        # grpc.aio would read the file on the event loop, and lose a refusal that comes mid-stream.
        with self._endpoint.channel() as channel:  # closing it ends the upload of a cancelled task
            upload = methods_of(channel)[method]
            return await asyncio.to_thread(upload, request, timeout, self._metadata)

    async def close(self) -> None:
        await self._channel.close(None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
