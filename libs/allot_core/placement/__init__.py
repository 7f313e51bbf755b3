"""Finds the nodes for a job's replicas, through one search that applies the filters and the scorers.

A prefilter on GPU counts first rules out most jobs without looking at any node.
"""
