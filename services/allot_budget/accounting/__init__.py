"""Keeps the ledger of GPU time, and answers questions from it. It counts the same intervals as the scheduler does."""
