"""What a loader knows of its full graph, and how it draws neighbours."""
