"""Compares two revisions of mllint on pinned real code, and scores both against stored labels."""


class YardstickError(Exception):
    """A cause that the user can mend, worded for them."""
