use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User(u64);

fn main() {}
