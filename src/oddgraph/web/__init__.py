"""The local web application of ``oddgraph serve``: Flask views over the library, with the templates of the report."""
