"""Carries out what the core has decided. It sends orders, stores explanations and runs power commands."""
