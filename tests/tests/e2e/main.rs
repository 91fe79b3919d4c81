//! Black-box tests of the built binaries, each in a sealed lab of its own.

mod guest;
mod lab;
