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

    /// A `compile_error!` for each mistake.
    pub fn into_tokens(self) -> Vec<TokenStream> {
        self.0.into_iter().flatten().map(syn::Error::into_compile_error).collect()
    }
}
