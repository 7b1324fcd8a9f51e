"""Entities and slots."""
