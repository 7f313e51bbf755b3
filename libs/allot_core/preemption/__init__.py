"""Works out which running jobs a waiting one may stop, which it should, and when it can be promised their GPUs.

It only returns plans with their figures, which the actions carry out.
"""
