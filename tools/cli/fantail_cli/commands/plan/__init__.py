"""`fantail plan`, against a cluster or against files."""
