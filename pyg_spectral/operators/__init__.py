"""A matrix as the evaluator sees it: something that takes steps along the nodes of a tensor."""
