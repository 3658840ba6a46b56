"""All that must be right for privacy to hold, with the engines and the ledger's commit. No I/O."""
