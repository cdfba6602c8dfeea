//! Seeded fuzzing of the parsers that take other people's input. `FUZZ_CASES` and `FUZZ_SEED` make a longer run.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::{Map, Value, json};
use stallage::auth::Vault;
use stallage::catalog::import::{self, Options};
use stallage::catalog::request::{Occasion, Outgoing, Prepared, Target};
use stallage::catalog::revision::Version;
use stallage::catalog::{Listing, Manifest, Revision};
use stallage::config::Secret;
use stallage::document::{self, Tree};
use stallage::error::Code;
use stallage::json::json_bytes;
use stallage::x402::challenge::Terms;
use stallage::x402::network::Asset;
use stallage::x402::payer::{Payer, ToolAnswer};
use stallage::x402::payment::{ExactPayment, facilitator_request};
use stallage::x402::wallet::{Transfer, Wallet};
use stallage::x402::{from_header, header, sign_in, to_header, upstream_challenge};

use crate::ledger::micros;

fn cases(default: u64) -> impl Iterator<Item = StdRng> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let first = number("FUZZ_SEED", 0);
    (first..first + number("FUZZ_CASES", default)).map(StdRng::seed_from_u64)
}

fn odd_value(dice: &mut StdRng) -> Value {
    let texts = [
        "",
        "/",
        "..",
        "{",
        "{a}{b}",
        "#",
        "#/",
        "%2e%2e",
        "é😀\0",
        "a\r\nb",
        "0x",
        "-1",
        "99999999999999999999999",
        "(?=",
        "object",
        "a;b",
        "?x=1",
    ];
    let others = [
        json!(null),
        json!(true),
        json!(-1),
        json!(1e300),
        json!(u64::MAX),
        json!([]),
        json!([null]),
        json!({}),
        json!({ "$ref": "#" }),
        json!({ "$ref": "#/paths" }),
    ];
    if dice.random_bool(0.5) { (*texts.choose(dice).unwrap()).into() } else { others.choose(dice).unwrap().clone() }
}

fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
    match value {
        Value::Object(fields) => fields.iter().for_each(|(name, field)| {
            pointers(field, format!("{at}/{}", name.replace('~', "~0").replace('/', "~1")), all)
        }),
        Value::Array(items) => {
            items.iter().enumerate().for_each(|(index, item)| pointers(item, format!("{at}/{index}"), all))
        }
        _ => {}
    }
    all.push(at);
}

/// Replaces a few nodes with odd values, or with other parts of the same document.
fn mutated(original: &Value, dice: &mut StdRng) -> Value {
    let mut value = original.clone();
    let mut all = Vec::new();
    pointers(original, String::new(), &mut all);
    for _ in 0..dice.random_range(1..=1 + all.len() / 30) {
        let replacement = if dice.random_bool(0.2) {
            original.pointer(all.choose(dice).unwrap()).unwrap().clone()
        } else {
            odd_value(dice)
        };
        if let Some(node) = value.pointer_mut(all.choose(dice).unwrap()) {
            *node = replacement;
        }
    }
    value
}

fn listing(manifest: Manifest) -> Option<Listing> {
    let service = "seller_api".into();
    let vault = Vault::new(b"key");
    let version = Version::sealed(Manifest { auth: None, ..manifest }, None, &service, &vault).ok()?;
    Listing::new(Revision { service, version, ..Revision::default() }, &vault).ok()
}

/// Whatever the arguments, a call is refused as the caller's fault, or stays on the provider's path.
fn call_each_tool(listing: &Listing, dice: &mut StdRng) {
    for tool in &listing.manifest().tools {
        let names = tool
            .input
            .plain()
            .remove("properties")
            .and_then(|properties| properties.as_object().cloned())
            .unwrap_or_default();
        let arguments: Map<_, _> = names.into_iter().map(|(name, _)| (name, odd_value(dice))).collect();
        let path = format!("{}{}", tool.path(), odd_value(dice).as_str().unwrap_or_default());
        let by_route = Target::Route {
            method: tool.method(listing.manifest().kind),
            path,
            headers: Vec::new(),
            body: Default::default(),
        };
        for target in
            [Target::Tool { name: tool.name.clone(), arguments: arguments.into(), meta: Map::new() }, by_route]
        {
            match target.prepare(listing, Occasion::at(0)) {
                Ok(Prepared { outgoing: Outgoing::Http(request), .. }) => assert!(
                    !request.path.split('/').any(|part| part == "..") && !request.path.contains(['?', '#']),
                    "{request:?}"
                ),
                Ok(_) => {}
                Err(refusal) => {
                    assert!(matches!(refusal.code, Code::InvalidArguments | Code::UnknownTool), "{refusal}")
                }
            }
        }
    }
}

