"""The routes that reach an upstream."""

from typing import ClassVar

from rest_framework.request import Request

from gateway.providers.base import Address
from gateway.proxy.base_view import ProxyView
from gateway.proxy.exchange import Exchange
from models_config.interfaces import Interface, Operation


class RelayView(ProxyView):
    operation: ClassVar[Operation]

    def get_interface(self) -> Interface:
        return self.operation.interface

    async def relay(self, operation: Operation, response_id: str = "", deployment: str | None = None) -> None:
        incoming = self.incoming
        self.row.operation = operation.name.lower()
        address = Address(operation, incoming.client.query, response_id, deployment)
        await Exchange(incoming.worker, incoming.client, self.caller, address, self.row).run()


class PostView(RelayView):
    async def post(self, request: Request, response_id: str = "", deployment: str | None = None) -> None:
        await self.relay(self.operation, response_id, deployment)


class GetView(RelayView):
    async def get(self, request: Request, response_id: str) -> None:
        await self.relay(self.operation, response_id)


class ChatView(PostView):
    operation = Operation.CHAT


class MessagesView(PostView):
    operation = Operation.CREATE_MESSAGE


class CountTokensView(PostView):
    operation = Operation.COUNT_TOKENS


class ResponsesView(PostView):
    operation = Operation.CREATE_RESPONSE


class CompactView(PostView):
    operation = Operation.COMPACT


class InputTokensView(PostView):
    operation = Operation.COUNT_INPUT_TOKENS


class CancelResponseView(PostView):
    operation = Operation.CANCEL_RESPONSE


class InputItemsView(GetView):
    operation = Operation.LIST_INPUT_ITEMS


class StoredResponseView(GetView):
    operation = Operation.RETRIEVE_RESPONSE

    async def delete(self, request: Request, response_id: str) -> None:
        await self.relay(Operation.DELETE_RESPONSE, response_id)
