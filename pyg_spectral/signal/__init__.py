"""What can be done with a signal on a graph without a filter."""
