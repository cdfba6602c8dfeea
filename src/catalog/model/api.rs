//! The four model APIs, and where each reports its tokens.

use std::sync::{Arc, LazyLock};

use super::{CACHE_WRITE, CACHED_INPUT, INPUT, OUTPUT};
use crate::catalog::error_rule::ErrorRule;
use crate::catalog::reading::Plan;
use crate::catalog::terms::Counts;
use crate::usage::Count;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
    Embeddings,
    /// Anthropic's. The others are OpenAI's.
    Messages,
}

/// Counts that are not charged themselves, but show whether the output includes the reasoning.
const REASONING: usize = OUTPUT + 1;
const TOTAL: usize = OUTPUT + 2;

static PLANS: LazyLock<[Arc<Plan>; 4]> = LazyLock::new(|| {
    let rule =
        |pointer: &str, is: Option<&str>| ErrorRule { pointer: pointer.into(), is: is.map(Into::into), is_not: None };
    let errors = [
        rule("/error", None),
        rule("/type", Some("error")),
        rule("/object", Some("error")),
        rule("/type", Some("response.failed")),
        rule("/status", Some("failed")),
    ];
    Api::ALL.map(|api| Arc::new(Plan::new(api.places().iter().map(|places| places.iter().copied()), &errors)))
});

impl Api {
    pub const ALL: [Self; 4] = [Self::Chat, Self::Responses, Self::Embeddings, Self::Messages];

    /// Below the server's base URL.
    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/chat/completions",
            Self::Responses => "/responses",
            Self::Embeddings => "/embeddings",
            Self::Messages => "/messages",
        }
    }

    /// One SDK adds `/v1` to its base URL and another does not, so a path may have it or not.
    pub fn at(path: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|api| api.path() == path.trim_start_matches("/v1").trim_end_matches('/'))
    }

    /// The pointers of input, cached input, cache writes and output, and then of [`REASONING`] and [`TOTAL`].
    fn places(self) -> &'static [&'static [&'static str]] {
        match self {
            Self::Chat => &[
                &["/usage/prompt_tokens"],
                &["/usage/prompt_tokens_details/cached_tokens", "/usage/prompt_cache_hit_tokens"],
                &["/usage/prompt_tokens_details/cache_write_tokens", "/usage/cache_creation_input_tokens"],
                &["/usage/completion_tokens"],
                &["/usage/completion_tokens_details/reasoning_tokens"],
                &["/usage/total_tokens"],
            ],
            Self::Responses => &[
                &["/usage/input_tokens", "/response/usage/input_tokens"],
                &["/usage/input_tokens_details/cached_tokens", "/response/usage/input_tokens_details/cached_tokens"],
                &[
                    "/usage/input_tokens_details/cache_write_tokens",
                    "/response/usage/input_tokens_details/cache_write_tokens",
                ],
                &["/usage/output_tokens", "/response/usage/output_tokens"],
            ],
            Self::Embeddings => &[&["/usage/prompt_tokens", "/usage/total_tokens"]],
            Self::Messages => &[
                &["/usage/input_tokens", "/message/usage/input_tokens"],
                &["/usage/cache_read_input_tokens", "/message/usage/cache_read_input_tokens"],
                &["/usage/cache_creation_input_tokens", "/message/usage/cache_creation_input_tokens"],
                &["/usage/output_tokens"],
            ],
        }
    }

    pub fn plan(self) -> Arc<Plan> {
        PLANS[self as usize].clone()
    }

    /// No prompt has zero tokens, and an answer always has a count of its own.
    pub fn is_complete(self, counts: &Counts) -> bool {
        let has_input = counts[INPUT..=CACHE_WRITE].iter().any(|count| *count > Some(Count::ZERO));
        has_input && (self == Self::Embeddings || counts[OUTPUT].is_some())
    }

    /// OpenAI's APIs count cached tokens within the input, and Anthropic's beside it.
    pub fn each_token_once(self, mut counts: Counts) -> Counts {
        if let (Some(input), Some(output), Some(reasoning)) = (counts[INPUT], counts[OUTPUT], counts[REASONING])
            && counts[TOTAL] == Some(input.plus(output).plus(reasoning))
        {
            counts[OUTPUT] = Some(output.plus(reasoning));
        }
        if let Some(mut uncached) = counts[INPUT].filter(|_| self != Self::Messages) {
            for part in counts[CACHED_INPUT..=CACHE_WRITE].iter_mut().flatten() {
                *part = uncached.min(*part);
                uncached = uncached.minus(*part);
            }
            counts[INPUT] = Some(uncached);
        }
        counts
    }
}
