"""The budget tree and the ledger, and the worker that builds reports. Only the API calls it."""
