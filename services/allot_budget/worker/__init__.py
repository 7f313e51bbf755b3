"""The Celery worker builds reports and previews, makes forecasts and sends notifications.

It does only what can safely be done twice.
"""
