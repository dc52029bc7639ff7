//! Run-time bindings to the point-to-point API of oneCCL.
