// The official facilitator, behind the three routes of its HTTP interface.
import { x402Facilitator } from "@x402/core/facilitator";
import { toFacilitatorEvmSigner } from "@x402/evm";
import { registerExactEvmScheme } from "@x402/evm/exact/facilitator";
import express from "express";

import { FACTORY, NETWORK, relayer } from "./chain.js";

const facilitator = new x402Facilitator();
const signer = toFacilitatorEvmSigner({ ...relayer, address: relayer.account.address });
registerExactEvmScheme(facilitator, { signer, networks: NETWORK, eip6492AllowedFactories: [FACTORY] });

export const routes = express.Router();
routes.get("/supported", (_, response) => response.json(facilitator.getSupported()));
for (const step of ["verify", "settle"]) {
  routes.post(`/${step}`, async ({ body }, response) => {
    response.json(await facilitator[step](body.paymentPayload, body.paymentRequirements));
  });
}
