//! Where payments, challenges and receipts travel over MCP and over HTTP.

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, StatusCode};
use serde_json::Value;

use super::{Attempt, Outcome, PayError, Payer, Paywalled, Refusal};
use crate::x402::{from_header, header, meta, to_header, upstream_challenge};

/// The `result` of a `tools/call`, or its JSON-RPC `error`.
pub type ToolAnswer = Result<Value, Value>;

#[derive(Clone, Debug)]
pub struct HttpAnswer {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Paywalled for ToolAnswer {
    fn challenge(&self) -> Option<Value> {
        upstream_challenge::standard_in_mcp(self)
    }

    fn receipt(&self) -> Option<Value> {
        self.as_ref().ok()?["_meta"].get(meta::SETTLEMENT).cloned()
    }
}

impl Paywalled for HttpAnswer {
    fn challenge(&self) -> Option<Value> {
        (self.status == StatusCode::PAYMENT_REQUIRED)
            .then(|| upstream_challenge::standard_in_http(&self.headers, &self.body))?
            .map(|(_, challenge)| challenge)
    }

    fn receipt(&self) -> Option<Value> {
        [header::SETTLEMENT, header::SETTLEMENT_V1]
            .iter()
            .find_map(|name| from_header(self.headers.get(*name)?.as_bytes()))
    }
}

impl Attempt {
    /// Adds the attempt to the parameters of a `tools/call`.
    pub fn add_to_params(&self, params: &mut Value) {
        if let Some(payment) = &self.payment {
            params["_meta"][meta::PAYMENT] = payment.payload.clone();
        }
        if let Some(proof) = &self.sign_in {
            params["_meta"][meta::SIGN_IN] = proof.as_str().into();
        }
    }

    pub fn add_to_headers(&self, headers: &mut HeaderMap) {
        let payment = self
            .payment
            .as_ref()
            .map(|paid| (if paid.is_v1 { header::PAYMENT_V1 } else { header::PAYMENT }, to_header(&paid.payload)));
        for (name, value) in payment.into_iter().chain(self.sign_in.clone().map(|proof| (header::SIGN_IN, proof))) {
            headers.insert(name, HeaderValue::from_str(&value).expect("base64 is a valid header value"));
        }
    }
}

impl Payer {
    /// Pays for an MCP tool. `call` sends the parameters of a `tools/call`.
    pub async fn call_tool<E, F: Future<Output = Result<ToolAnswer, E>>>(
        &self,
        params: Value,
        mut call: impl FnMut(Value) -> F,
    ) -> Result<Outcome<ToolAnswer>, PayError<E>> {
        if !params["_meta"][meta::PAYMENT].is_null() {
            return Err(Refusal::AlreadyCarriesPayment.into());
        }
        self.pay(|attempt| {
            let mut params = params.clone();
            attempt.add_to_params(&mut params);
            call(params)
        })
        .await
    }

    /// Pays for an HTTP request. `call` sends it with the headers that it is given.
    pub async fn call_http<E, F: Future<Output = Result<HttpAnswer, E>>>(
        &self,
        headers: HeaderMap,
        mut call: impl FnMut(HeaderMap) -> F,
    ) -> Result<Outcome<HttpAnswer>, PayError<E>> {
        if headers.contains_key(header::PAYMENT) || headers.contains_key(header::PAYMENT_V1) {
            return Err(Refusal::AlreadyCarriesPayment.into());
        }
        self.pay(|attempt| {
            let mut headers = headers.clone();
            attempt.add_to_headers(&mut headers);
            call(headers)
        })
        .await
    }
}
