"""Keeps a forecast for each live job. The models are learnt from the site's own history."""
