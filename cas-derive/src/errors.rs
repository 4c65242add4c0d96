use std::fmt::Display;

use proc_macro2::TokenStream;
use quote::ToTokens;

/// Collects mistakes, so that one build reports them all.
#[derive(Default)]
pub struct Errors(Vec<syn::Error>);

impl Errors {
    /// Reports `message`, underlining `culprit`.
    pub fn at(&mut self, culprit: impl ToTokens, message: impl Display) {
        self.push(syn::Error::new_spanned(culprit, message));
    }

    pub fn push(&mut self, error: syn::Error) {
        self.0.push(error);
    }

    /// A `compile_error!` for each mistake, if there were any.
    pub fn into_tokens(self) -> Option<TokenStream> {
        let found = !self.0.is_empty();
        found.then(|| self.0.into_iter().map(syn::Error::into_compile_error).collect())
    }
}
