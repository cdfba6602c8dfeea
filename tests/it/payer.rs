//! The payer's five rules, against a scripted server.

use std::cell::RefCell;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use stallage::auth::Vault;
use stallage::clock::now_ms;
use stallage::config::Secret;
use stallage::x402::challenge::Terms;
use stallage::x402::network::Asset;
use stallage::x402::payer::{Budget, HttpAnswer, Outcome, PayError, Payer, Policy, Refusal, SignInPin, ToolAnswer};
use stallage::x402::payment::ExactPayment;
use stallage::x402::wallet::Wallet;
use stallage::x402::{from_header, header, meta, sign_in, to_header};

use crate::ledger::micros;

const URI: &str = "https://seller.example/mcp";

fn terms(amount: i64) -> Terms {
    Terms { asset: Asset::usdc(84532).unwrap(), pay_to: [7; 20].into(), amount: micros(amount), work_s: 30 }
}

fn challenge(amount: i64) -> Value {
    json!({ "x402Version": 2, "resource": { "url": URI }, "accepts": [terms(amount).requirement()] })
}

fn with_sign_in(uri: &str) -> Value {
    let mut challenge = challenge(100);
    challenge["extensions"][sign_in::EXTENSION] =
        sign_in::challenge(uri, "eip155:84532", &Vault::new(b"seller"), now_ms());
    challenge
}

fn asks(challenge: &Value) -> ToolAnswer {
    Ok(json!({ "isError": true, "structuredContent": challenge }))
}

fn result() -> ToolAnswer {
    Ok(json!({ "content": [], "_meta": { meta::SETTLEMENT: { "success": true, "transaction": "0x1" } } }))
}

fn payer() -> Payer {
    Payer { max_amount: Some(micros(1000)), ..Payer::new(Wallet::new(&Secret::new("11".repeat(32))).unwrap()) }
}

fn pinned(domain: Option<&str>, uri: Option<&str>) -> Payer {
    Payer { sign_in: Some(SignInPin { domain: domain.map(Into::into), uri: uri.map(Into::into) }), ..payer() }
}

/// Answers consent with `verdicts` in turn, and notes whether each request was for a payment.
fn consenting(payer: Payer, verdicts: &'static [bool]) -> (Payer, Arc<Mutex<Vec<bool>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = Arc::clone(&asked);
    let consent: stallage::x402::payer::Consent = Arc::new(move |request| {
        let mut log = log.lock();
        log.push(request.offer.is_some());
        Box::pin(std::future::ready(verdicts[log.len() - 1]))
    });
    (Payer { consent: Some(consent), ..payer }, asked)
}

/// The outcome, and the `_meta` of each attempt. An attempt past the script fails.
async fn run(
    payer: &Payer,
    script: &[ToolAnswer],
) -> (Result<Outcome<ToolAnswer>, PayError<&'static str>>, Vec<Value>) {
    let sent = RefCell::new(Vec::new());
    let call = |params: Value| {
        sent.borrow_mut().push(params["_meta"].clone());
        std::future::ready(script.get(sent.borrow().len() - 1).cloned().ok_or("no answer"))
    };
    (payer.call_tool(json!({ "name": "tool" }), call).await, sent.into_inner())
}

async fn assert_refused(payer: &Payer, script: &[ToolAnswer], refusal: Refusal) {
    let (outcome, sent) = run(payer, script).await;
    assert_eq!(outcome.unwrap_err(), PayError::Refused(refusal));
    assert_eq!(sent.len(), script.len());
    assert!(sent.iter().all(|meta| meta[meta::PAYMENT].is_null()));
}

#[tokio::test]
async fn rule_1_any_other_answer_is_returned_as_it_is() {
    for answer in [
        Ok(json!({ "content": [] })),
        Ok(json!({ "isError": true })),
        Err(json!({ "code": -32042, "data": { "elicitations": [] } })),
    ] {
        let (outcome, sent) = run(&payer(), std::slice::from_ref(&answer)).await;
        let outcome = outcome.unwrap();
        assert_eq!((outcome.answer, outcome.paid, sent), (answer, false, vec![Value::Null]));
    }
}

