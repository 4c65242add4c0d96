//! The service as its clients see it: real processes, over HTTP.

mod api;
mod client;
mod instance;
mod races;
mod rush;
