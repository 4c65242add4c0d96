use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(ttl = 30)]
struct User {
    id: u64,
}

fn main() {}
