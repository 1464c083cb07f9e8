"""Checks that documented programs keep working, and that stored data keeps opening."""
