//! A large answer is handed to the server a piece at a time. The server would otherwise copy all of it into a buffer that
//! lasts as long as the connection. The request keeps its memory until the last piece has gone.

use std::convert::Infallible;
use std::rc::Rc;
use std::sync::Arc;

use actix_web::HttpResponse;
use actix_web::body::{BodySize, MessageBody, SizedStream};
use bytes::Bytes;
use futures_util::{Stream, stream};

use super::connection::Connection;
use crate::error::Result;
use crate::memory::Memory;

const PIECE_BYTES: usize = 64 << 10;

/// For an answer that its request has made room for, such as a paid result.
pub fn response(response: HttpResponse, connection: Rc<Connection>, memory: Arc<Memory>) -> HttpResponse {
    let BodySize::Sized(length) = response.body().size() else { return response };
    if length <= PIECE_BYTES as u64 {
        return response;
    }
    let (head, body) = response.into_parts();
    match body.try_into_bytes() {
        Ok(whole) => head.set_body(SizedStream::new(length, pieces(whole, connection, memory)).boxed()),
        Err(body) => head.set_body(body),
    }
}

/// Refuses an answer that only reads, if its account has too many unread already.
pub fn check_room(response: &HttpResponse, memory: &Memory) -> Result<()> {
    match response.body().size() {
        BodySize::Sized(length) if length > PIECE_BYTES as u64 => {
            memory.take_at_once((length as usize).saturating_sub(memory.amount()))
        }
        _ => Ok(()),
    }
}

pub fn pieces(
    whole: Bytes,
    connection: Rc<Connection>,
    memory: Arc<Memory>,
) -> impl Stream<Item = Result<Bytes, Infallible>> {
    memory.set(whole.len());
    connection.set_mid_answer(true);
    let mut rest = whole;
    stream::iter(std::iter::from_fn(move || {
        let _until_the_end = &memory;
        let piece = rest.split_to(rest.len().min(PIECE_BYTES));
        connection.set_mid_answer(!rest.is_empty());
        (!piece.is_empty()).then_some(Ok(piece))
    }))
}
