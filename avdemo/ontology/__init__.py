"""The sound classes that the tasks share, and how a user's text maps to them."""
