"""Runs a recipe: the ledger of open work, the steps, the retry policy, the report, and the local runner."""
