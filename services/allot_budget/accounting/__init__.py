"""The ledger of GPU time, and the answers that are read from it. It counts the same intervals as the scheduler does."""
