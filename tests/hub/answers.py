"""Comparing answers that hold both text and numbers."""

import pytest


def close_to(expected, tolerance=1e-5):
    """Equal to anything of the same nesting and texts, whose numbers are within `tolerance`."""
    if isinstance(expected, dict):
        return {key: close_to(value, tolerance) for key, value in expected.items()}
    if isinstance(expected, list):
        return [close_to(value, tolerance) for value in expected]
    return pytest.approx(expected, abs=tolerance) if isinstance(expected, float) else expected
