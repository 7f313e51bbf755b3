"""The budget service owns the budget tree and the ledger, and only the API calls it.

Its Celery worker builds reports and previews, makes forecasts and sends notifications.
"""
