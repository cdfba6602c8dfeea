"""Starts hubs and their surroundings, and talks to them as outside programs do."""
