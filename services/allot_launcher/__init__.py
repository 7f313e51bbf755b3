"""This is `allot up`, which starts and watches every service and a Redis on one machine.

It also has backups and the demo.
"""
