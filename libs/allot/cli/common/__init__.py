"""These modules hold what several commands share: options, tables and progress bars. No command is defined here."""
