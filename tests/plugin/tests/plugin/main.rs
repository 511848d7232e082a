//! Tests of the plug-in boundary and the conformance kit, through public APIs.

mod boundary;
mod cli;
mod example;
mod kit;
mod loading;
mod protocol;
mod support;
mod wire_format;
