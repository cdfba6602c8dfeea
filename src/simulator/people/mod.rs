//! The people and agents who use the hub. They keep their own notes of what they asked for and what they were told.

pub mod buyers;
pub mod sellers;

use std::cell::RefCell;
use std::collections::BTreeSet;

use futures_util::future::{join, join_all};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use self::buyers::Purchase;
use super::cluster::Cluster;
use super::dice;
use super::outside::PROVIDER_URL;
use crate::auth::Role;
use crate::auth::pay_token::Claims;
use crate::error::{Code, Result};
use crate::ids::{Account, PayoutId, TokenId};
use crate::money::Amount;
use crate::operations::{Caller, Principal, accounts, services, tokens, transfers};

/// Each of them both buys and sells.
pub const ACCOUNTS: [&str; 3] = ["ant", "bee", "cat"];
const AGENTS: usize = 8;

pub struct Market<'a> {
    pub cluster: &'a Cluster,
    pub notes: RefCell<Notes>,
}

#[derive(Default)]
pub struct Notes {
    pub tokens: Vec<PayToken>,
    /// Tokens whose revocation the hub has confirmed.
    pub revoked: BTreeSet<TokenId>,
    pub purchases: Vec<Purchase>,
    /// What the operator has paid in.
    pub credited: Amount,
    /// What the operator has paid out from a bank.
    pub paid_by_hand: Vec<(PayoutId, Amount)>,
    /// Broken promises that someone met on the way.
    pub complaints: Vec<String>,
}

#[derive(Clone)]
pub struct PayToken {
    pub claims: Claims,
    pub parent: Option<TokenId>,
    pub limit: Amount,
    pub per_day: Amount,
    pub per_month: Amount,
}

pub fn operator() -> Principal {
    Principal::Operator { actor: "operator".into() }
}

pub fn owner(account: &str) -> Principal {
    Principal::Member { account: account.into(), role: Role::Owner, actor: "owner".into() }
}

/// An operation's input, as REST would read it.
fn input<T: DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

fn micros(range: std::ops::Range<i64>) -> Amount {
    Amount::from_micros(dice::between(range))
}

fn new_key() -> String {
    crate::ids::random_secret("key")
}

impl<'a> Market<'a> {
    pub async fn open(cluster: &'a Cluster) -> Self {
        let market = Self { cluster, notes: RefCell::default() };
        for name in ACCOUNTS {
            let create = async move |caller: Caller| accounts::create(&caller, input(json!({ "name": name }))).await;
            market.ask(operator(), create).await.unwrap();
            market.credit(name, micros(100_000..600_000)).await;
            market.publish(name).await;
            let root = market.make_token(owner(name), None).await;
            market.make_token(Principal::Token(root.claims.clone()), Some(&root)).await;
            market.make_token(owner(name), None).await;
        }
        market
    }

    /// Goes on until the storm is over.
    pub async fn trade(&self) {
        let agents = join_all((0..AGENTS).map(|_| buyers::shop(self)));
        let back_office = join_all((0..2).map(|_| sellers::keep_books(self)));
        join(agents, back_office).await;
    }

    /// Runs an operation, and repeats it with the same idempotency key until there is a definite answer.
    pub async fn ask<T: 'static>(
        &self,
        principal: Principal,
        operation: impl AsyncFnOnce(Caller) -> Result<T> + Clone + 'static,
    ) -> Result<T> {
        let key = new_key();
        loop {
            let principal = principal.clone();
            let key = key.clone();
            let operation = operation.clone();
            let request = self.cluster.send(async move |hub| {
                let mut caller = hub.operations.caller(principal);
                caller.idempotency_key = Some(key);
                hub.worker.finish(async move { operation(caller).await }).await
            });
            match request.await {
                Some(Err(error)) if matches!(error.code, Code::Unavailable | Code::OutcomeUnknown) => {}
                Some(answer) => return answer,
                None => {}
            }
            dice::pause(200..2000).await;
        }
    }

    async fn credit(&self, name: &'static str, amount: Amount) {
        let credit = async move |caller: Caller| {
            transfers::credit(&caller.grant()?, name, input(json!({ "amount": amount }))).await
        };
        self.ask(operator(), credit).await.unwrap();
        self.notes.borrow_mut().credited += amount;
    }

    async fn publish(&self, name: &'static str) {
        let tool = |name: &str| json!({ "name": name, "method": "POST", "path": format!("/{name}") });
        let mut stream = tool("stream");
        stream["price"] = "0.001".into();
        stream["meters"] = json!([{ "pointer": "/used", "price": "0.001" }]);
        stream["ceiling"] = "0.02".into();
        let tools = [tool("plain"), tool("job"), stream];
        let own = json!({ "name": "api", "url": PROVIDER_URL, "price": "0.01", "timeoutMs": 5000, "tools": tools });
        let tools = [tool("paywall")];
        let resold =
            json!({ "name": "resold", "url": PROVIDER_URL, "price": "0.001", "autoPay": "0.02", "tools": tools });
        for manifest in [own, resold] {
            let publish = async move |caller: Caller| {
                let name = manifest["name"].as_str().unwrap();
                services::publish(&caller.grant()?, name, manifest.to_string().into()).await
            };
            self.ask(owner(name), publish).await.unwrap();
        }
        let approve = async move |caller: Caller| {
            services::approve(&caller.grant()?, &format!("{name}_resold"), input(json!({ "version": 1 }))).await
        };
        self.ask(operator(), approve).await.unwrap();
    }

    async fn make_token(&self, maker: Principal, parent: Option<&PayToken>) -> PayToken {
        let limit = parent.map_or_else(|| micros(150_000..400_000), |parent| parent.limit);
        let per_month = parent.map_or_else(|| limit.scale(3, 4), |parent| parent.per_month);
        let per_day = parent.map_or_else(|| limit.scale(1, 2), |parent| parent.per_day);
        let new =
            json!({ "limit": limit, "perDay": per_day, "perMonth": per_month, "delegate": true, "autoPay": true });
        let create = async move |caller: Caller| {
            let account: Account = caller.own_account().cloned().unwrap();
            let issued = tokens::create(&caller.grant()?, input(new)).await?;
            Ok(Claims { sub: account, jti: issued.view.id, exp: i64::MAX })
        };
        let claims = self.ask(maker, create).await.unwrap();
        let parent = parent.map(|parent| parent.claims.jti.clone());
        let token = PayToken { claims, parent, limit, per_day, per_month };
        self.notes.borrow_mut().tokens.push(token.clone());
        token
    }
}
