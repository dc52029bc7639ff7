//! Generating and shrinking keep their promises.
