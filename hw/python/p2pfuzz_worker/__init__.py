"""One rank of a p2pfuzz launch on torch.distributed, the same for every device."""
