"""What a worker has to tell the database, and the one transaction that does it."""

import msgspec
from django.db import transaction

from gateway.bindings import storing as bindings
from gateway.bindings.references import Owner
from gateway.ledger import storing as ledger
from gateway.ledger.limits import Bucket
from gateway.ledger.rows import Estimate, Row


class Batch(msgspec.Struct):
    rows: list[Row] = []
    owners: dict[str, Owner] = {}
    estimates: list[Estimate] = []
    buckets: list[Bucket] = []

    def __bool__(self) -> bool:
        return bool(self.rows or self.owners or self.estimates or self.buckets)

    def store(self, *, may_be_stored: bool = False) -> None:
        """A commit can succeed unheard, so a batch that is tried again says so."""
        with transaction.atomic():
            ledger.store_rows(self.rows, self.estimates, may_be_stored=may_be_stored)
            bindings.store_owners(self.owners)
            ledger.store_buckets(self.buckets)
