"""The demo's deployments. Their prices are made up, in the proportions that providers use."""

from typing import Any, NamedTuple


class Model(NamedTuple):
    name: str
    cache_seconds: int
    pricing: dict[str, str]
    upstreams: dict[str, dict[str, int]]


LARGE = Model(
    "simulated-large",
    1800,
    {"prompt": "0.000005", "completion": "0.000025", "cacheRead": "0.0000005", "cacheWrite": "0.00000625"},
    {"simulated-east": {"weight": 2}, "simulated-west": {"weight": 1}, "simulated-spare": {"tier": 1}},
)
# Its cache is brief, so that some prompts expire while one watches.
SMALL = Model(
    "simulated-small",
    3,
    {"prompt": "0.000001", "completion": "0.000005", "cacheRead": "0.0000001", "cacheWrite": "0.00000125"},
    {"simulated-north": {}, "simulated-south": {}},
)
MODELS = (LARGE, SMALL)


def document(provider_url: str, user_key: str, traffic_key: str) -> dict[str, Any]:
    """In the form of the configuration file."""
    models = {
        model.name: {
            "pinSeconds": model.cache_seconds,
            "pricing": model.pricing,
            "upstreams": [
                {"id": name, "baseUrl": f"{provider_url}/{name}", **fields} for name, fields in model.upstreams.items()
            ],
        }
        for model in MODELS
    }
    return {"models": models, "keys": {user_key: {"project": "demo"}, traffic_key: {"project": "simulated-clients"}}}
