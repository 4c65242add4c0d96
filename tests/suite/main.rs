//! Every test that needs a real server. They share one binary so that they are linked once.

mod conformance;
mod examples;
mod harness;
mod imports;
mod layers;
mod redis_store;
mod source;
