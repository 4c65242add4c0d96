use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(json, counter = "value")]
struct User {
    id: u64,
}

fn main() {}
