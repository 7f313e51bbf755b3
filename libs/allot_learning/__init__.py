"""Forecasts each job's run time, peak memory and chance of failing early from a site's own history.

Other packages import only `allot_learning.api`.
"""
