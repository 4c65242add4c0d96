use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(prefix = user, counter = "")]
struct User {
    id: u64,
}

fn main() {}