#[test]
fn a_damaged_manifest_is_refused_or_can_be_called() {
    let text = include_str!("../../providers/fx.yaml");
    let Tree(original) = document::parse(text).unwrap();
    for mut dice in cases(1500) {
        let mut bytes = text.as_bytes().to_vec();
        let place = dice.random_range(0..bytes.len());
        bytes[place] = *b"\n\t:-[{\"'&*!|>#\xff ".choose(&mut dice).unwrap();
        for damaged in [bytes, json_bytes(&mutated(&original, &mut dice))] {
            match Manifest::parse(&damaged, None) {
                Ok(manifest) => call_each_tool(&listing(manifest).unwrap(), &mut dice),
                Err(refusal) => assert_eq!(refusal.code, Code::InvalidArguments),
            }
        }
    }
}

#[test]
fn whatever_a_damaged_description_imports_as_registers() {
    let descriptions = [
        include_str!("descriptions/swagger-2.0.json"),
        include_str!("descriptions/shop-3.0.yaml"),
        include_str!("descriptions/circular-3.0.yaml"),
        include_str!("descriptions/styles-3.1.yaml"),
    ];
    let originals = descriptions.map(|text| document::parse::<Tree>(text).unwrap().0);
    let options = Options { name: "api".into(), url: Some("https://api.example".into()), ..Options::default() };
    for mut dice in cases(120) {
        let damaged = mutated(originals.choose(&mut dice).unwrap(), &mut dice);
        match import::openapi(&json_bytes(&damaged), None, &options) {
            Ok(imported) => call_each_tool(
                &listing(Manifest::parse(document::yaml(&imported.manifest).unwrap().as_bytes(), None).unwrap())
                    .unwrap(),
                &mut dice,
            ),
            Err(refusal) => assert_eq!(refusal.code, Code::InvalidArguments),
        }
    }
}

fn terms() -> Terms {
    Terms { asset: Asset::usdc(8453).unwrap(), pay_to: [7; 20].into(), amount: micros(2500), work_s: 30 }
}

fn wallet() -> Wallet {
    Wallet::new(&Secret::new("22".repeat(32))).unwrap()
}

#[test]
fn a_damaged_payment_passes_only_if_it_still_pays_us() {
    let transfer = Transfer { to: terms().pay_to, amount: terms().amount, nonce: [1; 32].into(), valid_before_s: 1000 };
    let request = facilitator_request(wallet().authorize(&terms().asset, &transfer), &terms(), &Default::default());
    let original = json!(request)["paymentPayload"].take();
    ExactPayment::parse(&original).unwrap().check(&terms(), 0).unwrap();
    for mut dice in cases(3000) {
        let damaged = mutated(&original, &mut dice);
        if ExactPayment::parse(&damaged).and_then(|payment| payment.check(&terms(), 0)).is_ok() {
            let [kept, sent] = [&original, &damaged]
                .map(|payment| ["to", "value"].map(|field| payment["payload"]["authorization"][field].clone()));
            assert_eq!(kept, sent);
        }
    }
}

#[test]
fn a_damaged_sign_in_names_no_one_else() {
    let uri = "https://hub.example/mcp";
    let vault = Vault::new(b"key");
    let original =
        from_header(sign_in::prove(&sign_in::challenge(uri, "eip155:8453", &vault, 0), &wallet()).unwrap().as_bytes())
            .unwrap();
    for mut dice in cases(500) {
        let signed_in = sign_in::read(&to_header(&mutated(&original, &mut dice)), uri, &vault, 0);
        assert!(
            signed_in
                .ok()
                .filter(sign_in::Proof::is_signed_by_its_key)
                .is_none_or(|signed_in| signed_in.address == wallet().address && original["nonce"] == signed_in.nonce)
        );
    }
}

#[tokio::test]
async fn a_damaged_challenge_is_never_paid_above_the_maximum() {
    let original = json!({ "x402Version": 2, "resource": { "url": "https://seller.example" }, "accepts": [terms().requirement()], "extensions": {} });
    let payer = Payer { max_amount: Some(terms().amount), ..Payer::new(wallet()) };
    for mut dice in cases(500) {
        let damaged = mutated(&original, &mut dice);
        let headers =
            http::HeaderMap::from_iter([(header::CHALLENGE.parse().unwrap(), to_header(&damaged).parse().unwrap())]);
        assert!(
            upstream_challenge::in_http(&headers, &json_bytes(&json!({ "x402": damaged })))
                .is_none_or(|read| read["source"].is_string())
        );
        let answer: ToolAnswer = Err(json!({ "code": 402, "data": damaged }));
        let paying = payer.pay(|attempt| {
            assert!(attempt.payment.is_none_or(|payment| payment.transfer.amount <= terms().amount));
            std::future::ready(Ok::<_, ()>(answer.clone()))
        });
        drop(paying.await);
    }
}
