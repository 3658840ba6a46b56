"""Between the contract's messages and the plain values that the request path takes and gives."""
