"""The commands with which managers share out GPU time. They cover budgets, requests, bookings and usage."""
