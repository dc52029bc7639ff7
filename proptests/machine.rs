//! With no fault, every timing gives the predicted reads.
