"""A matrix as the evaluator sees it, with its derivatives and compiler registration."""
