"""Recorded runs, the watchers who follow them live, and posts."""
