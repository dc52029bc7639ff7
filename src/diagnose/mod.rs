//! Explains a schedule's own problems in its author's terms.
