//! A finding, written up for a maintainer.
