use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    id: u64,
    balance: i64,
}

fn main() {
    let _ = User::FIELDS.balanse;
}
