"""Times one tensor-parallel MLP, forward and backward, in each way of communicating."""