#[tokio::test]
async fn rule_1_a_challenge_is_recognised_in_a_result_and_in_both_errors() {
    let as_text = Ok(json!({ "isError": true, "content": [{ "type": "text", "text": challenge(100).to_string() }] }));
    for asking in [
        asks(&challenge(100)),
        as_text,
        Err(json!({ "code": 402, "data": challenge(100) })),
        Err(json!({ "code": -32042, "data": challenge(100) })),
    ] {
        let (outcome, sent) = run(&payer(), &[asking, result()]).await;
        let outcome = outcome.unwrap();
        assert!(outcome.paid && outcome.receipt.unwrap()["transaction"] == "0x1");
        ExactPayment::parse(&sent[1][meta::PAYMENT]).unwrap().check(&terms(100), now_ms()).unwrap();
    }
}

#[tokio::test]
async fn rule_2_a_missing_or_different_pin_fails_before_consent() {
    let cases = [
        (None, Some(URI), URI, Refusal::DomainMismatch),
        (Some("other.example"), Some(URI), URI, Refusal::DomainMismatch),
        (Some("seller.example"), None, URI, Refusal::UriMismatch),
        (Some("seller.example"), Some(URI), "https://seller.example/mcp/", Refusal::UriMismatch),
    ];
    for (domain, uri, offered, refusal) in cases {
        let (payer, asked) = consenting(pinned(domain, uri), &[]);
        assert_refused(&payer, &[asks(&with_sign_in(offered))], refusal).await;
        assert!(asked.lock().is_empty());
    }
    let mut not_http = with_sign_in(URI);
    not_http["extensions"][sign_in::EXTENSION]["info"]["uri"] = "mcp://tool".into();
    assert_refused(&pinned(Some("seller.example"), Some("mcp://tool")), &[asks(&not_http)], Refusal::UriMismatch).await;
}

#[tokio::test]
async fn rule_2_signing_in_may_be_enough() {
    let payer = pinned(Some("seller.example"), Some(URI));
    let (outcome, sent) = run(&payer, &[asks(&with_sign_in(URI)), Ok(json!({ "content": [] }))]).await;
    let outcome = outcome.unwrap();
    assert!(outcome.served_by_sign_in && !outcome.paid && sent[1][meta::PAYMENT].is_null());
    let signed_in =
        sign_in::read(sent[1][meta::SIGN_IN].as_str().unwrap(), URI, &Vault::new(b"seller"), now_ms()).unwrap();
    assert!(signed_in.is_signed_by_its_key());
    assert_eq!(signed_in.address, payer.wallet.address);
}

#[tokio::test]
async fn rule_3_each_fresh_challenge_needs_consent_and_gets_its_own_proof() {
    let first = with_sign_in(URI);
    let second = with_sign_in(URI);
    let signing_in = pinned(Some("seller.example"), Some(URI));
    let (agreeing, asked) = consenting(signing_in.clone(), &[true, true]);
    let (outcome, sent) = run(&agreeing, &[asks(&first), asks(&second), result()]).await;
    assert!(outcome.unwrap().paid);
    assert_eq!(*asked.lock(), [false, true]);
    let proof = from_header(sent[2][meta::SIGN_IN].as_str().unwrap().as_bytes()).unwrap();
    assert_eq!(proof["nonce"], second["extensions"][sign_in::EXTENSION]["info"]["nonce"]);

    assert_refused(&consenting(signing_in.clone(), &[false]).0, &[asks(&first)], Refusal::ConsentDenied).await;
    assert_refused(
        &consenting(signing_in.clone(), &[true, false]).0,
        &[asks(&first), asks(&second)],
        Refusal::ConsentDenied,
    )
    .await;
    assert_refused(
        &signing_in,
        &[asks(&first), asks(&with_sign_in("https://other.example/mcp"))],
        Refusal::DomainMismatch,
    )
    .await;
}

