use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(index(by_owner = (owner, due)), index(untyped = |task| [task.id]))]
struct Task {
    id: u64,
    owner: String,
    due: Option<u64>,
}

#[derive(Versioned, Clone)]
#[versioned(index(by_name: String = |user| user.name.clone()))]
struct User {
    id: u64,
    name: String,
}

fn main() {}
