//! Errors, challenges and exports as HTTP responses.

use actix_web::http::StatusCode;
use actix_web::{HttpResponse, HttpResponseBuilder, ResponseError};
use bytes::Bytes;
use futures_util::Stream;

use crate::error::{Code, Error, Result};
use crate::operations::statements::Format;
use crate::x402::challenge::Challenge;
use crate::x402::{header, to_header};

/// A response that no cache keeps and no browser runs, whoever wrote its body.
pub fn inert(status: u16) -> HttpResponseBuilder {
    use actix_web::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, HeaderValue, X_CONTENT_TYPE_OPTIONS};
    let mut response = HttpResponse::build(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY));
    for (name, value) in
        [(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CONTENT_SECURITY_POLICY, "sandbox")]
    {
        response.insert_header((name, HeaderValue::from_static(value)));
    }
    response
}

/// The status and headers of an error.
pub fn error_head(error: &Error) -> HttpResponseBuilder {
    let mut response = inert(error.code.http_status());
    if let Some(wait_ms) = error.details.get("retryAfterMs").and_then(|wait_ms| wait_ms.as_u64()) {
        response.insert_header(("retry-after", wait_ms.div_ceil(1000)));
    }
    if error.code == Code::Unauthorized {
        response.insert_header(("www-authenticate", "Bearer"));
    }
    response
}

impl ResponseError for Error {
    fn status_code(&self) -> StatusCode {
        StatusCode::from_u16(self.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    fn error_response(&self) -> HttpResponse {
        error_head(self).json(self.body())
    }
}

/// One 402 serves both versions of x402: v2 in the header, v1 in the body.
pub fn challenge(challenge: &Challenge) -> HttpResponse {
    inert(402).insert_header((header::CHALLENGE, to_header(&challenge.v2()))).json(challenge.v1())
}

pub fn download((format, rows): (Format, impl Stream<Item = Result<Bytes>> + 'static)) -> HttpResponse {
    let (media_type, name) = match format {
        Format::Csv => ("text/csv; charset=utf-8", "statement.csv"),
        Format::Jsonl => ("application/jsonl", "statement.jsonl"),
    };
    inert(200)
        .content_type(media_type)
        .insert_header(("content-disposition", format!("attachment; filename={name}")))
        .streaming(rows)
}
