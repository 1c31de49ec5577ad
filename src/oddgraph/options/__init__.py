"""Option groups: the one declaration of each option's default, validator and help text.

The public functions pack their keyword arguments into these groups, and the command line derives its flags from them.
This package imports no numerical library, so that ``--help`` starts quickly.
"""
