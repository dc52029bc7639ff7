//! Names every public path of release d317e18. It passes by compiling.
//!
//! The lists are that release's, so they never change: if one stops compiling, so does a user's
//! program. `scripts/semver-check` checks the rest, and compares `verdicts.txt`.

/// Takes modules, each with entries of these kinds:
///
/// - `use { ITEMS }`: items with nothing more to check.
/// - `impl TYPE { NAMES }`: its constants, and its functions that have no type parameters.
/// - `struct` and `enum`: an exhaustive type, with all its fields or variants.
/// - `fields` and `variants`: a type that may gain more.
macro_rules! released {
    ($($module:path { $($kind:tt $($name:ident)? { $($members:tt)* })* })*) => {$(
        const _: fn() = || {
            #[allow(unused_imports, clippy::single_component_path_imports)]
            use $module as module;
            $(entry!($kind $($name)? { $($members)* });)*
        };
    )*};
}

macro_rules! entry {
    (use { $($item:ident)* }) => {
        #[allow(unused_imports)]
        use module::{$($item as _),*};
    };
    (impl $name:ident { $($member:ident)* }) => {
        $(let _ = module::$name::$member;)*
    };
    (struct $name:ident { $($field:tt)* }) => {
        let _ = |module::$name { $($field: _),* }: module::$name| ();
    };
    (fields $name:ident { $($field:tt)* }) => {
        let _ = |module::$name { $($field: _,)* .. }: module::$name| ();
    };
    (enum $name:ident { $($variant:ident $(($($field:tt)*))?)* }) => {
        let _ = |value: module::$name| match value {
            $(module::$name::$variant { $($($field: _),*)? } => ()),*
        };
    };
    (variants $name:ident { $($variant:ident $(($($field:tt)*))?)* }) => {
        let _ = |value: module::$name| {
            matches!(value, $(module::$name::$variant { $($($field: _),*)? })|*)
        };
    };
}

mod generic;
mod hw;
mod root;
mod schedule;
mod sim;
