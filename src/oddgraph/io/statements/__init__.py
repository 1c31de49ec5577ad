"""Reads account statements, whose rows have an account, a counterparty and a direction, as transfers.

`columns` recognises the layout, `omissions` removes the rows that are not transactions, `rows` gives each row a payer
and a payee, and `transfers` completes the graph.
"""
