"""The data, the cases and the runs behind the accuracy section."""
