from gateway.db.journal import Section, Spool

__all__ = ["Section", "Spool"]
