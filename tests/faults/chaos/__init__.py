"""Real faults against a real site while jobs flow, in network and mount namespaces of its own. Needs root."""
