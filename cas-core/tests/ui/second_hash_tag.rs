use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    #[versioned(id, hash_tag)]
    shop: String,
    #[versioned(id, hash_tag)]
    name: String,
}

fn main() {}
