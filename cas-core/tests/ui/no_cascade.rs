use cas_core::Versioned;

fn find<T: Versioned>(_: &T::Id<'_>) {}

#[derive(Versioned, Clone)]
#[versioned(ttl = "soon")]
struct User {
    #[versioned(id, default)]
    name: String,
    #[versioned(alias)]
    visits: u32,
}

fn main() {
    find::<User>("ada");
    let _ = User::FIELDS.visits;
}
