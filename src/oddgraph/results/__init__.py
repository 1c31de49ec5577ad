"""The return types of the public functions: `Ranking`, `Match` and `Matches`.

This package may not import `oddgraph.report`, which is a higher layer. So each `_repr_html_` binds its notebook view
late, through `pkgutil.resolve_name`.
"""
