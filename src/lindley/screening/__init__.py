"""One test for each of many candidate columns."""
