"""What fans and structuring share: bursts of one account's rows, the transfers that balance them, and routines."""
