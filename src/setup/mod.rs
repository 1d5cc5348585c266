//! A first project, and checks of the machine.
