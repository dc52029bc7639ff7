//! Cuts a schedule down, statement by statement, while it keeps some property.
