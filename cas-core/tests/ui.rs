//! Each misuse of the derive is one clear error. `TRYBUILD=overwrite` renews the expected output.

#[test]
fn misuse_does_not_compile() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("tests/ui/*.rs");
    if cfg!(feature = "bincode") {
        cases.compile_fail("tests/ui/bincode/*.rs");
    } else {
        cases.compile_fail("tests/ui/no_bincode/*.rs");
    }
}
