//! Properties of the language, the model and the tester, on the simulator.

mod checker;
mod machine;
mod search;
mod text;
