use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(ttl = "200y")]
struct User {
    id: u64,
}

fn main() {}
