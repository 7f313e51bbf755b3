"""The pages about the site as a whole: its front page, nodes, schedule and people, and signing in."""
