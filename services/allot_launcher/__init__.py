"""`allot up`: starts and watches every service, and a Redis, on one machine."""
