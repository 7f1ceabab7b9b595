"""Laying pages out for print. Lengths are in points, from the top left corner of the trimmed page."""
