use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(ttl = "999us")]
struct User {
    id: u64,
}

fn main() {}
