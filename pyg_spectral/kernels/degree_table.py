"""The columns of a table that gives each node of a sample its degrees in the full graph.

`AddFullDegree` stores the first four, so those are fixed. A converted loader's table has all.
"""

STORED_COLUMNS, LOADER_COLUMNS = 4, 7
INCOMING = 0  # the weight of the edges into the node, without its loops
LOOPS = 1  # the weight of its loops
LOOP_COUNT = 2
EDGE_COUNT = 3  # the number of edges into it, with its loops
LAST_LOOP = 4  # the weight of its last loop
OUTGOING = 5  # the weight of the edges out of it, without its loops
DIRECTED = 6  # 1 in every row if the full graph is directed, and 0 otherwise