#[tokio::test]
async fn rule_4_offers_are_filtered_by_amount_and_policy() {
    let with = |policy| Payer { policy, ..payer() };
    assert_refused(&payer(), &[asks(&challenge(1001))], Refusal::NoAcceptableOffer).await;
    for policy in [
        Policy { chain_ids: vec![8453], ..Policy::default() },
        Policy { assets: vec![[9; 20].into()], ..Policy::default() },
        Policy { recipients: vec![[9; 20].into()], ..Policy::default() },
    ] {
        assert_refused(&with(policy), &[asks(&challenge(100))], Refusal::NoAcceptableOffer).await;
    }
    let unknown_token = Terms { asset: Asset { address: [9; 20].into(), ..terms(1).asset }, ..terms(1) };
    let several = json!({ "x402Version": 2, "accepts": [unknown_token.requirement(), terms(5000).requirement(), terms(7).requirement()] });
    assert_eq!(
        run(&payer(), &[asks(&several), result()]).await.1[1][meta::PAYMENT]["accepted"],
        terms(7).requirement()
    );
}

#[tokio::test]
async fn rule_4_the_budget_is_shared_and_released_only_when_nothing_was_paid() {
    let budget = Arc::new(Budget::new(micros(350)));
    let payer = Payer { budget: Some(budget.clone()), ..payer() };
    let asking = asks(&challenge(100));
    let mut settled_yet_asking = asking.clone().unwrap();
    settled_yet_asking["_meta"] = result().unwrap()["_meta"].clone();
    for (retry, left) in
        [(Some(asking.clone()), 350), (Some(result()), 250), (Some(Ok(settled_yet_asking)), 150), (None, 50)]
    {
        drop(run(&payer.clone(), &[asking.clone()].into_iter().chain(retry).collect::<Vec<_>>()).await);
        assert_eq!(budget.remaining(), micros(left));
    }
    assert_refused(&payer, &[asking], Refusal::BudgetExceeded).await;
}

#[tokio::test]
async fn rule_5_it_never_pays_twice_or_without_a_spend_control() {
    let (outcome, sent) = run(&payer(), &[asks(&challenge(100)), asks(&challenge(200)), result()]).await;
    let outcome = outcome.unwrap();
    assert_eq!((outcome.answer, outcome.paid, sent.len()), (asks(&challenge(200)), false, 2));

    let carrying = json!({ "name": "tool", "_meta": { meta::PAYMENT: {} } });
    let refused = payer().call_tool(carrying, |_| std::future::ready(Err::<ToolAnswer, _>("it was sent"))).await;
    assert_eq!(refused.unwrap_err(), PayError::Refused(Refusal::AlreadyCarriesPayment));

    assert_refused(&Payer { max_amount: None, ..payer() }, &[asks(&challenge(100))], Refusal::NoSpendControl).await;
}

#[tokio::test]
async fn over_http_it_answers_each_version_in_its_own_header() {
    let v1 = json!({ "x402Version": 1, "accepts": [terms(100).v1_requirement(&Default::default())] });
    let v2 =
        http::HeaderMap::from_iter([(header::CHALLENGE.parse().unwrap(), to_header(&challenge(100)).parse().unwrap())]);
    for (headers, body, expected) in
        [(v2, "{}".into(), header::PAYMENT), (http::HeaderMap::new(), v1.to_string(), header::PAYMENT_V1)]
    {
        let call = |sent: http::HeaderMap| {
            let payment = sent
                .get(expected)
                .map(|payment| ExactPayment::parse(&from_header(payment.as_bytes()).unwrap()).unwrap());
            let status =
                if payment.is_some_and(|payment| payment.check(&terms(100), now_ms()).is_ok()) { 200 } else { 402 };
            std::future::ready(Ok::<_, ()>(HttpAnswer {
                status: status.try_into().unwrap(),
                headers: headers.clone(),
                body: body.clone().into(),
            }))
        };
        let outcome = payer().call_http(http::HeaderMap::new(), call).await.unwrap();
        assert!(outcome.paid && outcome.answer.status == 200);
    }
}
