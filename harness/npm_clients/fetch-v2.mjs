import { registerExactEvmScheme } from "@x402/evm/exact/client";
import { decodePaymentResponseHeader, wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { privateKeyToAccount } from "viem/accounts";

const [url, body] = process.argv.slice(2);
const client = new x402Client();
registerExactEvmScheme(client, { signer: privateKeyToAccount(process.env.WALLET_KEY) });
const headers = { "Content-Type": "application/json" };
const reply = await wrapFetchWithPayment(fetch, client)(url, { method: "POST", headers, body });
const answer = await reply.json();
if (!reply.ok) throw new Error(JSON.stringify(answer));
const receipt = decodePaymentResponseHeader(reply.headers.get("payment-response"));
console.log(JSON.stringify({ answer, receipt }));
