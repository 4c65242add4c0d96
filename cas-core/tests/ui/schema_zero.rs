use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(schema = 0)]
struct User {
    id: u64,
}

fn main() {}
