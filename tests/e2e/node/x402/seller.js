// An outside API on the official Express middleware. Each route costs 0.004, paid to the `payTo` in its query.
import { HTTPFacilitatorClient } from "@x402/core/server";
import { ExactEvmScheme } from "@x402/evm/exact/server";
import { paymentMiddleware, x402ResourceServer } from "@x402/express";
import express from "express";

import { NETWORK } from "./chain.js";

const payTo = ({ adapter }) => adapter.getQueryParam("payTo");
const terms = { scheme: "exact", network: NETWORK, price: "$0.004", payTo };

export function seller(facilitatorUrl) {
  const server = new x402ResourceServer(new HTTPFacilitatorClient({ url: facilitatorUrl }));
  const prices = {
    "GET /seller/weather": { accepts: terms },
    "GET /seller/broken": { accepts: { ...terms, extra: { paymentFlow: "upfront" } } },
  };
  return express
    .Router()
    .use(paymentMiddleware(prices, server.register(NETWORK, new ExactEvmScheme())))
    .get("/seller/weather", (_, response) => response.json({ weather: "fog" }))
    .get("/seller/broken", (_, response) => response.status(500).json({ error: "out of order" }));
}
