use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    #[versioned(hash_tag)]
    shop: String,
}

fn main() {}
