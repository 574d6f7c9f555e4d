"""Reading masks and named segments, and writing predicted masks."""
