//! Real programs, with no setting of their own for the sandbox.

mod everyday_work;
mod languages;
mod tools;
