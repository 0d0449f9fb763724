"""Microsoft Entra tokens, from azure-identity."""

import asyncio
import logging
import os
from typing import Any

from azure.core.credentials import AccessTokenInfo
from azure.core.exceptions import AzureError, ClientAuthenticationError
from azure.core.pipeline.transport import AsyncioRequestsTransport
from azure.identity import AzureAuthorityHosts
from azure.identity.aio import ClientSecretCredential, DefaultAzureCredential

from gateway.providers.credentials import CredentialError, Lease
from gateway.providers.credentials.token_http import TokenSession, refusal_code
from models_config.providers.credentials import ENTRA_SCOPES
from models_config.snapshot import Auth

logging.getLogger("azure.identity").setLevel(logging.ERROR)  # Its warnings quote whatever the token service said.


def fetch(auth: Auth, key: str) -> Lease:
    scope = auth.scope or ENTRA_SCOPES[0]
    if not key and scope not in ENTRA_SCOPES:
        raise CredentialError("may not ask for that scope with this machine's own identity")
    try:
        # The asynchronous credentials need one call, where the others first fetch the tenant's metadata.
        token = asyncio.run(_new_token(auth, key, scope))
    except ClientAuthenticationError as error:
        problem = "was refused a token by Entra" if key else "has no key, and got no token for this machine's identity"
        raise CredentialError(problem + refusal_code(error)) from None
    except AzureError:
        raise CredentialError("could not reach Entra's token service, or got no token from it") from None
    return Lease.of_token(token.token, token.expires_on)


async def _new_token(auth: Auth, key: str, scope: str) -> AccessTokenInfo:
    """A credential that was kept would answer from its cache, even after a 401."""
    with TokenSession() as session:
        options: dict[str, Any] = {"transport": AsyncioRequestsTransport(session=session, session_owner=False)}
        if scope.endswith(".us/.default") and not os.environ.get("AZURE_AUTHORITY_HOST"):
            options["authority"] = AzureAuthorityHosts.AZURE_GOVERNMENT
        credential: ClientSecretCredential | DefaultAzureCredential
        if key:
            credential = ClientSecretCredential(auth.tenant_id, auth.client_id, key, retry_total=1, **options)
        else:
            chosen = {"managed_identity_client_id": auth.client_id, "workload_identity_tenant_id": auth.tenant_id}
            credential = DefaultAzureCredential(**options, **{name: id for name, id in chosen.items() if id})
        async with credential:
            return await credential.get_token_info(scope)
