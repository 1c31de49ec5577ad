"""Interprets text: column aliases, header and footer rows, numbers and datetimes."""
