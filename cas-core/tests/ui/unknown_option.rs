use cas_core::Versioned;

#[derive(Versioned, Clone)]
#[versioned(prefx = "user")]
struct User {
    id: u64,
    #[versioned(defualt)]
    age: u8,
}

fn main() {}
