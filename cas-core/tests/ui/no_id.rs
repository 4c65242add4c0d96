use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User {
    name: String,
}

fn find<T: Versioned>(_: &T::Id<'_>) {}

fn main() {
    find::<User>(&7);
}
