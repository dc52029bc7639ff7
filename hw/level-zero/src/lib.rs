//! Run-time bindings to Level Zero: devices, peer access and peer copies.
