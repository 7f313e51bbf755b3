"""What crosses a wire or lies in a user's file: units, the job spec, API bodies and stream messages."""
