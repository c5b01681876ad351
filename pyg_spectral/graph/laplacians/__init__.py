"""The matrices that can be made of a graph, with one file for each kind."""
