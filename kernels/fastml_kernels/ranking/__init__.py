"""Learning to rank: the rows of each query, their NDCG, and LambdaMART's gradients."""
