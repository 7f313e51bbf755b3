"""The loop: events in, allot_core, one commit, orders out."""
