//! Runs p2pfuzz schedules on oneCCL and torch.distributed.

pub mod peer;
