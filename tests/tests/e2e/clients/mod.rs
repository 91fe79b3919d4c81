//! Real programs, with no setting of their own for the sandbox.

mod corners;
mod everyday_work;
mod gate_page;
mod languages;
mod learning;
mod tools;
