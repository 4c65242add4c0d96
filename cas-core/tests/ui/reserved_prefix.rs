use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(prefix = "_cas:user")]
struct User {
    id: u64,
}

fn main() {}
