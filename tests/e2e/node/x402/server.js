// Usage: RPC_URL=... server.js PORT
// The official x402 packages take seconds to load, so one process serves them all: facilitator, seller and buyer.
import express from "express";

import * as buyer from "./buyer.js";
import { routes as facilitator } from "./facilitator.js";
import { seller } from "./seller.js";

const port = Number(process.argv[2]);
const app = express().use(express.json()).use("/facilitator", facilitator);

app.post("/buyer/:action", async ({ params, body }, response) => {
  try {
    response.json(await buyer[params.action](body));
  } catch (error) {
    response.status(500).json({ error: error.stack });
  }
});

// The seller asks the facilitator what it supports as soon as it is built.
app.listen(port, "127.0.0.1", () => app.use(seller(`http://127.0.0.1:${port}/facilitator`)));
