//! A finding told to people: in Markdown, as a page, and on the terminal.

pub mod escape;
mod terminal;

pub use terminal::summary;
