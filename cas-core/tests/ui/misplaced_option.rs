use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(skip)]
struct User {
    #[versioned(ttl = "1h")]
    id: u64,
}

fn main() {}
