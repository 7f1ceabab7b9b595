"""Stateless tensor functions. `reference` holds each one's plain twin."""
