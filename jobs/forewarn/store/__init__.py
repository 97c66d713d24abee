"""The store: the Delta ledger, and a copy of every bundle that has scored."""
