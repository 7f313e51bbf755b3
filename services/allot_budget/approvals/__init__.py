"""What becomes of an edit or a request for time that someone sends. An approval is an ordinary edit."""
