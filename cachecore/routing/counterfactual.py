"""What a request would have read from a cache, had every request gone to an upstream drawn by weight. Pure."""

from typing import NamedTuple

from models_config.prices import Prices


class Draw(NamedTuple):
    """The upstreams that have one weight and one price list."""

    chance: float
    prices: Prices | None
    cache_read: int  # The tokens that such an upstream would have read, on average.
    writes_long: bool = False
