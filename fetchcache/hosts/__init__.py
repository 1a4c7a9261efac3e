"""What stands before every request to a host."""
