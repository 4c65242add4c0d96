use cas_core::Versioned;

#[derive(Versioned, Clone)]
struct User<'a> {
    id: u64,
    name: &'a str,
}

fn main() {}
