//! Properties of the language, the model and the tester, on the simulator.
