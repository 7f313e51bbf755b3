"""Holds the charts, tables and forms that pages are put together from. Several pages share most of them."""
