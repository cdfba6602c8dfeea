#!/bin/sh
# Buys one call for 0.000001 and refunds it, so that a live hub can be tested again and again.
# Takes STALLAGE_URL, STALLAGE_ADMIN_KEY, ACCOUNT, and an UPSTREAM_URL that answers GET with 200.
set -eu

price=0.000001
service="${ACCOUNT}_probe"
origin=$(echo "$UPSTREAM_URL" | cut -d/ -f1-3)
path=${UPSTREAM_URL#"$origin"}

# field NAME JSON: the image has no JSON tool, and these values hold no quotes or commas.
field() {
  printf '%s' "$2" | sed -n "s/.*\"$1\":\"\{0,1\}\([^\",}]*\).*/\1/p"
}

fail() {
  echo "$1" >&2
  exit 1
}

unreachable() {
  fail "The hub could not sell $UPSTREAM_URL. If it cannot reach that, set tests.upstreamUrl to a URL that it can."
}

stallage account show "$ACCOUNT" >/dev/null 2>&1 || stallage account create "$ACCOUNT" >/dev/null
stallage account credit "$ACCOUNT" 0.001 --note "helm test" --idempotency-key "helm-test-$ACCOUNT" >/dev/null
key=$(stallage key recover "$ACCOUNT" --json)
trap 'STALLAGE_API_KEY="" STALLAGE_PAY_TOKEN="" stallage key revoke "$(field id "$key")" >/dev/null' EXIT
STALLAGE_API_KEY=$(field apiKey "$key")
export STALLAGE_API_KEY

published=$(
  stallage service publish - --json <<MANIFEST
name: probe
description: What the chart's test buys
visibility: private
url: $origin
price: "$price"
tools:
  - { name: get, description: Fetches one URL, method: GET, path: "${path:-/}" }
MANIFEST
) || unreachable
if [ "$(field state "$published")" != live ]; then
  stallage review approve "$service" "$(field version "$published")" >/dev/null
fi

STALLAGE_PAY_TOKEN=$(stallage token create --limit "$price" --service "$service" --expires-in-seconds 300 --quiet)
export STALLAGE_PAY_TOKEN
result=$(stallage call "$service" get --json) || unreachable
charge=$(field chargeId "$result")
[ "$(field amountUsdc "$result")" = "$price" ] || fail "The call did not cost $price: $result"

refusal=$(stallage call "$service" get --json 2>&1) || true
[ "$(field code "$refusal")" = budget_exceeded ] || fail "A spent token was not refused: $refusal"

stallage charge refund "$charge" --reason "helm test" >/dev/null
echo "Charged $price as $charge, refused a call past the budget, and refunded."
